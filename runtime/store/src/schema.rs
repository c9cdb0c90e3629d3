//! The database's tables, its identity, and how connections to it are set up.

use std::path::Path;
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};

use crate::error::StoreFault;
use crate::layout::StoreKind;
use crate::row::{self, Totals};

/// The version of the directory's layout and the database's tables.
const FORMAT: u8 = 1;

/// How long a checkpoint waits for readers before it is left to the next commit.
const READER_WAIT: Duration = Duration::from_millis(250);

/// Fills the empty file at `path`. The caller syncs it.
pub(crate) fn create(path: &Path, kind: StoreKind, owner: &str) -> Result<(), StoreFault> {
    const FIELDS: &str = "version INTEGER, checksum INTEGER, value BLOB";
    let by_blob = format!("(key BLOB PRIMARY KEY, {FIELDS}) WITHOUT ROWID");
    let by_integer = format!("(key INTEGER PRIMARY KEY, {FIELDS})");
    // A search by blob key reads each value it passes whole; a search by integer reads none.
    let bodies = if kind == StoreKind::Mailboxes { &by_integer } else { &by_blob };
    let db = connect(path)?;
    db.execute_batch(&format!(
        "PRAGMA page_size = {};
         PRAGMA journal_mode = OFF;
         PRAGMA synchronous = OFF;
         PRAGMA auto_vacuum = INCREMENTAL;
         BEGIN;
         CREATE TABLE records {by_blob};
         CREATE TABLE bodies {bodies};",
        kind.page_bytes()
    ))?;
    row::write_identity(&db, &[&[FORMAT, kind as u8], owner.as_bytes()].concat())?;
    Totals::default().write(&db)?;
    db.execute_batch("COMMIT; PRAGMA journal_mode = WAL")?;
    db.close().map_err(|(_, error)| error.into())
}

/// The connection that writes, with a 6 MiB page cache. Closing it changes no file, until the
/// writer has checked the database and turned checkpoints on close back on.
pub(crate) fn connect_writer(path: &Path) -> Result<Connection, StoreFault> {
    let db = connect(path)?;
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    db.execute_batch(
        "PRAGMA synchronous = FULL;
         PRAGMA fullfsync = ON;
         PRAGMA cell_size_check = ON;
         PRAGMA cache_size = -6144;
         PRAGMA wal_autocheckpoint = 0;
         PRAGMA journal_size_limit = 16777216;",
    )?;
    Ok(db)
}

pub(crate) fn connect_reader(path: &Path) -> Result<Connection, StoreFault> {
    let db = connect(path)?;
    db.execute_batch(
        "PRAGMA query_only = ON; PRAGMA cell_size_check = ON; PRAGMA cache_size = -512",
    )?;
    Ok(db)
}

/// Refuses a database of another format, kind or owner.
pub(crate) fn check_identity(
    db: &Connection,
    kind: StoreKind,
    owner: &str,
) -> Result<(), StoreFault> {
    let identity = row::read_identity(db)?;
    let (found_kind, found_owner) = match identity[..] {
        [format, ..] if format > FORMAT => {
            return Err(StoreFault::Incompatible(format!(
                "it has format {format} and this release reads up to {FORMAT}; use a newer release"
            )));
        }
        [FORMAT, 1, ref owner @ ..] => (StoreKind::Mailboxes, String::from_utf8_lossy(owner)),
        [FORMAT, 2, ref owner @ ..] => (StoreKind::Ledger, String::from_utf8_lossy(owner)),
        _ => return Err(StoreFault::damaged("its identity is malformed")),
    };
    if found_kind != kind || found_owner != owner {
        return Err(StoreFault::Incompatible(format!(
            "it holds the {} of {found_owner:?}, not the {} of {owner:?}; use another directory",
            found_kind.name(),
            kind.name()
        )));
    }
    if row::read_pragma(db, "PRAGMA page_size")? != kind.page_bytes()
        || db.query_row("PRAGMA journal_mode", [], |row| row.get::<_, String>(0))? != "wal"
        || db.is_readonly(rusqlite::MAIN_DB)?
    {
        return Err(StoreFault::damaged("the database's header was altered"));
    }
    Ok(())
}

/// `unix-excl` keeps the log's index in memory, so opening needs no free disk space.
fn connect(path: &Path) -> Result<Connection, StoreFault> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let db = Connection::open_with_flags_and_vfs(path, flags, "unix-excl")?;
    db.busy_timeout(READER_WAIT)?;
    Ok(db)
}
