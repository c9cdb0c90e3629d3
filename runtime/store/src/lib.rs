//! Durable, checksummed records on SQLite: a relay's mailboxes, or an endpoint's ledger.
//!
//! Every call blocks. The caller gathers changes into a [`Batch`], and one sync makes them all
//! durable. `docs/internals/storage.md` describes the files.

mod directory;
mod error;
mod layout;
mod row;
mod schema;
mod writer;

use std::path::{Path, PathBuf};

use bytes::Bytes;
use parking_lot::Mutex;
use rusqlite::Connection;

pub use error::{StoreError, StoreFault};
pub use layout::{Batch, StoreKind, Table};

use directory::Directory;
use row::{Key, Totals};
use writer::Writer;

/// Read connections kept for reuse. Each holds a file descriptor and at most 512 KiB of pages.
const IDLE_READERS: usize = 4;

/// One directory's records, held exclusively until this is dropped or the process ends.
#[derive(Debug)]
pub struct Store {
    dir: PathBuf,
    kind: StoreKind,
    // Dropped before the writer, which folds the log into the database and then gives up the lock.
    readers: Mutex<Vec<Connection>>,
    writer: Mutex<Writer>,
}

impl Store {
    /// Opens the store in `dir`, creating both if absent. A store answers only to the `kind` and
    /// `owner` it was created with. Waits half a second for another holder to let go.
    pub fn open(dir: &Path, kind: StoreKind, owner: &str) -> Result<Store, StoreError> {
        let open = || {
            let dir = std::path::absolute(dir)?;
            let directory = Directory::open(&dir, |path| schema::create(path, kind, owner))?;
            let writer = Mutex::new(Writer::open(directory, kind, owner)?);
            Ok(Store { dir, kind, readers: Mutex::default(), writer })
        };
        open().map_err(|fault: StoreFault| fault.at(dir))
    }

    /// Applies all of `batch` or none of it, and returns `Ok` only once it is synced.
    ///
    /// The store stays usable after an error. A batch whose sync failed is not visible, but may
    /// be found whole after a crash.
    pub fn commit(&self, batch: &Batch) -> Result<(), StoreError> {
        if batch.changes.is_empty() {
            return Ok(());
        }
        self.writer.lock().commit(batch).map_err(|fault| fault.at(&self.dir))
    }

    /// The committed value under `key`. Does not wait for a running commit.
    pub fn get(&self, table: Table, key: &[u8]) -> Result<Option<Bytes>, StoreError> {
        self.read(|db| row::select(db, table, Key::parse(self.kind, table, key)?))
    }

    /// Visits one snapshot of `table` in key order. An error from `visit` ends the scan and is
    /// reported as [`StoreFault::Damaged`], as is a table that has lost records.
    pub fn scan(
        &self,
        table: Table,
        visit: impl FnMut(&[u8], &[u8]) -> Result<(), &'static str>,
    ) -> Result<(), StoreError> {
        self.read(|db| {
            let snapshot = db.unchecked_transaction()?;
            let expected = Totals::read(&snapshot)?.rows[table as usize];
            let found = row::scan(&snapshot, table, visit)?;
            if found != expected {
                let detail = format!("{found} of {expected} records were found");
                return Err(StoreFault::Damaged(detail));
            }
            Ok(())
        })
    }

    /// Like [`scan`](Self::scan) on a ledger, for at most `limit` records with keys past `after`.
    pub fn scan_after(
        &self,
        table: Table,
        after: &[u8],
        limit: usize,
        visit: impl FnMut(&[u8], &[u8]) -> Result<(), &'static str>,
    ) -> Result<(), StoreError> {
        self.read(|db| row::scan_after(db, table, after, limit, visit))
    }

    fn read<T>(
        &self,
        read: impl FnOnce(&Connection) -> Result<T, StoreFault>,
    ) -> Result<T, StoreError> {
        let idle = self.readers.lock().pop();
        let db = idle
            .map_or_else(|| schema::connect_reader(&self.dir.join(directory::DATABASE)), Ok)
            .map_err(|fault| fault.at(&self.dir))?;
        let found = read(&db).map_err(|fault| fault.at(&self.dir))?;
        let mut readers = self.readers.lock();
        if readers.len() < IDLE_READERS {
            readers.push(db);
        }
        Ok(found)
    }
}
