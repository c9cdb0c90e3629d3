//! A relay's TCP port, and the file descriptors that its connections may take.

use std::{
    io,
    net::SocketAddr,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use rustix::process::{Resource, getrlimit};
use socket2::SockRef;
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    time::sleep,
};

/// Connections that the kernel keeps until they are accepted.
const BACKLOG: u32 = 1024;
/// The descriptors left for mailboxes and topologies, or half of them if that is fewer.
const RESERVED: u64 = 256;
/// How soon a port that was taken is tried again, and how soon one that could not accept.
const REBIND: Duration = Duration::from_secs(1);
const RESUME: Duration = Duration::from_millis(100);

/// The connections of all the relays in this process, which share its limit on open files.
static ACCEPTED: AtomicU64 = AtomicU64::new(0);

pub(crate) struct Port {
    address: SocketAddr,
    socket: io::Result<TcpListener>,
}

impl Port {
    /// A port that cannot be bound now is tried again for as long as someone waits to accept.
    pub(crate) fn bind(address: SocketAddr) -> Self {
        Self { address, socket: listen(address) }
    }

    /// Why it is not bound, if it is not.
    pub(crate) fn error(&self) -> Option<&io::Error> {
        self.socket.as_ref().err()
    }

    /// The next connection, or the address of one that was closed for want of a descriptor.
    pub(crate) async fn accept(&mut self) -> Result<Incoming, SocketAddr> {
        loop {
            let Ok(socket) = &self.socket else {
                sleep(REBIND).await;
                self.socket = listen(self.address);
                if self.socket.is_ok() {
                    tracing::info!("TCP {} is now bound too", self.address);
                }
                continue;
            };
            match socket.accept().await {
                Ok((socket, address)) => {
                    let descriptor = FilePermit::take().ok_or(address)?;
                    return Ok(Incoming { address, socket, descriptor });
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                // With no descriptor free the connection stays queued, and asking again would spin.
                Err(error) => {
                    tracing::debug!("TCP {} cannot accept: {error}", self.address);
                    sleep(RESUME).await;
                }
            }
        }
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    if address.is_ipv6() {
        SockRef::from(&socket).set_only_v6(false)?;
    }
    // What is left of a stopped relay's connections must not keep the next one from its port.
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// A connection on which nothing has been read. Dropping it closes it.
pub(crate) struct Incoming {
    pub address: SocketAddr,
    pub(super) socket: TcpStream,
    pub(super) descriptor: FilePermit,
}

/// One connection's share of the limit on open files.
pub(super) struct FilePermit(());

impl FilePermit {
    fn take() -> Option<Self> {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let before = ACCEPTED.fetch_add(1, Relaxed);
        let taken = Self(());
        (before < limit - RESERVED.min(limit / 2)).then_some(taken)
    }
}

impl Drop for FilePermit {
    fn drop(&mut self) {
        ACCEPTED.fetch_sub(1, Relaxed);
    }
}
