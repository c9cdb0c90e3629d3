//! The relays that this process runs, each on a thread of its own.

pub mod listen;

use std::{
    collections::BTreeSet,
    io,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
};

use mirrornet::Name;
use mirrornet_common::{Network, PublicKey, SecretKey};
use mirrornet_metrics::{Exporter, Port, Source};
use mirrornet_registry::{Options, Registry};
use mirrornet_relay::{Node, Relay, Server};
use mirrornet_topology::{
    DEVELOPMENT_WARNING, Deployment, RelayEntry, RelayKind, Topology, keyfile,
};
use mirrornet_transport::Listener;
use tokio::{
    runtime::Builder,
    sync::{oneshot, watch},
};
use tokio_util::sync::CancellationToken;

use crate::cli::{Failure, Global, Identity, Metrics, log, reload, words};

pub struct Fleet {
    file: PathBuf,
    pins: BTreeSet<PublicKey>,
    allow_unsafe: bool,
    /// The file as it was at the start. Each relay has a registry, which may have a later one.
    topology: Topology,
    deployment: Deployment,
    /// Cancelled by a signal, by `close`, or by any relay that ends.
    stop: CancellationToken,
    signalled: CancellationToken,
    running: Vec<Running>,
    /// Where to serve what the relays report, once they have all started.
    metrics: Option<Port>,
    sources: Vec<(Name, Arc<dyn Source>)>,
}

struct Running {
    name: Name,
    address: SocketAddr,
    ended: oneshot::Receiver<()>,
}

impl Fleet {
    /// An empty fleet for the topology of the command line, whose warnings it logs.
    pub fn load(global: &Global, stop: CancellationToken) -> Result<Self, Failure> {
        let fleet = Self::new(&global.topology, global.allow_unsafe_topology, stop)?;
        let fleet = Self { pins: global.pins(), ..fleet };
        fleet.topology.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        let votes = |relay: &&RelayEntry| !relay.standby && !relay.retired;
        if fleet.topology.relays().iter().filter(votes).any(RelayEntry::is_on_loopback) {
            tracing::info!("{DEVELOPMENT_WARNING}");
        }
        if global.allow_unsafe_topology && !fleet.topology.check().safe {
            tracing::warn!("the topology is unsafe; `mirror topology check` says why");
        }
        Ok(fleet)
    }

    pub fn new(
        file: &Path,
        allow_unsafe: bool,
        signalled: CancellationToken,
    ) -> Result<Self, Failure> {
        crate::cli::open_files::allow_many();
        let topology = Topology::load(file)?;
        let file = file.to_owned();
        let pins = BTreeSet::new();
        let deployment = topology.deploy(allow_unsafe)?;
        let stop = signalled.child_token();
        Ok(Self {
            file,
            pins,
            allow_unsafe,
            topology,
            deployment,
            stop,
            signalled,
            running: Vec::new(),
            metrics: None,
            sources: Vec::new(),
        })
    }

    pub fn with_metrics(self, metrics: &Metrics) -> Result<Self, Failure> {
        Ok(Self { metrics: metrics.bind()?, ..self })
    }

    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    pub fn network(&self) -> &Arc<Network> {
        self.deployment.network()
    }

    /// The network of the set that a relay is in.
    pub fn network_for(&self, relay: &Name) -> Arc<Network> {
        self.deployment.network_for(relay)
    }

