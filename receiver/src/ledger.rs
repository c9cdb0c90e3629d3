//! What has become of each message: the receiver's durable memory, and its guard against replay.
//!
//! A lane is forgotten once all of it has expired by a confirmed time. The latest times forgotten
//! are kept for each sender, and whatever is no later is treated as expired, so a clock that steps
//! back reopens nothing.

mod keys;
pub(crate) mod lanes;
pub(crate) mod marks;
pub mod record;

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    mem,
    ops::Range,
    sync::Arc,
};

use bytes::Bytes;
use mirrornet_common::{LaneKey, MessageId, Name, Timestamp, Verdict};

use self::{
    keys::UsedKeys,
    lanes::{Archive, Lanes},
    marks::{Durability, Mark, Marks},
    record::{Forgotten, LaneRecord, Record, Times},
};

/// The most runs in one lane, at 18 bytes in each commit. Only a message that is missing and has
/// not expired keeps two runs from being folded. Past it, a round that leaves another gap waits.
const MAX_RUNS: usize = 65_536;

/// Changes to write and sync as one: each key with its new value, or `None` to delete it.
#[derive(Clone, Debug)]
pub struct Commit(pub Vec<(Vec<u8>, Option<Bytes>)>);

#[derive(Debug, Default)]
pub(crate) struct Ledger {
    lanes: Lanes,
    pub keys: UsedKeys,
    forgotten: BTreeMap<Name, Forgotten>,
    dirty_senders: BTreeSet<Name>,
    /// Only long lanes have one.
    checkpoints: BTreeMap<LaneKey, Checkpoint>,
    /// What expired before this can be forgotten.
    horizon: Timestamp,
    has_restored: bool,
    /// How many commits have been started.
    started: u64,
}

/// Every message of a lane below `end` has expired by `expiry`.
#[derive(Clone, Copy, Debug)]
struct Checkpoint {
    end: u64,
    expiry: Timestamp,
}

impl Ledger {
    pub(crate) fn set_archive(&mut self, archive: Box<dyn Archive>, runs_in_memory: usize) {
        let archive = Arc::<dyn Archive>::from(archive);
        self.keys.set_archive(archive.clone());
        self.lanes.set_archive(archive, runs_in_memory);
    }

    pub(crate) fn restore_forgotten(&mut self, sender: Name, forgotten: Forgotten) {
        self.has_restored = true;
        self.forgotten.insert(sender, forgotten);
    }

    pub(crate) fn restore_lane(&mut self, lane: &LaneKey, record: LaneRecord) {
        self.has_restored = true;
        self.lanes.restore(lane, record);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.lanes.is_empty() && self.keys.is_empty()
    }

    /// Whether this run started with no memory of any message.
    pub(crate) fn began_empty(&self) -> bool {
        !self.has_restored
    }

