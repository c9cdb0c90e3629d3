//! A path to a server on loopback that can be slow, lose or reorder packets, or act as a NAT.

use std::{
    collections::HashMap,
    io,
    net::{self, Ipv4Addr, SocketAddr},
    pin::pin,
    sync::{
        Arc, LazyLock, Mutex,
        atomic::{AtomicBool, AtomicI64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use rand::{RngExt, SeedableRng, rngs::StdRng};
use socket2::{SockRef, Socket};
use tokio::{
    io::{AsyncWriteExt, copy},
    net::{
        TcpListener, TcpStream, UdpSocket,
        tcp::{ReadHalf, WriteHalf},
    },
    runtime::{Builder, Runtime},
    sync::{mpsc, watch},
    task::JoinSet,
    time::{Instant, sleep_until},
};

use crate::address::bind_udp_and_tcp;

/// Packets on their way in one direction. Past this many they are lost, as on any path.
const MAX_IN_TRANSIT: usize = 65_536;
/// Longer packets are cut short, so that QUIC does not discover the large MTU of loopback.
const MAX_PACKET: usize = 1472;
/// How much longer than the others a reordered packet is held.
const REORDERING_DELAY: Duration = Duration::from_millis(10);

/// Every proxy runs on this one thread, so it serves blocking and asynchronous tests alike.
static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap());

/// How a [`Proxy`] behaves. By default it passes UDP at once, and refuses TCP.
#[derive(Clone, Copy, Default)]
pub struct ProxyOptions {
    /// How long each UDP packet is held, in either direction.
    pub delay: Duration,
    /// The chance that a UDP packet is lost, in either direction.
    pub loss: f64,
    /// The chance that one is held for 10 ms more, so that those behind it overtake it.
    pub reordering: f64,
    /// Decides which packets those are.
    pub seed: u64,
    /// How long a client may be silent before it loses its port towards the server.
    pub nat_timeout: Option<Duration>,
    /// Where TCP connections are passed to.
    pub tcp_to: Option<SocketAddr>,
}

/// Takes UDP and TCP on one port, and passes them on until it is dropped.
pub struct Proxy {
    address: SocketAddr,
    udp: Arc<UdpPath>,
    tcp: Arc<TcpPath>,
    /// It stays bound even if TCP is refused, so that no other test is given it.
    _tcp_port: Socket,
    _tasks: JoinSet<io::Result<()>>,
}

impl Proxy {
    /// Passes UDP to `udp_to`.
    pub fn start(udp_to: SocketAddr, options: ProxyOptions) -> Self {
        let _entered = RUNTIME.enter();
        let (udp_port, tcp_port) = bind_udp_and_tcp();
        let address = udp_port.local_addr().unwrap();
        let udp = Arc::new(UdpPath {
            server: udp_to,
            options,
            allowance: i64::MAX.into(),
            must_change_port: false.into(),
            uses: Mutex::default(),
        });
        let tcp = Arc::new(TcpPath::default());
        let mut tasks = JoinSet::new();
        tasks.spawn(udp.clone().serve(register(udp_port).unwrap()));
        if let Some(server) = options.tcp_to {
            tcp_port.listen(1024).unwrap();
            tcp_port.set_nonblocking(true).unwrap();
            let front = TcpListener::from_std(tcp_port.try_clone().unwrap().into()).unwrap();
            tasks.spawn(tcp.clone().serve(front, server));
        }
        Self { address, udp, tcp, _tcp_port: tcp_port, _tasks: tasks }
    }

    /// Passes UDP to `server`, and refuses TCP.
    pub fn udp(server: SocketAddr) -> Self {
        Self::start(server, ProxyOptions::default())
    }

    /// Passes both protocols to `server`.
    pub fn udp_and_tcp(server: SocketAddr) -> Self {
        Self::start(server, ProxyOptions { tcp_to: Some(server), ..ProxyOptions::default() })
    }

    /// Passes TCP to `server`, and UDP only after [`unblock_udp`](Self::unblock_udp).
    pub fn with_udp_blocked(server: SocketAddr) -> Self {
        let proxy = Self::udp_and_tcp(server);
        proxy.block_udp();
        proxy
    }

    /// What clients dial in place of the server.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Drops every UDP packet from now on, in both directions.
    pub fn block_udp(&self) {
        self.block_udp_after(0);
    }

    /// Passes this many more bytes of UDP, counting both directions, and then drops the rest.
    pub fn block_udp_after(&self, bytes: i64) {
        self.udp.allowance.store(bytes, Relaxed);
    }

    /// Passes UDP again, with no limit.
    pub fn unblock_udp(&self) {
        self.block_udp_after(i64::MAX);
    }

    /// Whether the bytes that were allowed have all passed.
    pub fn is_udp_blocked(&self) -> bool {
        self.udp.allowance.load(Relaxed) <= 0
    }

    /// How many bytes of UDP it has passed in both directions, if it was never blocked.
    pub fn udp_bytes(&self) -> u64 {
        self.udp.allowance.load(Relaxed).abs_diff(i64::MAX)
    }

    /// Makes a client's next UDP packet leave from a new port, as after a NAT has restarted.
    pub fn change_port(&self) {
        self.udp.must_change_port.store(true, Relaxed);
    }

    /// How many ports clients have lost, to silence or to [`change_port`](Self::change_port).
    pub fn lost_ports(&self) -> usize {
        self.udp.uses.lock().unwrap().iter().filter(|used| self.udp.has_ended(used)).count()
    }

    /// How many TCP connections clients have made.
    pub fn tcp_connections(&self) -> usize {
        self.tcp.connections.load(Relaxed)
    }

    /// Passes nothing on any TCP connection, open or new, and tells neither end.
    pub fn freeze_tcp(&self) {
        self.tcp.frozen_below.send_replace(usize::MAX);
    }

    /// Freezes only the TCP connections that are open, as a change of the client's address does.
    pub fn freeze_open_tcp(&self) {
        self.tcp.frozen_below.send_replace(self.tcp_connections());
    }

    /// Lets every frozen TCP connection go on from where it was.
    pub fn thaw_tcp(&self) {
        self.tcp.frozen_below.send_replace(0);
    }
}

struct UdpPath {
    server: SocketAddr,
    options: ProxyOptions,
    /// How many more bytes get through.
    allowance: AtomicI64,
    must_change_port: AtomicBool,
    /// When each mapping that there has been was last used.
    uses: Mutex<Vec<watch::Receiver<Instant>>>,
}

/// One client's own port towards the server.
struct Mapping {
    to_server: Direction,
    /// When the client last sent a packet. Dropping this ends the mapping.
    last_used: watch::Sender<Instant>,
}

impl UdpPath {
    async fn serve(self: Arc<Self>, front: Arc<UdpSocket>) -> io::Result<()> {
        let mut mappings = HashMap::<SocketAddr, Mapping>::new();
        let mut tasks = JoinSet::new();
        let mut seeds = StdRng::seed_from_u64(self.options.seed);
        let mut packet = [0; MAX_PACKET];
        loop {
            let (len, client) = front.recv_from(&mut packet).await?;
            let has_lapsed = |mapping: &Mapping| self.has_lapsed(*mapping.last_used.borrow());
            let must_change = self.must_change_port.swap(false, Relaxed);
            if must_change || mappings.get(&client).is_none_or(has_lapsed) {
                let back = register(net::UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?)?;
                let to_server = Direction::start(&mut tasks, &back, self.server, seeds.random());
                let to_client = Direction::start(&mut tasks, &front, client, seeds.random());
                let last_used = watch::Sender::new(Instant::now());
                tasks.spawn(self.clone().pass_answers(back, to_client, last_used.subscribe()));
                self.uses.lock().unwrap().push(last_used.subscribe());
                mappings.insert(client, Mapping { to_server, last_used });
            }
            let mapping = mappings.get_mut(&client).unwrap();
            mapping.last_used.send_replace(Instant::now());
            self.pass(&packet[..len], &mut mapping.to_server);
        }
    }

    /// The port of a mapping that has ended stays bound, so that no other test is given it.
    async fn pass_answers(
        self: Arc<Self>,
        back: Arc<UdpSocket>,
        mut to_client: Direction,
        last_used: watch::Receiver<Instant>,
    ) -> io::Result<()> {
        let mut packet = [0; MAX_PACKET];
        loop {
            let len = back.recv(&mut packet).await?;
            if !self.has_ended(&last_used) {
                self.pass(&packet[..len], &mut to_client);
            }
        }
    }

    fn has_ended(&self, last_used: &watch::Receiver<Instant>) -> bool {
        last_used.has_changed().is_err() || self.has_lapsed(*last_used.borrow())
    }

    fn has_lapsed(&self, last_used: Instant) -> bool {
        self.options.nat_timeout.is_some_and(|timeout| last_used.elapsed() >= timeout)
    }

    fn pass(&self, packet: &[u8], direction: &mut Direction) {
        if self.allowance.fetch_sub(packet.len() as i64, Relaxed) > 0 {
            direction.pass(packet, &self.options);
        }
    }
}

/// One direction of one client's path.
struct Direction {
    on_time: DelayQueue,
    late: DelayQueue,
    rng: StdRng,
}

impl Direction {
    fn start(
        tasks: &mut JoinSet<io::Result<()>>,
        from: &Arc<UdpSocket>,
        to: SocketAddr,
        seed: u64,
    ) -> Self {
        Self {
            on_time: DelayQueue::start(tasks, from.clone(), to),
            late: DelayQueue::start(tasks, from.clone(), to),
            rng: StdRng::seed_from_u64(seed),
        }
    }

    fn pass(&mut self, packet: &[u8], options: &ProxyOptions) {
        if self.rng.random_bool(options.loss) {
            return;
        }
        let (queue, delay) = match self.rng.random_bool(options.reordering) {
            true => (&self.late, options.delay + REORDERING_DELAY),
            false => (&self.on_time, options.delay),
        };
        queue.0.try_send((Instant::now() + delay, packet.to_vec())).ok();
    }
}

/// Packets that are each sent when their time comes.
struct DelayQueue(mpsc::Sender<(Instant, Vec<u8>)>);

impl DelayQueue {
    fn start(tasks: &mut JoinSet<io::Result<()>>, from: Arc<UdpSocket>, to: SocketAddr) -> Self {
        let (queue, mut queued) = mpsc::channel::<(Instant, Vec<u8>)>(MAX_IN_TRANSIT);
        tasks.spawn(async move {
            while let Some((due, packet)) = queued.recv().await {
                if due > Instant::now() {
                    sleep_until(due).await;
                }
                from.send_to(&packet, to).await?;
            }
            Ok(())
        });
        Self(queue)
    }
}

/// Hands a socket to the runtime, with room for a burst of packets.
fn register(socket: net::UdpSocket) -> io::Result<Arc<UdpSocket>> {
    SockRef::from(&socket).set_recv_buffer_size(4 << 20)?;
    socket.set_nonblocking(true)?;
    UdpSocket::from_std(socket).map(Arc::new)
}

#[derive(Default)]
struct TcpPath {
    /// How many connections there have been. They are numbered from 0.
    connections: AtomicUsize,
    /// Connections with lower numbers than this pass nothing.
    frozen_below: watch::Sender<usize>,
}

impl TcpPath {
    async fn serve(self: Arc<Self>, front: TcpListener, server: SocketAddr) -> io::Result<()> {
        let mut tasks = JoinSet::new();
        loop {
            let (client, _) = front.accept().await?;
            let number = self.connections.fetch_add(1, Relaxed);
            let mut frozen_below = self.frozen_below.subscribe();
            tasks.spawn(async move {
                let mut passing = pin!(pass_tcp(client, server));
                while frozen_below.wait_for(|&limit| limit <= number).await.is_ok() {
                    tokio::select! {
                        biased;
                        _ = frozen_below.changed() => {}
                        _ = &mut passing => return,
                    }
                }
            });
        }
    }
}

/// `copy_bidirectional` would let a busy direction starve the other of its keep-alives.
async fn pass_tcp(mut client: TcpStream, server: SocketAddr) -> io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (from_client, to_client) = client.split();
    let (from_server, to_server) = server.split();
    tokio::try_join!(pass_to_end(from_client, to_server), pass_to_end(from_server, to_client))?;
    Ok(())
}

async fn pass_to_end(mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> io::Result<()> {
    copy(&mut from, &mut to).await?;
    to.shutdown().await
}
