//! The relays that this process runs, for `relay`, `up`, `adversary` and `demo`.

pub(crate) mod address;

use std::{io, net::SocketAddr, sync::Arc, thread};

use mirrornet_common::SecretKey;
use mirrornet_metrics::{Exporter, Port, Source};
use mirrornet_registry::Registry;
use mirrornet_relay::{Relay, RelayMachine, Server};
use mirrornet_topology::{
    DEVELOPMENT_WARNING, Deployment, RelayEntry, RouteKind, Topology, wording,
};
use mirrornet_transport::Listener;
use tokio::{
    runtime::{Builder, Runtime},
    sync::{oneshot, watch},
};
use tokio_util::sync::CancellationToken;

use crate::Name;
use crate::cli::{
    failure::{Failure, Result},
    log, open_files,
    options::{GlobalOptions, Identity},
    signals,
};

/// Relays that stop together: on a signal, on [`close`](Self::close), or when any of them ends.
pub(crate) struct LocalRelays {
    global: GlobalOptions,
    /// The file as it was at the start. Each relay has a registry, which may have a later one.
    pub topology: Topology,
    pub deployment: Deployment,
    signalled: CancellationToken,
    stop: CancellationToken,
    running: Vec<RelayThread>,
}

impl LocalRelays {
    /// Reads the topology, and starts no relay yet.
    pub(crate) fn new(global: &GlobalOptions, signalled: CancellationToken) -> Result<Self> {
        open_files::raise_limit();
        let topology = global.load_topology()?;
        Ok(Self {
            global: global.clone(),
            deployment: topology.deploy(global.allow_unsafe_topology)?,
            topology,
            stop: signalled.child_token(),
            signalled,
            running: Vec::new(),
        })
    }

    /// Logs what an operator should know about the topology.
    pub(crate) fn with_warnings(self) -> Self {
        self.topology.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        if self.topology.relays().iter().any(|relay| relay.votes() && relay.is_on_loopback()) {
            tracing::info!("{DEVELOPMENT_WARNING}");
        }
        if self.global.allow_unsafe_topology && !self.topology.check().safe {
            tracing::warn!("the topology is unsafe; `mirror topology check` says why");
        }
        self
    }

    /// Where each relay is listening, in the order that they were started.
    pub(crate) fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.running.iter().map(|relay| relay.address)
    }

    /// Starts a relay on `listen`, or else on its address in the topology. `wrap` can put a
    /// compromised relay around the honest one. After a signal this starts nothing.
    pub(crate) async fn start<N: RelayMachine>(
        &mut self,
        identity: &Identity,
        listen: Option<SocketAddr>,
        wrap: impl FnOnce(Relay) -> N,
    ) -> Result {
        let options = identity.registry_options(&self.global);
        let (registry, (entry, key)) =
            Registry::open_with(self.topology.clone(), options, |current| {
                entry_and_key(&current.topology, identity)
            })?;
        let config = RelayConfig { registry, entry, key };
        if let Some(listen) = self.stop.run_until_cancelled(config.listen_address(listen)).await {
            self.running.push(RelayThread::spawn(config, listen?, wrap, self.stop.clone())?);
        }
        Ok(())
    }

    /// Announces the relays and serves until a signal. If `started` is a failure, it only stops
    /// those that did start.
    pub(crate) async fn serve(self, started: Result, metrics: Option<Port>) -> Result {
        if started.is_err() {
            return started.and(self.close().await);
        }
        let sources = self.running.iter().flat_map(|relay| {
            relay.metrics.iter().map(|source| (relay.name.clone(), Arc::clone(source)))
        });
        let _exporter = metrics.map(|port| Exporter::start(port, sources.collect::<Vec<_>>()));
        for RelayThread { name, address, .. } in &self.running {
            tracing::info!(event = "listening", node = %name, %address, "{name} is listening on {address}");
        }
        self.stop.cancelled().await;
        let was_signalled = self.signalled.is_cancelled();
        self.close().await?;
        if !was_signalled {
            return Err(Failure::other("a relay stopped serving; the log above says why"));
        }
        Ok(())
    }

    /// Stops every relay, and waits until each has written out what it stores.
    pub(crate) async fn close(self) -> Result {
        self.stop.cancel();
        let mut result = Ok(());
        for relay in self.running {
            result = relay.join().await.and(result);
        }
        result
    }
}

/// A relay that the topology in force lists, with the key that it lists for it.
struct RelayConfig {
    registry: Arc<Registry>,
    entry: RelayEntry,
    key: SecretKey,
}

impl RelayConfig {
    /// The address that was `given`, or else the one that follows from the topology.
    async fn listen_address(&self, given: Option<SocketAddr>) -> Result<SocketAddr> {
        if let Some(given) = given {
            return Ok(given);
        }
        let RelayEntry { name, address, .. } = &self.entry;
        let missing = format!("{name} has no address in the topology; add one, or pass --listen");
        Ok(address::resolve(address).await.ok_or_else(|| Failure::usage(missing))?.listen)
    }

