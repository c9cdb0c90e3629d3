//! The votes on rounds that lack a majority or shares, with a limit for each relay and sender.

use std::{
    collections::BTreeMap,
    mem,
    ops::{Range, RangeBounds},
    sync::Arc,
};

use mirrornet_common::{
    AddressExt, LaneKey, MessageId, Name, RelayIndex, RelaySet, RoundId, Tick, Timestamp,
};

use super::{
    schedule::{Due, Schedule},
    tally::{CastVote, Decision, Tally},
    vote::{ReceivedVote, VoteDetails},
};
use crate::home::Home;

type Votes = Vec<CastVote<VoteDetails>>;

/// The most undecided votes from one relay at an inbox for signals. Each consumer opens up to two of
/// those, so a mailbox's worth at each would multiply what a flood costs it. This is four times what
/// a consumer leaves unacknowledged.
const MAX_SIGNAL_VOTES: u64 = 16_384;

/// Nearly every round is decided between two sweeps, so only a sweep puts one in the schedule.
#[derive(Debug, Default)]
pub(crate) struct UndecidedRounds {
    /// The rounds that have had a vote since the last sweep.
    recent: BTreeMap<RoundId, UndecidedRound>,
    /// The others, each of which has the places in `schedule` that [`UndecidedRound::due`] gives.
    waiting: BTreeMap<Arc<RoundId>, UndecidedRound>,
    schedule: Schedule,
    counts: VoteCounts,
}

#[derive(Debug)]
struct UndecidedRound {
    tally: Tally<VoteDetails>,
    /// Whether it has been reported as unconfirmed, or as lacking shares.
    was_reported: bool,
}

/// What a sweep has found of one round.
pub(super) enum Swept {
    /// It has newly waited `gap_wait` for a majority, with the votes of these relays.
    Unconfirmed(RelaySet),
    /// It has newly waited that long though it has a majority.
    LacksShares(Arc<RoundId>, Decision),
    NothingNew,
}

/// The relay already has as many undecided votes here as it may.
pub(super) struct TooManyVotes;

#[derive(Debug, Default)]
struct VoteCounts {
    in_all: ByRelay,
    by_sender: BTreeMap<Name, ByRelay>,
}

/// A count for each relay, by its index.
#[derive(Debug, Default)]
struct ByRelay(Vec<u64>);

impl UndecidedRounds {
    pub(crate) fn votes(&self) -> u64 {
        self.counts.in_all.0.iter().sum()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.recent.is_empty() && self.waiting.is_empty()
    }

    /// The relays with a vote on a round that starts within `firsts`.
    pub(crate) fn voted_on(&self, lane: &LaneKey, firsts: Range<u64>) -> RelaySet {
        let id = |number| RoundId { first: lane.message(number), part: 0 };
        let rounds = self.range(id(firsts.start)..id(firsts.end));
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
        if let Some(round) = self.remove_waiting(&vote.round) {
            self.recent.insert(vote.round.clone(), round);
        }
        let round = self.recent.get(&vote.round);
        if !round.is_some_and(|round| round.tally.voted_by().contains(relay)) {
            let (in_all, of_sender) = self.counts.of(relay, &vote.header.lane.sender);
            if *in_all >= limits.relay_rounds
                || *of_sender >= limits.most_rounds_like(&vote.header)
                || *in_all >= MAX_SIGNAL_VOTES && home.address().is_for_signals()
            {
                return Err(TooManyVotes);
            }
            *in_all += 1;
            *of_sender += 1;
        }
        let round = self.recent.entry(vote.round.clone());
        let round =
            round.or_insert_with(|| UndecidedRound { tally: Tally::new(), was_reported: false });
        let decision = round.tally.cast(home.sets(), relay, vote.digest, vote.take_details(now));
        Ok(decision.map(|decision| (decision, self.take(&vote.round))))
    }

    /// Puts back votes that `cast` took out.
    pub(super) fn reopen(&mut self, id: RoundId, mut votes: Votes) {
        for vote in &mut votes {
            let (in_all, of_sender) = self.counts.of(vote.relay, &id.first.lane.sender);
            *in_all += 1;
            *of_sender += 1;
            // The next sweep must look at it again, since it may now lack shares.
            vote.with.is_overdue = false;
        }
        if !votes.is_empty() {
            self.recent.insert(id, UndecidedRound { tally: Tally::of(votes), was_reported: false });
        }
    }

    /// Forgets the votes on any part of a message.
    pub(crate) fn forget(&mut self, first: &MessageId) {
        let part = |part| RoundId { first: first.clone(), part };
        let ids = self.range(part(0)..=part(u16::MAX)).map(|(id, _)| id.clone());
        for id in ids.collect::<Vec<_>>() {
            self.take(&id);
        }
    }

