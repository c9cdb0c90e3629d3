//! The one writer: commits, checkpoints, and giving space back.

use rusqlite::{Connection, Transaction, TransactionBehavior, config::DbConfig};

use crate::directory::Directory;
use crate::error::StoreFault;
use crate::layout::{Batch, StoreKind};
use crate::row::{self, Key, Totals};
use crate::schema;

/// The log is copied into the database and reused once it holds this many pages: 4 MiB of
/// mailboxes, or 512 KiB of a ledger.
const LOG_PAGES: i64 = 128;
/// Pages given back in one transaction. They must fit the page cache, or SQLite would write them
/// to the log before cutting them off.
const SHRINK_STEP: u64 = 128;
/// Shrinking moves live pages, so it waits until this many are free for each one in use.
const FREE_PER_LIVE: u64 = 3;
/// Free pages kept beyond that, so that steady traffic does not shrink and regrow the file.
const SLACK_PAGES: u64 = 256;
/// A store with no records is cut to its minimum once its database and log exceed this many pages.
const DRAINED_PAGES: u64 = 192;

#[derive(Debug)]
pub(crate) struct Writer {
    // Dropped before the directory, as `Directory` requires.
    db: Connection,
    directory: Directory,
    kind: StoreKind,
    totals: Totals,
}

impl Writer {
    /// Checks that the database is the caller's and has lost nothing at either end. Writes nothing.
    pub(crate) fn open(
        directory: Directory,
        kind: StoreKind,
        owner: &str,
    ) -> Result<Writer, StoreFault> {
        let db = schema::connect_writer(&directory.database())?;
        schema::check_identity(&db, kind, owner)?;
        directory.check_length(row::read_pragma(&db, "PRAGMA page_count")? * kind.page_bytes())?;
        let totals = Totals::read(&db)?;
        // SQLite takes a damaged log for an unfinished commit, and silently drops the rest of it.
        let count = directory.commit_count()?;
        if totals.commits < count {
            let detail = format!("it holds {} of {count} commits", totals.commits);
            return Err(StoreFault::Damaged(detail));
        }
        Ok(Writer { db, directory, kind, totals })
    }

    pub(crate) fn db(&self) -> &Connection {
        &self.db
    }

    /// The store has passed its checks, so closing may fold the log into the database.
    pub(crate) fn checkpoint_on_close(&self) -> Result<(), StoreFault> {
        self.db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
        Ok(())
    }

    pub(crate) fn commit(&mut self, batch: &Batch) -> Result<(), StoreFault> {
        match self.apply(batch) {
            // SQLite reports a quota or a file size limit as a plain I/O error.
            Err(StoreFault::Full | StoreFault::Io(_)) => {
                if batch.only_deletes() {
                    self.directory.release_reserve()?;
                }
                self.checkpoint("RESTART")?;
                self.apply(batch)?;
            }
            result => result?,
        }
        // The batch is durable, so nothing below may fail it. Each is tried again by a later commit.
        let _ = self.directory.note_commit_count(self.totals.commits);
        if batch.changes.iter().any(|change| change.value.is_none()) {
            let _ = self.shrink();
        }
        if self.kind == StoreKind::Mailboxes && !batch.only_deletes() {
            self.directory.take_reserve();
        }
        Ok(())
    }

    fn apply(&mut self, batch: &Batch) -> Result<(), StoreFault> {
        self.checkpoint_if_log_is_long()?;
        let db = Transaction::new_unchecked(&self.db, TransactionBehavior::Immediate)?;
        let mut totals = self.totals;
        for change in &batch.changes {
            let key = Key::parse(self.kind, change.table, &change.key)?;
            let rows = &mut totals.rows[change.table as usize];
            *rows = rows.saturating_sub(row::delete(&db, change.table, key)?.into());
            if let Some(value) = &change.value {
                row::insert(&db, change.table, key, change.version, value)?;
                *rows += 1;
            }
        }
        totals.commits += 1;
        totals.write(&db)?;
        self.directory
            .grow(row::read_pragma(&db, "PRAGMA page_count")? * self.kind.page_bytes())?;
        db.commit()?;
        self.totals = totals;
        Ok(())
    }

    /// Gives free pages back to the file system. Every commit that deletes restores the same ratio
    /// of free to live pages, so the work is in proportion to what that commit deleted.
    fn shrink(&self) -> Result<(), StoreFault> {
        let free = row::read_pragma(&self.db, "PRAGMA freelist_count")?;
        if self.totals.rows == [0, 0]
            && self.directory.bytes()? > DRAINED_PAGES * self.kind.page_bytes()
        {
            self.drop_free_pages(free)?;
            return self.checkpoint("TRUNCATE");
        }
        let live = row::read_pragma(&self.db, "PRAGMA page_count")?.saturating_sub(free);
        let excess = free.saturating_sub(live * FREE_PER_LIVE);
        if excess <= SLACK_PAGES {
            return Ok(());
        }
        self.drop_free_pages(excess)?;
        self.checkpoint("RESTART")
    }

    /// Takes `pages` free pages out of the database. The file shrinks at the next checkpoint.
    fn drop_free_pages(&self, mut pages: u64) -> Result<(), StoreFault> {
        while pages > 0 {
            let step = pages.min(SHRINK_STEP);
            self.checkpoint_if_log_is_long()?;
            self.db.pragma(None, "incremental_vacuum", step.cast_signed(), |_| Ok(()))?;
            pages -= step;
        }
        Ok(())
    }

    fn checkpoint_if_log_is_long(&self) -> Result<(), StoreFault> {
        let mut status = self.db.prepare_cached("PRAGMA wal_checkpoint(NOOP)")?;
        if status.query_row([], |row| row.get::<_, i64>(1))? < LOG_PAGES {
            return Ok(());
        }
        self.checkpoint("RESTART")
    }

    /// Copies the log into the database, so that the next commit writes it from its start.
    fn checkpoint(&self, mode: &str) -> Result<(), StoreFault> {
        Ok(self.db.pragma(None, "wal_checkpoint", mode, |_| Ok(()))?)
    }
}
