//! Sets of relays, and the one type that knows k, t and the majority.

use std::ops::{BitAnd, BitOr, Sub};

/// The most voting relays that a route set can have.
pub const MAX_RELAYS: usize = 31;

/// A relay's place in [`Network::relays`](crate::Network::relays).
pub type RelayIndex = usize;

/// Any selection of relays, as a bit set of their indexes. It cannot count one relay twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RelaySet(u64);

impl RelaySet {
    /// No relay at all.
    pub const EMPTY: Self = Self(0);
    /// One more than the highest index. Two route sets fit.
    pub const CAPACITY: usize = u64::BITS as usize;

    /// The set with this one relay.
    pub fn only(relay: RelayIndex) -> Self {
        Self(1 << relay)
    }

    /// Adds a relay, and says whether it was new.
    pub fn insert(&mut self, relay: RelayIndex) -> bool {
        let new = !self.contains(relay);
        self.0 |= 1 << relay;
        new
    }

    /// Takes a relay out, and says whether it was there.
    pub fn remove(&mut self, relay: RelayIndex) -> bool {
        let present = self.contains(relay);
        self.0 &= !(1 << relay);
        present
    }

    /// Whether `relay` is a member.
    pub fn contains(self, relay: RelayIndex) -> bool {
        self.0 & (1 << relay) != 0
    }

    /// How many members it has.
    pub fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    /// Whether it has no member.
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// The members, lowest first.
    pub fn iter(self) -> impl Iterator<Item = RelayIndex> + Clone {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let lowest = rest.trailing_zeros() as usize;
            rest &= rest.checked_sub(1)?;
            Some(lowest)
        })
    }
}

impl FromIterator<RelayIndex> for RelaySet {
    fn from_iter<I: IntoIterator<Item = RelayIndex>>(relays: I) -> Self {
        relays.into_iter().fold(Self::EMPTY, |set, relay| set | Self::only(relay))
    }
}

impl BitOr for RelaySet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for RelaySet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for RelaySet {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

/// The k = 2t+1 relays of one route set, and the arithmetic of their vote.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quorum {
    members: RelaySet,
}

impl Quorum {
    /// `None` unless the members are an odd number, and at most [`MAX_RELAYS`].
    pub fn new(members: RelaySet) -> Option<Self> {
        (members.len() % 2 == 1 && members.len() <= MAX_RELAYS).then_some(Self { members })
    }

    /// The route set of the first `k` relays.
    pub fn of(k: usize) -> Option<Self> {
        (k <= MAX_RELAYS).then(|| (0..k).collect()).and_then(Self::new)
    }

    /// The relays that vote.
    pub fn members(self) -> RelaySet {
        self.members
    }

    /// How many relays vote.
    pub fn k(self) -> usize {
        self.members.len()
    }

    /// How many members may lie or fail.
    pub fn t(self) -> usize {
        self.k() / 2
    }

    /// The fewest members that must include an honest one. It is also the number of carriers.
    pub fn majority(self) -> usize {
        self.t() + 1
    }

    /// Whether `relays` are more than (k+t)/2 members, so that any two such groups share an honest
    /// one. Two majorities may share only a liar.
    ///
    /// A relay that is `abstaining` counts as half. An honest one abstains for everyone, so like any
    /// other it gives two groups no more than one vote between them.
    pub fn is_supermajority(self, relays: RelaySet, abstaining: RelaySet) -> bool {
        let whole = (relays - abstaining) & self.members;
        2 * whole.len() + (abstaining & self.members).len() > self.k() + self.t()
    }

    /// Whether `relays` hold a strict majority of the configured k. Outsiders count for nothing.
    pub fn is_met_by(self, relays: RelaySet) -> bool {
        (relays & self.members).len() >= self.majority()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each honest relay backs one of two groups, or abstains for both. A liar backs both.
    #[test]
    fn two_groups_are_never_both_a_supermajority_whoever_abstains() {
        for k in [1, 3, 5, 7, 9] {
            let quorum = Quorum::new((0..k).collect()).unwrap();
            let liars: RelaySet = (0..quorum.t()).collect();
            for abstainers_end in quorum.t()..=k {
                let abstaining = (quorum.t()..abstainers_end).collect();
                for split in abstainers_end..=k {
                    let passes = |own: RelaySet| quorum.is_supermajority(own | liars, abstaining);
                    let groups = [abstainers_end..split, split..k];
                    assert!(!groups.into_iter().all(|own| passes(own.collect())), "k = {k}");
                }
            }
        }
    }
}
