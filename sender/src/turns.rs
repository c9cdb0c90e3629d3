//! When a lane's next round may be cut: in its turn, after a random wait, or in its next slot.
//!
//! With cover traffic every round of a lane holds one message and leaves in a slot. A slot with no
//! message gets an empty one.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use mirrornet_common::{LaneId, Tick};

/// The lanes that have something to cut. Each is either ready or delayed.
#[derive(Debug, Default)]
pub(crate) struct Turns {
    lanes: BTreeMap<LaneId, Turn>,
    /// They take turns, a round each.
    ready: VecDeque<LaneId>,
    /// Jitter or cover traffic is holding these back.
    delayed: BTreeSet<(Tick, LaneId)>,
}

/// A lane's next turn.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Turn {
    /// When it would be without jitter.
    slot: Tick,
    due: Tick,
}

impl Turns {
    /// Gives a turn to a lane that has none, after `jitter`. Says whether that is now.
    pub(crate) fn join(&mut self, now: Tick, id: LaneId, jitter: Duration) -> bool {
        !self.lanes.contains_key(&id) && self.insert(now, id, Turn { slot: now, due: now + jitter })
    }

    /// Gives a lane that has just had its turn another, at once: a backlog has had its jitter.
    pub(crate) fn repeat(&mut self, id: LaneId) {
        self.ready.push_back(id);
    }

    /// Gives a lane that has just had its slot the next one. A slot that is more than `tolerance`
    /// late was missed because of the links, and is not made up for.
    pub(crate) fn next_slot(
        &mut self,
        now: Tick,
        id: LaneId,
        interval: Duration,
        tolerance: Duration,
        jitter: Duration,
    ) -> bool {
        let last = self.lanes.get(&id).map_or(now, |turn| turn.slot);
        let slot = if last + interval + tolerance < now { now } else { last } + interval;
        self.insert(now, id, Turn { slot, due: slot + jitter })
    }

    /// Plans a lane's turn, and says whether that is now.
    pub(crate) fn insert(&mut self, now: Tick, id: LaneId, turn: Turn) -> bool {
        self.lanes.insert(id, turn);
        if now < turn.due {
            self.delayed.insert((turn.due, id));
            return false;
        }
        self.ready.push_back(id);
        true
    }

    /// A lane that has just had its turn wants no other.
    pub(crate) fn leave(&mut self, id: LaneId) {
        self.lanes.remove(&id);
    }

    /// Makes the lanes whose delay is over ready, and says whether there were any.
    pub(crate) fn end_delays(&mut self, now: Tick) -> bool {
        let before = self.ready.len();
        while self.next_due().is_some_and(|due| due <= now) {
            self.ready.extend(self.delayed.pop_first().map(|(_, id)| id));
        }
        self.ready.len() > before
    }

    /// Starts the turn of the first ready lane that `can_go`. It must then be given another turn,
    /// or leave.
    pub(crate) fn take(&mut self, can_go: impl Fn(LaneId) -> bool) -> Option<LaneId> {
        self.ready.remove(self.ready.iter().position(|&id| can_go(id))?)
    }

    pub(crate) fn get(&self, id: LaneId) -> Option<Turn> {
        self.lanes.get(&id).copied()
    }

    pub(crate) fn next_due(&self) -> Option<Tick> {
        self.delayed.first().map(|&(due, _)| due)
    }

    pub(crate) fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.lanes.is_empty()
    }
}
