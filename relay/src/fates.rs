//! What became of the messages that a relay has stored, for as long as it has room to remember.
//!
//! Neighbours in a lane that had the same fate make one run, so a busy lane costs no more than a
//! quiet one. When room runs out, the sender with the most runs loses its oldest.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use mirrornet_common::{
    Address, AddressExt, LaneId, LaneKey, MessageId, Name, Network, Receipt, Verdict,
    frame::query::Fate,
};

use crate::mailboxes::StoredRound;

/// The most runs that are remembered, at about 300 bytes each. That is an hour of 36 a second.
const MAX_RUNS: usize = 1 << 17;

#[derive(Debug, Default)]
pub(crate) struct Fates {
    senders: BTreeMap<Name, SenderFates>,
    /// Each sender with its number of runs.
    by_size: BTreeSet<(usize, Name)>,
    runs: usize,
}

#[derive(Debug, Default)]
struct SenderFates {
    /// None overlaps another.
    by_start: BTreeMap<Start, Run>,
    by_turn: BTreeMap<u64, Start>,
    turns: u64,
}

/// A run's lane and first number.
type Start = (LaneId, u64);

#[derive(Debug)]
struct Run {
    end: u64,
    to: Address,
    fate: Fate,
    /// How many of its sender's runs had been added to before it last was.
    turn: u64,
}

/// What a relay can tell from a receipt. Under cover traffic, every sealed one looks like a rejection.
pub(crate) fn fate_of(network: &Network, receipt: &Receipt) -> Fate {
    match receipt.verdict {
        Verdict::Accepted => Fate::Delivered,
        Verdict::Expired => Fate::Expired,
        Verdict::Rejected(_) if network.cloak.cover.is_some() => Fate::Settled,
        Verdict::Rejected(_) => Fate::Rejected,
    }
}

impl Fates {
    /// Gives a fate to a round's unsettled messages among `numbers`. A message's first fate stands.
    pub(crate) fn note(&mut self, round: &StoredRound, numbers: &Range<u64>, fate: &Fate) {
        let header = &round.vote().header;
        if header.to.is_internal() {
            return;
        }
        for numbers in round.unsettled_among(numbers) {
            self.fill(&header.lane, numbers, &header.to, fate);
        }
    }

    fn fill(&mut self, lane: &LaneKey, numbers: Range<u64>, to: &Address, fate: &Fate) {
        self.update(&lane.sender, |own| own.fill(lane.id, numbers, to, fate));
        while self.runs > MAX_RUNS
            && let Some((_, largest)) = self.by_size.last().cloned()
        {
            self.update(&largest, SenderFates::forget_oldest);
        }
    }

    /// Where a message was sent and what became of it, if that is remembered.
    pub(crate) fn get(&self, id: &MessageId) -> Option<(Address, Fate)> {
        let (_, run) = self.senders.get(&id.lane.sender)?.last_from(id.lane.id, id.number)?;
        (id.number < run.end).then(|| (run.to.clone(), run.fate.clone()))
    }

    fn update(&mut self, sender: &Name, change: impl FnOnce(&mut SenderFates)) {
        let own = self.senders.entry(sender.clone()).or_default();
        let before = own.by_start.len();
        change(own);
        let after = own.by_start.len();
        if before != after {
            self.runs = self.runs + after - before;
            self.by_size.remove(&(before, sender.clone()));
            self.by_size.insert((after, sender.clone()));
        }
    }
}

impl SenderFates {
    /// Gives a fate to those of `numbers` that have none.
    fn fill(&mut self, lane: LaneId, numbers: Range<u64>, to: &Address, fate: &Fate) {
        let known_until = self.last_from(lane, numbers.start).map_or(0, |(_, run)| run.end);
        let mut start = numbers.start.max(known_until);
        while start < numbers.end {
            let next = self.by_start.range((lane, start)..(lane, numbers.end)).next();
            let known = next.map_or(numbers.end..numbers.end, |(&(_, first), run)| first..run.end);
            if start < known.start {
                self.insert(lane, start..known.start, to, fate);
            }
            start = known.end;
        }
    }

    /// Adds a run, joined to the like ones on either side.
    fn insert(&mut self, lane: LaneId, mut numbers: Range<u64>, to: &Address, fate: &Fate) {
        let is_like = |run: &Run| run.fate == *fate && run.to == *to;
        if let Some((first, run)) = self.last_from(lane, numbers.start)
            && run.end == numbers.start
            && is_like(run)
        {
            numbers.start = first;
        }
        if self.by_start.get(&(lane, numbers.end)).is_some_and(is_like)
            && let Some(after) = self.by_start.remove(&(lane, numbers.end))
        {
            self.by_turn.remove(&after.turn);
            numbers.end = after.end;
        }
        self.turns += 1;
        let run = Run { end: numbers.end, to: to.clone(), fate: fate.clone(), turn: self.turns };
        if let Some(before) = self.by_start.insert((lane, numbers.start), run) {
            self.by_turn.remove(&before.turn);
        }
        self.by_turn.insert(self.turns, (lane, numbers.start));
    }

    fn forget_oldest(&mut self) {
        if let Some((_, start)) = self.by_turn.pop_first() {
            self.by_start.remove(&start);
        }
    }

    /// The last run of a lane that starts at `number` or before, and where it starts.
    fn last_from(&self, lane: LaneId, number: u64) -> Option<(u64, &Run)> {
        let (&(_, first), run) = self.by_start.range((lane, 0)..=(lane, number)).next_back()?;
        Some((first, run))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn note(fates: &mut Fates, sender: &str, lane: u128, numbers: Range<u64>, fate: &Fate) {
        fates.fill(
            &LaneKey { id: LaneId(lane), sender: sender.parse().unwrap() },
            numbers,
            &"bob".parse().unwrap(),
            fate,
        );
    }

    fn get(fates: &Fates, sender: &str, lane: u128, number: u64) -> Option<Fate> {
        let lane = LaneKey { id: LaneId(lane), sender: sender.parse().unwrap() };
        fates.get(&lane.message(number)).map(|(_, fate)| fate)
    }

    #[test]
    fn a_lane_that_is_settled_in_any_order_ends_as_one_run() {
        let mut fates = Fates::default();
        for number in (0..1000).map(|n| n * 7 % 1000) {
            note(&mut fates, "alice", 1, number..number + 1, &Fate::Delivered);
        }
        note(&mut fates, "alice", 1, 500..1001, &Fate::Expired);
        assert_eq!(fates.runs, 2);
        assert_eq!(
            [999, 1000, 1001].map(|n| get(&fates, "alice", 1, n)),
            [Some(Fate::Delivered), Some(Fate::Expired), None]
        );
    }

    #[test]
    fn a_sender_with_too_many_lanes_loses_only_its_own_oldest() {
        let mut fates = Fates::default();
        note(&mut fates, "alice", 0, 0..1, &Fate::Delivered);
        (0..MAX_RUNS as u128)
            .for_each(|lane| note(&mut fates, "eve", lane, 0..1, &Fate::Delivered));
        assert_eq!(fates.runs, MAX_RUNS);
        let is_known = |sender, lane| get(&fates, sender, lane, 0).is_some();
        assert_eq!(
            [is_known("alice", 0), is_known("eve", 0), is_known("eve", 1)],
            [true, false, true]
        );
    }
}
