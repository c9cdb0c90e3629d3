//! A receiver's ledger on its disk, which outlives its process.

use std::{
    collections::BTreeMap,
    mem,
    ops::Bound,
    sync::{Arc, Mutex, MutexGuard},
};

use bytes::Bytes;
use mirrornet_common::{LaneKey, Name, Timestamp};
use mirrornet_receiver::{
    Archive, Commit,
    record::{KeyHash, LaneRecord, Record, UsedKey, key_expiries_start, lane_key},
};

/// How many lanes or keys are read back at a time: few enough that a search takes several pages.
const PAGE: usize = 3;

/// Encoded records, by key.
pub type Rows = BTreeMap<Vec<u8>, Bytes>;

/// One state directory. A clone is the same directory.
#[derive(Clone, Debug)]
pub struct LedgerDisk {
    /// If this is set, a receiver that starts on it keeps only so many of each sender's runs in
    /// memory, and reads the others back.
    pub runs_in_memory: Option<usize>,
    contents: Arc<Mutex<Contents>>,
}

#[derive(Debug)]
struct Contents {
    rows: Rows,
    was_read: bool,
}

impl LedgerDisk {
    /// A new state directory, which has only its consumer's id.
    pub fn new(consumer: u128) -> Self {
        Self::with_rows(Rows::from([Record::Consumer(consumer).encode()]))
    }

    /// A state directory that has exactly these rows.
    pub fn with_rows(rows: Rows) -> Self {
        let contents = Contents { rows, was_read: false };
        Self { runs_in_memory: None, contents: Arc::new(Mutex::new(contents)) }
    }

    /// A copy of what it has now.
    pub fn rows(&self) -> Rows {
        self.contents().rows.clone()
    }

    /// The same, decoded.
    pub fn records(&self) -> Vec<Record> {
        self.contents().rows.iter().map(decode).collect()
    }

    /// How many lanes it has a record of.
    pub fn lane_count(&self) -> usize {
        self.records().iter().filter(|record| matches!(record, Record::Lane(..))).count()
    }

    /// Whether a lane's record has been read back since the last call.
    pub fn take_was_read(&self) -> bool {
        mem::take(&mut self.contents().was_read)
    }

    pub(crate) fn write(&self, Commit(changes): &Commit) {
        let rows = &mut self.contents().rows;
        for (key, value) in changes {
            match value {
                Some(value) => rows.insert(key.clone(), value.clone()),
                None => rows.remove(key),
            };
        }
    }

    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().expect("a panic ends the test")
    }
}

impl Archive for LedgerDisk {
    fn lane(&self, lane: &LaneKey) -> Option<LaneRecord> {
        let mut contents = self.contents();
        let record = LaneRecord::decode(contents.rows.get(&lane_key(lane))?);
        contents.was_read = true;
        Some(record.expect("a record decodes"))
    }

    fn lanes(&self, after: Option<&LaneKey>) -> Vec<(LaneKey, LaneRecord)> {
        let after = after.map_or(Record::LANES_START.to_vec(), lane_key);
        let contents = self.contents();
        let records = contents.rows.range((Bound::Excluded(after), Bound::Unbounded)).map(decode);
        let lanes = records.filter_map(|record| match record {
            Record::Lane(lane, record) => Some((lane, record)),
            _ => None,
        });
        lanes.take(PAGE).collect()
    }

    fn key(&self, hash: KeyHash) -> Option<Timestamp> {
        let record = self.contents().rows.get_key_value(&hash.record_key()).map(decode)?;
        let Record::Key(_, expires_at) = record else { return None };
        Some(expires_at)
    }

    fn keys(&self, sender: &Name) -> Vec<UsedKey> {
        let start = key_expiries_start(sender);
        let contents = self.contents();
        let rows = contents.rows.range(start.clone()..).take_while(|row| row.0.starts_with(&start));
        let keys = rows.map(decode).filter_map(|record| match record {
            Record::KeyExpiry(key) => Some(key),
            _ => None,
        });
        keys.take(PAGE).collect()
    }
}

fn decode((key, value): (&Vec<u8>, &Bytes)) -> Record {
    Record::decode(key, value).expect("a record decodes")
}
