//! Puts decided units in order: each goes after the message that its header names.
//!
//! A unit's wait starts when it is decided and not before, so no minority can start it.

use std::{
    collections::{BTreeSet, VecDeque},
    ops::Range,
};

use mirrornet_common::{
    Flags, Header, LaneId, LaneKey, MessageId, Now, RelaySet, Tick, Timestamp, Verdict,
};

use crate::{Notice, Receiver, ledger::is_due, record::Times, spans::Mark, unit::rest_of};

pub(crate) const LANE_FAILED: &str = "an earlier message on its strict lane was lost";

#[derive(Debug, Default)]
pub(crate) struct Order {
    /// Wholly decided units whose turn has not come.
    pub waiting: BTreeSet<MessageId>,
    /// When each began to wait, oldest first. Those that have gone since are skipped.
    since: VecDeque<(Tick, MessageId)>,
    /// Lanes, each with another lane of the same sender that waits for it.
    followers: BTreeSet<(LaneKey, LaneId)>,
    /// Since when a majority of relays has been connected. Without one, nothing can arrive, so
    /// waiting does not count.
    pub connected_at: Option<Tick>,
    /// When the previous route set last decided a round that had been waiting with it.
    backlog_at: Option<Tick>,
}

impl Order {
    fn head(&self, lane: &LaneKey) -> Option<&MessageId> {
        self.waiting.range(rest_of(lane, 0)).next()
    }

    /// When the unit that has waited longest began to.
    pub fn oldest(&self) -> Option<Tick> {
        Some(self.since.front()?.0.max(self.connected_at?))
    }
}

impl Receiver {
    pub(crate) fn put_in_order(&mut self, now: Now, id: &MessageId) {
        self.order.waiting.insert(id.clone());
        self.advance(now, &id.lane);
        if self.order.waiting.contains(id) {
            self.order.since.push_back((now.tick, id.clone()));
        }
    }

    /// Lets go every unit whose turn has come in a lane, and in the lanes that wait for it.
    pub(crate) fn advance(&mut self, now: Now, lane: &LaneKey) {
        let mut lanes = vec![lane.clone()];
        while let Some(lane) = lanes.pop() {
            while let Some(id) = self.order.head(&lane).cloned() {
                let Some(unit) = self.units.get(&id) else { break };
                match self.awaited(&unit.header) {
                    None => self.release(now, &id),
                    Some((_, expiry)) if self.has_come(now, expiry) => self.give_up(now, &id),
                    Some((before, expires_at)) if self.was_settled_elsewhere(unit, &before) => {
                        let times = Times { sent_at: unit.header.sent_at, expires_at };
                        self.ledger.skip(&before.lane, 0..before.number + 1, times);
                        self.ledger.note_inherited(&before.lane);
                        self.release(now, &id);
                        lanes.extend((before.lane != lane).then_some(before.lane));
                    }
                    Some((before, _)) => {
                        if before.lane != lane {
                            self.order.followers.insert((before.lane, lane.id));
                        }
                        break;
                    }
                }
            }
            let waiting = (lane.clone(), LaneId(0))..=(lane.clone(), LaneId(u128::MAX));
            let followers: Vec<_> = self.order.followers.range(waiting).cloned().collect();
            for entry in followers {
                let follower = LaneKey { id: entry.1, sender: lane.sender.clone() };
                let head = self.order.head(&follower).and_then(|id| self.units.get(id));
                let still_waits = head.is_some_and(|unit| {
                    self.awaited(&unit.header).is_some_and(|(before, _)| {
                        before.lane == lane && !self.was_settled_elsewhere(unit, &before)
                    })
                });
                if !still_waits {
                    self.order.followers.remove(&entry);
                    lanes.push(follower);
                }
            }
        }
    }

    /// Ends the waits that have lasted `gap_wait`.
    pub(crate) fn end_waits(&mut self, now: Now) {
        while let Some((_, id)) = self.order.since.front().cloned() {
            if !self.order.waiting.contains(&id) {
                self.order.since.pop_front();
            } else if self
                .order
                .oldest()
                .is_some_and(|at| at + self.network.limits.gap_wait <= now.tick)
            {
                let Some(first) = self.first_in_line(&id.lane) else { break };
                if self.is_ahead_of_backlog(now, &first) {
                    self.order.since.pop_front();
                    self.order.since.push_back((now.tick, id));
                    continue;
                }
                let before = self.units.get(&first).and_then(|unit| self.awaited(&unit.header));
                self.give_up(now, &first);
                self.advance(now, &first.lane);
                before.into_iter().for_each(|(before, _)| self.advance(now, &before.lane));
            } else {
                break;
            }
        }
    }

    /// Takes note of a decision. Live traffic must not count, or no gap would end while it flows.
    pub(crate) fn note_backlog(&mut self, now: Now, header: &Header, agreed: RelaySet) {
        if self.sets.previous().is_some_and(|set| set.is_met_by(agreed))
            && header.sent_at + self.network.limits.gap_wait / 2 <= now.wall
        {
            self.order.backlog_at = Some(now.tick);
        }
    }

