//! What a cluster's operator does: write each node's configuration, and make the streams.

mod accounts;
mod config;
mod reloads;
mod streams;

use std::{collections::BTreeMap, sync::Arc};

use mirrornet_common::{Name, Network, PublicKey, SecretKey, Timestamp};
use mirrornet_topology::{RelayKind, Topology};

pub use self::{config::Node, reloads::Running};

const REPLICAS: usize = 3;

/// A NATS route of a topology, in the hands of someone who has its key.
pub struct Cluster {
    name: Name,
    nodes: Vec<String>,
    key: SecretKey,
    network: Arc<Network>,
    /// Every agent, with the keys that admit it now.
    agents: BTreeMap<Name, Vec<PublicKey>>,
}

#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    /// The topology, the key or an option will not do.
    #[error("{0}")]
    Unfit(String),
    /// The cluster did not answer, or refused.
    #[error("{0}")]
    Failed(String),
}

impl Cluster {
    /// The route `name`, which runs on `network`. `key` is asked for once that is known to be one.
    pub fn new<E: From<ClusterError>>(
        topology: &Topology,
        network: Arc<Network>,
        name: &Name,
        now: Timestamp,
        key: impl FnOnce() -> Result<SecretKey, E>,
    ) -> Result<Self, E> {
        let unfit = |problem: String| Err(ClusterError::Unfit(problem).into());
        let relay = topology.relays().iter().find(|relay| relay.name == *name);
        let Some(relay) = relay.filter(|relay| relay.kind == RelayKind::Nats) else {
            return unfit(format!("the topology has no relay {name} with `kind = \"nats\"`"));
        };
        if relay.address.is_empty() {
            return unfit(format!("{name} needs `nodes`"));
        }
        let key = key()?;
        if relay.key != Some(key.public()) {
            return unfit(format!(
                "the topology does not list the key {} for {name}",
                key.public()
            ));
        }
        let agents = topology.agents().iter().map(|agent| {
            let expiry = agent.card.as_ref().and_then(|card| card.expires).map(Timestamp::from);
            let keys = agent.connecting_keys_at(now);
            (agent.name.clone(), keys.filter(|_| expiry.is_none_or(|at| now < at)).collect())
        });
        let nodes = relay.address.split(',').map(str::to_owned).collect();
        Ok(Self { name: name.clone(), nodes, key, network, agents: agents.collect() })
    }

    /// Where agents dial each node.
    pub fn nodes(&self) -> &[String] {
        &self.nodes
    }

    pub fn into_key(self) -> SecretKey {
        self.key
    }

    fn replicas(&self) -> usize {
        self.nodes.len().min(REPLICAS)
    }
}
