//! Turns a topology into what a node runs on: a network and its routes for each route set.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use mirrornet_common::{
    AgentKeys, Home, Homes, Name, Network, NetworkId, PreviousSet, Protection, PublicKey, Quorum,
    Route, RouteKind, Timestamp, protection::is_usable,
};

use crate::{
    check::require_safe,
    entries::{AgentEntry, Contents, RelayEntry, SetEntry},
    error::TopologyError,
};

/// A topology that is complete, and that passed the check or was explicitly excused from it.
/// Only [`Topology::deploy`](crate::Topology::deploy) makes one.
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
    pub(crate) fn new(
        file: &Contents,
        origin: &str,
        allow_unsafe: bool,
        now: Timestamp,
    ) -> Result<Self, TopologyError> {
        let Some(name) = &file.network else {
            let problem = "running a topology takes a name: add `network = \"...\"` at the top";
            return Err(TopologyError::new(origin, problem));
        };
        let routes = file.sets.iter().map(|set| Routes::of(set, now, |it| route(file, origin, it)));
        let routes = routes.collect::<Result<Vec<_>, _>>()?;
        require_keys(file, origin, now)?;
        if !allow_unsafe {
            require_safe(file, origin)?;
        }

        let each_agent = || file.agents.iter();
        let agents: Arc<BTreeSet<_>> = Arc::new(each_agent().map(|it| it.name.clone()).collect());
        let keys: Arc<BTreeMap<_, _>> =
            Arc::new(each_agent().filter_map(|it| keys_at(it, now)).collect());
        let homes = each_agent().filter_map(|it| Some((it.name.clone(), home_at(it, now)?)));
        let homes: Arc<BTreeMap<_, _>> = Arc::new(homes.collect());
        let route_set = |here: Option<Home>, Routes { routes, quorum, previous }: &Routes| {
            let network = Network {
                id: NetworkId::of(name),
                relays: routes.iter().map(|route| route.name.clone()).collect(),
                relay_keys: routes.iter().map(|route| route.key).collect(),
                quorum: *quorum,
                previous: *previous,
                agents: agents.clone(),
                homes: here.map(|here| Homes { here, of: homes.clone() }),
                limits: file.limits.clone(),
                protection: file.protection.unwrap_or_default(),
                is_protection_implied: file.protection.is_none(),
                keys: keys.clone(),
                cloak: file.cloak,
                compress: file.compress,
                policy: file.policy.clone(),
            };
            RouteSet { network: Arc::new(network), routes: routes.clone() }
        };

        let sets = file.sets.iter().zip(&routes).map(|(set, routes)| {
            route_set(set.name.clone().map(|set| Home { set, previous: None }), routes)
        });
        let place = |name: Option<&Name>| file.sets.iter().position(|set| set.name() == name);
        let moves = moves(&file.agents, now).into_iter().filter_map(|(home, until)| {
            let to = place(Some(&home.set))?;
            let from = place(home.previous.as_ref())?;
            Some(route_set(Some(home), &routes[to].after(&routes[from], until)))
        });
        let members =
            file.relays.iter().filter_map(|it| Some((it.name.clone(), place(it.set.as_ref())?)));
        let agent_keys = each_agent()
            .flat_map(|it| it.connecting_keys_at(now).map(|key| (key, it.name.clone())));
        Ok(Self {
            sets: sets.collect(),
            moves: moves.collect(),
            members: members.collect(),
            agent_keys: agent_keys.collect(),
        })
    }

    /// The first set's network. All but its relays are those of every set.
    pub fn network(&self) -> &Arc<Network> {
        &self.sets[0].network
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

    /// The home that it is, which names two sets during a move. `None` in a file with no `[[set]]`.
    pub fn home(&self) -> Option<&Home> {
        self.network.home()
    }

    /// What the state machines that use this set run on.
    pub fn network(&self) -> &Arc<Network> {
        &self.network
    }

    /// The voting relays, in the order of [`Network::relays`]: the current route set, then those
    /// that are only in the previous one.
    pub fn routes(&self) -> &[Route] {
        &self.routes
    }
}

/// The routes of a route set and of its previous one, before they have a network.
struct Routes {
    routes: Vec<Route>,
    quorum: Quorum,
    previous: Option<PreviousSet>,
}

