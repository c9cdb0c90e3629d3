//! Turns votes into decided rounds. A round is decided when a majority of one route set has voted
//! for one digest, the round has the protection that the topology asks for, and, if it is sealed, the
//! votes have brought enough true shares to open it.

mod protection;
mod schedule;
pub(crate) mod tally;
mod undecided;
pub(crate) mod vote;

use mirrornet_common::{
    Now, RelaySet,
    protection::{Opener, SigningIdentity},
};

use self::{
    protection::{Checked, ProtectionCheck},
    tally::{CastVote, Decision},
    undecided::{Swept, TooManyVotes, UndecidedRounds},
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
    /// The relays that voted for it with false shares, which has been reported.
    pub spoilers: RelaySet,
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
        let network = home.network();
        match self.protection.check(now, vote, agreed, &votes, network, identity, observations) {
            Checked::Passed { opener, spoilers } => {
                return Some(DecidedRound { decision, votes, opener, spoilers });
            }
            // The honest relays' votes are still to come.
            Checked::LacksShares => {}
            // The other votes may be for the true round.
            Checked::Failed => votes.retain(|vote| !agreed.contains(vote.relay)),
        }
        self.undecided.reopen(vote.round.clone(), votes);
        None
    }

    /// Reports the rounds that have waited too long, and drops the votes that have expired.
    pub(crate) fn sweep(&mut self, now: Now, home: &Home, observations: &mut Observations) {
        let confirmed = home.confirmed_time(now);
        while let Some(swept) = self.undecided.sweep_next(now.tick, confirmed, home) {
            match swept {
                Swept::Unconfirmed(voted_by) => observations.note_unconfirmed(1, voted_by),
                Swept::LacksShares(round, decision) => {
                    let network = home.network();
                    self.protection.note_overdue(now.tick, &round, decision, network, observations);
                }
                Swept::NothingNew => {}
            }
        }
    }

    /// Whether a vote that agrees with a decision has brought false shares.
    pub(crate) fn is_spoiled(
        &mut self,
        vote: &ReceivedVote,
        identity: Option<&SigningIdentity>,
    ) -> bool {
        self.protection.is_spoiled(vote, identity)
    }

    /// Forgets what was checked under keys that have changed, and says whether any round had failed.
    pub(crate) fn forget_checks(&mut self) -> bool {
        std::mem::take(&mut self.protection).has_failures()
    }
}
