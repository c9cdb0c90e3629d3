//! The revisions of a run's topology: the first, and those that change a route set.

use std::{sync::Arc, time::Duration};

use mirrornet_common::{Name, Network, PreviousSet, Quorum, RelaySet, RouteSets, Tick};
use mirrornet_world::START;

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

    fn first(homes: Vec<HomeNetwork>) -> Self {
        Self { homes, from: Tick::ZERO, spread: Duration::ZERO }
    }
}

impl HomeNetwork {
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
