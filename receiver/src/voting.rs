//! Turns votes into decided rounds. A round is decided when a majority of one route set has voted
//! for one digest, and the round has the protection that the topology asks for.

mod protection;
pub(crate) mod tally;
mod undecided;
pub(crate) mod vote;

use std::ops::Range;

use mirrornet_common::{
    LaneKey, MessageId, Now, RelayIndex, RelaySet,
    protection::{Opener, SigningIdentity},
};

use self::{
    protection::ProtectionCheck,
    tally::{CastVote, Decision},
    undecided::{TooManyVotes, UndecidedRounds},
    vote::{ReceivedVote, VoteDetails},
};
use crate::{home::Home, observations::Observations};

#[derive(Debug, Default)]
pub(crate) struct Voting {
    undecided: UndecidedRounds,
    protection: ProtectionCheck,
}

/// A round that has a majority and has passed its check, so its header is the sender's own.
pub(crate) struct DecidedRound {
    pub decision: Decision,
    /// Every vote that was cast on it, for the decision or against.
    pub votes: Vec<CastVote<VoteDetails>>,
    /// What decrypts its body, if that is sealed.
    pub opener: Option<Opener>,
}

impl Voting {
    /// Counts a vote on an undecided round, and returns the round if that decides it.
    pub(crate) fn cast(
        &mut self,
        now: Now,
        vote: &mut ReceivedVote,
        home: &mut Home,
        identity: Option<&SigningIdentity>,
        observations: &mut Observations,
    ) -> Option<DecidedRound> {
        if self.protection.has_failed(now.tick, vote, home.network(), observations) {
            return None;
        }
        let (decision, mut votes) = match self.undecided.cast(now.tick, vote, home) {
            Ok(majority) => majority?,
            Err(TooManyVotes) => {
                home.subscriptions_mut().mark_stale(vote.relay);
                observations.note_unconfirmed(1, RelaySet::only(vote.relay));
                return None;
            }
        };
        let agreed = decision.agreed();
        match self.protection.check(now.tick, vote, agreed, home.network(), identity, observations)
        {
            Ok(opener) => Some(DecidedRound { decision, votes, opener }),
            Err(_) => {
                // The other votes may be for the true round.
                votes.retain(|vote| !agreed.contains(vote.relay));
                self.undecided.reopen(vote.round.clone(), votes);
                None
            }
        }
    }

    /// Forgets the undecided votes on any part of a message.
    pub(crate) fn forget_undecided(&mut self, first: &MessageId) {
        self.undecided.forget(first);
    }

    /// Forgets a relay's undecided votes.
    pub(crate) fn withdraw(&mut self, relay: RelayIndex) {
        self.undecided.withdraw(relay);
    }

    /// Forgets what was checked under keys that have changed, and says whether any round had failed.
    pub(crate) fn forget_checks(&mut self) -> bool {
        std::mem::take(&mut self.protection).has_failures()
    }

    /// Reports the rounds that have waited `gap_wait` for a majority, and drops expired votes.
    pub(crate) fn sweep(&mut self, now: Now, home: &Home, observations: &mut Observations) {
        let (rounds, voters) =
            self.undecided.sweep(now.tick, home.limits().gap_wait, home.confirmed_time(now));
        observations.note_unconfirmed(rounds, voters);
    }

    pub(crate) fn has_undecided(&self) -> bool {
        !self.undecided.is_empty()
    }

    pub(crate) fn undecided_votes(&self) -> u64 {
        self.undecided.votes()
    }

    /// The relays with an undecided vote on a round that starts within `firsts`.
    pub(crate) fn voters_on(&self, lane: &LaneKey, firsts: Range<u64>) -> RelaySet {
        self.undecided.voters_on(lane, firsts)
    }
}
