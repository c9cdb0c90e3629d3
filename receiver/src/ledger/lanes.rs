//! Where each lane's record is: in memory, or only on disk once its sender has too many.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    fmt::Debug,
    mem,
    sync::Arc,
};

use bytes::Bytes;
use mirrornet_common::{LaneId, LaneKey, Name, Timestamp};

use super::{
    marks::Durability,
    record::{KeyHash, LaneRecord, Times, UsedKey, lane_key},
};

/// The most lanes on disk alone for one sender, at about 100 bytes each. Past it, the rounds of
/// its new lanes wait with the relays.
const MAX_ARCHIVED: u64 = 20_000_000;
/// The most runs kept in memory for one sender, at about 300 bytes each. A one-shot send, a
/// request and a reply each leave one.
pub(crate) const RUNS_IN_MEMORY: usize = 250_000;

/// Reads back what the receiver's commits have written. If a read fails, its driver must take no
/// further message or commit from the receiver.
pub trait Archive: Debug + Send + Sync {
    /// The record of one lane, if there is one.
    fn lane(&self, lane: &LaneKey) -> Option<LaneRecord>;
    /// The next few records in any fixed order, from the start or `after` a lane. The end is an
    /// empty list.
    fn lanes(&self, after: Option<&LaneKey>) -> Vec<(LaneKey, LaneRecord)>;
    /// When an idempotency key expires, if there is a record of it.
    fn key(&self, hash: KeyHash) -> Option<Timestamp>;
    /// The first few of a sender's idempotency keys to expire, in that order.
    fn keys(&self, sender: &Name) -> Vec<UsedKey>;
}

#[derive(Debug, Default)]
pub(super) struct Lanes {
    senders: BTreeMap<Name, SenderLanes>,
    dirty: BTreeSet<LaneKey>,
    writing: Option<BTreeSet<LaneKey>>,
    /// Another limit than [`RUNS_IN_MEMORY`].
    runs_in_memory: Option<usize>,
    archive: Option<Arc<dyn Archive>>,
    /// How far the search of the archive for expired lanes has got, while one is under way.
    searched_to: Option<LaneKey>,
    /// No lane that has been archived or searched since the last search began expires sooner.
    search_at: Option<Timestamp>,
}

/// The lanes of one sender.
#[derive(Debug, Default)]
struct SenderLanes {
    lanes: BTreeMap<LaneId, LaneRecord>,
    by_expiry: BTreeSet<(Timestamp, LaneId)>,
    /// Its runs, and one more for each lane that has none.
    runs: usize,
    /// How many more lanes it has on disk alone.
    archived: u64,
}

impl Lanes {
    pub(super) fn set_archive(&mut self, archive: Arc<dyn Archive>, runs_in_memory: usize) {
        self.archive = Some(archive);
        self.runs_in_memory = Some(runs_in_memory);
    }

    pub(super) fn restore(&mut self, lane: &LaneKey, record: LaneRecord) {
        let own = self.senders.entry(lane.sender.clone()).or_default();
        if own.runs < self.runs_in_memory.unwrap_or(RUNS_IN_MEMORY) {
            own.insert(lane.id, record);
        } else if self.archive.is_some() {
            own.archived += 1;
            keep_earliest(&mut self.search_at, record.times.expires_at);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.senders.values().all(|own| own.lanes.is_empty() && own.archived == 0)
    }

    pub(super) fn has_room(&self, sender: &Name) -> bool {
        self.senders.get(sender).is_none_or(|own| own.archived < MAX_ARCHIVED)
    }

    pub(super) fn get(&self, lane: &LaneKey) -> Option<Cow<'_, LaneRecord>> {
        if let Some(record) = self.senders.get(&lane.sender)?.lanes.get(&lane.id) {
            return Some(Cow::Borrowed(record));
        }
        self.read(lane).map(Cow::Owned)
    }

    pub(super) fn in_memory(&self) -> impl Iterator<Item = (LaneKey, &LaneRecord)> {
        self.senders.iter().flat_map(|(sender, own)| {
            own.lanes.iter().map(|(&id, record)| (LaneKey { id, sender: sender.clone() }, record))
        })
    }

    /// Changes a lane's record, which then covers messages with these `times`.
    pub(super) fn edit<T>(
        &mut self,
        lane: &LaneKey,
        times: Times,
        change: impl FnOnce(&mut LaneRecord) -> T,
    ) -> T {
        self.load(lane);
        self.senders.entry(lane.sender.clone()).or_default().edit(lane.id, times, change)
    }

    pub(super) fn edit_known<T>(
        &mut self,
        lane: &LaneKey,
        change: impl FnOnce(&mut LaneRecord) -> T,
    ) -> Option<T> {
        self.load(lane);
        let own = self.senders.get_mut(&lane.sender)?;
        own.lanes.contains_key(&lane.id).then(|| own.edit(lane.id, Times::default(), change))
    }

    /// Has the next commit write a lane's record, or delete it if there is none by then.
    pub(super) fn mark_dirty(&mut self, lane: &LaneKey) {
        if !self.dirty.contains(lane) {
            self.load(lane);
            self.dirty.insert(lane.clone());
        }
    }

    pub(super) fn is_dirty(&self) -> bool {
        !self.dirty.is_empty()
    }

    pub(super) fn is_writing(&self) -> bool {
        self.writing.is_some()
    }