    /// Forgets a relay's votes.
    pub(crate) fn withdraw(&mut self, relay: RelayIndex) {
        if *self.counts.in_all.of(relay) == 0 {
            return;
        }
        let mut withdraw = |id: &RoundId, round: &mut UndecidedRound| {
            let voted = round.tally.voted_by() & RelaySet::only(relay);
            self.counts.release(voted, &id.first.lane.sender);
            round.tally.retain(|vote| vote.relay != relay);
            !round.tally.votes().is_empty()
        };
        self.recent.retain(&mut withdraw);
        self.waiting.retain(|id, round| {
            let before = round.due();
            let has_votes = withdraw(id, round);
            self.schedule.replace(id, before, round.due());
            has_votes
        });
    }

    /// Visits one round that is due, if any is. It drops the bodies of votes that have waited
    /// `gap_wait`, and those votes too once they have expired by the `confirmed` time.
    pub(super) fn sweep_next(
        &mut self,
        now: Tick,
        confirmed: Timestamp,
        home: &Home,
    ) -> Option<Swept> {
        for (id, round) in mem::take(&mut self.recent) {
            self.add_waiting(id.into(), round);
        }
        let gap_wait = home.limits().gap_wait;
        let id = self.schedule.next(now, gap_wait, confirmed)?;
        let mut round = self.remove_waiting(&id)?;
        let decision = round.tally.decision(home.sets());
        let mut overdue = RelaySet::EMPTY;
        round.tally.retain(|vote| {
            vote.with.is_overdue |= vote.with.came_at + gap_wait <= now;
            if !vote.with.is_overdue {
                return true;
            }
            vote.with.body = None;
            overdue.insert(vote.relay);
            let has_expired = vote.with.expires_at <= confirmed;
            if has_expired {
                self.counts.release(RelaySet::only(vote.relay), &id.first.lane.sender);
            }
            !has_expired
        });
        let was_reported = mem::replace(&mut round.was_reported, true);
        self.add_waiting(id.clone(), round);
        Some(match decision {
            _ if was_reported => Swept::NothingNew,
            Some(decision) => Swept::LacksShares(id, decision),
            None => Swept::Unconfirmed(overdue),
        })
    }

    fn range(
        &self,
        ids: impl RangeBounds<RoundId> + Clone,
    ) -> impl Iterator<Item = (&RoundId, &UndecidedRound)> {
        let waiting = self.waiting.range::<RoundId, _>(ids.clone());
        self.recent.range(ids).chain(waiting.map(|(id, round)| (&**id, round)))
    }

    fn take(&mut self, id: &RoundId) -> Votes {
        let round = self.recent.remove(id).or_else(|| self.remove_waiting(id));
        let Some(round) = round else { return Vec::new() };
        self.counts.release(round.tally.voted_by(), &id.first.lane.sender);
        round.tally.into_votes()
    }

    /// Adds a round that is not here, unless it has no votes.
    fn add_waiting(&mut self, id: Arc<RoundId>, round: UndecidedRound) {
        if !round.tally.votes().is_empty() {
            self.schedule.insert(&id, round.due());
            self.waiting.insert(id, round);
        }
    }

    fn remove_waiting(&mut self, id: &RoundId) -> Option<UndecidedRound> {
        let (id, round) = self.waiting.remove_entry(id)?;
        self.schedule.remove(&id, round.due());
        Some(round)
    }
}

impl UndecidedRound {
    fn due(&self) -> Due {
        let votes = || self.tally.votes().iter().map(|vote| &vote.with);
        Due {
            came_at: votes().filter(|vote| !vote.is_overdue).map(|vote| vote.came_at).min(),
            expires_at: votes().filter(|vote| vote.is_overdue).map(|vote| vote.expires_at).min(),
        }
    }
}

impl VoteCounts {
    /// How many votes a relay has in all, and how many on one sender's rounds.
    fn of(&mut self, relay: RelayIndex, sender: &Name) -> (&mut u64, &mut u64) {
        (self.in_all.of(relay), self.by_sender.entry(sender.clone()).or_default().of(relay))
    }

    /// Takes off a vote of each of `relays`.
    fn release(&mut self, relays: RelaySet, sender: &Name) {
        let Some(of_sender) = self.by_sender.get_mut(sender) else { return };
        for relay in relays.iter() {
            *self.in_all.of(relay) -= 1;
            *of_sender.of(relay) -= 1;
        }
    }
}

