//! The memory that one outbox's batches take. Each home has its own, so that a route set that is
//! dead or lying holds up only the lanes that use it.

use std::collections::BTreeMap;

use crate::batch::{Batch, BatchId};

/// No lane takes a new message while callers wait on this much in all. One message can pass it.
const PENDING_BYTES: usize = 256 << 20;
/// The most bytes in the payload of a call's message that counts as small.
pub const MAX_SMALL_CALL: usize = 128 << 10;
/// Further room that only those may use, so that large calls which wait for their receivers do not
/// stop them.
const SMALL_CALL_BYTES: usize = 128 << 20;
/// The memory kept for batches that are reported as sent and have no receipt yet, so that a relay
/// which comes back can be given them. Past it the oldest are let go.
const BACKFILL_BYTES: usize = 64 << 20;

#[derive(Debug, Default)]
pub(crate) struct Budget {
    pending_bytes: usize,
    /// The batches that nobody waits on, by the order of their first rounds.
    backfill: BTreeMap<u64, BatchId>,
    backfill_bytes: usize,
}

impl Budget {
    /// Counts messages that a caller waits on.
    pub(crate) fn add_pending(&mut self, cost: usize) {
        self.pending_bytes += cost;
    }

    pub(crate) fn move_to_backfill(&mut self, id: BatchId, batch: &Batch) {
        self.pending_bytes -= batch.cost();
        self.backfill_bytes += batch.cost();
        self.backfill.extend(batch.rounds().first().map(|round| (round.order(), id)));
    }

    pub(crate) fn remove_from_backfill(&mut self, batch: &Batch) {
        self.backfill_bytes -= batch.cost();
        if let Some(round) = batch.rounds().first() {
            self.backfill.remove(&round.order());
        }
    }

    /// The oldest batch of the backfill, if that is over its limit.
    pub(crate) fn excess(&self) -> Option<BatchId> {
        self.backfill.values().next().copied().filter(|_| self.backfill_bytes > BACKFILL_BYTES)
    }

    pub(crate) fn has_room(&self) -> bool {
        self.pending_bytes < PENDING_BYTES
    }

    pub(crate) fn has_room_for_call(&self, bytes: usize) -> bool {
        let further = if bytes <= MAX_SMALL_CALL { SMALL_CALL_BYTES } else { 0 };
        self.pending_bytes < PENDING_BYTES + further
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.pending_bytes + self.backfill_bytes == 0
    }
}
