//! Turns votes into decided rounds. A round is decided when a majority of one route set has voted
//! for one digest, and the round has the protection that the topology asks for.

mod protection;
pub(crate) mod tally;
mod undecided;
pub(crate) mod vote;

use mirrornet_common::{
    Now, RelaySet,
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
    /// Votes are cast there only by [`Self::cast`], so no round is decided without its check.
    pub undecided: UndecidedRounds,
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
                home.subscriptions.mark_stale(vote.relay);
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

    /// Forgets what was checked under keys that have changed, and says whether any round had failed.
    pub(crate) fn forget_checks(&mut self) -> bool {
        std::mem::take(&mut self.protection).has_failures()
    }
}
