//! The lanes of one outbox, and which of them waits for which.
//!
//! A new lane follows the messages that an earlier lane to its address still has under way. A
//! message can be named as a predecessor only once it has been cut into rounds, which gives it its
//! expiry. So the new lane cuts nothing until then. It waits for no relay's answer.

use std::collections::{BTreeMap, BTreeSet};

use mirrornet_common::{LaneId, Predecessor, Tick};

use crate::{
    batch::{Batch, BatchId},
    lane::LaneState,
};

#[derive(Debug, Default)]
pub(crate) struct Lanes {
    lanes: BTreeMap<LaneId, LaneEntry>,
    /// When a majority last stored a round of any of them.
    progress_at: Tick,
}

/// A lane with its ties to others. Those are lanes to the same address, so all move together.
#[derive(Debug)]
pub(crate) struct LaneEntry {
    pub lane: LaneState,
    /// The lane that it waits for, and the number below which that one's messages come first.
    behind: Option<(LaneId, u64)>,
    /// The lanes that wait for it, each by that number.
    followers: BTreeSet<(u64, LaneId)>,
}

impl Lanes {
    pub(crate) fn insert(&mut self, lane: LaneState) {
        self.insert_entry(LaneEntry { lane, behind: None, followers: BTreeSet::new() });
    }

    pub(crate) fn insert_entry(&mut self, entry: LaneEntry) {
        self.lanes.insert(entry.lane.id(), entry);
    }

    /// Takes the lanes apart, each with the progress that it shared in.
    pub(crate) fn into_entries(self) -> impl Iterator<Item = LaneEntry> {
        self.lanes.into_values().map(move |mut entry| {
            if entry.behind.is_some() {
                entry.lane.note_progress(self.progress_at);
            }
            entry
        })
    }

    /// Makes a lane that has no messages yet wait for all that `earlier` has been given so far.
    pub(crate) fn follow(&mut self, id: LaneId, earlier: LaneId) -> Option<()> {
        let mark = self.get(earlier)?.next_number();
        // A strict lane answers for its own messages only.
        let entry = self.lanes.get_mut(&id).filter(|entry| !entry.lane.options().strict)?;
        entry.behind = Some((earlier, mark));
        self.lanes.get_mut(&earlier)?.followers.insert((mark, id));
        Some(())
    }

    /// Makes the next messages of an unordered lane follow all that `earlier` has been given so far.
    /// It fails if the lane's messages that are queued already would have to wait for that.
    pub(crate) fn catch_up(&mut self, id: LaneId, earlier: LaneId) -> Option<()> {
        let LaneEntry { lane, behind, .. } = self.lanes.get(&earlier)?;
        let mark = lane.next_number();
        let tail = (behind.is_none() && lane.next_uncut().is_none()).then(|| lane.tail());
        match self.lanes.get(&id)?.behind {
            Some(awaited) => (awaited == (earlier, mark)).then_some(()),
            None => self.start_after(id, tail?),
        }
    }

    /// Makes the next messages of an unordered lane follow `tail`, unless the lane waits for another.
    pub(crate) fn start_after(&mut self, id: LaneId, tail: Option<Predecessor>) -> Option<()> {
        let entry = self.lanes.get_mut(&id).filter(|entry| entry.behind.is_none())?;
        entry.lane.start_after(tail);
        Some(())
    }

    /// Ends the wait of each lane that no longer has to wait for this one, and of those that waited
    /// for them in turn. Returns those lanes.
    pub(crate) fn release_followers(&mut self, id: LaneId) -> Vec<LaneId> {
        let mut released = Vec::new();
        let mut next = Some(id);
        let mut visited = 0;
        while let Some(id) = next {
            while let Some(entry) = self.lanes.get_mut(&id)
                && let Some(follower) = entry.pop_follower()
            {
                let tail = entry.lane.tail();
                let Some(entry) = self.lanes.get_mut(&follower) else { continue };
                entry.behind = None;
                entry.lane.start_after(tail);
                entry.lane.note_progress(self.progress_at);
                released.push(follower);
            }
            self.forget_if_done(id);
            next = released.get(visited).copied();
            visited += 1;
        }
        released
    }

    pub(crate) fn close(&mut self, id: LaneId) {
        self.lanes.entry(id).and_modify(|entry| entry.lane.close());
        self.forget_if_done(id);
    }

    /// A majority has stored a round of this lane.
    pub(crate) fn note_progress(&mut self, now: Tick, id: LaneId) {
        self.progress_at = now;
        self.lanes.entry(id).and_modify(|entry| entry.lane.note_progress(now));
    }

    /// When a lane last made progress. One that waits for another shares in any lane's.
    pub(crate) fn progress_of(&self, lane: &LaneState) -> Tick {
        let shared = if self.is_behind(lane.id()) { self.progress_at } else { Tick::ZERO };
        lane.progress_at().max(shared)
    }

    pub(crate) fn is_behind(&self, id: LaneId) -> bool {
        self.lanes.get(&id).is_some_and(|entry| entry.behind.is_some())
    }

    pub(crate) fn get(&self, id: LaneId) -> Option<&LaneState> {
        self.lanes.get(&id).map(|entry| &entry.lane)
    }

    pub(crate) fn get_mut(&mut self, id: LaneId) -> Option<&mut LaneState> {
        self.lanes.get_mut(&id).map(|entry| &mut entry.lane)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &LaneState> {
        self.lanes.values().map(|entry| &entry.lane)
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut LaneState> {
        self.lanes.values_mut().map(|entry| &mut entry.lane)
    }

    pub(crate) fn batch_mut(&mut self, (id, first): BatchId) -> Option<&mut Batch> {
        self.get_mut(id)?.batch_mut(first)
    }

    pub(crate) fn batches_mut(&mut self) -> impl Iterator<Item = &mut Batch> {
        self.iter_mut().flat_map(LaneState::batches_mut)
    }

    /// Forgets a closed lane that has no messages left, and that no other waits for.
    fn forget_if_done(&mut self, id: LaneId) {
        let is_done = |entry: &&LaneEntry| entry.lane.is_finished() && entry.followers.is_empty();
        let Some(entry) = self.lanes.get(&id).filter(is_done) else { return };
        if let Some((earlier, mark)) = entry.behind {
            self.lanes.entry(earlier).and_modify(|entry| _ = entry.followers.remove(&(mark, id)));
        }
        self.lanes.remove(&id);
    }
}

impl LaneEntry {
    /// Takes out a lane that waits for this one, if all that comes before it has been cut.
    fn pop_follower(&mut self) -> Option<LaneId> {
        let &(mark, _) = self.followers.first().filter(|_| self.behind.is_none())?;
        if self.lane.next_uncut().is_some_and(|first| first < mark) {
            return None;
        }
        self.followers.pop_first().map(|(_, follower)| follower)
    }
}
