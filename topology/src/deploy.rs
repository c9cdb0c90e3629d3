//! From a topology to what it takes to run one.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::SystemTime,
};

use mirrornet_common::{
    AgentKeys, Home, Homes, Name, Network, NetworkId, PreviousSet, PublicKey, Quorum, Timestamp,
    protection::is_usable,
};

use crate::{AgentEntry, Protection, RelayKind, Shard, Topology, TopologyError};

/// A topology that is complete, and that passed the check or was explicitly excused from it.
/// Only [`Topology::deploy`] makes one.
#[derive(Clone, Debug)]
pub struct Deployment {
    sets: Vec<RouteSet>,
    /// Each pair of sets that agents are moving between.
    moves: Vec<RouteSet>,
    /// Each relay's place in `sets`, but for spares.
    members: BTreeMap<Name, usize>,
    agent_keys: BTreeMap<PublicKey, Name>,
}

impl Deployment {
    /// The first set's network. All but its relays are those of every set.
    pub fn network(&self) -> &Arc<Network> {
        &self.sets[0].network
    }

    /// The first set's [routes](RouteSet::routes).
    pub fn routes(&self) -> &[Route] {
        &self.sets[0].routes
    }

    /// Each `[[set]]` in the file's order, or the one set of a file that has none.
    pub fn sets(&self) -> &[RouteSet] {
        &self.sets
    }

    /// All that mail can travel over: each set, and each pair that an agent is moving between.
    pub fn homes(&self) -> impl Iterator<Item = &RouteSet> {
        self.sets.iter().chain(&self.moves)
    }

    /// What an agent receives over. While it moves, the set that it left is the previous one there.
    pub fn home_of(&self, agent: &Name) -> &RouteSet {
        let home = self.network().elsewhere(agent);
        self.homes().find(|set| set.home() == home).unwrap_or(&self.sets[0])
    }

    /// The set that a relay is in, whether or not it votes. A spare is in none.
    pub fn set_of(&self, relay: &Name) -> Option<&RouteSet> {
        self.members.get(relay).map(|&at| &self.sets[at])
    }

    /// What a relay runs on. A spare serves every agent, since any set may be about to take it.
    pub fn network_for(&self, relay: &Name) -> Arc<Network> {
        match self.set_of(relay) {
            Some(set) => set.network.clone(),
            None => Arc::new(Network { homes: None, ..Network::clone(self.network()) }),
        }
    }

    /// The agents that relays admit: those whose entry has a key, by each key that connects.
    pub fn agent_keys(&self) -> &BTreeMap<PublicKey, Name> {
        &self.agent_keys
    }
}

/// The relays that carry some agents' mail, and the network that they make.
#[derive(Clone, Debug)]
pub struct RouteSet {
    network: Arc<Network>,
    routes: Vec<Route>,
}

impl RouteSet {
    /// `None` in a file with no `[[set]]`.
    pub fn name(&self) -> Option<&Name> {
        self.home().map(|home| &home.set)
    }

    pub fn home(&self) -> Option<&Home> {
        self.network.homes.as_ref().map(|homes| &homes.here)
    }

    pub fn network(&self) -> &Arc<Network> {
        &self.network
    }

    /// The voting relays, in the order of [`Network::relays`]: the current route set, then those
    /// that are only in the previous one.
    pub fn routes(&self) -> &[Route] {
        &self.routes
    }
}

/// The relays of a [`RouteSet`].
struct Voters {
    routes: Vec<Route>,
    quorum: Quorum,
    previous: Option<PreviousSet>,
}

/// A voting relay, and how to reach and recognise it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Route {
    pub name: Name,
    pub kind: RelayKind,
    /// `host:port`, not resolved, or several joined by commas.
    pub address: String,
    pub key: PublicKey,
}

impl Topology {
    /// Makes sure that the topology is safe, unless `allow_unsafe`, and that it can be run.
    pub fn deploy(&self, allow_unsafe: bool) -> Result<Deployment, TopologyError> {
        self.deploy_at(allow_unsafe, SystemTime::now().into())
    }

