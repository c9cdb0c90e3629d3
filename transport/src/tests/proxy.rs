//! A path from one agent to one relay that behaves as a NAT does, and can go black.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    net::UdpSocket,
    time::{Instant, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;

pub struct Proxy {
    pub address: SocketAddr,
    pub path: Arc<Path>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
pub struct Path {
    /// Bytes from the agent that still get through. At zero, nothing does in either direction.
    pub allowance: AtomicUsize,
    /// Set to make the agent's next packet leave from a new port.
    pub rebind: AtomicBool,
    /// How many mappings have been lost, to silence or to `rebind`.
    pub forgotten: AtomicUsize,
}

impl Proxy {
    /// The mapping is forgotten when the agent has been silent for `memory`.
    pub async fn to(relay: SocketAddr, memory: Duration) -> Self {
        let inside = socket().await;
        let path = Arc::new(Path { allowance: usize::MAX.into(), ..Path::default() });
        let address = inside.local_addr().unwrap();
        let task = tokio::spawn(forward(inside, relay, memory, path.clone()));
        Self { address, path, _task: AbortOnDropHandle::new(task) }
    }
}

async fn socket() -> UdpSocket {
    UdpSocket::bind("127.0.0.1:0").await.unwrap()
}

async fn forward(inside: UdpSocket, relay: SocketAddr, memory: Duration, path: Arc<Path>) {
    let (mut outside, mut agent) = (socket().await, None);
    let (mut up, mut down, mut heard) = ([0; 2048], [0; 2048], Instant::now());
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
