//! Durable, checksummed records on SQLite: a relay's mailboxes, or an endpoint's ledger.
//!
//! Every call blocks. The caller gathers changes into a [`Batch`], and one sync makes them all
//! durable. `docs/internals/storage.md` describes the files.

mod directory;
mod erasable;
mod error;
mod layout;
mod row;
mod schema;
mod slots;
mod writer;

use std::path::{Path, PathBuf};

use antidote::{Mutex, RwLock, RwLockReadGuard};
use bytes::Bytes;
use rusqlite::Connection;
use zeroize::Zeroizing;

pub use error::{StoreError, StoreFault};
pub use layout::{Batch, StoreKind, Table};

use directory::Directory;
use erasable::RecordKeys;
use layout::Version;
use row::Key;
use writer::Writer;

/// Read connections kept for reuse. Each holds a file descriptor and at most 512 KiB of pages.
const IDLE_READERS: usize = 4;

/// One directory's records, held exclusively until this is dropped or the process ends.
#[derive(Debug)]
pub struct Store {
    dir: PathBuf,
    kind: StoreKind,
    /// Only mailboxes have them. A reader holds them, so that no key goes while its row is in view.
    keys: Option<RwLock<RecordKeys>>,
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
            let writer = Writer::open(directory, kind, owner)?;
            let keys = match kind {
                StoreKind::Mailboxes => Some(RwLock::new(RecordKeys::open(&dir, writer.db())?)),
                StoreKind::Ledger => None,
            };
            writer.checkpoint_on_close()?;
            Ok(Store { dir, kind, keys, readers: Mutex::default(), writer: Mutex::new(writer) })
        };
        open().map_err(|fault: StoreFault| fault.at(dir))
    }

    /// Whether someone has the store in `dir` open just now. It neither waits nor reads the store.
    pub fn is_locked(dir: &Path) -> bool {
        directory::is_locked(dir)
    }

    /// Applies all of `batch` or none of it, and returns `Ok` only once it is synced.
    ///
    /// The store stays usable after an error. A batch whose sync failed is not visible, but may
    /// be found whole after a crash.
    pub fn commit(&self, batch: &Batch) -> Result<(), StoreError> {
        if batch.changes.is_empty() {
            return Ok(());
        }
        let commit = || {
            let mut writer = self.writer.lock();
            match &self.keys {
                Some(keys) => {
                    let batch = keys.write().encrypt(batch)?;
                    writer.commit(&batch)?;
                    keys.write().note_commit(&batch);
                    Ok(())
                }
                None if batch.has_erasable() => {
                    Err(StoreFault::Incompatible("a ledger takes no erasable value".into()))
                }
                None => writer.commit(batch),
            }
        };
        commit().map_err(|fault| fault.at(&self.dir))
    }

    /// Takes the erasures so far to the disk. A commit makes them in the files but does not wait for
    /// this second sync, so call it soon afterwards. Closing does it too.
    pub fn sync_erasures(&self) -> Result<(), StoreError> {
        let synced = self.keys.as_ref().map_or(Ok(()), |keys| keys.write().sync());
        synced.map_err(|error| StoreFault::from(error).at(&self.dir))
    }

    /// The committed value under `key`. Does not wait for a running commit.
    pub fn get(&self, table: Table, key: &[u8]) -> Result<Option<Bytes>, StoreError> {
        let keys = self.keys_for(table);
        self.read(|db| match row::select(db, table, Key::parse(self.kind, table, key)?)? {
            Some((Version::Erasable, value)) => {
                Ok(Some(Bytes::from_owner(decrypt(keys.as_deref(), key, &value)?)))
            }
            found => Ok(found.map(|(_, value)| value)),
        })
    }

    /// Visits one snapshot of `table` in key order. An error from `visit` ends the scan and is
    /// reported as [`StoreFault::Damaged`], as is a table that has lost records. A commit waits
    /// for a scan of mailboxes' records.
    pub fn scan(
        &self,
        table: Table,
        visit: impl FnMut(&[u8], &[u8]) -> Result<(), &'static str>,
    ) -> Result<(), StoreError> {
        let keys = self.keys_for(table);
        self.read(|db| row::scan(db, table, decrypting(keys.as_deref(), visit)))
    }

    /// Like [`scan`](Self::scan) on a ledger, for at most `limit` records with keys past `after`.
    pub fn scan_after(
        &self,
        table: Table,
        after: &[u8],
        limit: usize,
        visit: impl FnMut(&[u8], &[u8]) -> Result<(), &'static str>,
    ) -> Result<(), StoreError> {
        let keys = self.keys_for(table);
        self.read(|db| row::scan_after(db, table, after, limit, decrypting(keys.as_deref(), visit)))
    }

    fn keys_for(&self, table: Table) -> Option<RwLockReadGuard<'_, RecordKeys>> {
        self.keys.as_ref().filter(|_| table == Table::Records).map(|keys| keys.read())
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

/// Makes a visitor of rows from a caller's visitor of values.
fn decrypting(
    keys: Option<&RecordKeys>,
    mut visit: impl FnMut(&[u8], &[u8]) -> Result<(), &'static str>,
) -> impl FnMut(&[u8], Version, &[u8]) -> Result<(), StoreFault> {
    move |key, version, value| {
        let visited = match version {
            Version::Plain => visit(key, value),
            Version::Erasable => visit(key, &decrypt(keys, key, value)?),
        };
        visited.map_err(StoreFault::damaged)
    }
}

fn decrypt(
    keys: Option<&RecordKeys>,
    key: &[u8],
    value: &[u8],
) -> Result<Zeroizing<Vec<u8>>, StoreFault> {
    keys.ok_or_else(|| StoreFault::damaged("a record is in the wrong table"))?.decrypt(key, value)
}