impl Routes {
    /// Those of one entry, numbered from 0. `route` says how a relay is reached.
    fn of(
        set: &SetEntry,
        now: Timestamp,
        route: impl Fn(&RelayEntry) -> Result<Route, TopologyError>,
    ) -> Result<Self, TopologyError> {
        let current = set.quorum.members();
        let previous = set.previous.filter(|previous| now < previous.until);
        let leaving = previous.iter().flat_map(|old| (old.quorum.members() - current).iter());
        let relays: Vec<_> = current.iter().chain(leaving).collect();
        let renumbered = |quorum: Quorum| {
            let members = (0..relays.len()).filter(|&at| quorum.members().contains(relays[at]));
            Quorum::new(members.collect()).expect("it is the same set")
        };
        Ok(Self {
            routes: relays.iter().map(|&at| route(&set.relays[at])).collect::<Result<_, _>>()?,
            quorum: renumbered(set.quorum),
            previous: previous.map(|old| PreviousSet { quorum: renumbered(old.quorum), ..old }),
        })
    }

    /// These, with another set as their previous one. Neither may have one already.
    fn after(&self, left: &Self, until: Timestamp) -> Self {
        let routes = [&self.routes[..], &left.routes].concat();
        let quorum = Quorum::new((self.routes.len()..routes.len()).collect());
        let previous = PreviousSet { quorum: quorum.expect("it is the same set"), until };
        Self { routes, quorum: self.quorum, previous: Some(previous) }
    }
}

/// The route to a relay that votes, if its entry is complete.
fn route(file: &Contents, origin: &str, relay: &RelayEntry) -> Result<Route, TopologyError> {
    let name = relay.name.clone();
    let missing = match relay.key {
        _ if relay.address.is_empty() && relay.kind == RouteKind::Nats => "`nodes`".to_owned(),
        _ if relay.address.is_empty() => "an `address`".to_owned(),
        None => format!("a `key`; `mirror keygen {name}` makes one"),
        Some(key) => {
            return Ok(Route { name, kind: relay.kind, address: relay.address.clone(), key });
        }
    };
    let at = file.relays.iter().position(|it| it.name == name).expect("the file lists it");
    let error = TopologyError::new(origin, format!("relay {name} votes, so it needs {missing}"));
    Err(error.on_line(file.relay_lines[at]))
}

/// Fails unless every agent has the keys that the topology's protection takes.
fn require_keys(file: &Contents, origin: &str, now: Timestamp) -> Result<(), TopologyError> {
    let mode = file.protection.unwrap_or_default();
    if mode == Protection::Quorum {
        return Ok(());
    }
    let problem = file.agents.iter().find_map(|agent| {
        let name = &agent.name;
        let Some((_, keys)) = keys_at(agent, now) else {
            return Some(format!(
                "under `protection = \"{mode}\"`, agent {name} needs a `key`; \
                 `mirror keygen {name}` makes one"
            ));
        };
        let key = keys.iter().find(|key| !is_usable(key))?;
        Some(format!(
            "agent {name}'s key {key} is mistyped or too weak to be safe: \
             use the one that `mirror keygen` printed"
        ))
    });
    match problem.map(|problem| TopologyError::new(origin, problem)) {
        Some(error) if file.protection.is_none() => Err(error.noting(
            "A topology with no `protection` line is sealed. For plaintext, add the line \
             `protection = \"quorum\"` at the top.",
        )),
        Some(error) => Err(error),
        None => Ok(()),
    }
}

/// The moves that are under way, each with its last deadline. An agent whose own comes sooner has a
/// plain home in any deployment from then on.
fn moves(agents: &[AgentEntry], now: Timestamp) -> BTreeMap<Home, Timestamp> {
    let mut moves = BTreeMap::new();
    for agent in agents {
        let left = agent.previous_home.as_ref().filter(|left| now < left.until);
        if let Some((left, home)) = left.zip(home_at(agent, now)) {
            let last = moves.entry(home).or_insert(left.until);
            *last = left.until.max(*last);
        }
    }
    moves
}

fn home_at(agent: &AgentEntry, now: Timestamp) -> Option<Home> {
    let left = agent.previous_home.as_ref().filter(|left| now < left.until);
    Some(Home { set: agent.home.clone()?, previous: left.map(|left| left.set.clone()) })
}

fn keys_at(agent: &AgentEntry, now: Timestamp) -> Option<(Name, AgentKeys)> {
    let previous = agent.previous_keys.iter().filter(|old| now < old.until).map(|old| old.key);
    let keys = AgentKeys { current: agent.key?, previous: previous.collect() };
    Some((agent.name.clone(), keys))
}
