//! The decision.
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
pub(crate) struct Tally<T> {
    votes: Vec<Cast<T>>,
}

#[derive(Debug)]
pub(crate) struct Cast<T> {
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
    pub fn new() -> Self {
        Self::of(Vec::new())
    }

    pub fn of(votes: Vec<Cast<T>>) -> Self {
        Self { votes }
    }

    /// Takes a vote, and returns the decision if its digest now has a majority.
    pub fn cast(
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
                self.votes.push(Cast { relay, digest, second: None, with });
            }
        }
        let backers = self.votes.iter().filter(|vote| vote.digest == digest);
        let agreed = backers.map(|vote| vote.relay).collect();
        sets.is_met_by(agreed).then_some(Decision { digest, agreed })
    }

    pub fn voters(&self) -> RelaySet {
        self.votes.iter().map(|vote| vote.relay).collect()
    }

    /// Keeps only the votes that `keep` picks.
    pub fn retain(&mut self, keep: impl FnMut(&mut Cast<T>) -> bool) {
        self.votes.retain_mut(keep);
    }

    pub fn into_votes(self) -> Vec<Cast<T>> {
        self.votes
    }
}

impl<T> Cast<T> {
    /// A digest that this relay reported and the majority did not.
    pub fn dissent_from(&self, decision: Decision) -> Option<Digest> {
        [Some(self.digest), self.second].into_iter().flatten().find(|&d| d != decision.digest)
    }
}

impl Decision {
    pub fn digest(self) -> Digest {
        self.digest
    }

    pub fn agreed(self) -> RelaySet {
        self.agreed
    }
}

#[cfg(test)]
mod tests {
    use mirrornet_common::Quorum;

    use super::*;

    const TRUE: Digest = Digest([1; 32]);
    const FALSE: Digest = Digest([2; 32]);

    fn decide(quorum: Quorum, votes: &[(RelayIndex, Digest)]) -> Option<Digest> {
        let mut tally = Tally::new();
        votes
            .iter()
            .find_map(|&(relay, d)| tally.cast(quorum.into(), relay, d, ()))
            .map(Decision::digest)
    }

    #[test]
    fn a_relay_that_repeats_itself_still_has_one_vote() {
        let five = Quorum::of(5).unwrap();
        assert_eq!(decide(five, &[(0, FALSE), (0, FALSE), (1, FALSE), (1, FALSE)]), None);
    }

    #[test]
    fn a_relay_cannot_change_its_vote() {
        let three = Quorum::of(3).unwrap();
        assert_eq!(decide(three, &[(0, FALSE), (0, TRUE), (1, TRUE)]), None);
        assert_eq!(decide(three, &[(0, FALSE), (0, TRUE), (1, TRUE), (2, TRUE)]), Some(TRUE));
    }

    #[test]
    fn votes_are_not_pooled_across_route_sets() {
        let old = Quorum::new([0, 1, 2].into_iter().collect()).unwrap();
        let new = Quorum::new([2, 3, 4].into_iter().collect()).unwrap();
        let one_liar_in_each = [(0, FALSE), (4, FALSE)];
        assert_eq!(decide(old, &one_liar_in_each), None);
        assert_eq!(decide(new, &one_liar_in_each), None);
        assert_eq!(decide(new, &[(0, FALSE), (2, TRUE), (3, TRUE)]), Some(TRUE));
    }
}
