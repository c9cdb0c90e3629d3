//! What has become of each message: the receiver's durable memory, and its guard against replay.
//!
//! A lane is forgotten once all of it has expired. The greatest expiry forgotten is kept for each
//! sender, and whatever expires no later is treated as expired, so a clock that steps back
//! reopens nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    ops::Range,
};

use bytes::Bytes;
use mirrornet_common::{LaneId, LaneKey, Name, Timestamp, Verdict};

use crate::{
    record::{LaneRecord, Record, lane_key},
    spans::{Mark, Spans, Sync},
};

/// The most runs remembered for one sender, at about 300 bytes each; a one-shot send leaves one.
/// Past it that sender's lanes are forgotten early, soonest expiry first.
const MAX_SENDER_SPANS: usize = 250_000;

/// Changes to write and sync as one: each key with its new value, or `None` to delete it.
#[derive(Clone, Debug)]
pub struct Commit(pub Vec<(Vec<u8>, Option<Bytes>)>);

#[derive(Debug, Default)]
pub(crate) struct Ledger {
    senders: BTreeMap<Name, Account>,
    dirty: BTreeSet<LaneKey>,
    dirty_senders: BTreeSet<Name>,
    writing: Option<BTreeSet<LaneKey>>,
    /// How many commits have been started.
    started: u64,
    empty: LaneRecord,
}

#[derive(Debug, Default)]
struct Account {
    lanes: BTreeMap<LaneId, LaneRecord>,
    by_expiry: BTreeSet<(Timestamp, LaneId)>,
    /// Its runs, and one more for each lane that has none.
    weight: usize,
    forgotten: Timestamp,
}

impl Ledger {
    pub fn restore_forgotten(&mut self, sender: Name, expiry: Timestamp) {
        self.senders.entry(sender).or_default().forgotten = expiry;
    }

    pub fn restore_lane(&mut self, lane: &LaneKey, record: LaneRecord) {
        self.edit(lane, Timestamp(0), |blank| *blank = record);
    }

    pub fn is_empty(&self) -> bool {
        self.senders.values().all(|account| account.lanes.is_empty())
    }

    pub fn spans(&self, lane: &LaneKey) -> &Spans {
        &self.record(lane).spans
    }

    pub fn failed_at(&self, lane: &LaneKey) -> Option<u64> {
        self.record(lane).failed_at
    }

    /// The greatest expiry among the sender's forgotten lanes.
    pub fn forgotten(&self, sender: &Name) -> Timestamp {
        self.senders.get(sender).map_or(Timestamp(0), |account| account.forgotten)
    }

    /// Marks the messages that are still to be delivered as on their way, and returns them.
    pub fn release(
        &mut self,
        lane: &LaneKey,
        range: Range<u64>,
        expiry: Timestamp,
    ) -> Vec<Range<u64>> {
        self.edit(lane, expiry, |record| {
            let due = record.spans.pieces(range.clone()).filter(|(_, mark)| is_due(*mark));
            let due = due.map(|(piece, _)| piece).collect();
            record.spans.mark(range.clone(), &Mark::Straggling, |m| m == Some(&Mark::Skipped));
            record.spans.mark(range, &Mark::Released, |m| m.is_none());
            due
        })
    }

    /// Goes on without messages that were on their way.
    pub fn overtake(&mut self, lane: &LaneKey, range: Range<u64>) {
        self.dirty.insert(lane.clone());
        let released = |mark: Option<&Mark>| mark == Some(&Mark::Released);
        self.edit_known(lane, |record| record.spans.mark(range, &Mark::Straggling, released));
    }

    /// Gives up on stragglers that were on their way. They can come again.
    pub fn abandon(&mut self, lane: &LaneKey, range: Range<u64>) {
        let straggling = |mark: Option<&Mark>| mark == Some(&Mark::Straggling);
        self.edit_known(lane, |record| record.spans.mark(range, &Mark::Skipped, straggling));
    }

    /// Gives up on messages that were on their way, stragglers or not. They can come again.
    pub fn recall(&mut self, lane: &LaneKey, range: Range<u64>) {
        self.overtake(lane, range.clone());
        self.abandon(lane, range);
    }

    /// Goes on without the messages that nothing is known of, and returns them.
    pub fn skip(
        &mut self,
        lane: &LaneKey,
        range: Range<u64>,
        expiry: Timestamp,
    ) -> Vec<Range<u64>> {
        if self.spans(lane).pieces(range.clone()).all(|(_, mark)| mark.is_some()) {
            return Vec::new();
        }
        self.dirty.insert(lane.clone());
        self.edit(lane, expiry, |record| record.spans.mark(range, &Mark::Skipped, |m| m.is_none()))
    }

