//! When each batch that callers wait on must be looked at again, if no answer comes before.

use std::collections::{BTreeMap, BTreeSet};

use mirrornet_common::Tick;

use crate::batch::BatchId;

#[derive(Debug, Default)]
pub(crate) struct Timers {
    by_batch: BTreeMap<BatchId, Tick>,
    by_time: BTreeSet<(Tick, BatchId)>,
}

impl Timers {
    pub(crate) fn set(&mut self, batch: BatchId, at: Tick) {
        let old = self.by_batch.insert(batch, at);
        if old != Some(at) {
            old.map(|old| self.by_time.remove(&(old, batch)));
            self.by_time.insert((at, batch));
        }
    }

    pub(crate) fn clear(&mut self, batch: BatchId) {
        if let Some(at) = self.by_batch.remove(&batch) {
            self.by_time.remove(&(at, batch));
        }
    }

    pub(crate) fn next(&self) -> Option<Tick> {
        self.by_time.first().map(|&(at, _)| at)
    }

    /// The batches whose timers run out by `until`, the earliest first.
    pub(crate) fn due_by(&self, until: Tick) -> Vec<BatchId> {
        self.by_time.iter().take_while(|(at, _)| *at <= until).map(|&(_, batch)| batch).collect()
    }
}
