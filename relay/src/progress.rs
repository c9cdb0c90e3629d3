//! Which partly settled rounds have a record on disk of how far they are, and which need a new one.
//!
//! Without it, a relay that restarts would count their settled messages as waiting. Nobody waits
//! for these records, so they are written together, and a crash costs only the latest.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use bytes::Bytes;
use mirrornet_common::Tick;

use crate::{interface::Seq, mailboxes::Mailboxes, record::encode_progress, writes::WriteQueue};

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
    /// Settles the messages that a record from the disk has bits for, and says whether that leaves
    /// none. A record is deleted if its round has gone or has one already.
    pub(crate) fn restore(
        &mut self,
        record: Seq,
        round: Seq,
        settled: &[u64],
        mailboxes: &mut Mailboxes,
        writes: &mut WriteQueue,
    ) -> bool {
        let numbers = mailboxes.get(round).map(|it| it.vote().header.numbers());
        let Some(numbers) = numbers.filter(|_| self.record_of(round, || record) == record) else {
            writes.delete(Tick::ZERO, record);
            return false;
        };
        let bits = settled.iter().flat_map(|word| (0..64).map(move |bit| word >> bit & 1 == 1));
        let mut settled = numbers.zip(bits).filter(|(_, is_settled)| *is_settled);
        settled.any(|(number, _)| mailboxes.settle(round, &(number..number + 1)))
    }

    pub(crate) fn note_receipt(&mut self, now: Tick, round: Seq) {
        if self.changed.is_empty() {
            self.due = now + WRITE_INTERVAL;
        }
        self.changed.insert(round);
    }

    /// Queues the records that have changed, if that is due by `now`.
    pub(crate) fn write_due(
        &mut self,
        now: Tick,
        mailboxes: &mut Mailboxes,
        writes: &mut WriteQueue,
    ) {
        if self.due <= now {
            for round in std::mem::take(&mut self.changed) {
                writes.add_record(self.record_of(round, || mailboxes.take_seq()));
            }
        }
    }

    /// What a record now says, if it is one of these.
    pub(crate) fn encode(&self, record: Seq, mailboxes: &Mailboxes) -> Option<Bytes> {
        let round = *self.by_record.get(&record)?;
        Some(encode_progress(round, mailboxes.get(round)?.settled_bits()))
    }

    /// A round has gone, and its record goes with it.
    pub(crate) fn remove(&mut self, now: Tick, round: Seq, writes: &mut WriteQueue) {
        self.changed.remove(&round);
        if let Some(record) = self.by_round.remove(&round) {
            self.by_record.remove(&record);
            writes.remove_record(now, record);
        }
    }

    /// The key of a round's record, which is `fresh` if it has none yet.
    fn record_of(&mut self, round: Seq, fresh: impl FnOnce() -> Seq) -> Seq {
        let record = *self.by_round.entry(round).or_insert_with(fresh);
        self.by_record.insert(record, round);
        record
    }
}
