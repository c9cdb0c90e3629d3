//! A path from one agent to one relay that behaves as a NAT does, and can go black. It
//! passes TCP only if it is asked to.

use std::{
    net::SocketAddr,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    io::copy,
    net::{TcpListener, TcpStream, UdpSocket},
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep_until},
};

use super::support::LONG;

pub(crate) struct Proxy {
    pub address: SocketAddr,
    pub path: Arc<Path>,
    _tasks: JoinSet<()>,
}

#[derive(Default)]
pub(crate) struct Path {
    /// Bytes from the agent that still get through. At zero, nothing does in either direction.
    pub allowance: AtomicUsize,
    /// Set to make the agent's next packet leave from a new port.
    pub rebind: AtomicBool,
    /// How many mappings have been lost, to silence or to `rebind`.
    pub forgotten: AtomicUsize,
    /// How many TCP connections the agent has made.
    pub dialled: AtomicUsize,
    frozen: watch::Sender<bool>,
}

impl Proxy {
    /// The mapping is forgotten when the agent has been silent for `memory`.
    pub(crate) async fn to(relay: SocketAddr, memory: Duration) -> Self {
        Self::from(socket().await, relay, memory)
    }

    pub(crate) async fn with_tcp(relay: SocketAddr) -> Self {
        Self::forked(relay, relay).await
    }

    /// Takes UDP to one place and TCP to another.
    pub(crate) async fn forked(udp_to: SocketAddr, tcp_to: SocketAddr) -> Self {
        let (udp, tcp) = both_ports().await;
        let mut proxy = Self::from(udp, udp_to, LONG);
        proxy._tasks.spawn(forward_tcp(tcp, tcp_to, proxy.path.clone()));
        proxy
    }

    pub(crate) async fn without_udp(relay: SocketAddr) -> Self {
        let proxy = Self::with_tcp(relay).await;
        proxy.path.allowance.store(0, Relaxed);
        proxy
    }

    /// While it is frozen its TCP connections stay open, and nothing passes.
    pub(crate) fn freeze_tcp(&self, frozen: bool) {
        self.path.frozen.send_replace(frozen);
    }

    fn from(inside: UdpSocket, relay: SocketAddr, memory: Duration) -> Self {
        let path = Arc::new(Path { allowance: usize::MAX.into(), ..Path::default() });
        let address = inside.local_addr().unwrap();
        let mut tasks = JoinSet::new();
        tasks.spawn(forward(inside, relay, memory, path.clone()));
        Self { address, path, _tasks: tasks }
    }
}

async fn socket() -> UdpSocket {
    UdpSocket::bind("127.0.0.1:0").await.unwrap()
}

async fn forward(inside: UdpSocket, relay: SocketAddr, memory: Duration, path: Arc<Path>) {
    let mut outside = socket().await;
    let mut agent = None;
    let mut up = [0; 2048];
    let mut down = [0; 2048];
    let mut heard = Instant::now();
    // Forgotten ports stay bound and unread, so that no other test is given them.
    let mut forgotten = Vec::new();
    loop {
        tokio::select! {
            Ok((len, from)) = inside.recv_from(&mut up) => {
                (agent, heard) = (Some(from), Instant::now());
                if path.rebind.swap(false, Relaxed) {
                    forgotten.push(std::mem::replace(&mut outside, socket().await));
                }
                let allowance = path.allowance.load(Relaxed).saturating_sub(len);
                path.allowance.store(allowance, Relaxed);
                if allowance > 0 {
                    outside.send_to(&up[..len], relay).await.unwrap();
                }
            }
            Ok(len) = outside.recv(&mut down) => {
                if let Some(agent) = agent.filter(|_| path.allowance.load(Relaxed) > 0) {
                    inside.send_to(&down[..len], agent).await.unwrap();
                }
            }
            () = sleep_until(heard + memory), if agent.is_some() => {
                agent = None;
                forgotten.push(std::mem::replace(&mut outside, socket().await));
            }
        }
        path.forgotten.store(forgotten.len(), Relaxed);
    }
}

/// One port number, for UDP and for TCP.
pub(crate) async fn both_ports() -> (UdpSocket, TcpListener) {
    for _ in 0..100 {
        let udp = socket().await;
        if let Ok(tcp) = TcpListener::bind(udp.local_addr().unwrap()).await {
            return (udp, tcp);
        }
    }
    panic!("no port is free for both");
}

async fn forward_tcp(port: TcpListener, relay: SocketAddr, path: Arc<Path>) {
    let mut connections = JoinSet::new();
    while let Ok((mut agent, _)) = port.accept().await {
        path.dialled.fetch_add(1, Relaxed);
        let mut frozen = path.frozen.subscribe();
        connections.spawn(async move {
            let Ok(mut relay) = TcpStream::connect(relay).await else { return };
            let (mut from_agent, mut to_agent) = agent.split();
            let (mut from_relay, mut to_relay) = relay.split();
            // `copy_bidirectional` lets a busy direction starve the other of its keep-alives.
            let mut copying = pin!(async {
                tokio::select! {
                    _ = copy(&mut from_agent, &mut to_relay) => {}
                    _ = copy(&mut from_relay, &mut to_agent) => {}
                }
            });
            while frozen.wait_for(|frozen| !frozen).await.is_ok() {
                tokio::select! {
                    biased;
                    _ = frozen.changed() => {}
                    () = &mut copying => return,
                }
            }
        });
    }
}
