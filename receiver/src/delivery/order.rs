//! Puts decided assemblies in order: each goes after the message that its header names.
//!
//! An assembly's wait starts when it is decided and not before, so no minority can start it.

use std::collections::{BTreeSet, VecDeque};

use mirrornet_common::{
    Flags, Header, LaneId, LaneKey, MessageId, RelaySet, Tick, Timestamp, header::MAX_COUNT,
};

use super::{assemblies::rest_of, assembly::Assembly, context::DeliveryContext};
use crate::{
    home::Home,
    ledger::{
        marks::{Mark, is_due},
        record::Times,
    },
};

#[derive(Debug, Default)]
pub(crate) struct Order {
    /// Wholly decided assemblies whose turn has not come.
    pub(super) waiting: BTreeSet<MessageId>,
    /// When each began to wait, oldest first. Those that have gone since are skipped.
    since: VecDeque<(Tick, MessageId)>,
    /// Lanes, each with another lane of the same sender that waits for it.
    followers: BTreeSet<(LaneKey, LaneId)>,
    /// When the previous route set last decided a round that had been waiting with it.
    previous_backlog_at: Option<Tick>,
}

/// How an assembly's wait has ended.
pub(super) enum WaitEnd {
    /// It is its turn, and the ledger has its messages as released.
    Released(MessageId),
    /// Its strict lane has lost this message.
    LaneFailed(MessageId, Times),
}

/// The message that an assembly waits for.
pub(super) struct AwaitedMessage {
    pub id: MessageId,
    expires_at: Timestamp,
}

impl Order {
    /// Starts an assembly's timeout, if it is still waiting.
    pub(super) fn start_timeout(&mut self, now: Tick, id: &MessageId) {
        if self.waiting.contains(id) {
            self.since.push_back((now, id.clone()));
        }
    }

    /// When the longest wait will have lasted `gap_wait`.
    pub(crate) fn next_timeout(&self, home: &Home) -> Option<Tick> {
        let (since, _) = self.since.front()?;
        Some(home.majority_since()?.max(*since) + home.limits().gap_wait)
    }

    /// Takes note of a decision. Live traffic must not count, or no gap would end while it flows.
    pub(super) fn note_decision(
        &mut self,
        header: &Header,
        agreed: RelaySet,
        cx: &DeliveryContext,
    ) {
        if cx.home.sets().previous().is_some_and(|set| set.is_met_by(agreed))
            && header.sent_at + cx.home.limits().gap_wait / 2 <= cx.now.wall
        {
            self.previous_backlog_at = Some(cx.now.tick);
        }
    }

    /// Ends the first wait in a lane, if it need not go on. Other lanes that may now be able to go
    /// on are added to `unblocked`.
    pub(super) fn end_wait(
        &mut self,
        lane: &LaneKey,
        unblocked: &mut Vec<LaneKey>,
        cx: &mut DeliveryContext,
    ) -> Option<WaitEnd> {
        let id = self.first_in(lane)?.clone();
        let assembly = cx.assemblies.get(&id)?;
        if let Some(before) = missing_predecessor(assembly.header(), cx) {
            let is_purged = || cx.earlier.purge_of(&before.id.lane, before.id.number).is_some();
            if cx.has_come(before.expires_at) || (assembly.is_strict() && is_purged()) {
                return self.give_up(id, cx);
            }
            let is_other_lane = before.id.lane != *lane;
            if !was_settled_elsewhere(&before.id, assembly, cx) {
                self.followers.extend(is_other_lane.then_some((before.id.lane, lane.id)));
                return None;
            }
            let times = Times { sent_at: assembly.header().sent_at, expires_at: before.expires_at };
            cx.ledger.skip(&before.id.lane, 0..before.id.number + 1, times);
            cx.ledger.note_inherited(&before.id.lane);
            unblocked.extend(is_other_lane.then_some(before.id.lane));
        }
        self.release(id, cx)
    }

