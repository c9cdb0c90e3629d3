//! Rows: a key, a record version, a checksum and a value.

use bytes::Bytes;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, Row, Rows};

use crate::error::StoreFault;
use crate::layout::{StoreKind, Table, Version};

const MAX_KEY: usize = 100;

// The store's own two rows live in `records`, under keys too long for a caller. They sort last,
// so the totals share a page with the newest record and cost a commit no extra write.
const TOTALS_KEY: &[u8] = &[0xff; MAX_KEY + 1];
const IDENTITY_KEY: &[u8] = &[0xff; MAX_KEY + 2];

/// Flipping it maps the order of `u64` onto the order of SQLite's signed integers.
const SIGN: u64 = 1 << 63;

/// The statement `$before <table> $after`.
macro_rules! sql {
    ($before:literal, $table:expr, $after:literal) => {
        match $table {
            Table::Records => concat!($before, " records ", $after),
            Table::Bodies => concat!($before, " bodies ", $after),
        }
    };
}

/// Adds a row, whose key must be absent.
pub(crate) fn insert(
    db: &Connection,
    table: Table,
    key: Key,
    version: Version,
    value: &[u8],
) -> Result<(), StoreFault> {
    let checksum = checksum(version as u8, table, key.bytes, value);
    let mut statement = db.prepare_cached(sql!("INSERT INTO", table, "VALUES (?, ?, ?, ?)"))?;
    statement.execute((key.column(), version as u8, checksum, value))?;
    Ok(())
}

/// Removes a row, and says whether there was one.
pub(crate) fn delete(db: &Connection, table: Table, key: Key) -> Result<bool, StoreFault> {
    let mut statement = db.prepare_cached(sql!("DELETE FROM", table, "WHERE key = ?"))?;
    Ok(statement.execute([key.column()])? > 0)
}

/// Visits one snapshot of the caller's rows in key order, and checks that none is missing.
pub(crate) fn scan(
    db: &Connection,
    table: Table,
    visit: impl FnMut(&[u8], Version, &[u8]) -> Result<(), StoreFault>,
) -> Result<(), StoreFault> {
    let snapshot = db.unchecked_transaction()?;
    let expected = Totals::read(&snapshot)?.rows[table as usize];
    let mut statement = snapshot.prepare(sql!(
        "SELECT version, checksum, value, key FROM",
        table,
        "ORDER BY key"
    ))?;
    let found = visit_rows(statement.query([])?, table, visit)?;
    if found != expected {
        return Err(StoreFault::Damaged(format!("{found} of {expected} records were found")));
    }
    Ok(())
}

pub(crate) fn scan_after(
    db: &Connection,
    table: Table,
    after: &[u8],
    limit: usize,
    visit: impl FnMut(&[u8], Version, &[u8]) -> Result<(), StoreFault>,
) -> Result<(), StoreFault> {
    let mut statement = db.prepare_cached(sql!(
        "SELECT version, checksum, value, key FROM",
        table,
        "WHERE key > ? ORDER BY key LIMIT ?"
    ))?;
    let limit = i64::try_from(limit).unwrap_or(i64::MAX);
    visit_rows(statement.query((after, limit))?, table, visit).map(drop)
}

fn visit_rows(
    mut rows: Rows,
    table: Table,
    mut visit: impl FnMut(&[u8], Version, &[u8]) -> Result<(), StoreFault>,
) -> Result<u64, StoreFault> {
    let mut previous = Vec::new();
    let mut count = 0;
    while let Some(row) = rows.next()? {
        let key = match row.get_ref(3)? {
            ValueRef::Integer(key) => &(key.cast_unsigned() ^ SIGN).to_be_bytes(),
            key => key.as_blob()?,
        };
        let (version, value) = verify(row, table, key)?;
        if count > 0 && *key <= *previous {
            return Err(StoreFault::damaged("records are out of order"));
        }
        if key.len() <= MAX_KEY {
            visit(key, version, value)?;
            key.clone_into(&mut previous);
            count += 1;
        }
    }
    Ok(count)
}

/// A key that suits its store and table.
#[derive(Clone, Copy)]
pub(crate) struct Key<'a> {
    bytes: &'a [u8],
    integer: Option<i64>,
}

