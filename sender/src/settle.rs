//! What the sender makes of the relays' answers, and of their silence.
//!
//! Nothing here acts on fewer than t+1 relays of one route set: that many must include an honest
//! one. Storing and refusing are judged by the current set. A receipt may come through either,
//! since a receiver that has not taken the change answers only the previous one.

use std::ops::Range;

use mirrornet_common::{
    Frame, Now, Receipt, RelayIndex, RelaySet, RoundId, Tick, Verdict, frame::Reason,
};

use crate::{
    Outcome, Report, RouteReport, SendError, Sender, Wait,
    batch::{Batch, BatchId, Round},
    lane::Lane,
    links::Link,
};

/// The memory kept for batches that are reported as sent and have no receipt yet, so that a relay
/// which comes back can be given them. Past it the oldest are let go.
const BACKFILL_BYTES: usize = 64 << 20;

/// How a batch that callers wait on stands.
enum Standing {
    Sent,
    Failed(SendError),
    Until(Tick),
}

impl Sender {
    pub fn handle_frame(&mut self, now: Now, relay: RelayIndex, frame: Frame) {
        match frame {
            Frame::Stored(id) => self.answered(now, relay, &id, None),
            Frame::Refused(id, reason) => self.answered(now, relay, &id, Some(reason)),
            Frame::Receipt(receipt) => self.receipted(now, relay, &receipt),
            _ => None,
        };
    }

    fn answered(
        &mut self,
        now: Now,
        relay: RelayIndex,
        id: &RoundId,
        refusal: Option<Reason>,
    ) -> Option<()> {
        let key = (id.first.lane.id, id.first.number);
        let part = usize::from(id.part);
        let round = self.batch_mut(key)?.rounds.get(part)?;
        // An answer counts only for a round that the relay has been sent, and only once.
        round.awaiting.contains(relay).then_some(())?;
        match refusal {
            None => self.mark_stored(now, relay, key, part..part + 1)?,
            Some(reason) => {
                let round = &mut self.lanes.get_mut(&key.0)?.batches.get_mut(&key.1)?.rounds[part];
                round.refused.insert(relay);
                self.links[relay].vacate(relay, round);
                self.links[relay].note_refusal(now.tick, reason);
            }
        }
        self.review(now, key);
        Some(())
    }

    fn receipted(&mut self, now: Now, relay: RelayIndex, receipt: &Receipt) -> Option<()> {
        self.sets = self.sets.at(now.wall);
        let id = receipt.lane.id;
        let numbers = &receipt.numbers;
        let sets = self.sets;
        let lane = self.lanes.get(&id).filter(|l| l.key == receipt.lane && l.to == receipt.to)?;
        let waits_for_all = lane.options.wait == Wait::All;
        let touched: Vec<u64> = (lane.batches.range(..numbers.end).rev())
            .take_while(|(first, batch)| *first + u64::from(batch.count) > numbers.start)
            .filter_map(|(&first, batch)| batch.fields.is_some().then_some(first))
            .collect();
        let verdict = self.believe(relay, receipt, &touched);
        for first in touched.into_iter().rev() {
            let Some(batch) = self.batch_mut((id, first)) else { continue };
            let len = batch.count as usize;
            let rounds = batch.rounds.len();
            let within = |number: u64| number.saturating_sub(first).min(len as u64) as usize;
            let range = within(numbers.start)..within(numbers.end);
            let runs = batch.receipts.count(sets, relay, len, range, verdict.as_ref());
            if batch.receipts.is_complete_at(relay) {
                self.mark_stored(now, relay, (id, first), 0..rounds);
            }
            for run in runs {
                let result = match verdict.as_ref()? {
                    Verdict::Accepted if waits_for_all => continue,
                    Verdict::Accepted => Ok(self.describe((id, first), true)?),
                    Verdict::Rejected(reason) => Err(SendError::Rejected(self.network.reason_for(
                        &receipt.lane.sender,
                        &receipt.to.agent,
                        reason,
                    ))),
                    Verdict::Expired => Err(SendError::Expired),
                };
                self.report((id, first), run, result);
            }
            self.review(now, (id, first));
        }
        Some(())
    }

    fn mark_stored(
        &mut self,
        now: Now,
        relay: RelayIndex,
        (id, first): BatchId,
        parts: Range<usize>,
    ) -> Option<()> {
        let quorum = self.network.quorum;
        let lane = self.lanes.get_mut(&id)?;
        let batch = lane.batches.get_mut(&first)?;
        for round in &mut batch.rounds[parts] {
            self.links[relay].vacate(relay, round);
            if round.refused.remove(relay) {
                self.links[relay].note_recovery();
            }
            let had_majority = quorum.is_met_by(round.stored);
            round.stored.insert(relay);
            if !had_majority && quorum.is_met_by(round.stored) {
                batch.majority_rounds += 1;
                lane.progress_at = now.tick;
                self.progress_at = now.tick;
                self.stored_bytes += u64::from(round.vote.header.body_len);
            }
        }
        if batch.majority_rounds == batch.parts {
            batch.majority_at.get_or_insert(now.tick);
        }
        Some(())
    }

