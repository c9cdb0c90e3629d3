//! The file in an inbox's state that counts the attempts at its unsettled messages.
//!
//! It is written before every attempt and never synced. So it outlasts the process, which is what a
//! bad message can kill, and costs little. Losing it only gives messages further attempts.

use std::{
    collections::HashMap,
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

#[derive(Debug)]
pub(super) struct Journal {
    file: File,
    /// Each message's slot and expiry.
    used: HashMap<MessageId, (usize, Timestamp)>,
    /// These are not blanked until the journal closes, since the next attempt will reuse one.
    free: Vec<usize>,
}

impl Journal {
    /// Opens the journal in `dir`, and returns its records.
    pub(super) fn open(dir: &Path) -> io::Result<(Self, Vec<(MessageId, Record)>)> {
        let mut options = File::options();
        let file =
            options.read(true).write(true).create(true).mode(0o600).open(dir.join("attempts"))?;
        let mut bytes = Vec::new();
        (&file).take((SLOT * MAX_SLOTS) as u64).read_to_end(&mut bytes)?;
        let mut journal = Self { file, used: HashMap::new(), free: Vec::new() };
        let mut records = Vec::new();
        for (slot, bytes) in bytes.chunks(SLOT).enumerate() {
            match decode(bytes) {
                Ok((id, record)) if !journal.used.contains_key(&id) => {
                    journal.used.insert(id.clone(), (slot, record.expires_at));
                    records.push((id, record));
                }
                _ => journal.free.push(slot),
            }
        }
        Ok((journal, records))
    }

    pub(super) fn save(&mut self, id: MessageId, record: &Record) -> io::Result<()> {
        let slot = self.used.get(&id).map(|&(slot, _)| slot).or_else(|| self.free.pop());
        let slot = slot.unwrap_or(self.used.len());
        if slot >= MAX_SLOTS {
            return Ok(());
        }
        let bytes = encode(&id, record);
        self.used.insert(id, (slot, record.expires_at));
        self.write(slot, &bytes)
    }

    /// Frees the slot of a message that is settled, with no write.
    pub(super) fn release(&mut self, id: &MessageId) {
        self.free.extend(self.used.remove(id).map(|(slot, _)| slot));
    }

    /// Frees a slot and blanks it.
    pub(super) fn erase(&mut self, id: &MessageId) -> io::Result<()> {
        let Some((slot, _)) = self.used.remove(id) else { return Ok(()) };
        self.free.push(slot);
        self.write(slot, &[0; SLOT])
    }

    /// Blanks the slots that are free, and those of messages that had expired by `now`.
    pub(super) fn close(self, now: Timestamp) {
        let expired = self.used.values().filter(|(_, expiry)| *expiry <= now).map(|(slot, _)| slot);
        self.free.iter().chain(expired).try_for_each(|&slot| self.write(slot, &[0; SLOT])).ok();
    }

    fn write(&self, slot: usize, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, (slot * SLOT) as u64)
    }
}

fn encode(id: &MessageId, record: &Record) -> Vec<u8> {
    let mut out = Vec::with_capacity(SLOT);
    put_message_id(&mut out, id);
    out.put_u64(record.expires_at.0);
    out.put_u32(record.failures);
    put_text(&mut out, &record.reason);
    out.resize(SLOT, 0);
    out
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
        assert_eq!(path.metadata().unwrap().len(), 2 * SLOT as u64);
    }
}
