//! What every role knows about the network it is part of.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    id::NetworkId,
    key::{AgentKeys, PublicKey},
    labels::Tier,
    limits::{Cloak, Limits},
    name::Name,
    policy::Policy,
    quorum::{Quorum, RelayIndex, RelaySet},
    sets::{Home, Homes, PreviousSet, RouteSets},
    suite::Protection,
    time::Timestamp,
};

/// The part of a topology that the state machines act on. Nothing in a frame can change it.
#[derive(Clone, Debug)]
pub struct Network {
    /// Keeps its rounds out of other networks.
    pub id: NetworkId,
    /// The relays of both route sets, by index. An index in neither set means nothing.
    pub relays: Vec<Name>,
    /// Their keys, by the same indices.
    pub relay_keys: Vec<PublicKey>,
    /// The current route set.
    pub quorum: Quorum,
    /// The route set that the current one replaced, while that still counts.
    pub previous: Option<PreviousSet>,
    /// Every agent that the topology lists.
    pub agents: Arc<BTreeSet<Name>>,
    /// Set where the topology has `[[set]]` entries, each of which is a network of its own.
    pub homes: Option<Homes>,
    /// The `[limits]` table.
    pub limits: Limits,
    /// Whether rounds are signed, or sealed as well.
    pub protection: Protection,
    /// Whether the topology has no `protection` line. Release 0.1 takes that to mean `quorum`, so
    /// a round in plaintext is then no sign of a fault.
    pub is_protection_implied: bool,
    /// The keys of the agents that have any. Under `signed` and `sealed` that is all of them.
    pub keys: Arc<BTreeMap<Name, AgentKeys>>,
    /// What hides the size and timing of messages.
    pub cloak: Cloak,
    /// Whether senders compress their rounds. Receivers take either kind.
    pub compress: bool,
    /// What each agent may say to another.
    pub policy: Arc<Policy>,
}

impl Network {
    /// A network called `name` with relays `r1` to `rK` and default limits, for work that needs
    /// no topology file. `None` if `k` is even or too large, or an agent's name is not valid.
    pub fn numbered(name: &str, k: usize, agents: &[&str]) -> Option<Self> {
        let quorum = Quorum::of(k)?;
        let (relays, relay_keys) = (1..=k).map(numbered_relay).unzip();
        Some(Self {
            id: NetworkId::of(name),
            relays,
            relay_keys,
            quorum,
            previous: None,
            agents: Arc::new(agents.iter().map(|agent| agent.parse().ok()).collect::<Option<_>>()?),
            homes: None,
            limits: Limits::default(),
            protection: Protection::Quorum,
            is_protection_implied: false,
            keys: Arc::default(),
            cloak: Cloak::default(),
            compress: false,
            policy: Arc::default(),
        })
    }

    /// A network like this one whose sets are the relays with these numbers, named as
    /// [`numbered`](Self::numbered) names them. `None` unless each list makes a route set.
    pub fn with_sets(
        &self,
        current: &[usize],
        previous: Option<(&[usize], Timestamp)>,
    ) -> Option<Self> {
        let earlier = previous.iter().flat_map(|(numbers, _)| *numbers);
        let numbers: Vec<_> =
            current.iter().chain(earlier.filter(|number| !current.contains(number))).collect();
        let set = |members: &[usize]| {
            let places = 0..numbers.len().min(RelaySet::CAPACITY);
            Quorum::new(places.filter(|&at| members.contains(numbers[at])).collect())
        };
        let previous = match previous {
            Some((members, until)) => Some(PreviousSet { quorum: set(members)?, until }),
            None => None,
        };
        let (relays, relay_keys) = numbers.iter().map(|&&number| numbered_relay(number)).unzip();
        Some(Self { relays, relay_keys, quorum: set(current)?, previous, ..self.clone() })
    }

