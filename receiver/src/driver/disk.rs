//! An inbox's state directory: its ledger in a store, and its record of dissent.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock, Weak},
};

use mirrornet_common::{Digest, LaneKey, Name, Timestamp};
use mirrornet_store::{Batch, Store, StoreError, StoreFault, StoreKind, Table};

use super::error::InboxError;
use crate::{
    dissent,
    ledger::{
        Commit,
        lanes::{Archive, RUNS_IN_MEMORY},
        record::{KeyHash, LaneRecord, Record, UsedKey, key_expiries_start, lane_key},
    },
    machine::Receiver,
};

/// How many records one sweep looks through for those that have expired.
const PAGE: usize = 8192;

/// Why a record could not be read back, once that has happened.
pub(super) type ReadFailure = Arc<OnceLock<String>>;

/// An open state directory, which stays locked until this is dropped. Every call blocks.
#[derive(Debug)]
pub(super) struct Disk {
    dir: PathBuf,
    store: Arc<Store>,
    read_failure: ReadFailure,
    /// What the relays know its holder by, so that a restart replaces the subscription of a run
    /// that was killed. A copy of the directory has another.
    pub consumer: u128,
}

impl Disk {
    /// Opens or creates an inbox's state, and gives a new receiver what that holds. `None` means
    /// that another consumer has it locked.
    pub(super) fn open(
        dir: &Path,
        receiver: &mut Receiver,
        read_failure: &ReadFailure,
    ) -> Result<Option<Self>, InboxError> {
        let unusable = |error: StoreError| InboxError::State(error.to_string());
        let (address, network) = receiver.owner();
        let owner = format!("inbox {address} of network {network}");
        let store = match Store::open(dir, StoreKind::Ledger, &owner) {
            Err(StoreError { fault: StoreFault::Locked, .. }) => return Ok(None),
            opened => Arc::new(opened.map_err(unusable)?),
        };
        let read_failure = read_failure.clone();
        let mut disk = Self { dir: dir.into(), store, read_failure, consumer: 0 };
        receiver.observations.dissent = dissent::file::open(dir, network);
        disk.restore(receiver).map_err(unusable)?;
        Ok(Some(disk))
    }

    pub(super) fn write(&self, commit: Commit) -> Result<(), InboxError> {
        // After a read has failed, a record may have been begun afresh over the one on disk.
        if let Some(why) = self.read_failure.get() {
            return Err(InboxError::State(why.clone()));
        }
        write(&self.store, commit).map_err(|error| InboxError::State(error.to_string()))
    }

    /// No message depends on this record, so a failure is only logged.
    pub(super) fn write_dissent(&self, record: &[u8]) {
        if let Err(error) = dissent::file::write(&self.dir, record) {
            tracing::warn!("cannot write the record of dissent in {:?}: {error}", self.dir);
        }
    }

    fn restore(&mut self, receiver: &mut Receiver) -> Result<(), StoreError> {
        let (key, fresh) = Record::Consumer(rand::random()).encode();
        if self.store.get(Table::Records, &key)?.is_none() {
            write(&self.store, Commit(vec![(key, Some(fresh))]))?;
        }
        let store = Arc::downgrade(&self.store);
        let archive = StoreArchive { store, failure: self.read_failure.clone() };
        receiver.set_archive(Box::new(archive), RUNS_IN_MEMORY);
        self.store.scan(Table::Records, |key, value| {
            match Record::decode(key, value).map_err(|malformed| malformed.0)? {
                Record::Consumer(stored) => self.consumer = consumer_in(&self.dir, stored),
                record => receiver.restore(record),
            }
            Ok(())
        })
    }
}

/// Mixes the stored id with what a copy of the directory does not share.
fn consumer_in(dir: &Path, stored: u128) -> u128 {
    let place = dir.metadata().map(|it| (it.dev(), it.ino(), it.created().ok())).ok();
    let digest = Digest::of(format!("{stored} {place:?}").as_bytes());
    u128::from_be_bytes(*digest.0.first_chunk().expect("a digest has 32 bytes"))
}

fn write(store: &Store, Commit(changes): Commit) -> Result<(), StoreError> {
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

    fn record(&self, key: &[u8]) -> Option<Record> {
        self.read(|store| {
            let value = store.get(Table::Records, key).map_err(|error| error.to_string())?;
            let record = value.map(|value| Record::decode(key, &value)).transpose();
            record.map_err(|error| error.to_string())
        })
    }

    /// What `pick` makes of the records in the page that comes `after` a key.
    fn page<T>(&self, after: &[u8], pick: impl Fn(Record) -> Option<T>) -> Vec<T> {
        self.read(|store| {
            let mut picked = Vec::new();
            let scanned = store.scan_after(Table::Records, after, PAGE, |key, value| {
                picked.extend(pick(Record::decode(key, value).map_err(|malformed| malformed.0)?));
                Ok(())
            });
            scanned.map(|()| picked).map_err(|error| error.to_string())
        })
    }
}

impl Archive for StoreArchive {
    fn lane(&self, lane: &LaneKey) -> Option<LaneRecord> {
        let Record::Lane(_, record) = self.record(&lane_key(lane))? else { return None };
        Some(record)
    }

    fn lanes(&self, after: Option<&LaneKey>) -> Vec<(LaneKey, LaneRecord)> {
        let after = after.map_or(Record::LANES_START.to_vec(), lane_key);
        self.page(&after, |record| match record {
            Record::Lane(lane, record) => Some((lane, record)),
            _ => None,
        })
    }

    fn key(&self, hash: KeyHash) -> Option<Timestamp> {
        let Record::Key(_, expires_at) = self.record(&hash.record_key())? else { return None };
        Some(expires_at)
    }

    fn keys(&self, sender: &Name) -> Vec<UsedKey> {
        self.page(&key_expiries_start(sender), |record| match record {
            Record::KeyExpiry(key) if key.sender == *sender => Some(key),
            _ => None,
        })
    }
}
