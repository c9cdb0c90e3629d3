//! A path between two UDP ports on loopback that can be slow, or go black. TCP passes only
//! if it is asked to, and then as it is.

use std::{
    collections::HashMap,
    net::{Ipv4Addr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream, UdpSocket},
    runtime::{Builder, Runtime},
    sync::{
        Notify,
        mpsc::{Sender, channel},
    },
    time::{Instant, sleep_until},
};

/// Packets on their way. Past this they are dropped, as a router would.
const QUEUE: usize = 4096;

pub struct Proxy {
    /// How many more bytes get through.
    budget: Arc<AtomicI64>,
    /// Makes the TCP connections that are open fall silent.
    stranded: Arc<Notify>,
    runtime: Runtime,
}

impl Proxy {
    pub fn start(port: u16, relay_port: u16, delay: Duration) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let budget = Arc::new(AtomicI64::new(i64::MAX));
        let (queue, mut packets) = channel::<Packet>(QUEUE);
        runtime.spawn(async move {
            while let Some(Packet { due, socket, to, bytes }) = packets.recv().await {
                sleep_until(due).await;
                socket.send_to(&bytes, to).await.ok();
            }
        });
        let path = Path { queue, budget: budget.clone(), delay };
        let front = runtime.block_on(bind(port));
        runtime.spawn(path.serve(front, (Ipv4Addr::LOCALHOST, relay_port).into()));
        Self { budget, stranded: Arc::default(), runtime }
    }

    pub fn pass_tcp(&self, port: u16, relay_port: u16) {
        let front = self.runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, port))).unwrap();
        let stranded = self.stranded.clone();
        self.runtime.spawn(async move {
            while let Ok((mut agent, _)) = front.accept().await {
                let stranded = stranded.clone();
                tokio::spawn(async move {
                    let mut relay = TcpStream::connect((Ipv4Addr::LOCALHOST, relay_port)).await?;
                    agent.set_nodelay(true).and(relay.set_nodelay(true))?;
                    tokio::select! {
                        copied = copy_bidirectional(&mut agent, &mut relay) => copied,
                        () = stranded.notified() => std::future::pending().await,
                    }
                });
            }
        });
    }

    /// Passes nothing more on the TCP connections that are open, and tells neither end, as when an
    /// agent's address changes. New connections work.
    pub fn strand_tcp(&self) {
        self.stranded.notify_waiters();
    }

    pub fn go_black_after(&self, bytes: i64) {
        self.budget.store(bytes, Relaxed);
    }

    pub fn is_black(&self) -> bool {
        self.budget.load(Relaxed) <= 0
    }
}

struct Packet {
    due: Instant,
    socket: Arc<UdpSocket>,
    to: SocketAddr,
    bytes: Vec<u8>,
}

#[derive(Clone)]
struct Path {
    queue: Sender<Packet>,
    budget: Arc<AtomicI64>,
    delay: Duration,
}

impl Path {
    /// Gives each agent a socket of its own towards the relay.
    async fn serve(self, front: Arc<UdpSocket>, relay: SocketAddr) {
        let mut backs = HashMap::new();
        let mut buffer = vec![0; 65_536];
        while let Ok((len, agent)) = front.recv_from(&mut buffer).await {
            let back = match backs.get(&agent) {
                Some(back) => back,
                None => {
                    let back = bind(0).await;
                    tokio::spawn(self.clone().answer(back.clone(), front.clone(), agent));
                    backs.entry(agent).or_insert(back)
                }
            };
            self.pass(back, relay, &buffer[..len]);
        }
    }

    async fn answer(self, back: Arc<UdpSocket>, front: Arc<UdpSocket>, agent: SocketAddr) {
        let mut buffer = vec![0; 65_536];
        while let Ok(len) = back.recv(&mut buffer).await {
            self.pass(&front, agent, &buffer[..len]);
        }
    }

    fn pass(&self, socket: &Arc<UdpSocket>, to: SocketAddr, bytes: &[u8]) {
        if self.budget.fetch_sub(bytes.len() as i64, Relaxed) > 0 {
            let due = Instant::now() + self.delay;
            self.queue
                .try_send(Packet { due, socket: socket.clone(), to, bytes: bytes.into() })
                .ok();
        }
    }
}

async fn bind(port: u16) -> Arc<UdpSocket> {
    Arc::new(UdpSocket::bind((Ipv4Addr::LOCALHOST, port)).await.unwrap())
}