    /// The current route set and any previous one, whether or not its deadline has come.
    pub fn sets(&self) -> RouteSets {
        RouteSets { current: self.quorum, previous: self.previous }
    }

    /// The names of some of its relays.
    pub fn names(&self, relays: RelaySet) -> Vec<Name> {
        relays.iter().map(|relay| self.relays[relay].clone()).collect()
    }

    /// The keys of some of its relays.
    pub fn keys_of(&self, relays: RelaySet) -> impl Iterator<Item = PublicKey> {
        relays.iter().map(|relay| self.relay_keys[relay])
    }

    /// The index of the relay with this key, if that is in either route set.
    pub fn index_of(&self, key: PublicKey) -> Option<RelayIndex> {
        self.sets().members().iter().find(|&relay| self.relay_keys[relay] == key)
    }

    /// Whether something holds for a majority of the current route set, each known by its key.
    pub fn has_majority(&self, holds: impl Fn(PublicKey) -> bool) -> bool {
        let members = self.quorum.members().iter();
        self.quorum.is_met_by(members.filter(|&relay| holds(self.relay_keys[relay])).collect())
    }

    /// The home whose relays it has, where the topology has several.
    pub fn home(&self) -> Option<&Home> {
        self.homes.as_ref().map(|homes| &homes.here)
    }

    /// An agent's home, if its mail travels over other route sets than exactly this network's.
    pub fn elsewhere(&self, agent: &Name) -> Option<&Home> {
        let homes = self.homes.as_ref()?;
        homes.of.get(agent).filter(|home| **home != homes.here)
    }

    /// Why a relay of this network's set must not take mail for `agent`, if it must not.
    pub fn misrouted(&self, agent: &Name) -> Option<String> {
        let Home { set, previous } = self.elsewhere(agent)?;
        let here = &self.home()?.set;
        (set != here && previous.as_ref() != Some(here))
            .then(|| format!("by its topology it is in set {here}, and {agent}'s home is {set}"))
    }

    /// The indices that one relay has both here and in `other`. What a receiver knows about any
    /// other index must be forgotten when it passes between the two.
    pub fn shared_with(&self, other: &Self) -> RelaySet {
        let both = self.sets().members() & other.sets().members();
        both.iter().filter(|&relay| self.relay(relay) == other.relay(relay)).collect()
    }

    /// This network, numbered so that each relay that is also in `running` keeps its index there.
    /// The others take the lowest free ones, so any number of changes fits a [`RelaySet`].
    #[must_use]
    pub fn numbered_after(&self, running: &Self) -> Self {
        let kept = |relay| {
            let index = running.index_of(self.relay_keys[relay]);
            index.filter(|&index| running.relay(index) == self.relay(relay))
        };
        let members = self.sets().members();
        let taken: RelaySet = members.iter().filter_map(kept).collect();
        let mut free = (0..RelaySet::CAPACITY).filter(|&index| !taken.contains(index));
        let mut indices = [0; RelaySet::CAPACITY];
        let mut relays = running.relays.clone();
        let mut relay_keys = running.relay_keys.clone();
        for relay in members.iter() {
            let index = kept(relay).or_else(|| free.next()).expect("two sets fit a RelaySet");
            let (name, key) = self.relay(relay);
            relays.resize(relays.len().max(index + 1), name.clone());
            relay_keys.resize(relays.len(), key);
            indices[relay] = index;
            relays[index] = name.clone();
            relay_keys[index] = key;
        }
        let renumbered = |set: Quorum| {
            let members = set.members().iter().map(|relay| indices[relay]).collect();
            Quorum::new(members).expect("no two relays share a key")
        };
        let previous =
            self.previous.map(|set| PreviousSet { quorum: renumbered(set.quorum), ..set });
        Self { relays, relay_keys, quorum: renumbered(self.quorum), previous, ..self.clone() }
    }

    /// Who has an index. A relay with another key is another relay, whatever it is called.
    pub fn relay(&self, relay: RelayIndex) -> (&Name, PublicKey) {
        (&self.relays[relay], self.relay_keys[relay])
    }