impl ByRelay {
    fn of(&mut self, relay: RelayIndex) -> &mut u64 {
        if self.0.len() <= relay {
            self.0.resize(relay + 1, 0);
        }
        &mut self.0[relay]
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use mirrornet_common::{Address, Digest, Flags, HeaderFields, LaneId, Network};

    use super::*;

    /// Bob's undecided rounds, of five relays. Times are in seconds, and `gap_wait` is 10.
    struct Bob {
        rounds: UndecidedRounds,
        home: Home,
    }

    impl Bob {
        fn new() -> Self {
            Self::at("bob".parse().unwrap())
        }

        fn at(address: Address) -> Self {
            let network = Network::numbered("test", 5, &["alice", "bob"]).unwrap();
            let home = Home::new(network.into(), address, 0);
            Self { rounds: UndecidedRounds::default(), home }
        }

        fn vote(&mut self, now: u64, relay: RelayIndex, number: u64, expires_at: u64) {
            let mut vote = self.vote_on("alice", relay, number, expires_at);
            assert!(self.rounds.cast(Tick::from_secs(now), &mut vote, &self.home).is_ok());
        }

        fn vote_on(
            &self,
            sender: &str,
            relay: RelayIndex,
            number: u64,
            expires_at: u64,
        ) -> ReceivedVote {
            let fields = HeaderFields {
                flags: Flags::default(),
                suite: 0,
                key_id: 0,
                network: self.home.network().id,
                lane: LaneKey { id: LaneId(1), sender: sender.parse().unwrap() },
                to: self.home.address().clone(),
                first: number,
                count: 1,
                part: 0,
                parts: 1,
                body_len: 0,
                sent_at: Timestamp(0),
                expires_at: Timestamp(1000 * expires_at),
                after: None,
                extensions: Vec::new(),
            };
            ReceivedVote {
                relay,
                round: fields.round(),
                header: fields.encode(),
                body_hash: Digest([1; 32]),
                digest: Digest([1; 32]),
                holds_body: false,
                body: None,
                shares: Vec::new(),
            }
        }

        /// How many rounds a sweep visits, how many of those it reports, and the votes that are left.
        fn sweep(&mut self, now: u64) -> (usize, usize, u64) {
            let confirmed = Timestamp(1000 * now);
            let next = || self.rounds.sweep_next(Tick::from_secs(now), confirmed, &self.home);
            let visits: Vec<_> = iter::from_fn(next).collect();
            let reported = visits.iter().filter(|it| !matches!(it, Swept::NothingNew)).count();
            (visits.len(), reported, self.rounds.votes())
        }
    }

    #[test]
    fn an_inbox_for_signals_keeps_few_votes_and_only_its_own_agents() {
        let kept = |address: &Address, sender| {
            let mut bob = Bob::at(address.clone());
            for number in 0..20_000 {
                let mut vote = bob.vote_on(sender, 0, number, 20);
                if bob.home.expects(&vote.header) {
                    let _ = bob.rounds.cast(Tick::ZERO, &mut vote, &bob.home);
                }
            }
            bob.rounds.votes()
        };
        let mail: Address = "bob".parse().unwrap();
        let signals = mail.announcements();
        assert_eq!((kept(&mail, "alice"), kept(&mail, "bob")), (20_000, 20_000));
        assert_eq!((kept(&signals, "alice"), kept(&signals, "bob")), (0, 16_384));
    }

    #[test]
    fn a_sweep_visits_only_the_rounds_that_are_due() {
        let mut bob = Bob::new();
        (0..1000).for_each(|number| bob.vote(number / 100, 0, number, 100 + number));
        assert_eq!(bob.sweep(9), (0, 0, 1000));
        assert_eq!(bob.sweep(10), (100, 100, 1000));
        assert_eq!(bob.sweep(19), (900, 900, 1000));
        assert_eq!(bob.sweep(99), (0, 0, 1000));
        assert_eq!(bob.sweep(102), (3, 0, 997));
        assert_eq!(bob.sweep(2000), (997, 0, 0));
        assert!(bob.rounds.is_empty());
    }

    #[test]
    fn each_vote_expires_by_its_own_times() {
        let mut bob = Bob::new();
        bob.vote(0, 0, 0, 20);
        bob.vote(0, 1, 0, 20);
        assert_eq!(bob.sweep(10), (1, 1, 2));
        bob.vote(15, 1, 0, 20);
        assert_eq!(bob.sweep(20), (1, 0, 1));
        assert_eq!(bob.sweep(24), (0, 0, 1));
        assert_eq!(bob.sweep(25), (1, 0, 0));
    }

    #[test]
    fn a_round_that_is_decided_or_withdrawn_leaves_the_schedule() {
        let mut bob = Bob::new();
        (0..2).for_each(|number| bob.vote(0, 0, number, 20));
        assert_eq!(bob.sweep(10), (2, 2, 2));
        (1..3).for_each(|relay| bob.vote(11, relay, 0, 20));
        bob.vote(11, 0, 2, 20);
        assert_eq!(bob.sweep(12), (0, 0, 2));
        bob.vote(12, 0, 3, 20);
        bob.rounds.withdraw(0);
        assert!(bob.rounds.is_empty());
        assert_eq!(bob.rounds.schedule.next(Tick::MAX, Tick::ZERO, Timestamp::LATEST), None);
    }
}
