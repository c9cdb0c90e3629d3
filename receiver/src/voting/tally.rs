//! Counts the votes on one round, and decides it.
//!
//! At most t of the k = 2t+1 relays lie, so a digest that t+1 of them report was reported by an
//! honest one, which took it from the sender. Three rules keep that argument true:
//!
//! - A relay has one vote, its first.
//! - Only members of the route set have one. During a rotation there are two sets, and the
//!   majority must be within one of them.
//! - The majority is of the configured k. Silence is no vote, and lowers nothing.

use mirrornet_common::{Digest, RelayIndex, RelaySet, RouteSets};

/// The votes on one round id, each with whatever came with it.
#[derive(Debug)]
pub(super) struct Tally<T> {
    votes: Vec<CastVote<T>>,
}

#[derive(Debug)]
pub(crate) struct CastVote<T> {
    pub relay: RelayIndex,
    digest: Digest,
    /// Another digest from the same relay. It counts for nothing, except as evidence.
    second: Option<Digest>,
    pub with: T,
}

/// Proof that a majority reported a digest. Only a tally can make one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Decision {
    digest: Digest,
    agreed: RelaySet,
}

impl<T> Tally<T> {
    pub(super) fn new() -> Self {
        Self::of(Vec::new())
    }

    pub(super) fn of(votes: Vec<CastVote<T>>) -> Self {
        Self { votes }
    }

    /// Takes a vote, and returns the decision if its digest now has a majority.
    pub(super) fn cast(
        &mut self,
        sets: RouteSets,
        relay: RelayIndex,
        digest: Digest,
        with: T,
    ) -> Option<Decision> {
        match self.votes.iter_mut().find(|vote| vote.relay == relay) {
            Some(first) if first.digest == digest => first.with = with,
            Some(first) => first.second = Some(digest),
            None => {
                self.votes.reserve_exact(1);
                self.votes.push(CastVote { relay, digest, second: None, with });
            }
        }
        self.decision_on(sets, digest)
    }

    /// The decision that the votes so far make, if any.
    pub(super) fn decision(&self, sets: RouteSets) -> Option<Decision> {
        self.votes.iter().find_map(|vote| self.decision_on(sets, vote.digest))
    }

    pub(super) fn votes(&self) -> &[CastVote<T>] {
        &self.votes
    }

    fn decision_on(&self, sets: RouteSets, digest: Digest) -> Option<Decision> {
        let backers = self.votes.iter().filter(|vote| vote.digest == digest);
        let agreed = backers.map(|vote| vote.relay).collect();
        sets.is_met_by(agreed).then_some(Decision { digest, agreed })
    }

    pub(super) fn voted_by(&self) -> RelaySet {
        self.votes.iter().map(|vote| vote.relay).collect()
    }

    /// Keeps only the votes that `keep` picks.
    pub(super) fn retain(&mut self, keep: impl FnMut(&mut CastVote<T>) -> bool) {
        self.votes.retain_mut(keep);
    }

    pub(super) fn into_votes(self) -> Vec<CastVote<T>> {
        self.votes
    }
}

impl<T> CastVote<T> {
    /// A digest that this relay reported and the majority did not.
    pub(crate) fn dissent_from(&self, decision: Decision) -> Option<Digest> {
        [Some(self.digest), self.second].into_iter().flatten().find(|&d| d != decision.digest)
    }
}

impl Decision {
    pub(crate) fn digest(self) -> Digest {
        self.digest
    }

    pub(crate) fn agreed(self) -> RelaySet {
        self.agreed
    }
}

#[cfg(test)]
mod tests {
    use mirrornet_common::{Network, Quorum, Timestamp};

    use super::*;

    const TRUE: Digest = Digest([1; 32]);
    const FALSE: Digest = Digest([2; 32]);

    fn decide(sets: RouteSets, votes: &[(RelayIndex, Digest)]) -> Option<Digest> {
        let mut tally = Tally::new();
        votes.iter().find_map(|&(relay, d)| tally.cast(sets, relay, d, ())).map(Decision::digest)
    }

    #[test]
    fn a_relay_that_repeats_itself_still_has_one_vote() {
        let five = Quorum::of(5).unwrap().into();
        assert_eq!(decide(five, &[(0, FALSE), (0, FALSE), (1, FALSE), (1, FALSE)]), None);
    }

    #[test]
    fn a_relay_cannot_change_its_vote() {
        let three = Quorum::of(3).unwrap().into();
        assert_eq!(decide(three, &[(0, FALSE), (0, TRUE), (1, TRUE)]), None);
        assert_eq!(decide(three, &[(0, FALSE), (0, TRUE), (1, TRUE), (2, TRUE)]), Some(TRUE));
    }

    #[test]
    fn votes_are_not_pooled_across_route_sets() {
        let previous = Some((&[1, 2, 3][..], Timestamp(1)));
        let network = Network::numbered("test", 3, &[]).unwrap();
        let sets = network.with_sets(&[4, 5, 6], previous).unwrap().sets();
        let old: Vec<_> = sets.previous().unwrap().members().iter().collect();
        let new: Vec<_> = (sets.members() - sets.previous().unwrap().members()).iter().collect();
        assert_eq!(decide(sets, &[(old[0], FALSE), (new[0], FALSE)]), None);
        for set in [old, new] {
            assert_eq!(
                decide(sets, &[(set[0], FALSE), (set[1], TRUE), (set[2], TRUE)]),
                Some(TRUE)
            );
        }
    }
}