    /// Like [`deploy`](Self::deploy), without the previous keys, homes or route sets whose time is over at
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
        let voters = self.shards.iter().map(|shard| Ok((shard.name(), shard.voters(now)?)));
        let voters = voters.collect::<Result<Vec<_>, TopologyError>>()?;
        self.agents.iter().try_for_each(|agent| self.check_keys(agent, now)).map_err(|why| {
            match self.protection {
                Some(_) => refuse(&why),
                None => refuse(&why).noting(
                    "A topology with no `protection` line is sealed. For plaintext, add the line \
                     `protection = \"quorum\"` at the top.",
                ),
            }
        })?;
        if !allow_unsafe && !self.is_safe() {
            return Err(TopologyError::failed_check(&self.origin, &self.check()));
        }
        let agents: Arc<BTreeSet<_>> =
            Arc::new(self.agents.iter().map(|it| it.name.clone()).collect());
        let keys: Arc<BTreeMap<_, _>> =
            Arc::new(self.agents.iter().filter_map(|it| keys_at(it, now)).collect());
        let homes: Arc<BTreeMap<_, _>> = Arc::new(
            self.agents
                .iter()
                .filter_map(|it| Some((it.name.clone(), home_at(it, now)?)))
                .collect(),
        );
        let route_set = |here: Option<Home>, Voters { routes, quorum, previous }: &Voters| {
            let network = Network {
                id: NetworkId::of(name),
                relays: routes.iter().map(|route| route.name.clone()).collect(),
                relay_keys: routes.iter().map(|route| route.key).collect(),
                quorum: *quorum,
                previous: *previous,
                agents: agents.clone(),
                homes: here.map(|here| Homes { here, of: homes.clone() }),
                limits: self.limits.clone(),
                protection: self.protection(),
                is_protection_implied: self.protection.is_none(),
                keys: keys.clone(),
                cloak: self.cloak,
                compress: self.compress,
                policy: self.policy.clone(),
            };
            RouteSet { network: Arc::new(network), routes: routes.clone() }
        };
        let sets = voters.iter().map(|(set, voters)| {
            route_set(set.map(|set| Home { set: set.clone(), previous: None }), voters)
        });
        let place = |set: Option<&Name>| voters.iter().position(|(name, _)| *name == set);
        let moves = self.moves(now).into_iter().filter_map(|(home, until)| {
            let to = place(Some(&home.set))?;
            let from = place(home.previous.as_ref())?;
            Some(route_set(Some(home), &voters[to].1.after(&voters[from].1, until)))
        });
        let members =
            self.relays.iter().filter_map(|it| Some((it.name.clone(), place(it.set.as_ref())?)));
        let agent_keys = self
            .agents
            .iter()
            .flat_map(|it| it.connecting_keys_at(now).map(|key| (key, it.name.clone())));
        Ok(Deployment {
            sets: sets.collect(),
            moves: moves.collect(),
            members: members.collect(),
            agent_keys: agent_keys.collect(),
        })
    }

    /// The moves that are under way, each with its last deadline. An agent whose own comes sooner
    /// has a plain home in any deployment from then on.
    fn moves(&self, now: Timestamp) -> BTreeMap<Home, Timestamp> {
        let mut moves = BTreeMap::new();
        for agent in &self.agents {
            let left = agent.previous_home.as_ref().filter(|left| now < left.until);
            if let Some((left, home)) = left.zip(home_at(agent, now)) {
                let last = moves.entry(home).or_insert(left.until);
                *last = left.until.max(*last);
            }
        }
        moves
    }

    /// Whether an agent's keys will do for the topology's protection.
    fn check_keys(&self, agent: &AgentEntry, now: Timestamp) -> Result<(), String> {
        let name = &agent.name;
        let mode = self.protection();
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
}

impl Shard {
    fn voters(&self, now: Timestamp) -> Result<Voters, TopologyError> {
        let current = self.quorum.members();
        let previous = self.previous.filter(|p| now < p.until);
        let leaving = previous.iter().flat_map(|set| (set.quorum.members() - current).iter());
        let voters: Vec<_> = current.iter().chain(leaving).collect();
        let renumbered = |set: Quorum| {
            let members = (0..voters.len()).filter(|&at| set.members().contains(voters[at]));
            Quorum::new(members.collect()).expect("it is the same set")
        };
        Ok(Voters {
            routes: voters.iter().map(|&relay| self.route(relay)).collect::<Result<_, _>>()?,
            quorum: renumbered(self.quorum),
            previous: previous.map(|set| PreviousSet { quorum: renumbered(set.quorum), ..set }),
        })
    }

    fn route(&self, at: usize) -> Result<Route, TopologyError> {
        let relay = &self.relays[at];
        let name = relay.name.clone();
        let problem = match relay.key {
            _ if relay.address.is_empty() && relay.kind == RelayKind::Nats => {
                format!("relay {name} votes, so it needs `nodes`")
            }
            _ if relay.address.is_empty() => {
                format!("relay {name} votes, so it needs an `address`")
            }
            None => {
                format!("relay {name} votes, so it needs a `key`; `mirror keygen {name}` makes one")
            }
            Some(key) => {
                return Ok(Route { name, kind: relay.kind, address: relay.address.clone(), key });
            }
        };
        Err(TopologyError::new(&self.origin, problem).on_line(self.relay_lines[at]))
    }
}

impl Voters {
    /// These, with another set as their previous one. Neither may have one already.
    fn after(&self, left: &Self, until: Timestamp) -> Self {
        let routes = [&self.routes[..], &left.routes].concat();
        let quorum = Quorum::new((self.routes.len()..routes.len()).collect());
        let previous = PreviousSet { quorum: quorum.expect("it is the same set"), until };
        Self { routes, quorum: self.quorum, previous: Some(previous) }
    }
}

fn home_at(agent: &AgentEntry, now: Timestamp) -> Option<Home> {
    let left = agent.previous_home.as_ref().filter(|left| now < left.until);
    Some(Home { set: agent.home.clone()?, previous: left.map(|left| left.set.clone()) })
}

fn keys_at(agent: &AgentEntry, now: Timestamp) -> Option<(Name, AgentKeys)> {
    let keys = AgentKeys { current: agent.key?, previous: agent.previous_keys_at(now).collect() };
    Some((agent.name.clone(), keys))
}
