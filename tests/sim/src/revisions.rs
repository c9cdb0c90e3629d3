//! The revisions of a run's topology: the first, and those that rotate a route set or move an
//! agent.

use std::{collections::BTreeMap, ops::Range, sync::Arc, time::Duration};

use mirrornet_common::{
    Home, Homes, Name, Network, PreviousSet, Quorum, RelaySet, RouteSets, Tick,
};
use mirrornet_world::{RelayId, START};

use crate::random::{Random, ms};

/// A run's revisions in order, and what follows the first change.
#[derive(Debug)]
pub(crate) struct Revisions {
    pub all: Vec<Revision>,
    pub aftermath: Aftermath,
    /// By when the last change has run its course.
    pub end: Tick,
}

/// One version of the topology, and the span in which nodes take it.
#[derive(Debug)]
pub(crate) struct Revision {
    homes: Vec<HomeNetwork>,
    pub from: Tick,
    pub spread: Duration,
}

/// The route sets that some agents receive over.
#[derive(Debug)]
pub(crate) struct HomeNetwork {
    /// As nodes are given it, with only its own relays, numbered from zero.
    pub network: Arc<Network>,
    /// The same sets for the checks, with each relay numbered by its place in the world.
    pub sets: RouteSets,
    pub current: Quorum,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Aftermath {
    /// The previous set outlasts the run, and some agents never take the revision.
    Overlap,
    /// Its deadline has passed at this time, by every clock that has not stepped.
    Lapse(Tick),
    /// A second change follows.
    Again,
}

impl Revisions {
    /// A topology that stays as `base` has it.
    pub(crate) fn unchanging(base: &Network) -> Self {
        let first = Revision::first(vec![HomeNetwork::new(base, base.quorum, None)]);
        Self { all: vec![first], aftermath: Aftermath::Overlap, end: Tick::ZERO }
    }

    /// One or two rotations within `length`, each of from one to all k relays.
    pub(crate) fn rotating(random: &mut Random, base: &Network, length: Duration) -> Self {
        let timing = Timing::draw(random, base, length);
        let k = base.quorum.k();
        let mut all = Self::unchanging(base).all;
        let mut current = base.quorum;
        let mut relays = k;
        for from in timing.starts() {
            let replaced = if random.one_in(2) { 1 } else { 1 + random.below(k) };
            let mut members = current.members();
            for _ in 0..replaced {
                members.remove(random.pick(&members.iter().collect::<Vec<_>>()));
            }
            let previous = timing.previous(current);
            current =
                Quorum::new(members | (relays..relays + replaced).collect()).expect("k is odd");
            relays += replaced;
            let homes = vec![HomeNetwork::new(base, current, Some(previous))];
            all.push(Revision { homes, from, spread: timing.spread });
        }
        Self { all, aftermath: timing.aftermath, end: timing.end() }
    }

    /// Two route sets, each the home of some agents, and a move of `mover` within `length`. It may
    /// then move back, or have its old home dropped from the topology once that has lapsed.
    pub(crate) fn moving(
        random: &mut Random,
        base: &Network,
        length: Duration,
        mover: &Name,
    ) -> Self {
        let timing = Timing::draw(random, base, length);
        let k = base.quorum.k();
        let other = Quorum::new((k..k + random.pick(&[k, k, 3])).collect()).expect("k is odd");
        let name = |set: usize| ["east", "west"][set].parse::<Name>().expect("it is a valid name");
        let home =
            |set, previous: Option<usize>| Home { set: name(set), previous: previous.map(name) };
        let sets = [base.quorum, other];
        let agents = base.agents.iter().map(|agent| (agent.clone(), home(random.below(2), None)));
        let agents: BTreeMap<_, _> = agents.collect();
        // As in a deployment, each set has a network, and so has the pair that an agent moves
        // between.
        let homes_with_mover_in = |set, previous: Option<usize>| {
            let mut of = agents.clone();
            of.insert(mover.clone(), home(set, previous));
            let of = Arc::new(of);
            let places =
                [(0, None), (1, None)].into_iter().chain(previous.map(|_| (set, previous)));
            let networks = places.map(|(set, previous)| {
                let homes = Some(Homes { here: home(set, previous), of: of.clone() });
                let previous = previous.map(|left| timing.previous(sets[left]));
                HomeNetwork::new(&Network { homes, ..base.clone() }, sets[set], previous)
            });
            networks.collect()
        };

        let mut set = random.below(2);
        let mut all = vec![Revision::first(homes_with_mover_in(set, None))];
        for from in timing.starts() {
            let homes = homes_with_mover_in(1 - set, Some(set));
            all.push(Revision { homes, from, spread: timing.spread });
            set = 1 - set;
        }
        let mut end = timing.end();
        if let Aftermath::Lapse(_) = timing.aftermath {
            all.push(Revision {
                homes: homes_with_mover_in(set, None),
                from: end,
                spread: ms(500),
            });
            end += ms(1000);
        }
        Self { all, aftermath: timing.aftermath, end }
    }

