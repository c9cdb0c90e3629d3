//! What the topology says of one NATS route.

use std::{collections::BTreeMap, sync::Arc};

use mirrornet_common::{Name, Network, PublicKey, SecretKey, Timestamp};
use mirrornet_topology::{RouteKind, Topology};

const REPLICAS: usize = 3;

/// A NATS route of a topology, as its operator sees it.
pub struct Cluster {
    pub(super) name: Name,
    /// Where agents dial each node.
    pub nodes: Vec<String>,
    /// The route's key, which every node holds.
    pub key: SecretKey,
    pub(super) network: Arc<Network>,
    /// Every agent, with the keys that admit it now.
    pub(super) agents: BTreeMap<Name, Vec<PublicKey>>,
}

/// Why an operator's command could not be carried out.
#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    /// The topology, the key or an option is not valid for this.
    #[error("{0}")]
    Invalid(String),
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
        let invalid = |problem: String| Err(ClusterError::Invalid(problem).into());
        let relay = topology.relays().iter().find(|relay| relay.name == *name);
        let Some(relay) = relay.filter(|relay| relay.kind == RouteKind::Nats) else {
            return invalid(format!("the topology has no relay {name} with `kind = \"nats\"`"));
        };
        if relay.address.is_empty() {
            return invalid(format!("{name} needs `nodes`"));
        }
        let key = key()?;
        if relay.key != Some(key.public()) {
            let key = key.public();
            return invalid(format!("the topology does not list the key {key} for {name}"));
        }
        let agents = topology.agents().iter().map(|agent| {
            let expiry = agent.card.as_ref().and_then(|card| card.expires).map(Timestamp::from);
            let keys = agent.connecting_keys_at(now);
            (agent.name.clone(), keys.filter(|_| expiry.is_none_or(|at| now < at)).collect())
        });
        let nodes = relay.address.split(',').map(str::to_owned).collect();
        Ok(Self { name: name.clone(), nodes, key, network, agents: agents.collect() })
    }

    /// The bytes that the streams may take on disk and in memory. NATS counts every replica.
    pub(super) fn room(&self) -> [u64; 2] {
        let limits = &self.network.limits;
        [limits.relay_bytes, limits.volatile_bytes]
            .map(|bytes| bytes.saturating_mul(self.replicas() as u64).min(1 << 60))
    }

    pub(super) fn replicas(&self) -> usize {
        self.nodes.len().min(REPLICAS)
    }
}