    pub(crate) fn marks(&self, lane: &LaneKey) -> Cow<'_, Marks> {
        match self.lanes.get(lane) {
            Some(Cow::Borrowed(record)) => Cow::Borrowed(&record.marks),
            Some(Cow::Owned(record)) => Cow::Owned(record.marks),
            None => Cow::default(),
        }
    }

    pub(crate) fn failed_at(&self, lane: &LaneKey) -> Option<u64> {
        self.lanes.get(lane)?.failed_at
    }

    pub(crate) fn forgotten(&self, sender: &Name) -> Forgotten {
        self.forgotten.get(sender).copied().unwrap_or_default()
    }

    /// Whether it has a record of a lane, and no reason to think that another consumer has had any.
    pub(crate) fn knows_all_of(&self, lane: &LaneKey) -> bool {
        self.lanes.get(lane).is_some_and(|record| !record.inherited)
    }

    /// Notes that another consumer may have settled some of a lane.
    pub(crate) fn note_inherited(&mut self, lane: &LaneKey) {
        self.lanes.edit_known(lane, |record| record.inherited = true);
    }

    /// Says whether a round that starts at `first` can be recorded.
    pub(crate) fn make_room(&mut self, first: &MessageId) -> bool {
        if !self.keys.has_room(&first.lane.sender) {
            return false;
        }
        let Some(record) = self.lanes.get(&first.lane) else {
            return self.lanes.has_room(&first.lane.sender);
        };
        if record.marks.len() < MAX_RUNS || first.number <= record.marks.end() {
            return true;
        }
        self.fold(&first.lane);
        self.marks(&first.lane).len() < MAX_RUNS
    }

    /// Marks the messages that are still to be delivered as on their way, and returns them.
    pub(crate) fn release(
        &mut self,
        lane: &LaneKey,
        range: Range<u64>,
        times: Times,
    ) -> Vec<Range<u64>> {
        self.lanes.edit(lane, times, |record| {
            let due = record.marks.due(range.clone());
            record.marks.replace(range.clone(), &Mark::ReleasedLate, |m| m == Some(&Mark::Skipped));
            record.marks.replace(range, &Mark::Released, |m| m.is_none());
            due
        })
    }

    /// Goes on without messages that were on their way.
    pub(crate) fn overtake(&mut self, lane: &LaneKey, range: Range<u64>) {
        self.lanes.mark_dirty(lane);
        let released = |mark: Option<&Mark>| mark == Some(&Mark::Released);
        self.lanes
            .edit_known(lane, |record| record.marks.replace(range, &Mark::ReleasedLate, released));
    }

    /// Gives up on late messages that were on their way. They can come again.
    pub(crate) fn abandon(&mut self, lane: &LaneKey, range: Range<u64>) {
        let late = |mark: Option<&Mark>| mark == Some(&Mark::ReleasedLate);
        self.lanes.edit_known(lane, |record| record.marks.replace(range, &Mark::Skipped, late));
    }

    /// Gives up on messages that were on their way, late or not. They can come again.
    pub(crate) fn recall(&mut self, lane: &LaneKey, range: Range<u64>) {
        self.overtake(lane, range.clone());
        self.abandon(lane, range);
    }

    /// Leaves messages that were on their way as a restart would.
    pub(crate) fn unrelease(&mut self, lane: &LaneKey, range: Range<u64>) {
        self.abandon(lane, range.clone());
        self.lanes.edit_known(lane, |record| record.marks.remove(range, &Mark::Released));
    }

    /// The messages that are on their way to the application, or there.
    pub(crate) fn released(&self) -> Vec<(LaneKey, Range<u64>)> {
        let runs = self.lanes.in_memory().flat_map(|(lane, record)| {
            let released = record.marks.iter().filter(|(_, mark)| mark.is_released());
            released.map(move |(run, _)| (lane.clone(), run.clone()))
        });
        runs.collect()
    }

    /// Takes the place of `old`, whose commits are numbered before its own, and keeps its keys.
    pub(crate) fn succeed(&mut self, old: &Self) {
        self.started = old.epoch();
        self.keys.inherit(old.keys.recent());
    }

    /// Goes on without the messages that nothing is known of, and returns them.
    pub(crate) fn skip(
        &mut self,
        lane: &LaneKey,
        range: Range<u64>,
        times: Times,
    ) -> Vec<Range<u64>> {
        if self.marks(lane).pieces(range.clone()).all(|(_, mark)| mark.is_some()) {
            return Vec::new();
        }
        self.lanes.mark_dirty(lane);
        self.lanes.edit(lane, times, |record| {
            record.marks.replace(range, &Mark::Skipped, |m| m.is_none())
        })
    }

    /// Gives a verdict to the messages that have none, and returns them.
    pub(crate) fn settle(
        &mut self,
        lane: &LaneKey,
        range: Range<u64>,
        verdict: Verdict,
        times: Times,
    ) -> Vec<Range<u64>> {
        self.lanes.mark_dirty(lane);
        let open = |mark: Option<&Mark>| !mark.is_some_and(Mark::is_settled);
        let mark = Mark::Settled(verdict, Durability::Dirty);
        self.lanes.edit(lane, times, |record| record.marks.replace(range, &mark, open))
    }

    /// Fails a strict lane from message `number` on.
    pub(crate) fn fail(&mut self, lane: &LaneKey, number: u64, times: Times) {
        self.lanes.mark_dirty(lane);
        self.lanes.edit(lane, times, |record| {
            record.failed_at = Some(record.failed_at.map_or(number, |at| at.min(number)));
        });
    }

    /// Forgets the lanes that expired before `horizon`, which must be a confirmed time or 0.
    pub(crate) fn forget(&mut self, horizon: Timestamp) {
        self.horizon = horizon;
        for (sender, forgotten) in self.forgotten.iter_mut().filter(|_| horizon > Timestamp(0)) {
            // What it says of any later time came of a wrong clock, and would expire live mail.
            if let Forgotten::Unconfirmed(expiry) = *forgotten {
                let expires_at = expiry.min(horizon);
                *forgotten = Forgotten::Confirmed(Times { sent_at: expires_at, expires_at });
                self.dirty_senders.insert(sender.clone());
            }
        }
        for (lane, times) in self.lanes.take_expired(horizon) {
            self.checkpoints.remove(&lane);
            if let Forgotten::Confirmed(so_far) =
                self.forgotten.entry(lane.sender.clone()).or_default()
            {
                *so_far = so_far.latest(times);
            }
            self.dirty_senders.insert(lane.sender);
        }
        self.lanes.trim();
    }

    /// The number of the commit that will hold every change made so far.
    pub(crate) fn epoch(&self) -> u64 {
        self.started + u64::from(self.is_dirty())
    }

    /// The number of the last commit that is on disk.
    pub(crate) fn durable_epoch(&self) -> u64 {
        self.started - u64::from(self.lanes.is_writing())
    }

    pub(crate) fn wants_commit(&self) -> bool {
        !self.lanes.is_writing() && self.is_dirty()
    }

    pub(crate) fn start_commit(&mut self) -> Option<Commit> {
        self.wants_commit().then_some(())?;
        let mut changes = self.lanes.start_writing();
        changes.append(&mut self.keys.start_writing());
        for sender in mem::take(&mut self.dirty_senders) {
            let (key, value) = Record::Forgotten(sender.clone(), self.forgotten(&sender)).encode();
            changes.push((key, Some(value)));
        }
        self.started += 1;
        Some(Commit(changes))
    }

    /// The running commit is on disk. Returns the verdicts that relays may now be told.
    pub(crate) fn finish_commit(&mut self) -> Vec<(LaneKey, Range<u64>, Verdict)> {
        self.keys.finish_writing();
        let mut durable = Vec::new();
        for lane in self.lanes.finish_writing() {
            let Some((verdicts, is_long)) = self.lanes.edit_known(&lane, |record| {
                let verdicts = record.marks.advance(Durability::Writing, Durability::Durable);
                record.marks.shrink();
                (verdicts, record.marks.is_long())
            }) else {
                continue;
            };
            if is_long {
                self.fold(&lane);
            }
            for (numbers, verdict) in verdicts {
                durable.push((lane.clone(), numbers, verdict));
            }
        }
        durable
    }

    fn is_dirty(&self) -> bool {
        self.lanes.is_dirty() || self.keys.is_dirty() || !self.dirty_senders.is_empty()
    }

    /// Shortens a long record. A skipped message is kept for as long as it may still come.
    fn fold(&mut self, lane: &LaneKey) {
        self.lanes.edit_known(lane, |record| {
            let present = Checkpoint { end: record.marks.end(), expiry: record.times.expires_at };
            let checkpoint = self.checkpoints.entry(lane.clone()).or_insert(present);
            let has_expired = checkpoint.expiry < self.horizon;
            record.marks.fold(if has_expired { mem::replace(checkpoint, present).end } else { 0 });
        });
    }
}