    /// Whether the previous set is working through older mail, and has yet to reach a unit. One set
    /// gives a lane in order, but a new one has only the end of it, and gives that at once.
    fn is_ahead_of_backlog(&self, now: Now, id: &MessageId) -> bool {
        let (Some(set), Some(unit)) = (self.sets.previous(), self.units.get(id)) else {
            return false;
        };
        self.order.backlog_at.is_some_and(|at| now.tick < at + self.network.limits.gap_wait)
            && !set.is_met_by(unit.voters().0)
    }

    /// Looks again at every waiting lane, since what one waits for may have expired.
    pub(crate) fn advance_all(&mut self, now: Now) {
        let mut lanes: Vec<_> = self.order.waiting.iter().map(|id| id.lane.clone()).collect();
        lanes.dedup();
        lanes.iter().for_each(|lane| self.advance(now, lane));
        self.order.since.retain(|(_, id)| self.order.waiting.contains(id));
        self.order.followers.retain(|(before, id)| {
            let follower = LaneKey { id: *id, sender: before.sender.clone() };
            self.order.waiting.range(rest_of(&follower, 0)).next().is_some()
        });
    }

    /// The message that a round still has to wait for, and when that expires.
    fn awaited(&self, header: &Header) -> Option<(MessageId, Timestamp)> {
        let after = header.after?;
        let before = LaneKey { id: after.lane, sender: header.lane.sender.clone() };
        let spans = self.ledger.spans(&before);
        // Another lane may have gone on without the message. That is not enough for a strict one.
        let came = || spans.pieces(after.number..after.number + 1).all(|(_, mark)| !is_due(mark));
        let passed =
            spans.covers_up_to(after.number) && (!header.flags.has(Flags::STRICT) || came());
        let expiry = after.expires_at.min(header.sent_at + self.network.limits.max_ttl);
        (!passed).then(|| (before.message(after.number), expiry))
    }

    /// The waiting unit that holds up a lane: the one whose own predecessor is missing.
    fn first_in_line(&self, lane: &LaneKey) -> Option<MessageId> {
        let mut id = self.order.head(lane)?;
        // A faulty sender can make lanes wait for each other in a circle.
        let mut seen = BTreeSet::from([lane.id]);
        while let Some((before, _)) = self.awaited(&self.units.get(id)?.header)
            && let Some(earlier) = self.order.head(&before.lane)
            && earlier.number <= before.number
            && seen.insert(before.lane.id)
        {
            id = earlier;
        }
        Some(id.clone())
    }

    /// Stops waiting for a unit's predecessor, and says so. A strict lane fails instead.
    fn give_up(&mut self, now: Now, id: &MessageId) {
        let Some(unit) = self.units.get(id) else { return };
        let strict = unit.is_strict();
        let own = Times::from(&unit.header);
        let Some((before, expiry)) = self.awaited(&unit.header) else {
            return self.release(now, id);
        };
        if strict {
            let spans = self.ledger.spans(&id.lane);
            let lost = spans.pieces(0..id.number).find(|(_, mark)| mark.is_none());
            let lost = lost.or(spans.pieces(0..id.number).last().filter(|(_, mark)| is_due(*mark)));
            let lost = lost.map_or(id.number, |(numbers, _)| numbers.start);
            return self.fail_lane(now, &id.lane.message(lost), own);
        }
        // What expires no later than a forgotten lane may well have been delivered.
        if expiry > self.ledger.forgotten(&id.lane.sender).expiry() {
            let times = Times { expires_at: expiry, ..own };
            let has_expired = self.has_come(now, expiry);
            for Range { start, end } in self.ledger.skip(&before.lane, 0..before.number + 1, times)
            {
                let first = before.lane.message(start);
                let count = end - start;
                self.notices.push(if has_expired {
                    self.counts.expired += count;
                    Notice::Expired { first, count }
                } else {
                    self.counts.skipped += count;
                    Notice::Gap { first, count }
                });
            }
        }
        self.release(now, id);
    }

    /// Passes a unit on to the queues.
    fn release(&mut self, now: Now, id: &MessageId) {
        self.order.waiting.remove(id);
        let Some(unit) = self.units.get_mut(id) else { return };
        let numbers = unit.header.numbers();
        let times = Times::from(&unit.header);
        let spans = self.ledger.spans(&id.lane);
        unit.late = spans.pieces(numbers.clone()).any(|(_, mark)| mark == Some(&Mark::Skipped));
        // Whatever is still missing before it, its sender has given up or knows to be settled.
        self.ledger.skip(&id.lane, 0..id.number, times);
        unit.wanted = self.ledger.release(&id.lane, numbers, times);
        if unit.in_backlog && self.ledger.began_empty() {
            self.ledger.note_inherited(&id.lane);
        }
        let (queues, mut cx) = self.queues(now);
        queues.push(id, &mut cx);
    }

    /// Fails a strict lane from `first` on, and rejects what has come of that.
    pub(crate) fn fail_lane(&mut self, now: Now, first: &MessageId, times: Times) {
        if self.ledger.failed_at(&first.lane).is_none_or(|at| first.number < at) {
            self.ledger.fail(&first.lane, first.number, times);
            self.notices.push(Notice::LaneFailed { first: first.clone() });
        }
        for id in self.units.in_lane(&first.lane, first.number).iter().rev() {
            self.settle_unit(now, id, &Verdict::rejected(LANE_FAILED));
        }
    }
}
