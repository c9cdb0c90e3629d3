//! An inbox's ledger in its store.

use std::sync::{Arc, OnceLock, Weak};

use mirrornet_common::LaneKey;
use mirrornet_store::{Batch, Store, StoreError, Table};

use crate::{
    Archive, Commit, Receiver,
    ledger::archive::RUNS_IN_MEMORY,
    record::{LaneRecord, Record, lane_key},
};

/// How many records one sweep looks through for those that have expired.
const PAGE: usize = 8192;

/// Why a record could not be read back, once that has happened.
pub(super) type ReadFailure = Arc<OnceLock<String>>;

/// Gives a new receiver what a store holds.
pub(super) fn restore(
    receiver: &mut Receiver,
    store: &Arc<Store>,
    failure: ReadFailure,
) -> Result<(), StoreError> {
    let (key, fresh) = Record::Consumer(rand::random()).encode();
    if store.get(Table::Records, &key)?.is_none() {
        write(store, Commit(vec![(key, Some(fresh))]))?;
    }
    let archive = StoreArchive { store: Arc::downgrade(store), failure };
    receiver.set_archive(Box::new(archive), RUNS_IN_MEMORY);
    store.scan(Table::Records, |key, value| {
        receiver.restore(Record::decode(key, value).map_err(|malformed| malformed.0)?);
        Ok(())
    })
}

pub(super) fn write(store: &Store, Commit(changes): Commit) -> Result<(), StoreError> {
    let mut batch = Batch::default();
    for (key, value) in changes {
        match value {
            Some(value) => batch.put(Table::Records, &key, value),
            None => batch.delete(Table::Records, &key),
        }
    }
    store.commit(&batch)
}

#[derive(Debug)]
struct StoreArchive {
    /// It must not keep the lock of an inbox that has stopped.
    store: Weak<Store>,
    failure: ReadFailure,
}

impl StoreArchive {
    fn read<T: Default>(&self, read: impl FnOnce(&Store) -> Result<T, String>) -> T {
        let Some(store) = self.store.upgrade() else { return T::default() };
        read(&store).unwrap_or_else(|why| {
            self.failure.get_or_init(|| why);
            T::default()
        })
    }
}

impl Archive for StoreArchive {
    fn lane(&self, lane: &LaneKey) -> Option<LaneRecord> {
        self.read(|store| {
            let value = store.get(Table::Records, &lane_key(lane)).map_err(|e| e.to_string())?;
            value.map(|value| LaneRecord::decode(&value)).transpose().map_err(|e| e.to_string())
        })
    }

    fn lanes(&self, after: Option<&LaneKey>) -> Vec<(LaneKey, LaneRecord)> {
        let after = after.map_or(Record::LANES_START.to_vec(), lane_key);
        self.read(|store| {
            let mut lanes = Vec::new();
            let scanned = store.scan_after(Table::Records, &after, PAGE, |key, value| {
                if let Record::Lane(lane, record) = Record::decode(key, value).map_err(|it| it.0)? {
                    lanes.push((lane, record));
                }
                Ok(())
            });
            scanned.map(|()| lanes).map_err(|error| error.to_string())
        })
    }
}
