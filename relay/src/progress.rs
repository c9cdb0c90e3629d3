//! Which partly settled rounds have a record on disk of how far they are, and which need a new one.
//!
//! Without it, a relay that restarts would count their settled messages as waiting. Nobody waits
//! for these records, so they are written together, and a crash costs only the latest.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use mirrornet_common::Tick;

use crate::interface::Seq;

/// The time between two writes of them.
const WRITE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(crate) struct ProgressRecords {
    /// Each round's record, and each record's round.
    by_round: BTreeMap<Seq, Seq>,
    by_record: BTreeMap<Seq, Seq>,
    /// The rounds that have had a receipt since the last write.
    changed: BTreeSet<Seq>,
    due: Tick,
}

impl ProgressRecords {
    pub(crate) fn note_receipt(&mut self, now: Tick, round: Seq) {
        if self.changed.is_empty() {
            self.due = now + WRITE_INTERVAL;
        }
        self.changed.insert(round);
    }

    /// The rounds whose records are to be written by `now`.
    pub(crate) fn take_due(&mut self, now: Tick) -> BTreeSet<Seq> {
        if self.due <= now { std::mem::take(&mut self.changed) } else { BTreeSet::new() }
    }

    /// The key of a round's record, which is `fresh` if it has none yet.
    pub(crate) fn record_of(&mut self, round: Seq, fresh: impl FnOnce() -> Seq) -> Seq {
        let record = *self.by_round.entry(round).or_insert_with(fresh);
        self.by_record.insert(record, round);
        record
    }

    pub(crate) fn round_of(&self, record: Seq) -> Option<Seq> {
        self.by_record.get(&record).copied()
    }

    /// A round has gone. Returns the record that must go with it.
    pub(crate) fn remove(&mut self, round: Seq) -> Option<Seq> {
        self.changed.remove(&round);
        let record = self.by_round.remove(&round)?;
        self.by_record.remove(&record);
        Some(record)
    }
}