    /// Adds to `unblocked` the lanes that were waiting for `lane`, and no longer are.
    pub(super) fn take_followers(
        &mut self,
        lane: &LaneKey,
        unblocked: &mut Vec<LaneKey>,
        cx: &DeliveryContext,
    ) {
        let all = (lane.clone(), LaneId(0))..=(lane.clone(), LaneId(u128::MAX));
        for entry in self.followers.range(all).cloned().collect::<Vec<_>>() {
            let follower = LaneKey { id: entry.1, sender: lane.sender.clone() };
            let first = self.first_in(&follower).and_then(|id| cx.assemblies.get(id));
            let still_waits = first.is_some_and(|assembly| {
                missing_predecessor(assembly.header(), cx).is_some_and(|before| {
                    before.id.lane == *lane && !was_settled_elsewhere(&before.id, assembly, cx)
                })
            });
            if !still_waits {
                self.followers.remove(&entry);
                unblocked.push(follower);
            }
        }
    }

    /// The assembly that must give up its predecessor, because a wait has lasted `gap_wait`.
    pub(super) fn next_overdue(&mut self, cx: &DeliveryContext) -> Option<MessageId> {
        loop {
            let (_, id) = self.since.front()?.clone();
            if self.waiting.contains(&id) {
                if cx.now.tick < self.next_timeout(cx.home)? {
                    return None;
                }
                let blocker = self.blocker_of(&id.lane, cx)?;
                if !self.is_ahead_of_previous_set(cx.assemblies.get(&blocker)?, cx) {
                    return Some(blocker);
                }
                self.since.push_back((cx.now.tick, id));
            }
            self.since.pop_front();
        }
    }

    /// Stops waiting for an assembly's predecessor, and reports that. A strict lane fails instead.
    pub(super) fn give_up(&mut self, id: MessageId, cx: &mut DeliveryContext) -> Option<WaitEnd> {
        let assembly = cx.assemblies.get(&id)?;
        let Some(before) = missing_predecessor(assembly.header(), cx) else {
            return self.release(id, cx);
        };
        let own_times = Times::from(assembly.header());
        if assembly.is_strict() {
            let marks = cx.ledger.marks(&id.lane);
            let unknown = marks.pieces(0..id.number).find(|(_, mark)| mark.is_none());
            let lost =
                unknown.or(marks.pieces(0..id.number).last().filter(|(_, mark)| is_due(*mark)));
            let lost = lost.map_or(id.number, |(numbers, _)| numbers.start);
            return Some(WaitEnd::LaneFailed(id.lane.message(lost), own_times));
        }
        // What expires no later than a forgotten lane may well have been delivered.
        if before.expires_at > cx.ledger.forgotten(&id.lane.sender).expiry() {
            let times = Times { expires_at: before.expires_at, ..own_times };
            let has_expired = cx.has_come(before.expires_at);
            for numbers in cx.ledger.skip(&before.id.lane, 0..before.id.number + 1, times) {
                let first = before.id.lane.message(numbers.start);
                let count = numbers.end - numbers.start;
                if has_expired {
                    cx.observations.note_expired(first, count);
                } else {
                    cx.observations.note_gap(first, count);
                }
            }
        }
        self.release(id, cx)
    }

    pub(super) fn waiting_lanes(&self) -> Vec<LaneKey> {
        let mut lanes: Vec<_> = self.waiting.iter().map(|id| id.lane.clone()).collect();
        lanes.dedup();
        lanes
    }

    /// Forgets the timeouts and followers of assemblies that no longer wait.
    pub(super) fn prune(&mut self) {
        self.since.retain(|(_, id)| self.waiting.contains(id));
        self.followers.retain(|(before, id)| {
            let follower = LaneKey { id: *id, sender: before.sender.clone() };
            self.waiting.range(rest_of(&follower, 0)).next().is_some()
        });
    }

    fn release(&mut self, id: MessageId, cx: &mut DeliveryContext) -> Option<WaitEnd> {
        self.waiting.remove(&id);
        let assembly = cx.assemblies.get_mut(&id)?;
        let numbers = assembly.header().numbers();
        let times = Times::from(assembly.header());
        let marks = cx.ledger.marks(&id.lane);
        assembly.is_late =
            marks.pieces(numbers.clone()).any(|(_, mark)| mark == Some(&Mark::Skipped));
        // Whatever is still missing before it, its sender has given up or knows to be settled.
        cx.ledger.skip(&id.lane, 0..id.number, times);
        assembly.due = cx.ledger.release(&id.lane, numbers, times);
        if assembly.is_in_backlog() && cx.ledger.began_empty() {
            cx.ledger.note_inherited(&id.lane);
        }
        Some(WaitEnd::Released(id))
    }

