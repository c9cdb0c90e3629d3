//! The votes on rounds that lack a majority or shares, with a limit for each relay and sender.

use std::{collections::BTreeMap, mem, ops::Range};

use mirrornet_common::{LaneKey, MessageId, Name, Now, RelayIndex, RelaySet, RoundId, Tick};

use super::{
    tally::{CastVote, Decision, Tally},
    vote::{ReceivedVote, VoteDetails},
};
use crate::{home::Home, observations::Observations};

type Votes = Vec<CastVote<VoteDetails>>;

#[derive(Debug, Default)]
pub(crate) struct UndecidedRounds {
    rounds: BTreeMap<RoundId, UndecidedRound>,
    counts: VoteCounts,
}

#[derive(Debug)]
struct UndecidedRound {
    tally: Tally<VoteDetails>,
    /// Whether it has been reported as unconfirmed, or as lacking shares.
    was_reported: bool,
}

/// The relay already has as many undecided votes here as its mailboxes can hold.
pub(super) struct TooManyVotes;

#[derive(Debug, Default)]
struct VoteCounts {
    by_relay: BTreeMap<RelayIndex, u64>,
    by_sender: BTreeMap<(RelayIndex, Name), u64>,
}

impl UndecidedRounds {
    pub(crate) fn votes(&self) -> u64 {
        self.counts.by_relay.values().sum()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rounds.is_empty()
    }

    /// The relays with a vote on a round that starts within `firsts`.
    pub(crate) fn voted_on(&self, lane: &LaneKey, firsts: Range<u64>) -> RelaySet {
        let id = |number| RoundId { first: lane.message(number), part: 0 };
        let rounds = self.rounds.range(id(firsts.start)..id(firsts.end));
        rounds.fold(RelaySet::EMPTY, |voted_by, (_, round)| voted_by | round.tally.voted_by())
    }

    /// Counts a vote. If that makes a majority, the round is taken out with all its votes.
    pub(super) fn cast(
        &mut self,
        now: Tick,
        vote: &mut ReceivedVote,
        home: &Home,
    ) -> Result<Option<(Decision, Votes)>, TooManyVotes> {
        let relay = vote.relay;
        let limits = home.limits();
        if !self.rounds.get(&vote.round).is_some_and(|round| round.tally.voted_by().contains(relay))
        {
            let (in_all, of_sender) = self.counts.of(relay, &vote.header.lane.sender);
            if *in_all >= limits.relay_rounds || *of_sender >= limits.most_rounds_like(&vote.header)
            {
                return Err(TooManyVotes);
            }
            *in_all += 1;
            *of_sender += 1;
        }
        let round = self.rounds.entry(vote.round.clone());
        let round =
            round.or_insert_with(|| UndecidedRound { tally: Tally::new(), was_reported: false });
        let decision = round.tally.cast(home.sets(), relay, vote.digest, vote.take_details(now));
        Ok(decision.map(|decision| (decision, self.take(&vote.round))))
    }

    /// Puts back votes that `cast` took out.
    pub(super) fn reopen(&mut self, id: RoundId, votes: Votes) {
        for vote in &votes {
            let (in_all, of_sender) = self.counts.of(vote.relay, &id.first.lane.sender);
            *in_all += 1;
            *of_sender += 1;
        }
        if !votes.is_empty() {
            self.rounds.insert(id, UndecidedRound { tally: Tally::of(votes), was_reported: false });
        }
    }

    /// Forgets the votes on any part of a message.
    pub(crate) fn forget(&mut self, first: &MessageId) {
        let part = |part| RoundId { first: first.clone(), part };
        let ids = self.rounds.range(part(0)..=part(u16::MAX)).map(|(id, _)| id.clone());
        for id in ids.collect::<Vec<_>>() {
            self.take(&id);
        }
    }

    /// Forgets a relay's votes.
    pub(crate) fn withdraw(&mut self, relay: RelayIndex) {
        if self.counts.by_relay.get(&relay).is_some_and(|&votes| votes > 0) {
            self.retain(|vote, _| vote.relay != relay);
        }
    }

    /// The rounds that have newly waited `gap_wait` though they have a majority, and so lack shares.
    pub(super) fn take_overdue(&mut self, now: Tick, home: &Home) -> Vec<(RoundId, Decision)> {
        let is_old =
            |vote: &CastVote<VoteDetails>| vote.with.came_at + home.limits().gap_wait <= now;
        let mut overdue = Vec::new();
        for (id, round) in &mut self.rounds {
            if !round.was_reported
                && round.tally.votes().iter().any(is_old)
                && let Some(decision) = round.tally.decision(home.sets())
            {
                round.was_reported = true;
                overdue.push((id.clone(), decision));
            }
        }
        overdue
    }

    /// Reports the rounds that have newly waited `gap_wait` for a majority. It drops the bodies of
    /// votes that old, and the votes too once they have expired by a confirmed time.
    pub(super) fn sweep(&mut self, now: Now, home: &Home, observations: &mut Observations) {
        let confirmed = home.confirmed_time(now);
        let mut rounds = 0;
        let mut voted_by = RelaySet::EMPTY;
        self.retain(|vote, was_reported| {
            if now.tick < vote.with.came_at + home.limits().gap_wait {
                return true;
            }
            vote.with.body = None;
            rounds += u64::from(!mem::replace(was_reported, true));
            voted_by.insert(vote.relay);
            confirmed < vote.with.expires_at
        });
        observations.note_unconfirmed(rounds, voted_by);
    }

    fn take(&mut self, id: &RoundId) -> Votes {
        let votes = self.rounds.remove(id).map_or(Vec::new(), |round| round.tally.into_votes());
        votes.iter().for_each(|vote| self.counts.release(vote.relay, &id.first.lane.sender));
        votes
    }

    fn retain(&mut self, mut keep: impl FnMut(&mut CastVote<VoteDetails>, &mut bool) -> bool) {
        self.rounds.retain(|id, round| {
            round.tally.retain(|vote| {
                let kept = keep(vote, &mut round.was_reported);
                if !kept {
                    self.counts.release(vote.relay, &id.first.lane.sender);
                }
                kept
            });
            !round.tally.voted_by().is_empty()
        });
    }
}

impl VoteCounts {
    /// How many votes a relay has in all, and how many on one sender's rounds.
    fn of(&mut self, relay: RelayIndex, sender: &Name) -> (&mut u64, &mut u64) {
        let of_sender = self.by_sender.entry((relay, sender.clone())).or_default();
        (self.by_relay.entry(relay).or_default(), of_sender)
    }

    fn release(&mut self, relay: RelayIndex, sender: &Name) {
        let (in_all, of_sender) = self.of(relay, sender);
        *in_all -= 1;
        *of_sender -= 1;
    }
}
