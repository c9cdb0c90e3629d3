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
    Error, Hosts, Terms,
    bridge::{self, Socket},
    dial::Dialler,
    meter::Meter,
    proxy,
    terms::MAX_STREAMS,
};

/// The pause after a failure to accept, which is mostly for want of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

pub struct Listener {
    pub socket: TcpListener,
    pub destination: Destination,
    pub terms: Terms,
}

/// Where a listener's connections lead.
pub enum Destination {
    /// All to one server.
    One(Address),
    /// Each to the server for the host that it names in an HTTP proxy request.
    Proxy(Hosts),
}

impl Destination {
    pub fn addresses(&self) -> Vec<&Address> {
        match self {
            Self::One(address) => vec![address],
            Self::Proxy(hosts) => hosts.addresses(),
        }
    }
}

impl Listener {
    /// Listens until `stop`, then resets what is open and tells the servers.
    pub async fn run(self, agent: Arc<Agent>, stop: CancellationToken) -> Result<(), Error> {
        let Self { socket, destination, terms } = self;
        let addresses = destination.addresses();
        let stop = stop.child_token();
        let mut diallers = BTreeMap::new();
        let mut dialling = JoinSet::new();
        for &address in &addresses {
            let dialler = Arc::new(Dialler::new(address.clone(), terms.clone(), addresses.len()));
            diallers.insert(address.clone(), dialler.clone());
            let agent = agent.clone();
            let stop = stop.clone();
            dialling.spawn(async move {
                let _stops_the_rest = stop.drop_guard_ref();
                dialler.run(&agent, &stop).await
            });
        }
        let routes = Arc::new(Routes { destination, diallers, timeout: terms.timeout });
        stop.run_until_cancelled(accept(socket, routes, Meter::of(&agent))).await;
        dialling.join_all().await.into_iter().collect()
    }
}

struct Routes {
    destination: Destination,
    diallers: BTreeMap<Address, Arc<Dialler>>,
    timeout: Duration,
}

/// Dropping this drops every connection, which resets it.
async fn accept(socket: TcpListener, routes: Arc<Routes>, meter: Arc<Meter>) {
    let mut connections = JoinSet::new();
    let mut full = false;
    loop {
        let accepted = socket.accept().await;
        while connections.try_join_next().is_some() {}
        match accepted {
            Ok((tcp, _)) if connections.len() < MAX_STREAMS => {
                connections.spawn(meter.clone().follow(routes.clone().carry(tcp)));
                full = false;
            }
            Ok((tcp, _)) => {
                if !std::mem::replace(&mut full, true) {
                    tracing::warn!("refusing connections: {MAX_STREAMS} are open");
                }
                meter.note_refusal();
                drop(Socket::new(tcp));
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

impl Routes {
    async fn carry(self: Arc<Self>, tcp: TcpStream) -> io::Result<()> {
        let socket = Socket::new(tcp)?;
        match &self.destination {
            Destination::One(address) => {
                // The dialler has logged why there is no session.
                let stream = self.diallers[address].open().await.map_err(io::Error::other)?;
                bridge::join(socket, stream).await
            }
            Destination::Proxy(hosts) => {
                proxy::serve(socket, hosts, &self.diallers, self.timeout).await
            }
        }
    }
}
