//! Checks that a round with a majority is signed or sealed as the topology asks, and that its
//! relays have passed on true shares.
//!
//! A round that fails leaves no trace but a notice: no verdict, no receipt and no place in the
//! order. Its id stays open for the true round, and the relays keep it, so that it comes again
//! if what was wrong was this agent's topology or keys.

use std::{collections::BTreeMap, mem};

use mirrornet_common::{
    Digest, MessageId, Name, Network, Now, RelaySet, RoundId, Tick,
    protection::{Opener, ProtectionError, RoundChecker, SigningIdentity},
};

use super::{
    tally::{CastVote, Decision},
    vote::{ReceivedVote, VoteDetails},
};
use crate::{
    notice::{Notice, is_power_of_ten},
    observations::Observations,
};

/// The most failed rounds remembered, at about 100 bytes each, to tell who else votes for them.
/// Past it they are all forgotten.
const MAX_FAILED: usize = 1024;
/// The same for the rounds that wait for more shares. One that is forgotten has its signature checked
/// again, and its false shares counted again.
const MAX_LACKING: usize = 32_768;

#[derive(Debug, Default)]
pub(super) struct ProtectionCheck {
    checker: RoundChecker,
    /// Each failed round, with all who have voted for it.
    failed: BTreeMap<Digest, (ProtectionError, RelaySet)>,
    by_sender: BTreeMap<(Name, ProtectionError), FlawedRounds>,
    lacking: BTreeMap<Digest, LackingRound>,
}

/// What has been reported of a true round that lacks shares.
#[derive(Debug, Default)]
struct LackingRound {
    spoilers: RelaySet,
    is_overdue: bool,
}

/// How a round with a majority has fared.
pub(super) enum Checked {
    Passed {
        opener: Option<Opener>,
        spoilers: RelaySet,
    },
    /// It is its sender's, but too few of its shares are.
    LacksShares,
    Failed,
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

    /// Checks the round that `vote` has given a majority, `agreed`, among these `votes`. A failure
    /// and a false share are reported here.
    #[expect(clippy::too_many_arguments)]
    pub(super) fn check(
        &mut self,
        now: Now,
        vote: &ReceivedVote,
        agreed: RelaySet,
        votes: &[CastVote<VoteDetails>],
        network: &Network,
        identity: Option<&SigningIdentity>,
        observations: &mut Observations,
    ) -> Checked {
        let reported = self.lacking.remove(&vote.digest);
        let signed = match reported {
            Some(_) => Ok(()),
            None => RoundChecker::check(network, &vote.header, vote.body_hash),
        };
        let key = match signed.and_then(|()| self.checker.key(identity, &vote.header)) {
            Ok(Some(key)) => key,
            Ok(None) => return Checked::Passed { opener: None, spoilers: RelaySet::EMPTY },
            Err(flaw) => {
                self.note_failure(now.tick, vote, flaw, agreed, network, observations);
                return Checked::Failed;
            }
        };
        let votes = votes.iter().filter(|vote| agreed.contains(vote.relay));
        let spoiled = votes.clone().filter(|vote| !key.accepts(&vote.with.shares));
        let reported = reported.unwrap_or_default();
        let spoilers = reported.spoilers | spoiled.map(|vote| vote.relay).collect();
        for relay in (spoilers - reported.spoilers).iter() {
            observations.note_false_share(now, network, relay, &vote.round.first);
        }
        if let Some(opener) = key.opener(votes.flat_map(|vote| &vote.with.shares)) {
            return Checked::Passed { opener: Some(opener), spoilers };
        }
        if self.lacking.len() == MAX_LACKING {
            self.lacking.clear();
        }
        self.lacking.insert(vote.digest, LackingRound { spoilers, ..reported });
        Checked::LacksShares
    }

    /// Reports, once, that a round has waited too long for shares. It goes on waiting.
    pub(super) fn note_overdue(
        &mut self,
        now: Tick,
        round: &RoundId,
        decision: Decision,
        network: &Network,
        observations: &mut Observations,
    ) {
        let known = self.lacking.get_mut(&decision.digest());
        if !known.is_some_and(|it| mem::replace(&mut it.is_overdue, true)) {
            let flaw = ProtectionError::TooFewShares;
            self.note_flaw(now, &round.first, flaw, decision.agreed(), network, observations);
        }
    }

    /// Whether a vote for a round that has passed its check has false shares.
    pub(super) fn is_spoiled(
        &mut self,
        vote: &ReceivedVote,
        identity: Option<&SigningIdentity>,
    ) -> bool {
        let key = self.checker.key(identity, &vote.header);
        key.is_ok_and(|key| key.is_some_and(|key| !key.accepts(&vote.shares)))
    }

    fn note_failure(
        &mut self,
        now: Tick,
        vote: &ReceivedVote,
        flaw: ProtectionError,
        voted_by: RelaySet,
        network: &Network,
        observations: &mut Observations,
    ) {
        if self.failed.len() == MAX_FAILED {
            self.failed.clear();
        }
        self.failed.insert(vote.digest, (flaw, voted_by));
        self.note_flaw(now, &vote.round.first, flaw, voted_by, network, observations);
    }

    fn note_flaw(
        &mut self,
        now: Tick,
        first: &MessageId,
        flaw: ProtectionError,
        voted_by: RelaySet,
        network: &Network,
        observations: &mut Observations,
    ) {
        observations.count_flaw(flaw);
        let rounds = self.by_sender.entry((first.lane.sender.clone(), flaw)).or_default();
        rounds.count += 1;
        if is_power_of_ten(rounds.count)
            || rounds.reported_at + network.limits.gap_wait <= now
            || rounds.has_unnamed_forger(flaw, voted_by)
        {
            observations.notify(rounds.report(now, first, flaw, voted_by, network));
        }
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
