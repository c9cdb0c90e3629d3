//! The one writer: commits, checkpoints, and giving space back.

use rusqlite::{Connection, Transaction, TransactionBehavior};

use crate::directory::Directory;
use crate::error::Fault;
use crate::record::{self, Head, Key};
use crate::{Batch, Kind, schema};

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
    kind: Kind,
    head: Head,
}

impl Writer {
    /// Checks that the database is the caller's and has lost nothing at either end. Writes nothing.
    pub(crate) fn open(directory: Directory, kind: Kind, owner: &str) -> Result<Writer, Fault> {
        let db = schema::connect_writer(&directory.database())?;
        schema::check_identity(&db, kind, owner)?;
        directory.check_length(record::number(&db, "PRAGMA page_count")? * kind.page_bytes())?;
        let head = Head::read(&db)?;
        // SQLite takes a damaged log for an unfinished commit, and silently drops the rest of it.
        let mark = directory.mark()?;
        if head.commits < mark {
            return Err(Fault::damaged(format!("it holds {} of {mark} commits", head.commits)));
        }
        schema::accept(&db)?;
        Ok(Writer { db, directory, kind, head })
    }

    pub(crate) fn commit(&mut self, batch: &Batch) -> Result<(), Fault> {
        match self.apply(batch) {
            // SQLite reports a quota or a file size limit as a plain I/O error.
            Err(Fault::Full | Fault::Io(_)) => {
                if batch.only_deletes() {
                    self.directory.release_reserve()?;
                }
                self.checkpoint("RESTART")?;
                self.apply(batch)?;
            }
            result => result?,
        }
        // The batch is durable, so nothing below may fail it. Each is tried again by a later commit.
        let _ = self.directory.set_mark(self.head.commits);
        if batch.changes.iter().any(|change| change.value.is_none()) {
            let _ = self.shrink();
        }
        if self.kind == Kind::Mailboxes && !batch.only_deletes() {
            self.directory.take_reserve();
        }
        Ok(())
    }

    fn apply(&mut self, batch: &Batch) -> Result<(), Fault> {
        self.bound_log()?;
        let db = Transaction::new_unchecked(&self.db, TransactionBehavior::Immediate)?;
        let mut head = self.head;
        for change in &batch.changes {
            let key = Key::parse(self.kind, change.table, &change.key)?;
            let rows = &mut head.rows[change.table as usize];
            *rows = rows.saturating_sub(record::delete(&db, change.table, key)?.into());
            if let Some(value) = &change.value {
                record::insert(&db, change.table, key, value)?;
                *rows += 1;
            }
        }
        head.commits += 1;
        head.write(&db)?;
        self.directory.grow(record::number(&db, "PRAGMA page_count")? * self.kind.page_bytes())?;
        db.commit()?;
        self.head = head;
        Ok(())
    }

    /// Gives free pages back to the file system. Every commit that deletes restores the same ratio
    /// of free to live pages, so the work is in proportion to what that commit deleted.
    fn shrink(&self) -> Result<(), Fault> {
        let free = record::number(&self.db, "PRAGMA freelist_count")?;
        if self.head.rows == [0, 0]
            && self.directory.bytes()? > DRAINED_PAGES * self.kind.page_bytes()
        {
            self.cut(free)?;
            return self.checkpoint("TRUNCATE");
        }
        let live = record::number(&self.db, "PRAGMA page_count")?.saturating_sub(free);
        let excess = free.saturating_sub(live * FREE_PER_LIVE);
        if excess <= SLACK_PAGES {
            return Ok(());
        }
        self.cut(excess)?;
        self.checkpoint("RESTART")
    }

    /// Takes `pages` free pages out of the database. The file shrinks at the next checkpoint.
    fn cut(&self, mut pages: u64) -> Result<(), Fault> {
        while pages > 0 {
            let step = pages.min(SHRINK_STEP);
            self.bound_log()?;
            self.db.pragma(None, "incremental_vacuum", step.cast_signed(), |_| Ok(()))?;
            pages -= step;
        }
        Ok(())
    }

    fn bound_log(&self) -> Result<(), Fault> {
        let mut status = self.db.prepare_cached("PRAGMA wal_checkpoint(NOOP)")?;
        if status.query_row([], |row| row.get::<_, i64>(1))? < LOG_PAGES {
            return Ok(());
        }
        self.checkpoint("RESTART")
    }

    /// Copies the log into the database, so that the next commit writes it from its start.
    fn checkpoint(&self, mode: &str) -> Result<(), Fault> {
        Ok(self.db.pragma(None, "wal_checkpoint", mode, |_| Ok(()))?)
    }
}