    /// Gives a verdict to the messages that have none, and returns them.
    pub fn settle(
        &mut self,
        lane: &LaneKey,
        range: Range<u64>,
        verdict: Verdict,
        expiry: Timestamp,
    ) -> Vec<Range<u64>> {
        if !self.dirty.contains(lane) {
            self.dirty.insert(lane.clone());
        }
        let open = |mark: Option<&Mark>| !matches!(mark, Some(Mark::Settled(..) | Mark::Folded));
        let mark = Mark::Settled(verdict, Sync::Dirty);
        self.edit(lane, expiry, |record| record.spans.mark(range, &mark, open))
    }

    /// Fails a strict lane from message `number` on.
    pub fn fail(&mut self, lane: &LaneKey, number: u64, expiry: Timestamp) {
        self.dirty.insert(lane.clone());
        self.edit(lane, expiry, |record| {
            record.failed_at = Some(record.failed_at.map_or(number, |at| at.min(number)));
        });
    }

    /// Forgets the lanes that expired before `horizon`, and those past a sender's limit.
    pub fn forget(&mut self, horizon: Timestamp) {
        for (sender, account) in &mut self.senders {
            while let Some(&(expiry, id)) = account.by_expiry.first()
                && (expiry < horizon || account.weight > MAX_SENDER_SPANS)
            {
                account.by_expiry.pop_first();
                account.weight -= account.lanes.remove(&id).as_ref().map_or(0, weight);
                account.forgotten = account.forgotten.max(expiry);
                self.dirty.insert(LaneKey { id, sender: sender.clone() });
                self.dirty_senders.insert(sender.clone());
            }
        }
    }

    /// The number of the commit that will hold every change made so far.
    pub fn epoch(&self) -> u64 {
        self.started + u64::from(!self.dirty.is_empty())
    }

    /// The number of the last commit that is on disk.
    pub fn durable_epoch(&self) -> u64 {
        self.started - u64::from(self.writing.is_some())
    }

    pub fn wants_commit(&self) -> bool {
        self.writing.is_none() && !self.dirty.is_empty()
    }

    pub fn start_commit(&mut self) -> Option<Commit> {
        self.wants_commit().then_some(())?;
        let (lanes, mut changes) = (mem::take(&mut self.dirty), Vec::new());
        for lane in &lanes {
            let value = self.edit_known(lane, |record| {
                record.spans.advance(Sync::Dirty, Sync::Writing);
                record.encode()
            });
            changes.push((lane_key(lane), value));
        }
        for sender in mem::take(&mut self.dirty_senders) {
            let (key, value) = Record::Forgotten(sender.clone(), self.forgotten(&sender)).encode();
            changes.push((key, Some(value)));
        }
        self.writing = Some(lanes);
        self.started += 1;
        Some(Commit(changes))
    }

    /// The running commit is on disk. Returns the verdicts that relays may now be told.
    pub fn finish_commit(&mut self) -> Vec<(LaneKey, Range<u64>, Verdict)> {
        let mut durable = Vec::new();
        for lane in self.writing.take().unwrap_or_default() {
            let verdicts = self.edit_known(&lane, |record| {
                let verdicts = record.spans.advance(Sync::Writing, Sync::Durable);
                record.spans.fold();
                verdicts
            });
            durable.extend(verdicts.into_iter().flatten().map(|(r, v)| (lane.clone(), r, v)));
        }
        durable
    }

    fn record(&self, lane: &LaneKey) -> &LaneRecord {
        let account = self.senders.get(&lane.sender);
        account.and_then(|account| account.lanes.get(&lane.id)).unwrap_or(&self.empty)
    }

    fn edit_known<T>(&mut self, lane: &LaneKey, f: impl FnOnce(&mut LaneRecord) -> T) -> Option<T> {
        self.senders.get(&lane.sender)?.lanes.get(&lane.id)?;
        Some(self.edit(lane, Timestamp(0), f))
    }

    /// Changes a lane's record, which is then kept at least until `expiry`.
    fn edit<T>(
        &mut self,
        lane: &LaneKey,
        expiry: Timestamp,
        f: impl FnOnce(&mut LaneRecord) -> T,
    ) -> T {
        let account = self.senders.entry(lane.sender.clone()).or_default();
        let record = account.lanes.entry(lane.id).or_insert_with(|| {
            account.weight += 1;
            account.by_expiry.insert((Timestamp(0), lane.id));
            LaneRecord::default()
        });
        let (old_weight, old_expiry) = (weight(record), record.expires_at);
        let result = f(record);
        record.expires_at = record.expires_at.max(expiry);
        account.weight = account.weight + weight(record) - old_weight;
        if record.expires_at != old_expiry {
            account.by_expiry.remove(&(old_expiry, lane.id));
            account.by_expiry.insert((record.expires_at, lane.id));
        }
        result
    }
}

/// Whether a message with this mark is still to be delivered.
pub(crate) fn is_due(mark: Option<&Mark>) -> bool {
    matches!(mark, None | Some(Mark::Skipped))
}

fn weight(record: &LaneRecord) -> usize {
    record.spans.len().max(1)
}