    fn first_in(&self, lane: &LaneKey) -> Option<&MessageId> {
        self.waiting.range(rest_of(lane, 0)).next()
    }

    /// The waiting assembly that holds up a lane: the one whose own predecessor is missing.
    fn blocker_of(&self, lane: &LaneKey, cx: &DeliveryContext) -> Option<MessageId> {
        let mut id = self.first_in(lane)?;
        // A faulty sender can make lanes wait for each other in a circle.
        let mut seen = BTreeSet::from([lane.id]);
        while let Some(before) = missing_predecessor(cx.assemblies.get(id)?.header(), cx)
            && let Some(earlier) = self.first_in(&before.id.lane)
            && earlier.number <= before.id.number
            && seen.insert(before.id.lane.id)
        {
            id = earlier;
        }
        Some(id.clone())
    }

    /// Whether the previous set is working through older mail, and has yet to reach an assembly. One
    /// set gives a lane in order, but a new one has only the end of it, and gives that at once.
    fn is_ahead_of_previous_set(&self, assembly: &Assembly, cx: &DeliveryContext) -> bool {
        self.previous_backlog_at.is_some_and(|at| !cx.has_timed_out(at))
            && cx.home.sets().previous().is_some_and(|set| !set.is_met_by(assembly.agreed()))
    }
}

/// The message that a round still has to wait for.
pub(super) fn missing_predecessor(header: &Header, cx: &DeliveryContext) -> Option<AwaitedMessage> {
    let after = header.after?;
    let lane = LaneKey { id: after.lane, sender: header.lane.sender.clone() };
    let marks = cx.ledger.marks(&lane);
    // Another lane may have gone on without the message. That is not enough for a strict one.
    let has_passed = marks.covers_up_to(after.number)
        && !(header.flags.has(Flags::STRICT) && is_due(marks.get(after.number)));
    let expires_at = after.expires_at.min(header.sent_at + cx.home.limits().max_ttl);
    (!has_passed).then(|| AwaitedMessage { id: lane.message(after.number), expires_at })
}

/// Whether `before`, which `assembly` waits for, must have been settled by another consumer.
///
/// An honest relay holds a message that was reported as sent until it is settled, and each majority
/// has such a relay. A predecessor in the assembly's own lane may still be on its way, so this holds
/// for it only if the assembly was in the backlog, or if an earlier consumer had got as far.
fn was_settled_elsewhere(before: &MessageId, assembly: &Assembly, cx: &DeliveryContext) -> bool {
    let was_sent = assembly.is_in_backlog() || before.lane != assembly.header().lane;
    let may_be_settled = was_sent && !assembly.is_strict() && !cx.ledger.knows_all_of(&before.lane);
    if !cx.home.has_sent_backlog()
        || !(may_be_settled || cx.earlier.reaches(cx.home.sets(), before))
    {
        return false;
    }
    let mut lacking = cx.home.subscriptions.finished();
    let marks = cx.ledger.marks(&before.lane);
    let settled_from = start_of_settled_run(before, cx);
    for (numbers, _) in marks.pieces(0..before.number + 1).filter(|(_, mark)| mark.is_none()) {
        if cx.assemblies.has_any(&before.lane, numbers.clone()) {
            return false;
        }
        // A relay that voted just before the last receipt reached it has nothing to wait for.
        let firsts = numbers.start.min(settled_from)..numbers.end.min(settled_from);
        lacking = lacking - cx.voting.undecided.voted_on(&before.lane, firsts);
    }
    // During a rotation, older mail may be with the previous set alone.
    let sets = cx.home.sets();
    sets.is_met_by(lacking & assembly.agreed()) && sets.iter().all(|set| set.is_met_by(lacking))
}

/// From where all of a lane's messages up to `last` are known to be settled, within one round's worth.
fn start_of_settled_run(last: &MessageId, cx: &DeliveryContext) -> u64 {
    let marks = cx.ledger.marks(&last.lane);
    let is_settled = |&number: &u64| {
        marks.get(number).is_some_and(Mark::is_settled)
            || cx.earlier.verdict(cx.home.sets(), &last.lane.message(number)).is_some()
    };
    let run = (0..=last.number).rev().take(MAX_COUNT as usize).take_while(is_settled);
    run.last().unwrap_or(last.number + 1)
}
