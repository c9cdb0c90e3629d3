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

use super::{
    admission::Admission, handler::ConnectionHandler, handshakes::HandshakeQueue,
    incoming::Incoming, rules::AdmissionRules, service::Service, stats::ConnectionStats,
};
use crate::{
    quic::{self, Endpoint},
    revisions::{FixedTopology, TopologySource},
    settings::Settings,
    tcp::Port,
    tls,
};

/// The most bytes of revisions that agents may be sending to a relay at once.
const REVISION_BUDGET: usize = 128 << 20;
/// How many more times the system is asked for a port, when the one it chose is taken for TCP.
const PORT_RETRIES: usize = 16;

/// A relay's bound port, for QUIC and for TCP.
pub struct Listener {
    pub(crate) endpoint: Endpoint,
    port: Port,
    tls: Arc<ServerConfig>,
    rules: watch::Receiver<Arc<AdmissionRules>>,
    topology: Arc<dyn TopologySource>,
    stats: ConnectionStats,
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
        Self::bind_with(addr, key, AdmissionRules::new(network, agent_keys), Settings::default())
    }

    pub(crate) fn bind_with(
        address: SocketAddr,
        key: &SecretKey,
        rules: AdmissionRules,
        settings: Settings,
    ) -> io::Result<Self> {
        let tls = Arc::new(tls::server(tls::identity(key)));
        let bind = || {
            let endpoint = quic::listen(address, key, tls.clone(), &settings)?;
            io::Result::Ok((Port::bind(endpoint.local_addr()), endpoint))
        };
        let (mut port, mut endpoint) = bind()?;
        for _ in 0..PORT_RETRIES {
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
        let (_, rules) = watch::channel(Arc::new(rules));
        let topology = Arc::new(FixedTopology);
        Ok(Self {
            endpoint,
            port,
            tls,
            rules,
            topology,
            stats: ConnectionStats::default(),
            settings,
        })
    }

    /// Admits agents by `rules` as they change, and lets `topology` exchange revisions with them.
    pub fn follow(
        &mut self,
        rules: watch::Receiver<Arc<AdmissionRules>>,
        topology: Arc<dyn TopologySource>,
    ) {
        self.rules = rules;
        self.topology = topology;
    }

    /// The rules in force, and their changes.
    pub fn rules(&self) -> watch::Receiver<Arc<AdmissionRules>> {
        self.rules.clone()
    }

    /// The counters that serving updates.
    pub fn stats(&self) -> ConnectionStats {
        self.stats.clone()
    }

    /// The address that was bound, with the port that the system chose if it was 0.
    pub fn local_addr(&self) -> SocketAddr {
        self.endpoint.local_addr()
    }

    /// Serves until `stop`, says goodbye to every agent, and returns with the ports released.
    pub async fn serve(self, handler: Arc<dyn ConnectionHandler>, stop: CancellationToken) {
        let Self { endpoint, port, tls, rules, topology, stats, settings } = self;
        let admission = Admission::new(rules);
        let revision_budget = Arc::new(Semaphore::new(REVISION_BUDGET));
        let service = Arc::new(Service {
            handler,
            admission,
            stats,
            topology,
            revision_budget,
            tls,
            settings,
        });
        let stop = stop.child_token();
        // Each protocol has a queue of its own, so that idle TCP connections, which cost their
        // maker nothing, cannot hold up a QUIC handshake.
        let quic = Acceptor::new(&service, &stop);
        let tcp = Acceptor::new(&service, &stop);
        tokio::join!(quic.serve_quic(&endpoint), tcp.serve_tcp(port));
    }
}

/// Accepts the connections of one protocol, and owns their tasks.
struct Acceptor<'a> {
    service: &'a Arc<Service>,
    stop: &'a CancellationToken,
    handshakes: HandshakeQueue,
    tasks: JoinSet<()>,
}

impl<'a> Acceptor<'a> {
    fn new(service: &'a Arc<Service>, stop: &'a CancellationToken) -> Self {
        Self { service, stop, handshakes: HandshakeQueue::new(), tasks: JoinSet::new() }
    }

    async fn serve_quic(mut self, endpoint: &Endpoint) {
        while let Some(incoming) = self.unless_stopped(endpoint.accept()).await {
            match incoming {
                Some(incoming) if self.handshakes.is_under_pressure() && !incoming.is_validated => {
                    incoming.retry()
                }
                Some(incoming) => self.spawn(Incoming::Quic(incoming)),
                None => {
                    tracing::error!("the relay's socket has failed");
                    self.stop.cancel();
                }
            }
        }
        endpoint.stop_accepting();
        self.shut_down().await;
    }

    async fn serve_tcp(mut self, mut port: Port) {
        while let Some(incoming) = self.unless_stopped(port.accept()).await {
            match incoming {
                Ok(incoming) => self.spawn(Incoming::Tcp(incoming)),
                Err(peer) => {
                    let why = "TCP connections have used up their share of the limit on open files";
                    self.service.stats.note_refusal(peer, None, why);
                }
            }
        }
        drop(port);
        self.shut_down().await;
    }

    /// Waits for `next`, and meanwhile frees the tasks that have ended.
    async fn unless_stopped<T>(&mut self, next: impl Future<Output = T>) -> Option<T> {
        let mut next = pin!(next);
        loop {
            tokio::select! {
                biased;
                () = self.stop.cancelled() => return None,
                Some(_) = self.tasks.join_next() => {}
                next = &mut next => return Some(next),
            }
        }
    }

    fn spawn(&mut self, incoming: Incoming) {
        let peer = incoming.address();
        let Some(place) = self.handshakes.join(peer.ip()) else {
            return self.service.stats.note_refusal(peer, None, "too many handshakes are waiting");
        };
        self.tasks.spawn(self.service.clone().serve(incoming, place, self.stop.child_token()));
    }

    /// Gives the connections time to say goodbye, and then ends those that are left.
    async fn shut_down(mut self) {
        let goodbyes = async { while self.tasks.join_next().await.is_some() {} };
        timeout(self.service.settings.goodbye, goodbyes).await.ok();
        self.tasks.shutdown().await;
    }
}
