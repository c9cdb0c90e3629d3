//! The database's tables, its identity, and how connections to it are set up.

use std::path::Path;
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};

use crate::error::Fault;
use crate::record::{self, Head};

/// The version of the directory's layout and the database's tables.
const FORMAT: u8 = 1;

/// How long a checkpoint waits for readers before it is left to the next commit.
const READER_WAIT: Duration = Duration::from_millis(250);

/// What a store is for, which fixes its keys and its tuning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// A relay's backlog. Keys are exactly 8 bytes.
    Mailboxes = 1,
    /// An endpoint's few small records. Keys are up to 100 bytes.
    Ledger = 2,
}

/// The two key spaces of a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Table {
    /// Small values, quick to scan.
    Records = 0,
    /// Large values, read one at a time.
    Bodies = 1,
}

impl Kind {
    /// Large pages cut the cost of a body; small ones cut the cost of a commit.
    pub(crate) fn page_bytes(self) -> u64 {
        match self {
            Kind::Mailboxes => 32 << 10,
            Kind::Ledger => 4 << 10,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Kind::Mailboxes => "mailboxes",
            Kind::Ledger => "ledger",
        }
    }
}

/// Fills the empty file at `path`. The caller syncs it.
pub(crate) fn create(path: &Path, kind: Kind, owner: &str) -> Result<(), Fault> {
    const FIELDS: &str = "version INTEGER, checksum INTEGER, value BLOB";
    let by_blob = format!("(key BLOB PRIMARY KEY, {FIELDS}) WITHOUT ROWID");
    let by_integer = format!("(key INTEGER PRIMARY KEY, {FIELDS})");
    // A search by blob key reads each value it passes whole; a search by integer reads none.
    let bodies = if kind == Kind::Mailboxes { &by_integer } else { &by_blob };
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
    record::write_identity(&db, &[&[FORMAT, kind as u8], owner.as_bytes()].concat())?;
    Head::default().write(&db)?;
    db.execute_batch("COMMIT; PRAGMA journal_mode = WAL")?;
    db.close().map_err(|(_, error)| error.into())
}

/// The connection that writes, with a 6 MiB page cache. Until [`accept`], closing it changes no file.
pub(crate) fn connect_writer(path: &Path) -> Result<Connection, Fault> {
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

/// Lets the writer fold the log into the database when it closes.
pub(crate) fn accept(db: &Connection) -> Result<(), Fault> {
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
    Ok(())
}

pub(crate) fn connect_reader(path: &Path) -> Result<Connection, Fault> {
    let db = connect(path)?;
    db.execute_batch(
        "PRAGMA query_only = ON; PRAGMA cell_size_check = ON; PRAGMA cache_size = -512",
    )?;
    Ok(db)
}

/// Refuses a database of another format, kind or owner.
pub(crate) fn check_identity(db: &Connection, kind: Kind, owner: &str) -> Result<(), Fault> {
    let identity = record::read_identity(db)?;
    let (found_kind, found_owner) = match identity[..] {
        [format, ..] if format > FORMAT => {
            return Err(Fault::Incompatible(format!(
                "it has format {format} and this release reads up to {FORMAT}; use a newer release"
            )));
        }
        [FORMAT, 1, ref owner @ ..] => (Kind::Mailboxes, String::from_utf8_lossy(owner)),
        [FORMAT, 2, ref owner @ ..] => (Kind::Ledger, String::from_utf8_lossy(owner)),
        _ => return Err(Fault::damaged("its identity is malformed")),
    };
    if found_kind != kind || found_owner != owner {
        return Err(Fault::Incompatible(format!(
            "it holds the {} of {found_owner:?}, not the {} of {owner:?}; use another directory",
            found_kind.name(),
            kind.name()
        )));
    }
    if record::number(db, "PRAGMA page_size")? != kind.page_bytes()
        || db.query_row("PRAGMA journal_mode", [], |row| row.get::<_, String>(0))? != "wal"
        || db.is_readonly(rusqlite::MAIN_DB)?
    {
        return Err(Fault::damaged("the database's header was altered"));
    }
    Ok(())
}

/// `unix-excl` keeps the log's index in memory, so opening needs no free disk space.
fn connect(path: &Path) -> Result<Connection, Fault> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let db = Connection::open_with_flags_and_vfs(path, flags, "unix-excl")?;
    db.busy_timeout(READER_WAIT)?;
    Ok(db)
}