    /// Binds the socket and opens the store. The relay's tasks run on `runtime`.
    fn open<N: RelayMachine>(
        &self,
        listen: SocketAddr,
        wrap: impl FnOnce(Relay) -> N,
        runtime: &Runtime,
    ) -> Result<(Server<N>, SocketAddr)> {
        let Self { registry, entry: RelayEntry { name, .. }, key } = self;
        let deployment = &registry.current().deployment;
        let bound = {
            let _entered = runtime.enter();
            let agents = deployment.agent_keys().clone();
            Listener::bind(listen, key, deployment.network_for(name), agents)
        };
        let mut listener = bound.map_err(|error| cannot_listen(name, listen, &error))?;
        let dir = registry.state_dir().join("mailboxes");
        let (relay, store) = mirrornet_relay::open(&dir, name, deployment.network_for(name))?;
        follow_topology(&mut listener, registry, self.entry.clone());
        runtime.spawn(signals::reload_on_hangup(registry));
        runtime.spawn(registry.clone().run());
        let address = listener.local_addr();
        Ok((Server::new(wrap(relay), store, listener), address))
    }
}

/// One relay, with its socket and its store, on a thread of its own.
struct RelayThread {
    name: Name,
    address: SocketAddr,
    metrics: [Arc<dyn Source>; 2],
    ended: oneshot::Receiver<()>,
}

impl RelayThread {
    /// The relay serves until `stop` is cancelled, and cancels it if it ends before that.
    fn spawn<N: RelayMachine>(
        config: RelayConfig,
        listen: SocketAddr,
        wrap: impl FnOnce(Relay) -> N,
        stop: CancellationToken,
    ) -> Result<Self> {
        let name = config.entry.name.clone();
        let cannot_start = |error| Failure::other(format!("cannot start {name}: {error}"));
        let label_log = {
            let name = name.clone();
            move || log::node::set_for_thread(&name)
        };
        let runtime = Builder::new_current_thread()
            .enable_all()
            .on_thread_start(label_log.clone())
            .build()
            .map_err(cannot_start)?;
        let (server, address) = match config.open(listen, wrap, &runtime) {
            Ok(opened) => opened,
            Err(failure) => {
                // Dropping a runtime inside another one panics.
                runtime.shutdown_background();
                return Err(failure);
            }
        };
        let metrics = [server.metrics(), config.registry];
        let (end, ended) = oneshot::channel();
        let serve = move || {
            let _stops_the_others = stop.clone().drop_guard();
            label_log();
            runtime.block_on(server.run(stop));
            // Its tasks hold the sockets, which a relay that is started next may want.
            runtime.shutdown_background();
            end.send(()).ok();
        };
        thread::Builder::new().spawn(serve).map_err(cannot_start)?;
        Ok(Self { name, address, metrics, ended })
    }

    async fn join(self) -> Result {
        self.ended.await.map_err(|_| Failure::other(format!("{} crashed", self.name)))
    }
}

fn entry_and_key(topology: &Topology, identity: &Identity) -> Result<(RelayEntry, SecretKey)> {
    let name = &identity.name;
    let relays = topology.relays();
    let entry = relays.iter().find(|relay| relay.name == *name).ok_or_else(|| {
        let names = wording::list(relays.iter().map(|relay| &relay.name));
        Failure::usage(format!("the topology has no relay named {name}; it has {names}"))
    })?;
    if entry.kind == RouteKind::Nats {
        return Err(Failure::usage(format!(
            "{name} is a NATS cluster; run its nodes with `mirror nats run`"
        )));
    }
    let source = identity.key_source(topology);
    let path = source.origin();
    let key = source.read()?;
    if entry.key.is_some_and(|listed| listed != key.public()) {
        return Err(Failure::usage(format!(
            "{path:?} holds the key {}, which is not the one that the topology lists for {name}",
            key.public()
        )));
    }
    Ok((entry.clone(), key))
}

/// Makes a relay that was started as `entry` go by each topology that its registry accepts.
fn follow_topology(listener: &mut Listener, registry: &Arc<Registry>, entry: RelayEntry) {
    let (next_rules, rules) =
        watch::channel(Arc::new(registry.current().admission_rules(&entry.name)));
    listener.follow(rules, registry.clone());
    registry.follow(move |current| {
        next_rules.send_replace(Arc::new(current.admission_rules(&entry.name)));
        let name = &entry.name;
        match current.topology.relays().iter().find(|relay| relay.name == *name) {
            None => tracing::warn!("the topology no longer lists {name}, so you can stop it"),
            Some(listed) if (&listed.address, listed.key) != (&entry.address, entry.key) => {
                tracing::warn!("{name} has a new address or key; restart it to use that");
            }
            Some(_) => {}
        }
    });
}

fn cannot_listen(name: &Name, address: SocketAddr, error: &io::Error) -> Failure {
    let message = format!("{name} cannot listen on UDP {address}: {error}");
    match error.kind() {
        io::ErrorKind::AddrInUse => Failure::other(message)
            .note("Is it running already? If not, give it another port in the topology."),
        io::ErrorKind::AddrNotAvailable => Failure::usage(message),
        _ => Failure::other(message),
    }
}