    /// Where each relay is listening, in the order they were started.
    pub fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.running.iter().map(|running| running.address)
    }

    /// Starts a relay on `listen`, or else on its address in the topology. What serves is the node
    /// that `wrap` makes of it. After a signal this starts nothing.
    pub async fn start<N: Node>(
        &mut self,
        identity: &Identity,
        listen: Option<SocketAddr>,
        wrap: impl FnOnce(Relay) -> N,
    ) -> Result<(), Failure> {
        let name = &identity.name;
        let (registry, (entry, key)) = self.open(identity)?;
        let deployment = &registry.current().deployment;
        let listen = async { if let Some(at) = listen { Ok(at) } else { place(&entry).await } };
        let Some(listen) = self.stop.run_until_cancelled(listen).await.transpose()? else {
            return Ok(());
        };
        let cannot_start = |error| Failure::other(format!("cannot start {name}: {error}"));
        let speaker = name.clone();
        let runtime = Builder::new_current_thread()
            .enable_all()
            .on_thread_start(move || log::speak_as(&speaker))
            .build()
            .map_err(cannot_start)?;
        let bound = {
            let _entered = runtime.enter();
            let agents = deployment.agent_keys().clone();
            Listener::bind(listen, &key, deployment.network_for(name), agents)
        };
        let opened = bound.map_err(|error| cannot_listen(name, listen, &error)).and_then(|bound| {
            let dir = registry.state_dir().join("mailboxes");
            Ok((bound, mirrornet_relay::open(&dir, name, deployment.network_for(name))?))
        });
        let (mut listener, (relay, store)) = match opened {
            Ok(opened) => opened,
            Err(failure) => {
                runtime.shutdown_background();
                return Err(failure);
            }
        };
        follow(&mut listener, &registry, entry);
        runtime.spawn(reload::on_request(&registry));
        runtime.spawn(registry.clone().run());
        let address = listener.local_addr();
        let (end, ended) = oneshot::channel();
        let server = Server::new(wrap(relay), store, listener);
        self.sources.extend([server.metrics(), registry].map(|source| (name.clone(), source)));
        let speaker = name.clone();
        let stop = self.stop.clone();
        let serve = move || {
            let _stops_the_others = stop.clone().drop_guard();
            log::speak_as(&speaker);
            runtime.block_on(server.run(stop));
            end.send(()).ok();
        };
        thread::Builder::new().spawn(serve).map_err(cannot_start)?;
        self.running.push(Running { name: name.clone(), address, ended });
        Ok(())
    }

    /// Announces the relays and serves until a signal. If `started` is a failure, it only stops
    /// those that did start.
    pub async fn serve(mut self, started: Result<(), Failure>) -> Result<(), Failure> {
        if started.is_err() {
            return started.and(self.close().await);
        }
        let _exporter = self.metrics.take().map(|port| Exporter::start(port, self.sources.clone()));
        for Running { name, address, .. } in &self.running {
            tracing::info!(event = "listening", node = %name, %address, "{name} is listening on {address}");
        }
        self.stop.cancelled().await;
        let signalled = self.signalled.is_cancelled();
        self.close().await?;
        signalled.then_some(()).ok_or_else(|| Failure::other("a relay stopped serving"))
    }

    /// Stops every relay, and waits until each has written out what it holds.
    pub async fn close(self) -> Result<(), Failure> {
        self.stop.cancel();
        let mut result = Ok(());
        for Running { name, ended, .. } in self.running {
            if ended.await.is_err() {
                result = Err(Failure::other(format!("{name} crashed")));
            }
        }
        result
    }

    /// The topology that a relay runs on, and its key.
    fn open(
        &self,
        identity: &Identity,
    ) -> Result<(Arc<Registry>, (RelayEntry, SecretKey)), Failure> {
        let name = &identity.name;
        let options = Options {
            file: self.file.clone(),
            name: name.clone(),
            state: identity.state.clone(),
            pins: self.pins.clone(),
            allow_unsafe: self.allow_unsafe,
        };
        Registry::open_with(self.topology.clone(), options, |current| {
            let relays = current.topology.relays();
            let entry = relays.iter().find(|relay| relay.name == *name).ok_or_else(|| {
                let names = words::list(relays.iter().map(|relay| &relay.name));
                Failure::usage(format!("the topology has no relay named {name}, only {names}"))
            })?;
            if entry.kind == RelayKind::Nats {
                return Err(Failure::usage(format!(
                    "{name} is a NATS cluster, which nats-server runs: see `mirror nats --help`"
                )));
            }
            let path = identity.key_path(&current.topology);
            let key = keyfile::read(&path)?;
            if entry.key.is_some_and(|listed| listed != key.public()) {
                return Err(Failure::usage(format!(
                    "{path:?} holds the key {}, which is not the one that the topology lists for \
                     {name}",
                    key.public()
                )));
            }
            Ok((entry.clone(), key))
        })
    }
}

/// Makes a relay that was started as `entry` go by each topology that its registry accepts.
fn follow(listener: &mut Listener, registry: &Arc<Registry>, entry: RelayEntry) {
    let (rolls, roll) = watch::channel(Arc::new(registry.current().roll(&entry.name)));
    listener.follow(roll, registry.clone());
    registry.follow(move |current| {
        rolls.send_replace(Arc::new(current.roll(&entry.name)));
        let name = &entry.name;
        match current.topology.relays().iter().find(|relay| relay.name == *name) {
            None => tracing::warn!("the topology no longer lists {name}, which can be stopped"),
            Some(listed) if (&listed.address, listed.key) != (&entry.address, entry.key) => {
                tracing::warn!("{name} has another address or key, which takes a restart");
            }
            Some(_) => {}
        }
    });
}

async fn place(
    RelayEntry { name, address: written, .. }: &RelayEntry,
) -> Result<SocketAddr, Failure> {
    let listen = listen::place(written).await.map(|placement| placement.listen);
    listen.ok_or_else(|| {
        Failure::usage(format!("{name} has no address: give it one, or pass --listen"))
    })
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
