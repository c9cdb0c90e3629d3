//! Checks that a round with a majority is signed or sealed as the topology asks.
//!
//! A round that fails leaves no trace but a notice: no verdict, no receipt and no place in the
//! order. Its id stays open for the true round, and the relays keep it, so that it comes again
//! if what was wrong was this agent's topology or keys.

use std::collections::BTreeMap;

use mirrornet_common::{
    Digest, MessageId, Name, Network, RelaySet, Tick,
    protection::{Opener, ProtectionError, RoundChecker, SigningIdentity},
};

use super::vote::ReceivedVote;
use crate::{
    notice::{Notice, is_power_of_ten},
    observations::Observations,
};

/// The most failed rounds remembered, at about 100 bytes each, to tell who else votes for them.
/// Past it they are all forgotten.
const MAX_FAILED: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct ProtectionCheck {
    checker: RoundChecker,
    /// Each failed round, with all who have voted for it.
    failed: BTreeMap<Digest, (ProtectionError, RelaySet)>,
    by_sender: BTreeMap<(Name, ProtectionError), FlawedRounds>,
}

/// The rounds in one sender's name that have had one flaw.
#[derive(Debug, Default)]
struct FlawedRounds {
    count: u64,
    /// The relays that notices have named so far.
    named: RelaySet,
    reported_at: Tick,
}

impl ProtectionCheck {
    pub(super) fn has_failures(&self) -> bool {
        !self.failed.is_empty()
    }

    /// Checks the round that `vote` has given a majority, `voted_by`, and returns what decrypts it
    /// if it is sealed. A failure is reported here.
    pub(super) fn check(
        &mut self,
        now: Tick,
        vote: &ReceivedVote,
        voted_by: RelaySet,
        network: &Network,
        identity: Option<&SigningIdentity>,
        observations: &mut Observations,
    ) -> Result<Option<Opener>, ProtectionError> {
        let flaw = match self.checker.check(network, identity, &vote.header, vote.body_hash) {
            Ok(opener) => return Ok(opener),
            Err(flaw) => flaw,
        };
        if self.failed.len() == MAX_FAILED {
            self.failed.clear();
        }
        self.failed.insert(vote.digest, (flaw, voted_by));
        observations.count_flaw(flaw);
        let rounds = self.by_sender.entry((vote.header.lane.sender.clone(), flaw)).or_default();
        rounds.count += 1;
        if is_power_of_ten(rounds.count)
            || rounds.reported_at + network.limits.gap_wait <= now
            || rounds.has_unnamed_forger(flaw, voted_by)
        {
            observations.notify(rounds.report(now, &vote.round.first, flaw, voted_by, network));
        }
        Err(flaw)
    }

    /// Whether a vote is for a round that has failed already. Its relay is named with the others.
    pub(super) fn has_failed(
        &mut self,
        now: Tick,
        vote: &ReceivedVote,
        network: &Network,
        observations: &mut Observations,
    ) -> bool {
        let Some((flaw, voted_by)) = self.failed.get_mut(&vote.digest) else { return false };
        voted_by.insert(vote.relay);
        let rounds = self.by_sender.entry((vote.header.lane.sender.clone(), *flaw)).or_default();
        if rounds.has_unnamed_forger(*flaw, *voted_by) {
            observations.notify(rounds.report(now, &vote.round.first, *flaw, *voted_by, network));
        }
        true
    }
}

impl FlawedRounds {
    fn has_unnamed_forger(&self, flaw: ProtectionError, voted_by: RelaySet) -> bool {
        flaw.is_forgery() && !(voted_by - self.named).is_empty()
    }

    fn report(
        &mut self,
        now: Tick,
        first: &MessageId,
        flaw: ProtectionError,
        voted_by: RelaySet,
        network: &Network,
    ) -> Notice {
        self.named = self.named | voted_by;
        self.reported_at = now;
        let first = first.clone();
        let reason = flaw.to_string();
        if flaw.is_forgery() {
            Notice::Forged { first, relays: network.names(voted_by), reason, rounds: self.count }
        } else {
            Notice::Unreadable { first, reason, rounds: self.count }
        }
    }
}