    /// From when a first overlap may be over, if it is ended early, and by when it is for all.
    pub(crate) fn early_end(&self, skew: Duration) -> Option<Range<Tick>> {
        match self.aftermath {
            Aftermath::Overlap => None,
            Aftermath::Lapse(past) => Some(past.saturating_sub(2 * skew)..past),
            Aftermath::Again => self.all.last().map(|it| it.from..it.from + it.spread),
        }
    }

    /// Every route set that is ever in force.
    pub(crate) fn route_sets(&self) -> Vec<Quorum> {
        let homes = self.all.iter().flat_map(|revision| &revision.homes);
        let mut sets = Vec::new();
        for home in homes {
            if !sets.contains(&home.current) {
                sets.push(home.current);
            }
        }
        sets
    }

    /// Every relay that is ever in a route set.
    pub(crate) fn relays(&self) -> RelaySet {
        self.route_sets().iter().fold(RelaySet::EMPTY, |all, set| all | set.members())
    }
}

impl Revision {
    /// What an agent receives over.
    pub(crate) fn home_of(&self, agent: &Name) -> &HomeNetwork {
        let mut homes = self.homes.iter();
        homes.find(|home| home.network.elsewhere(agent).is_none()).expect("each agent has a home")
    }

    /// What an agent's sender is given: the network of each home, its own first.
    pub(crate) fn networks_for(&self, agent: &Name) -> Vec<Arc<Network>> {
        let mut networks: Vec<_> = self.homes.iter().map(|home| home.network.clone()).collect();
        networks.sort_by_key(|network| network.elsewhere(agent).is_some());
        networks
    }

    /// What a relay runs on: the network of its set, or the first if it is in none.
    pub(crate) fn network_of_relay(&self, relay: RelayId) -> Arc<Network> {
        let home = self.homes.iter().find(|home| home.current.members().contains(relay));
        home.unwrap_or(&self.homes[0]).network.clone()
    }

    fn first(homes: Vec<HomeNetwork>) -> Self {
        Self { homes, from: Tick::ZERO, spread: Duration::ZERO }
    }
}

impl HomeNetwork {
    /// Whether it is the pair of sets that an agent is moving between.
    pub(crate) fn is_move(&self) -> bool {
        self.network.homes.as_ref().is_some_and(|homes| homes.here.previous.is_some())
    }

    fn new(base: &Network, current: Quorum, previous: Option<PreviousSet>) -> Self {
        let numbers = |set: Quorum| set.members().iter().map(|relay| relay + 1).collect::<Vec<_>>();
        let left = previous.map(|set| (numbers(set.quorum), set.until));
        let left = left.as_ref().map(|(numbers, until)| (&numbers[..], *until));
        let network = base.with_sets(&numbers(current), left).expect("each is a route set");
        let sets = Network { quorum: current, previous, ..base.clone() }.sets();
        Self { network: Arc::new(network), sets, current }
    }
}

/// When a run's changes are taken, and how long the set that each leaves still counts.
struct Timing {
    from: Tick,
    spread: Duration,
    /// A time by which every node has taken the first change.
    deadline: Tick,
    overlap: Duration,
    aftermath: Aftermath,
}

impl Timing {
    fn draw(random: &mut Random, base: &Network, length: Duration) -> Self {
        let skew = base.limits.max_skew;
        let from = random.up_to(length);
        let spread = random.up_to(ms(2000));
        let deadline = from + spread + skew + random.up_to(ms(1000));
        let lapse = Aftermath::Lapse(deadline + skew);
        let aftermath = random.pick(&[Aftermath::Overlap, lapse, Aftermath::Again]);
        let overlap = if aftermath == lapse { deadline } else { base.limits.max_ttl };
        Self { from, spread, deadline, overlap, aftermath }
    }

    /// When nodes begin to take each change.
    fn starts(&self) -> Vec<Tick> {
        let second =
            (self.aftermath == Aftermath::Again).then(|| self.from + self.spread + ms(1000));
        [self.from].into_iter().chain(second).collect()
    }

    fn previous(&self, quorum: Quorum) -> PreviousSet {
        PreviousSet { quorum, until: START + self.overlap }
    }

    fn end(&self) -> Tick {
        let last = if let Aftermath::Lapse(past) = self.aftermath { past } else { self.deadline };
        last + ms(1500)
    }
}