    pub(super) fn start_writing(&mut self) -> Vec<(Vec<u8>, Option<Bytes>)> {
        let lanes = self.dirty.clone();
        let encode = |record: &mut LaneRecord| {
            record.marks.advance(Durability::Dirty, Durability::Writing);
            record.encode()
        };
        let changes = lanes.iter().map(|it| (lane_key(it), self.edit_known(it, encode))).collect();
        self.writing = Some(mem::take(&mut self.dirty));
        changes
    }

    pub(super) fn finish_writing(&mut self) -> BTreeSet<LaneKey> {
        self.writing.take().unwrap_or_default()
    }

    /// Deletes the lanes in memory that expired before `horizon`, and the next few on disk.
    pub(super) fn take_expired(&mut self, horizon: Timestamp) -> Vec<(LaneKey, Times)> {
        let mut expired = self.search(horizon);
        for (sender, own) in &mut self.senders {
            while let Some(&(expiry, id)) = own.by_expiry.first()
                && expiry < horizon
                && let Some(record) = own.remove(id)
            {
                expired.push((LaneKey { id, sender: sender.clone() }, record.times));
            }
        }
        self.dirty.extend(expired.iter().map(|(lane, _)| lane.clone()));
        expired
    }

    /// Drops from memory what each sender has too much of. Only a record that is the same on disk goes.
    pub(super) fn trim(&mut self) {
        let mut surplus = Vec::new();
        for (sender, own) in &self.senders {
            let mut excess = own.runs.saturating_sub(self.runs_in_memory.unwrap_or(RUNS_IN_MEMORY));
            let mut soonest = own.by_expiry.iter();
            while excess > 0
                && let Some(&(_, id)) = soonest.next()
            {
                let lane = LaneKey { id, sender: sender.clone() };
                let record = &own.lanes[&id];
                if !self.is_unwritten(&lane) && !record.marks.has_released() {
                    excess = excess.saturating_sub(runs_of(record));
                    surplus.push(lane);
                }
            }
        }
        for lane in surplus {
            let own = self.senders.entry(lane.sender).or_default();
            if let Some(record) = own.remove(lane.id).filter(|_| self.archive.is_some()) {
                own.archived += 1;
                keep_earliest(&mut self.search_at, record.times.expires_at);
            }
        }
    }

    /// Looks through the next page of the archive, if any of it may have expired.
    fn search(&mut self, horizon: Timestamp) -> Vec<(LaneKey, Times)> {
        let after = self.searched_to.take();
        if after.is_none() && self.search_at.take_if(|at| *at < horizon).is_none() {
            return Vec::new();
        }
        let page = self.archive.as_ref().map(|it| it.lanes(after.as_ref())).unwrap_or_default();
        self.searched_to = page.last().map(|(lane, _)| lane.clone());
        let mut expired = Vec::new();
        for (lane, record) in page {
            if self.is_unwritten(&lane) {
                continue;
            }
            let own = self.senders.entry(lane.sender.clone()).or_default();
            if own.lanes.contains_key(&lane.id) {
                continue;
            }
            if record.times.expires_at < horizon {
                own.archived = own.archived.saturating_sub(1);
                expired.push((lane, record.times));
            } else {
                keep_earliest(&mut self.search_at, record.times.expires_at);
            }
        }
        expired
    }

    /// Brings a lane's record back into memory, if it is on disk alone.
    fn load(&mut self, lane: &LaneKey) {
        if let Some(record) = self.read(lane) {
            let own = self.senders.entry(lane.sender.clone()).or_default();
            own.archived -= 1;
            own.insert(lane.id, record);
        }
    }

    /// A lane's record, if it is on disk alone.
    fn read(&self, lane: &LaneKey) -> Option<LaneRecord> {
        let own = self.senders.get(&lane.sender).filter(|own| own.archived > 0)?;
        // One that is unwritten and not in memory is being deleted.
        if own.lanes.contains_key(&lane.id) || self.is_unwritten(lane) {
            return None;
        }
        self.archive.as_ref()?.lane(lane)
    }

    fn is_unwritten(&self, lane: &LaneKey) -> bool {
        self.dirty.contains(lane) || self.writing.as_ref().is_some_and(|it| it.contains(lane))
    }
}

impl SenderLanes {
    fn insert(&mut self, id: LaneId, record: LaneRecord) {
        self.edit(id, Times::default(), |blank| *blank = record);
    }

    fn remove(&mut self, id: LaneId) -> Option<LaneRecord> {
        let record = self.lanes.remove(&id)?;
        self.by_expiry.remove(&(record.times.expires_at, id));
        self.runs -= runs_of(&record);
        Some(record)
    }

    fn edit<T>(
        &mut self,
        id: LaneId,
        times: Times,
        change: impl FnOnce(&mut LaneRecord) -> T,
    ) -> T {
        let record = self.lanes.entry(id).or_insert_with(|| {
            self.runs += 1;
            self.by_expiry.insert((Timestamp(0), id));
            LaneRecord::default()
        });
        let old_runs = runs_of(record);
        let old_expiry = record.times.expires_at;
        let result = change(record);
        record.times = record.times.latest(times);
        self.runs = self.runs + runs_of(record) - old_runs;
        if record.times.expires_at != old_expiry {
            self.by_expiry.remove(&(old_expiry, id));
            self.by_expiry.insert((record.times.expires_at, id));
        }
        result
    }
}

/// How many runs a record counts as, which is at least one.
fn runs_of(record: &LaneRecord) -> usize {
    record.marks.len().max(1)
}

fn keep_earliest(soonest: &mut Option<Timestamp>, time: Timestamp) {
    *soonest = Some(soonest.map_or(time, |soonest| soonest.min(time)));
}
