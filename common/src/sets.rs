//! The route sets in force, and how a running node passes from one network to the next.
//!
//! Each set has at most t liars, but the two together may have more: a majority is therefore
//! always a majority of one set, and nothing here ever counts their union.

use crate::{
    key::PublicKey,
    name::Name,
    network::Network,
    quorum::{Quorum, RelayIndex, RelaySet},
    time::Timestamp,
};

/// The route set that a rotation replaced. It counts until its deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PreviousSet {
    /// The relays that voted before the rotation.
    pub quorum: Quorum,
    /// When their votes stop counting.
    pub until: Timestamp,
}

/// The current route set, and the previous one while that lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RouteSets {
    current: Quorum,
    previous: Option<PreviousSet>,
}

impl RouteSets {
    pub(crate) fn new(current: Quorum, previous: Option<PreviousSet>) -> Self {
        Self { current, previous }
    }

    /// These sets without a previous one whose deadline has come. Whoever keeps the result is
    /// safe from a clock that steps back.
    #[must_use]
    pub fn at(self, now: Timestamp) -> Self {
        Self { previous: self.previous.filter(|previous| now < previous.until), ..self }
    }

    /// The previous set, unless [`at`](Self::at) has dropped it.
    pub fn previous(self) -> Option<Quorum> {
        self.previous.map(|previous| previous.quorum)
    }

    /// Each set, the current one first.
    pub fn iter(self) -> impl Iterator<Item = Quorum> {
        [self.current].into_iter().chain(self.previous())
    }

    /// Every relay that is in either set.
    pub fn members(self) -> RelaySet {
        self.iter().fold(RelaySet::EMPTY, |all, set| all | set.members())
    }

    /// Whether `relays` hold a majority of one set by itself, and so include an honest relay.
    pub fn is_met_by(self, relays: RelaySet) -> bool {
        self.iter().any(|set| set.is_met_by(relays))
    }
}

impl From<Quorum> for RouteSets {
    fn from(current: Quorum) -> Self {
        Self { current, previous: None }
    }
}

impl Network {
    /// Who has an index. A relay with another key is another voter, whatever it is called.
    pub fn voter(&self, relay: RelayIndex) -> (&Name, PublicKey) {
        (&self.relays[relay], self.relay_keys[relay])
    }

    /// The indices that one voter has both here and in `other`. What a node knows about any other
    /// index must be forgotten when it passes between the two.
    pub fn shared_with(&self, other: &Self) -> RelaySet {
        let both = self.sets().members() & other.sets().members();
        both.iter().filter(|&relay| self.voter(relay) == other.voter(relay)).collect()
    }

    /// This network, numbered so that each voter that is also in `running` keeps its index there.
    /// The others take the lowest free ones, so any number of changes fits a [`RelaySet`].
    #[must_use]
    pub fn seated_after(&self, running: &Self) -> Self {
        let kept = |relay| {
            running.sets().members().iter().find(|&seat| running.voter(seat) == self.voter(relay))
        };
        let members = self.sets().members();
        let taken: RelaySet = members.iter().filter_map(kept).collect();
        let mut free = (0..RelaySet::CAPACITY).filter(|&seat| !taken.contains(seat));
        let mut seats = [0; RelaySet::CAPACITY];
        let mut relays = running.relays.clone();
        let mut relay_keys = running.relay_keys.clone();
        for relay in members.iter() {
            let seat = kept(relay).or_else(|| free.next()).expect("two sets fit a RelaySet");
            let (name, key) = self.voter(relay);
            relays.resize(relays.len().max(seat + 1), name.clone());
            relay_keys.resize(relays.len(), key);
            (seats[relay], relays[seat], relay_keys[seat]) = (seat, name.clone(), key);
        }
        let seated = |set: Quorum| {
            let members = set.members().iter().map(|relay| seats[relay]).collect();
            Quorum::new(members).expect("no two voters share a key")
        };
        let previous = self.previous.map(|set| PreviousSet { quorum: seated(set.quorum), ..set });
        Self { relays, relay_keys, quorum: seated(self.quorum), previous, ..self.clone() }
    }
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
    fn a_relay_with_a_new_key_is_another_voter() {
        let running = network(&[1, 2, 3], &[]);
        let mut next = running.clone();
        next.relay_keys[1] = PublicKey([7; 32]);
        assert_eq!(running.names(next.seated_after(&running).shared_with(&running)), ["r1", "r3"]);
    }

    #[test]
    fn voters_keep_their_indices_through_a_thousand_changes_of_the_largest_sets() {
        let set = |from: usize| (from..from + 31).collect::<Vec<_>>();
        let mut running = network(&set(0), &[]);
        let mut from = 0;
        for change in 0..1000 {
            let step = 1 + change % 40;
            let next = network(&set(from + step), &set(from)).seated_after(&running);
            assert_eq!(next.previous.unwrap().quorum, running.quorum);
            assert_eq!(next.shared_with(&running), running.quorum.members());
            let mut names = next.names(next.quorum.members());
            names.sort_by_key(|name| name.as_str()[1..].parse::<usize>().unwrap());
            assert_eq!(names, network(&set(from + step), &[]).relays);
            (running, from) = (next, from + step);
        }
    }
}
