//! The listening end: takes TCP connections, and opens a stream for each.

use std::{collections::BTreeMap, io, sync::Arc, time::Duration};

use mirrornet_agent::Agent;
use mirrornet_common::Address;
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use crate::{
    bridge,
    dialer::SessionOpener,
    error::TunnelError,
    host::Hosts,
    metrics::ConnectionMetrics,
    options::{MAX_STREAMS, TunnelOptions},
    proxy,
    socket::Socket,
};

/// The pause after a failure to accept, which is mostly for want of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

/// Carries the TCP connections that come to one socket into tunnels.
pub struct Listener {
    /// Whoever can connect to it uses the tunnels as the listener's agent.
    pub socket: TcpListener,
    /// The server or servers that it leads to.
    pub destination: Destination,
    /// Its timing and limits.
    pub options: TunnelOptions,
}

/// Where a listener's connections lead.
pub enum Destination {
    /// All to one server.
    One(Address),
    /// Each to the server for the host that it names in an HTTP proxy request.
    Proxy(Hosts),
}

impl Destination {
    /// The address of each server, once.
    pub fn addresses(&self) -> Vec<&Address> {
        match self {
            Self::One(address) => vec![address],
            Self::Proxy(hosts) => hosts.addresses(),
        }
    }
}

impl Listener {
    /// Listens until `stop`, then resets what is open and tells the servers.
    pub async fn run(self, agent: Arc<Agent>, stop: CancellationToken) -> Result<(), TunnelError> {
        let Self { socket, destination, options } = self;
        let addresses = destination.addresses();
        let stop = stop.child_token();
        let mut by_address = BTreeMap::new();
        let mut dialling = JoinSet::new();
        for &address in &addresses {
            let dialer = SessionOpener::new(
                agent.clone(),
                address.clone(),
                options.clone(),
                addresses.len(),
            );
            let dialer = Arc::new(dialer);
            by_address.insert(address.clone(), dialer.clone());
            let stop = stop.clone();
            dialling.spawn(async move {
                let _stops_the_rest = stop.drop_guard_ref();
                dialer.run(&stop).await
            });
        }
        let dialers = Arc::new(Dialers { destination, by_address, timeout: options.timeout });
        stop.run_until_cancelled(accept(socket, dialers, ConnectionMetrics::of(&agent))).await;
        dialling.join_all().await.into_iter().collect()
    }
}

/// The dialer for each of a destination's servers.
struct Dialers {
    destination: Destination,
    by_address: BTreeMap<Address, Arc<SessionOpener>>,
    timeout: Duration,
}

/// Dropping this drops every connection, which resets it.
async fn accept(socket: TcpListener, dialers: Arc<Dialers>, metrics: Arc<ConnectionMetrics>) {
    let mut connections = JoinSet::new();
    let mut full = false;
    loop {
        let accepted = socket.accept().await;
        while connections.try_join_next().is_some() {}
        match accepted {
            Ok((tcp, _)) if connections.len() < MAX_STREAMS => {
                connections.spawn(metrics.clone().count(dialers.clone().carry(tcp)));
                full = false;
            }
            Ok((tcp, _)) => {
                if !std::mem::replace(&mut full, true) {
                    tracing::warn!("refusing connections: {MAX_STREAMS} are open");
                }
                metrics.note_refusal();
                drop(Socket::new(tcp));
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

impl Dialers {
    async fn carry(self: Arc<Self>, tcp: TcpStream) -> io::Result<()> {
        let socket = Socket::new(tcp)?;
        match &self.destination {
            Destination::One(address) => {
                // The dialer has logged why there is no session.
                let stream = self.by_address[address].open().await.map_err(io::Error::other)?;
                bridge::join(socket, &stream).await
            }
            Destination::Proxy(hosts) => {
                proxy::serve(socket, hosts, &self.by_address, self.timeout).await
            }
        }
    }
}
