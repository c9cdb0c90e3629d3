//! From a topology to what it takes to run one.

use std::{collections::BTreeMap, sync::Arc, time::SystemTime};

use mirrornet_common::{
    AgentKeys, Name, Network, NetworkId, PreviousSet, PublicKey, Quorum, Timestamp,
    protection::is_usable,
};

use crate::{AgentEntry, Protection, Topology, TopologyError};

/// A topology that is complete, and that passed the check or was explicitly excused from it.
/// Only [`Topology::deploy`] makes one.
#[derive(Clone, Debug)]
pub struct Deployment {
    network: Arc<Network>,
    routes: Vec<Route>,
    agent_keys: BTreeMap<PublicKey, Name>,
}

impl Deployment {
    pub fn network(&self) -> &Arc<Network> {
        &self.network
    }

    /// The voting relays, in the order of [`Network::relays`]: the current route set, then those
    /// that are only in the previous one.
    pub fn routes(&self) -> &[Route] {
        &self.routes
    }

    /// The agents that relays admit: those whose entry has a key, by each key that is valid.
    pub fn agent_keys(&self) -> &BTreeMap<PublicKey, Name> {
        &self.agent_keys
    }
}

/// A voting relay, and how to reach and recognise it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Route {
    pub name: Name,
    /// `host:port`, not resolved.
    pub address: String,
    pub key: PublicKey,
}

impl Topology {
    /// Makes sure that the topology is safe, unless `allow_unsafe`, and that it can be run.
    pub fn deploy(&self, allow_unsafe: bool) -> Result<Deployment, TopologyError> {
        self.deploy_at(allow_unsafe, SystemTime::now().into())
    }

    /// Like [`deploy`](Self::deploy), without the previous keys or route set whose time is over at
    /// `now`.
    pub fn deploy_at(
        &self,
        allow_unsafe: bool,
        now: Timestamp,
    ) -> Result<Deployment, TopologyError> {
        let refuse = |problem: &str| TopologyError::new(&self.origin, problem);
        let name = self.network().ok_or_else(|| {
            refuse("running a topology takes a name: add `network = \"...\"` at the top")
        })?;
        let (current, previous) = (self.quorum.members(), self.previous.filter(|p| now < p.until));
        let leaving = previous.iter().flat_map(|set| (set.quorum.members() - current).iter());
        let voters: Vec<_> = current.iter().chain(leaving).collect();
        let routes =
            voters.iter().map(|&relay| self.route(relay)).collect::<Result<Vec<_>, _>>()?;
        let renumbered = |set: Quorum| {
            let members = (0..voters.len()).filter(|&at| set.members().contains(voters[at]));
            Quorum::new(members.collect()).expect("it is the same set")
        };
        self.agents
            .iter()
            .try_for_each(|agent| self.check_keys(agent, now))
            .map_err(|why| refuse(&why))?;
        if !allow_unsafe && !self.is_safe() {
            return Err(TopologyError::failed_check(&self.origin, &self.check()));
        }
        let network = Network {
            id: NetworkId::of(name),
            relays: routes.iter().map(|route| route.name.clone()).collect(),
            relay_keys: routes.iter().map(|route| route.key).collect(),
            quorum: renumbered(self.quorum),
            previous: previous.map(|set| PreviousSet { quorum: renumbered(set.quorum), ..set }),
            agents: self.agents.iter().map(|agent| agent.name.clone()).collect(),
            limits: self.limits.clone(),
            protection: self.protection,
            keys: self.agents.iter().filter_map(|agent| keys_at(agent, now)).collect(),
            cloak: self.cloak,
            compress: self.compress,
            policy: self.policy.clone(),
        };
        let agent_keys = (network.keys.iter())
            .flat_map(|(name, keys)| keys.iter().map(move |&key| (key, name.clone())))
            .collect();
        Ok(Deployment { network: Arc::new(network), routes, agent_keys })
    }

    /// Whether an agent's keys will do for the topology's protection.
    fn check_keys(&self, agent: &AgentEntry, now: Timestamp) -> Result<(), String> {
        let (name, mode) = (&agent.name, self.protection);
        if mode == Protection::Quorum {
            return Ok(());
        }
        let (_, keys) = keys_at(agent, now).ok_or_else(|| {
            format!("under `protection = \"{mode}\"`, agent {name} needs a `key`; `mirror keygen {name}` makes one")
        })?;
        keys.iter().find(|key| !is_usable(key)).map_or(Ok(()), |key| {
            Err(format!(
                "agent {name}'s key {key} is mistyped or too weak to be safe: \
                 use the one that `mirror keygen` printed"
            ))
        })
    }

    fn route(&self, at: usize) -> Result<Route, TopologyError> {
        let relay = &self.relays[at];
        let name = relay.name.clone();
        let problem = match relay.key {
            _ if relay.address.is_empty() => {
                format!("relay {name} votes, so it needs an `address`")
            }
            None => {
                format!("relay {name} votes, so it needs a `key`; `mirror keygen {name}` makes one")
            }
            Some(key) => return Ok(Route { name, address: relay.address.clone(), key }),
        };
        Err(TopologyError::new(&self.origin, problem).on_line(self.relay_lines[at]))
    }
}

fn keys_at(agent: &AgentEntry, now: Timestamp) -> Option<(Name, AgentKeys)> {
    let keys = AgentKeys { current: agent.key?, previous: agent.previous_keys_at(now).collect() };
    Some((agent.name.clone(), keys))
}
