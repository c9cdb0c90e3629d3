//! The relays that this process runs, for `relay`, `up`, `adversary` and `demo`.

pub(crate) mod address;
mod relay_thread;

use std::{net::SocketAddr, sync::Arc};

use mirrornet_metrics::{Exporter, Port};
use mirrornet_relay::{Relay, RelayMachine};
use mirrornet_topology::{DEVELOPMENT_WARNING, Deployment, Topology};
use tokio_util::sync::CancellationToken;

use self::relay_thread::{RelayConfig, RelayThread};
use crate::cli::{
    failure::{Failure, Result},
    open_files,
    options::{GlobalOptions, Identity},
};

/// Relays that stop together: on a signal, on [`close`](Self::close), or when any of them ends.
pub(crate) struct LocalRelays {
    global: GlobalOptions,
    /// The file as it was at the start. Each relay has a registry, which may have a later one.
    topology: Topology,
    deployment: Deployment,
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

    pub(crate) fn topology(&self) -> &Topology {
        &self.topology
    }

    pub(crate) fn deployment(&self) -> &Deployment {
        &self.deployment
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
        let config = RelayConfig::load(self.topology.clone(), identity, &self.global)?;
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
