//! The steps that an agent has allowed and the grants that it knows to be revoked. Every process
//! with the same state directory shares them, and each change is on disk before it counts.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use mirrornet_common::{Name, Timestamp};
use rusqlite::{Connection, Transaction, TransactionBehavior, params};

use super::{
    error::GrantError,
    grant::{Grant, Id, MAX_SKEW, SignedDelegation},
};

const VERSION: u32 = 1;
/// The most rows for live grants that one agent can cause in each table, at about 150 bytes each.
const MAX_ROWS: u32 = 1_000_000;
const LOCK_WAIT: Duration = Duration::from_secs(60);

/// `agent` is who a row counts against. `until` is null for a revocation that is kept for good.
const SCHEMA: &str = "
    CREATE TABLE steps (id BLOB, step BLOB, agent TEXT, until INTEGER, PRIMARY KEY (id, step))
        WITHOUT ROWID;
    CREATE TABLE revoked (id BLOB PRIMARY KEY, agent TEXT, until INTEGER) WITHOUT ROWID;
    CREATE INDEX steps_by_agent ON steps (agent);
    CREATE INDEX steps_by_time ON steps (until);
    CREATE INDEX revoked_by_agent ON revoked (agent);
    CREATE INDEX revoked_by_time ON revoked (until);";

#[derive(Clone, Debug)]
pub(super) struct UseLedger {
    dir: PathBuf,
    pub(super) max_rows: u32,
}

/// Why a transaction is rolled back.
enum Rollback {
    Refused(GrantError),
    Broken(String),
}

impl<E: std::error::Error> From<E> for Rollback {
    fn from(error: E) -> Self {
        Self::Broken(error.to_string())
    }
}

impl UseLedger {
    pub(super) fn new(state: &Path) -> Self {
        Self { dir: state.into(), max_rows: MAX_ROWS }
    }

    /// Counts `step` against every delegation of `grant`, unless it has been counted already.
    pub(super) fn spend(&self, grant: &Grant, step: &Id, now: Timestamp) -> Result<(), GrantError> {
        let root = &grant.chain[0].delegation.issuer;
        self.change(|db| {
            forget_expired(db, now)?;
            for signed in &grant.chain {
                if db.prepare("SELECT 1 FROM revoked WHERE id = ?")?.exists([signed.id])? {
                    return Err(Rollback::Refused(GrantError::Revoked));
                }
            }
            for SignedDelegation { id, delegation } in &grant.chain {
                let row = params![id, step, root.as_str(), delegation.until.0.cast_signed()];
                db.execute("INSERT OR IGNORE INTO steps VALUES (?, ?, ?, ?)", row)?;
                let count = "SELECT count(*) FROM steps WHERE id = ?";
                if db.query_row(count, [id], |row| row.get::<_, u32>(0))? > delegation.steps {
                    return Err(Rollback::Refused(GrantError::Spent));
                }
            }
            self.keep_within_limit(db, "steps", root)
        })
    }

    /// Revokes a grant for good, on this agent's own word. Returns whether it has taken a step
    /// here.
    pub(super) fn revoke(&self, id: &Id) -> Result<bool, GrantError> {
        self.change(|db| {
            db.execute("INSERT OR REPLACE INTO revoked VALUES (?, NULL, NULL)", [id])?;
            Ok(db.prepare("SELECT 1 FROM steps WHERE id = ?")?.exists([id])?)
        })
    }

    /// Revokes a grant for as long as it would have lasted, on the word of `by`.
    pub(super) fn revoke_for(
        &self,
        by: &Name,
        grant: &Grant,
        now: Timestamp,
    ) -> Result<(), GrantError> {
        self.change(|db| {
            forget_expired(db, now)?;
            let row = params![grant.last_id(), by.as_str(), grant.last().until.0.cast_signed()];
            db.execute("INSERT OR IGNORE INTO revoked VALUES (?, ?, ?)", row)?;
            self.keep_within_limit(db, "revoked", by)
        })
    }

    fn keep_within_limit(
        &self,
        db: &Connection,
        table: &str,
        agent: &Name,
    ) -> Result<(), Rollback> {
        let count = format!("SELECT count(*) FROM {table} WHERE agent = ?");
        if db.query_row(&count, [agent.as_str()], |row| row.get::<_, u32>(0))? <= self.max_rows {
            return Ok(());
        }
        let why = format!("too much is on record for {agent}'s grants: wait for some to expire");
        Err(Rollback::Refused(GrantError::NotAllowed(why)))
    }

    /// Runs `change` as one transaction.
    fn change<T>(
        &self,
        change: impl FnOnce(&Transaction<'_>) -> Result<T, Rollback>,
    ) -> Result<T, GrantError> {
        let path = self.dir.join("grants.db");
        let run = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.dir)?;
            let mut db = Connection::open(&path)?;
            // SQLite makes the file for all to read, and gives its journal the same mode.
            fs::set_permissions(&path, Permissions::from_mode(0o600))?;
            db.busy_timeout(LOCK_WAIT)?;
            db.execute_batch("PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON")?;
            let db = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            match db.query_row("PRAGMA user_version", [], |row| row.get(0))? {
                0 => {
                    db.execute_batch(&format!("{SCHEMA} PRAGMA user_version = {VERSION}"))?;
                    // The state directory itself may be new.
                    File::open(self.dir.join(".."))?.sync_all()?;
                }
                VERSION => {}
                _ => return Err(Rollback::Broken("only a newer release reads its format".into())),
            }
            let changed = change(&db)?;
            db.commit()?;
            Ok(changed)
        };
        run().map_err(|rollback| match rollback {
            Rollback::Refused(error) => error,
            Rollback::Broken(reason) => GrantError::State { path, reason },
        })
    }
}

/// Forgets grants that are well past their time. `now` must not rest on the local clock alone: one
/// that is ahead would bring spent and revoked grants back to life.
fn forget_expired(db: &Connection, now: Timestamp) -> Result<(), Rollback> {
    let past = now.0.cast_signed() - MAX_SKEW.as_millis() as i64;
    db.execute("DELETE FROM steps WHERE until < ?", [past])?;
    db.execute("DELETE FROM revoked WHERE until < ?", [past])?;
    Ok(())
}
