//! The file in an inbox's state that counts the attempts at its unsettled messages.
//!
//! It is written before every attempt and never synced. So it outlasts the process, which is what a
//! bad message can kill, and costs little. Losing it only gives messages further attempts.

use std::{
    collections::{BTreeSet, HashMap},
    fs::File,
    io::{self, Read},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::Path,
};

use bytes::BufMut;
use mirrornet_common::{
    Malformed, MessageId, Timestamp,
    wire::{Reader, put_message_id, put_text},
};

use crate::attempts::Record;

/// Each record has a slot of this many bytes, which one write replaces.
const SLOT: usize = 512;
/// The file has at most 8 MiB. Attempts at further messages are counted in memory only.
const MAX_SLOTS: usize = 16_384;
/// The most bytes of a batch that wait to be written.
const MAX_WRITE: usize = 64 * SLOT;

#[derive(Debug)]
pub(super) struct Journal {
    file: File,
    /// Each message's slot and expiry.
    used: HashMap<MessageId, (usize, Timestamp)>,
    /// These are not blanked until the journal closes, since the next attempt will reuse one. It
    /// takes the lowest, so that attempts which start together have adjacent slots.
    free: BTreeSet<usize>,
    /// The adjacent slots that are still to be written, and the first of them.
    unwritten: Vec<u8>,
    first_unwritten: usize,
    is_batching: bool,
}

impl Journal {
    /// Opens the journal in `dir`, and returns its records.
    pub(super) fn open(dir: &Path) -> io::Result<(Self, Vec<(MessageId, Record)>)> {
        let mut options = File::options();
        let file =
            options.read(true).write(true).create(true).mode(0o600).open(dir.join("attempts"))?;
        let mut bytes = Vec::new();
        (&file).take((SLOT * MAX_SLOTS) as u64).read_to_end(&mut bytes)?;
        let mut journal = Self {
            file,
            used: HashMap::new(),
            free: BTreeSet::new(),
            unwritten: Vec::new(),
            first_unwritten: 0,
            is_batching: false,
        };
        let mut records = Vec::new();
        for (slot, bytes) in bytes.chunks(SLOT).enumerate() {
            match decode(bytes) {
                Ok((id, record)) if !journal.used.contains_key(&id) => {
                    journal.used.insert(id.clone(), (slot, record.expires_at));
                    records.push((id, record));
                }
                _ => _ = journal.free.insert(slot),
            }
        }
        Ok((journal, records))
    }

    pub(super) fn save(&mut self, id: MessageId, record: &Record) -> io::Result<()> {
        let slot = self.used.get(&id).map(|&(slot, _)| slot).or_else(|| self.free.pop_first());
        let slot = slot.unwrap_or(self.used.len());
        if slot >= MAX_SLOTS {
            return Ok(());
        }
        self.write(slot, |out| encode(out, &id, record))?;
        self.used.insert(id, (slot, record.expires_at));
        Ok(())
    }

    /// Lets changes wait for [`end_batch`](Self::end_batch), so that adjacent ones share a write.
    pub(super) fn begin_batch(&mut self) {
        self.is_batching = true;
    }

    pub(super) fn end_batch(&mut self) -> io::Result<()> {
        self.is_batching = false;
        self.flush()
    }

    /// Frees the slot of a message that is settled, with no write.
    pub(super) fn release(&mut self, id: &MessageId) {
        self.free.extend(self.used.remove(id).map(|(slot, _)| slot));
    }

    /// Frees a slot and blanks it.
    pub(super) fn erase(&mut self, id: &MessageId) -> io::Result<()> {
        let Some((slot, _)) = self.used.remove(id) else { return Ok(()) };
        self.free.insert(slot);
        self.write(slot, |_| {})
    }

    /// Blanks the slots that are free, and those of messages that had expired by `now`.
    pub(super) fn close(mut self, now: Timestamp) {
        let expired = self.used.values().filter(|(_, expiry)| *expiry <= now).map(|(slot, _)| slot);
        let unused: Vec<_> = self.free.iter().chain(expired).copied().collect();
        unused.into_iter().try_for_each(|slot| self.write(slot, |_| {})).ok();
    }