impl<'a> Key<'a> {
    pub(crate) fn parse(
        kind: StoreKind,
        table: Table,
        bytes: &'a [u8],
    ) -> Result<Key<'a>, StoreFault> {
        match (kind, table, bytes.try_into().map(u64::from_be_bytes)) {
            (StoreKind::Mailboxes, Table::Bodies, Ok(number)) => {
                Ok(Key { bytes, integer: Some((number ^ SIGN).cast_signed()) })
            }
            (StoreKind::Mailboxes, Table::Records, Ok(_)) => Ok(Key::blob(bytes)),
            (StoreKind::Ledger, ..) if bytes.len() <= MAX_KEY => Ok(Key::blob(bytes)),
            _ => Err(StoreFault::InvalidKey(bytes.len())),
        }
    }

    fn blob(bytes: &'a [u8]) -> Key<'a> {
        Key { bytes, integer: None }
    }

    fn column(self) -> ValueRef<'a> {
        self.integer.map_or(ValueRef::Blob(self.bytes), ValueRef::Integer)
    }
}

/// Totals rewritten by every commit. They expose what no checksum can: a row or a commit that is gone.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Totals {
    pub commits: u64,
    /// The caller's rows, by [`Table`].
    pub rows: [u64; 2],
}

impl Totals {
    pub(crate) fn read(db: &Connection) -> Result<Totals, StoreFault> {
        let value = select_own(db, TOTALS_KEY)?.unwrap_or_default();
        let (&[commits, records, bodies], []) = value.as_chunks() else {
            return Err(StoreFault::damaged("its count of records is missing"));
        };
        let rows = [records, bodies].map(u64::from_be_bytes);
        Ok(Totals { commits: u64::from_be_bytes(commits), rows })
    }

    pub(crate) fn write(&self, db: &Connection) -> Result<(), StoreFault> {
        let value = [self.commits, self.rows[0], self.rows[1]].map(u64::to_be_bytes);
        delete(db, Table::Records, Key::blob(TOTALS_KEY))?;
        insert(db, Table::Records, Key::blob(TOTALS_KEY), Version::Plain, value.as_flattened())
    }
}

pub(crate) fn read_identity(db: &Connection) -> Result<Bytes, StoreFault> {
    select_own(db, IDENTITY_KEY)?.ok_or_else(|| StoreFault::damaged("its identity is missing"))
}

pub(crate) fn write_identity(db: &Connection, identity: &[u8]) -> Result<(), StoreFault> {
    insert(db, Table::Records, Key::blob(IDENTITY_KEY), Version::Plain, identity)
}

/// Runs a pragma that answers with one count.
pub(crate) fn read_pragma(db: &Connection, pragma: &str) -> Result<u64, StoreFault> {
    Ok(db.prepare_cached(pragma)?.query_row([], |row| row.get::<_, u32>(0))?.into())
}

fn select_own(db: &Connection, key: &[u8]) -> Result<Option<Bytes>, StoreFault> {
    Ok(select(db, Table::Records, Key::blob(key))?.map(|(_, value)| value))
}

pub(crate) fn select(
    db: &Connection,
    table: Table,
    key: Key,
) -> Result<Option<(Version, Bytes)>, StoreFault> {
    let mut statement =
        db.prepare_cached(sql!("SELECT version, checksum, value FROM", table, "WHERE key = ?"))?;
    let mut rows = statement.query([key.column()])?;
    let found = rows.next()?.map(|row| verify(row, table, key.bytes)).transpose()?;
    Ok(found.map(|(version, value)| (version, Bytes::copy_from_slice(value))))
}

/// The version and value of a row whose first columns are version, checksum and value.
fn verify<'a>(row: &'a Row, table: Table, key: &[u8]) -> Result<(Version, &'a [u8]), StoreFault> {
    let version = row.get(0)?;
    let value = row.get_ref(2)?.as_blob()?;
    if row.get::<_, u32>(1)? != checksum(version, table, key, value) {
        return Err(StoreFault::damaged("a record fails its checksum"));
    }
    match version {
        1 => Ok((Version::Plain, value)),
        2 => Ok((Version::Erasable, value)),
        _ => Err(StoreFault::Incompatible(format!(
            "a record has version {version} and this release reads up to 2; use a newer release"
        ))),
    }
}

fn checksum(version: u8, table: Table, key: &[u8], value: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&[version, table as u8, key.len() as u8]);
    hasher.update(key);
    hasher.update(value);
    hasher.finalize()
}
