//! A relay's ports, and the connections that come in at them.

use std::{collections::BTreeMap, io, net::SocketAddr, pin::pin, sync::Arc};

use mirrornet_common::{Name, Network, PublicKey, SecretKey};
use rustls::ServerConfig;
use tokio::{
    sync::{Semaphore, watch},
    task::JoinSet,
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use crate::{
    Census, Host, Roll, Shelf,
    admission::Admission,
    arrival::Arrival,
    exchange::empty_shelf,
    gate::Gate,
    hosting::Relay,
    quic::{self, Endpoint},
    settings::Settings,
    tcp::Port,
    tls,
};

/// The most bytes of topologies that agents may be handing to a relay at once.
const INCOMING_TOPOLOGIES: usize = 128 << 20;
/// How many more times the system is asked for a port, when the one it chose is taken for TCP.
const PORT_DRAWS: usize = 16;

/// A relay's bound port, for QUIC and for TCP.
pub struct Listener {
    pub(crate) endpoint: Endpoint,
    port: Port,
    tls: Arc<ServerConfig>,
    admission: Admission,
    shelf: Arc<dyn Shelf>,
    settings: Settings,
}

impl Listener {
    /// Binds `addr` for the agents in `agent_keys`. Call it on the Tokio runtime that will serve.
    /// A port that is free for UDP is enough: if TCP cannot have it yet, that is only logged.
    pub fn bind(
        addr: SocketAddr,
        key: &SecretKey,
        network: Arc<Network>,
        agent_keys: BTreeMap<PublicKey, Name>,
    ) -> io::Result<Self> {
        Self::bind_with(addr, key, Admission::new(network, agent_keys), Settings::default())
    }

    pub(crate) fn bind_with(
        address: SocketAddr,
        key: &SecretKey,
        admission: Admission,
        settings: Settings,
    ) -> io::Result<Self> {
        let tls = Arc::new(tls::server(tls::identity(key)));
        let bind = || {
            let endpoint = quic::listen(address, key, tls.clone(), &settings)?;
            io::Result::Ok((Port::bind(endpoint.local_addr()), endpoint))
        };
        let (mut port, mut endpoint) = bind()?;
        for _ in 0..PORT_DRAWS {
            if address.port() == 0 && port.error().is_some() {
                (port, endpoint) = bind()?;
            }
        }
        if let Some(error) = port.error() {
            let address = endpoint.local_addr();
            tracing::warn!(
                "TCP {address} cannot be bound, so until it can, agents whose UDP is blocked \
                 cannot reach this relay: {error}"
            );
        }
        Ok(Self { endpoint, port, tls, admission, shelf: empty_shelf(), settings })
    }

    /// Goes by `roll` as it changes, and passes revisions between agents and `shelf`.
    pub fn follow(&mut self, roll: watch::Receiver<Arc<Roll>>, shelf: Arc<dyn Shelf>) {
        (self.admission.roll, self.shelf) = (roll, shelf);
    }

    /// What the relay goes by.
    pub fn roll(&self) -> watch::Receiver<Arc<Roll>> {
        self.admission.roll.clone()
    }

    pub fn census(&self) -> Census {
        self.admission.census.clone()
    }

    /// The address that was bound, with the port that the system chose if it was 0.
    pub fn local_addr(&self) -> SocketAddr {
        self.endpoint.local_addr()
    }

    /// Serves until `stop`, says goodbye to every agent, and returns with the ports released.
    pub async fn serve(self, host: Arc<dyn Host>, stop: CancellationToken) {
        let Self { endpoint, port, tls, admission, shelf, settings } = self;
        let room = Arc::new(Semaphore::new(INCOMING_TOPOLOGIES));
        let relay = Arc::new(Relay { host, admission, shelf, room, tls, settings });
        // Each has a gate of its own, so that idle TCP connections, which cost their maker
        // nothing, cannot hold up a QUIC handshake.
        let stop = stop.child_token();
        tokio::join!(serve_quic(&relay, &endpoint, &stop), serve_tcp(&relay, port, &stop));
    }
}

async fn serve_quic(relay: &Arc<Relay>, endpoint: &Endpoint, stop: &CancellationToken) {
    let mut door = Door::new(relay, stop);
    while let Some(incoming) = door.wait_for(endpoint.accept()).await {
        match incoming {
            Some(incoming) if door.gate.is_under_pressure() && !incoming.is_proven => {
                incoming.retry()
            }
            Some(incoming) => door.let_in(Arrival::Quic(incoming)),
            None => {
                tracing::error!("the relay's socket has failed");
                stop.cancel();
            }
        }
    }
    endpoint.stop_accepting();
    door.see_off().await;
}

async fn serve_tcp(relay: &Arc<Relay>, mut port: Port, stop: &CancellationToken) {
    let mut door = Door::new(relay, stop);
    while let Some(incoming) = door.wait_for(port.accept()).await {
        match incoming {
            Ok(incoming) => door.let_in(Arrival::Tcp(incoming)),
            Err(peer) => {
                let why = "TCP connections have used up their share of the limit on open files";
                relay.admission.log_refusal(peer, None, why);
            }
        }
    }
    drop(port);
    door.see_off().await;
}

/// The connections that came in one way.
struct Door<'a> {
    relay: &'a Arc<Relay>,
    stop: &'a CancellationToken,
    gate: Gate,
    connections: JoinSet<()>,
}

impl<'a> Door<'a> {
    fn new(relay: &'a Arc<Relay>, stop: &'a CancellationToken) -> Self {
        Self { relay, stop, gate: Gate::new(), connections: JoinSet::new() }
    }

    /// `None` once the relay is stopping.
    async fn wait_for<T>(&mut self, next: impl Future<Output = T>) -> Option<T> {
        let mut next = pin!(next);
        loop {
            tokio::select! {
                biased;
                () = self.stop.cancelled() => return None,
                Some(_) = self.connections.join_next() => {}
                next = &mut next => return Some(next),
            }
        }
    }

    fn let_in(&mut self, arrival: Arrival) {
        let peer = arrival.address();
        let Some(ticket) = self.gate.join(peer.ip()) else {
            return self.relay.admission.log_refusal(peer, None, "too many handshakes are waiting");
        };
        self.connections.spawn(self.relay.clone().run(arrival, ticket, self.stop.child_token()));
    }

    async fn see_off(mut self) {
        let goodbyes = async { while self.connections.join_next().await.is_some() {} };
        timeout(self.relay.settings.goodbye, goodbyes).await.ok();
        self.connections.shutdown().await;
    }
}