    /// Replaces a slot with what `fill` appends, and zeros.
    fn write(&mut self, slot: usize, fill: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        if slot != self.first_unwritten + self.unwritten.len() / SLOT {
            self.flush()?;
            self.first_unwritten = slot;
        }
        let end = self.unwritten.len() + SLOT;
        fill(&mut self.unwritten);
        self.unwritten.resize(end, 0);
        if self.is_batching && end < MAX_WRITE { Ok(()) } else { self.flush() }
    }

    fn flush(&mut self) -> io::Result<()> {
        let written = self.file.write_all_at(&self.unwritten, (self.first_unwritten * SLOT) as u64);
        self.unwritten.clear();
        written
    }
}

fn encode(out: &mut Vec<u8>, id: &MessageId, record: &Record) {
    put_message_id(out, id);
    out.put_u64(record.expires_at.0);
    out.put_u32(record.failures);
    put_text(out, &record.reason);
}

/// A blank slot is malformed too, since no name is empty.
fn decode(slot: &[u8]) -> Result<(MessageId, Record), Malformed> {
    let mut reader = Reader(slot);
    let id = reader.message_id()?;
    let expires_at = Timestamp(reader.u64()?);
    Ok((id, Record { expires_at, failures: reader.u32()?, reason: reader.text()?.into() }))
}

#[cfg(test)]
mod tests {
    use mirrornet_common::{LaneId, LaneKey};

    use super::*;

    fn entry(number: u64, expiry: u64) -> (MessageId, Record) {
        let lane = LaneKey { id: LaneId(7), sender: "a".repeat(64).parse().unwrap() };
        let record = Record { failures: 2, reason: "x".repeat(255), expires_at: Timestamp(expiry) };
        (lane.message(number), record)
    }

    #[test]
    fn only_the_records_of_messages_that_can_come_again_are_read_back() {
        let dir = tempfile::tempdir().unwrap();
        let (mut journal, _) = Journal::open(dir.path()).unwrap();
        for (id, record) in [entry(0, 900), entry(1, 900), entry(2, 100), entry(3, 900)] {
            journal.save(id, &record).unwrap();
        }
        journal.release(&entry(0, 0).0);
        journal.erase(&entry(3, 0).0).unwrap();
        journal.close(Timestamp(500));
        assert_eq!(Journal::open(dir.path()).unwrap().1, [entry(1, 900)]);
    }

    #[test]
    fn a_batch_is_all_in_the_file_when_it_ends_whichever_slots_it_took() {
        let dir = tempfile::tempdir().unwrap();
        let (mut journal, _) = Journal::open(dir.path()).unwrap();
        let save = |journal: &mut Journal, numbers: std::ops::Range<u64>| {
            journal.begin_batch();
            for (id, record) in numbers.map(|number| entry(number, 900)) {
                journal.save(id, &record).unwrap();
            }
        };
        save(&mut journal, 0..100);
        journal.end_batch().unwrap();
        [3, 4, 50].into_iter().for_each(|number| journal.release(&entry(number, 0).0));
        save(&mut journal, 100..105);
        journal.erase(&entry(103, 0).0).unwrap();
        journal.end_batch().unwrap();
        let mut records = Journal::open(dir.path()).unwrap().1;
        records.sort_by_key(|(id, _)| id.number);
        let kept = (0..105).filter(|number| ![3, 4, 50, 103].contains(number));
        assert_eq!(records, kept.map(|number| entry(number, 900)).collect::<Vec<_>>());
    }

    #[test]
    fn a_damaged_journal_opens_and_its_slots_are_reused() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("attempts");
        std::fs::write(&path, [0xff; SLOT + 9]).unwrap();
        let (mut journal, records) = Journal::open(dir.path()).unwrap();
        assert_eq!(records, []);
        for number in 0..100 {
            let (id, record) = entry(number, 900);
            journal.save(id.clone(), &record).unwrap();
            journal.release(&id);
        }
        assert_eq!(path.metadata().unwrap().len(), SLOT as u64 + 9);
    }
}
