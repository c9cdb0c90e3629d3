//! The relays that this process runs, each on a thread of its own.

use std::{io, net::SocketAddr, sync::Arc, thread};

use mirrornet::Name;
use mirrornet_common::{Network, SecretKey};
use mirrornet_relay::{Node, Relay};
use mirrornet_topology::{Deployment, Topology, keyfile};
use mirrornet_transport::Listener;
use tokio::{runtime::Builder, sync::oneshot};
use tokio_util::sync::CancellationToken;

use super::{Failure, Global, Identity, address, log, words};

pub struct Fleet {
    topology: Topology,
    deployment: Deployment,
    /// Cancelled by a signal, by `close`, or by any relay that ends.
    stop: CancellationToken,
    signalled: CancellationToken,
    running: Vec<Running>,
}

struct Running {
    name: Name,
    address: SocketAddr,
    ended: oneshot::Receiver<()>,
}

impl Fleet {
    /// An empty fleet for the topology of the command line, whose warnings it logs.
    pub fn load(global: &Global, stop: CancellationToken) -> Result<Self, Failure> {
        let fleet = Self::new(global.load_topology()?, global.allow_unsafe_topology, stop)?;
        fleet.topology.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        if global.allow_unsafe_topology && !fleet.topology.check().safe {
            tracing::warn!("the topology is unsafe; `mirror topology check` says why");
        }
        Ok(fleet)
    }

    pub fn new(
        topology: Topology,
        allow_unsafe: bool,
        signalled: CancellationToken,
    ) -> Result<Self, Failure> {
        let (deployment, stop) = (topology.deploy(allow_unsafe)?, signalled.child_token());
        Ok(Self { topology, deployment, stop, signalled, running: Vec::new() })
    }

    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    pub fn network(&self) -> &Arc<Network> {
        self.deployment.network()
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
        let key = self.key(identity)?;
        let listen = async { if let Some(at) = listen { Ok(at) } else { self.place(name).await } };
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
            let agents = self.deployment.agent_keys().clone();
            Listener::bind(listen, &key, self.network().clone(), agents)
        };
        let opened = bound.map_err(|error| cannot_listen(name, listen, &error)).and_then(|bound| {
            let dir = identity.state_dir(&self.topology).join("mailboxes");
            Ok((bound, mirrornet_relay::open(&dir, name, self.network().clone())?))
        });
        let (listener, (relay, store)) = match opened {
            Ok(opened) => opened,
            Err(failure) => {
                runtime.shutdown_background();
                return Err(failure);
            }
        };
        let (address, node, (end, ended)) =
            (listener.local_addr(), wrap(relay), oneshot::channel());
        let (speaker, stop) = (name.clone(), self.stop.clone());
        let serve = move || {
            let _stops_the_others = stop.clone().drop_guard();
            log::speak_as(&speaker);
            runtime.block_on(mirrornet_relay::serve(node, store, listener, stop));
            end.send(()).ok();
        };
        thread::Builder::new().spawn(serve).map_err(cannot_start)?;
        self.running.push(Running { name: name.clone(), address, ended });
        Ok(())
    }

    /// Announces the relays and serves until a signal. If `started` is a failure, it only stops
    /// those that did start.
    pub async fn serve(self, started: Result<(), Failure>) -> Result<(), Failure> {
        if started.is_err() {
            return started.and(self.close().await);
        }
        for Running { name, address, .. } in &self.running {
            tracing::info!("{name} is listening on {address}");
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

    fn entry(&self, name: &Name) -> Result<&mirrornet_topology::Relay, Failure> {
        let relays = self.topology.relays();
        relays.iter().find(|relay| relay.name == *name).ok_or_else(|| {
            let names = words::list(relays.iter().map(|relay| &relay.name));
            Failure::usage(format!("the topology has no relay named {name}, only {names}"))
        })
    }

    fn key(&self, identity: &Identity) -> Result<SecretKey, Failure> {
        let (name, path) = (&identity.name, identity.key_path(&self.topology));
        let listed = self.entry(name)?.key;
        let key = keyfile::read(&path)?;
        if listed.is_some_and(|listed| listed != key.public()) {
            return Err(Failure::usage(format!(
                "{path:?} holds the key {}, which is not the one that the topology lists for {name}",
                key.public()
            )));
        }
        Ok(key)
    }

    async fn place(&self, name: &Name) -> Result<SocketAddr, Failure> {
        let written = &self.entry(name)?.address;
        let listen = address::place(written).await.map(|placement| placement.listen);
        let listen = listen.ok_or_else(|| {
            Failure::usage(format!("{name} has no address: give it one, or pass --listen"))
        })?;
        if listen.ip().is_loopback() && !address::is_loopback(written) {
            tracing::warn!(
                "{written} resolves to loopback here, so only this machine can reach {name}; \
                 `mirror relay --listen` chooses another address"
            );
        }
        Ok(listen)
    }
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
