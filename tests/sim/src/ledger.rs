//! A consumer's ledger on its disk, which its receiver also reads back from.

use std::{
    collections::BTreeMap,
    ops::Bound,
    sync::{Arc, Mutex, MutexGuard},
};

use bytes::Bytes;
use mirrornet_common::LaneKey;
use mirrornet_receiver::{
    Archive,
    record::{LaneRecord, Record, lane_key},
};

/// Few enough that a search takes several pages.
const PAGE: usize = 3;

#[derive(Clone, Debug)]
pub(crate) struct LedgerDisk(Arc<Mutex<Contents>>);

#[derive(Debug)]
pub(crate) struct Contents {
    pub rows: BTreeMap<Vec<u8>, Bytes>,
    /// Whether a lane's record has been read back since this was last cleared.
    pub was_read: bool,
}

impl LedgerDisk {
    pub fn new(consumer: u128) -> Self {
        let rows = BTreeMap::from([Record::Consumer(consumer).encode()]);
        Self(Arc::new(Mutex::new(Contents { rows, was_read: false })))
    }

    pub fn contents(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().expect("a panic ends the run")
    }

    pub fn records(&self) -> Vec<Record> {
        self.contents().rows.iter().map(decode).collect()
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
}

fn decode((key, value): (&Vec<u8>, &Bytes)) -> Record {
    Record::decode(key, value).expect("a record decodes")
}