    /// Reports a batch if its time has come, and on a strict lane those that waited for it.
    pub(crate) fn review(&mut self, now: Now, mut key: BatchId) {
        self.review_one(now, key);
        while let Some(lane) = self.lanes.get(&key.0).filter(|lane| lane.options.strict)
            && !lane.batches.get(&key.1).is_some_and(|batch| batch.pinned)
            && let Some((&next, _)) = lane.batches.range(key.1 + 1..).next().filter(|b| b.1.pinned)
        {
            key.1 = next;
            self.review_one(now, key);
        }
    }

    /// Reports one batch if its time has come, and lets go of what is no longer needed.
    fn review_one(&mut self, now: Now, key: BatchId) {
        let Some(lane) = self.lanes.get(&key.0) else { return };
        let Some(batch) = lane.batches.get(&key.1) else { return };
        let all = 0..batch.count as usize;
        let settled = batch.receipts.all_settled();
        let mut keep = !settled;
        if batch.pinned {
            let result = match self.standing(now, key, lane, batch) {
                Standing::Until(at) => return self.set_timer(key, Some(at)),
                // If the batch before it fails, the receiver will reject this one.
                Standing::Sent if !settled && lane.is_strictly_behind(key.1) => {
                    return self.set_timer(key, None);
                }
                Standing::Sent => self.describe(key, batch.receipts.all_accepted()).map(Ok),
                Standing::Failed(error) => Some(Err(error)),
            };
            keep &= batch.majority_at.is_some();
            let breaks_lane = lane.options.strict && batch.majority_at.is_none() && !settled;
            result.into_iter().for_each(|result| self.report(key, all.clone(), result));
            self.unpin(key);
            if breaks_lane {
                self.break_lane(now.tick, key);
            }
        }
        if !keep {
            self.release(now.tick, key);
        }
        while self.backfill_bytes > BACKFILL_BYTES
            && let Some((_, &oldest)) = self.backfill.first_key_value()
        {
            self.release(now.tick, oldest);
        }
    }

    fn standing(&self, now: Now, key: BatchId, lane: &Lane, batch: &Batch) -> Standing {
        let quorum = self.network.quorum;
        let grace = self.network.limits.grace;
        let wait = lane.options.wait;
        let timeout = lane.options.timeout;
        let fail = |error: fn(Report) -> SendError| {
            Standing::Failed(self.describe(key, false).map_or(SendError::Closed, error))
        };
        let held_by = |relays: RelaySet| {
            batch.majority_at.is_some()
                && batch.rounds.iter().rev().all(|round| (relays - round.stored).is_empty())
        };
        let everywhere = held_by(self.sets.at(now.wall).members());
        // Those only in the previous set get `grace`, but no send fails for want of them.
        let wait = if wait == Wait::All && held_by(quorum.members()) { Wait::Stored } else { wait };
        let done = match wait {
            Wait::Stored => everywhere || batch.receipts.all_settled(),
            Wait::All => everywhere,
            Wait::Delivered => batch.receipts.all_settled(),
        };
        if done {
            return Standing::Sent;
        }
        let deadline = match batch.majority_at {
            // A bare majority may hold t liars, so the rest get their chance before it counts.
            Some(at) if wait == Wait::Stored => at + grace.min(timeout),
            Some(at) => at.saturating_add(timeout),
            None if self.is_refused(now, batch) => return fail(Report::into_refusal),
            None => batch.submitted_at.max(self.progress_of(lane)).saturating_add(timeout),
        };
        let expiry =
            batch.fields.as_ref().map(|fields| (fields.expires_at + grace).since(now.wall));
        match (batch.majority_at, wait) {
            (Some(_), Wait::Stored) if deadline <= now.tick => Standing::Sent,
            (Some(_), Wait::Stored) => Standing::Until(deadline),
            _ if expiry.is_some_and(|left| left.is_zero()) => Standing::Failed(SendError::Expired),
            _ if now.tick < deadline => {
                Standing::Until(expiry.map_or(deadline, |left| deadline.min(now.tick + left)))
            }
            (None, _) => fail(SendError::NoQuorum),
            (Some(_), Wait::All) => fail(SendError::NotAll),
            (Some(_), _) => {
                let note = self.explain_silence(key).map(Into::into);
                let report = self.describe(key, false).map(|report| Report { note, ..report });
                Standing::Failed(report.map_or(SendError::Closed, SendError::NotDelivered))
            }
        }
    }

    /// Whether a majority has refused one of a batch's rounds, or the connection itself.
    fn is_refused(&self, now: Now, batch: &Batch) -> bool {
        let those = |are: fn(&Link) -> bool| -> RelaySet {
            (0..self.links.len()).filter(|&relay| are(&self.links[relay])).collect()
        };
        let closed = those(Link::refuses_connection);
        // While an agent moves, its new home may hear of that after this sender does.
        let behind = self.network.previous.map_or(RelaySet::EMPTY, |_| those(Link::denies_home));
        // A recipient that has not heard lets its new home fill up, and still reads from the old.
        let excused = |round: &Round| match self.sets.at(now.wall).previous() {
            Some(old) if old.is_met_by(those(|link| link.outage.is_none()) - round.refused) => {
                those(Link::refuses_for_now)
            }
            _ => behind,
        };
        let refusers = (batch.rounds.iter())
            .map(|round| ((round.refused - excused(round)) | closed) - round.stored);
        let mut refusers = refusers.chain((!batch.is_cut()).then_some(closed));
        refusers.any(|relays| self.network.quorum.is_met_by(relays))
    }