    /// An agent's tier. One that the topology does not list is untrusted.
    pub fn tier_of(&self, agent: &Name) -> Tier {
        match self.agents.contains(agent) {
            true => self.policy.rules(agent).tier.unwrap_or_default(),
            false => Tier::Untrusted,
        }
    }

    /// What `sender` is told of why `receiver` rejected its message. A reason is the receiver's own
    /// words and meets no guard, so it is withheld where a guard would stop or check those.
    pub fn reason_for(&self, sender: &Name, receiver: &Name, reason: &str) -> String {
        let rules = self.policy.rules(sender);
        let tier = self.tier_of(receiver);
        let is_distrusted = tier < rules.min_tier || rules.quarantines(tier);
        if sender != receiver && is_distrusted && reason != crate::call::REPEATED {
            return format!("{sender}'s guard withholds the reason that {receiver} gave");
        }
        reason.into()
    }
}

/// The relay `rN`, with a key that only tells it from the others.
fn numbered_relay(number: usize) -> (Name, PublicKey) {
    let name = format!("r{number}");
    (name.parse().expect("it is a valid name"), PublicKey(blake3::hash(name.as_bytes()).into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEADLINE: Timestamp = Timestamp(1000);

    fn network(current: &[usize], previous: &[usize]) -> Network {
        let previous = (!previous.is_empty()).then_some((previous, DEADLINE));
        Network::numbered("test", 1, &[]).unwrap().with_sets(current, previous).unwrap()
    }

    fn named(network: &Network, names: &[&str]) -> RelaySet {
        let members = network.sets().members().iter();
        members.filter(|&relay| names.contains(&network.relays[relay].as_str())).collect()
    }

    #[test]
    fn a_majority_of_the_union_is_not_a_majority() {
        let network = network(&[3, 4, 5, 6, 7], &[1, 2, 3, 4, 5]);
        assert!(!network.sets().is_met_by(named(&network, &["r1", "r2", "r6", "r7"])));
        assert!(network.sets().is_met_by(named(&network, &["r1", "r2", "r3"])));
        assert!(network.sets().is_met_by(named(&network, &["r5", "r6", "r7"])));
    }

    #[test]
    fn the_previous_set_ends_at_its_deadline_and_does_not_return() {
        let network = network(&[2, 3, 4], &[1, 2, 3]);
        let sets = network.sets();
        let old = named(&network, &["r1", "r2"]);
        assert!(sets.at(Timestamp(999)).is_met_by(old));
        assert!(!sets.at(DEADLINE).is_met_by(old));
        assert!(!sets.at(DEADLINE).at(Timestamp(0)).is_met_by(old));
    }

    #[test]
    fn a_relay_with_a_new_key_is_another_relay() {
        let running = network(&[1, 2, 3], &[]);
        let mut next = running.clone();
        next.relay_keys[1] = PublicKey([7; 32]);
        assert_eq!(
            running.names(next.numbered_after(&running).shared_with(&running)),
            ["r1", "r3"]
        );
    }

    #[test]
    fn relays_keep_their_indices_through_a_thousand_changes_of_the_largest_sets() {
        let set = |from: usize| (from..from + 31).collect::<Vec<_>>();
        let mut running = network(&set(0), &[]);
        let mut from = 0;
        for change in 0..1000 {
            let step = 1 + change % 40;
            let next = network(&set(from + step), &set(from)).numbered_after(&running);
            assert_eq!(next.previous.unwrap().quorum, running.quorum);
            assert_eq!(next.shared_with(&running), running.quorum.members());
            let mut names = next.names(next.quorum.members());
            names.sort_by_key(|name| name.as_str()[1..].parse::<usize>().unwrap());
            assert_eq!(names, network(&set(from + step), &[]).relays);
            running = next;
            from += step;
        }
    }
}