    pub(crate) fn describe(&self, (id, first): BatchId, delivered: bool) -> Option<Report> {
        let current = self.network.quorum.members();
        let round = self.lanes.get(&id)?.batches.get(&first)?.weakest(current);
        let routes = current.iter().map(|relay| RouteReport {
            relay: self.network.relays[relay].clone(),
            carrier: round.is_some_and(|round| round.carriers.contains(relay)),
            answer: self.links[relay].answer(relay, round),
        });
        Some(Report { routes: routes.collect(), delivered, note: None })
    }

    /// Gives `result` to the messages in `range` of a batch that have no outcome yet.
    fn report(&mut self, key: BatchId, range: Range<usize>, result: Result<Report, SendError>) {
        let Some(lane) = self.lanes.get_mut(&key.0) else { return };
        let Some(batch) = lane.batches.get_mut(&key.1) else { return };
        for run in batch.report(range) {
            let numbers = key.1 + run.start as u64..key.1 + run.end as u64;
            let mut anchor = None;
            if let Ok(report) = &result
                && lane.options.followed
                && !lane.options.volatile
                && numbers.end > lane.sent_below
            {
                lane.sent_below = numbers.end;
                let last = batch.last().filter(|_| !report.delivered);
                anchor = Some(last.map(|mut last| {
                    last.number = numbers.end - 1;
                    last
                }));
            }
            // Cover anchors the next lane as a real message would, and has no caller.
            let numbers = if batch.cover { 0..0 } else { numbers };
            let result = result.clone();
            self.outcomes.push_back(Outcome { lane: key.0, numbers, result, anchor });
        }
    }

    /// Fails a batch that cannot be sent.
    pub(crate) fn fail_batch(&mut self, now: Tick, key: BatchId, error: SendError) -> Option<()> {
        let strict = self.lanes.get(&key.0)?.options.strict;
        let count = self.batch_mut(key)?.count;
        self.report(key, 0..count as usize, Err(error));
        self.unpin(key);
        if strict {
            self.break_lane(now, key);
        }
        self.release(now, key)
    }

    /// Fails everything after `key` on a strict lane, since the receiver will never take it.
    fn break_lane(&mut self, now: Tick, (id, first): BatchId) {
        self.fail_from(now, (id, first + 1));
    }

    /// Fails a lane's messages from a number on. No more of them is sent, or sent again.
    pub(crate) fn fail_from(&mut self, now: Tick, (id, first): BatchId) {
        let Some(lane) = self.lanes.get_mut(&id) else { return };
        lane.failed = true;
        let later: Vec<_> = lane.batches.range(first..).map(|(&n, b)| (n, b.count)).collect();
        for (first, count) in later {
            self.report((id, first), 0..count as usize, Err(SendError::LaneFailed));
            self.unpin((id, first));
            self.release(now, (id, first));
        }
    }

    /// Moves a batch from the callers' budget to the backfill's.
    fn unpin(&mut self, key: BatchId) -> Option<()> {
        self.set_timer(key, None);
        let lane = self.lanes.get_mut(&key.0)?;
        let batch = lane.batches.get_mut(&key.1).filter(|batch| batch.pinned)?;
        batch.pinned = false;
        lane.pinned -= batch.cost;
        self.pinned -= batch.cost;
        self.backfill_bytes += batch.cost;
        self.backfill.extend(batch.rounds.first().map(|round| (round.order, key)));
        Some(())
    }

    /// Forgets a batch that is not pinned.
    fn release(&mut self, now: Tick, (id, first): BatchId) -> Option<()> {
        let mut batch = self.lanes.get_mut(&id)?.remove(first)?;
        self.backfill_bytes -= batch.cost;
        for round in &mut batch.rounds {
            self.rounds.remove(&round.order);
            self.backfill.remove(&round.order);
            round.awaiting.iter().for_each(|relay| self.links[relay].vacate(relay, round));
        }
        self.release_followers(now, id);
        self.wake_if_waiting();
        Some(())
    }

    fn set_timer(&mut self, key: BatchId, at: Option<Tick>) {
        let Some(batch) = self.batch_mut(key).filter(|batch| batch.timer != at) else { return };
        if let Some(old) = std::mem::replace(&mut batch.timer, at) {
            self.timers.remove(&(old, key));
        }
        self.timers.extend(at.map(|at| (at, key)));
    }

    fn batch_mut(&mut self, (id, first): BatchId) -> Option<&mut Batch> {
        self.lanes.get_mut(&id)?.batches.get_mut(&first)
    }
}
