//! What can go wrong, and what the operator should do about it.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use rusqlite::ErrorCode;

/// Why a store could not be opened, read or written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoreError {
    /// The store's directory.
    pub path: PathBuf,
    /// What went wrong there.
    pub fault: StoreFault,
}

/// The kinds of [`StoreError`], each with any detail.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StoreFault {
    /// Someone else holds the store.
    Locked,
    /// The files do not hold what was written to them.
    Damaged(String),
    /// There is no room for the change.
    Full,
    /// The operating system refused an operation.
    Io(String),
    /// The store is of another kind, owner or format.
    Incompatible(String),
    /// The caller passed a key of this length, which this kind of store does not take.
    InvalidKey(usize),
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = self.path.display();
        match &self.fault {
            StoreFault::Locked => write!(
                f,
                "{path} is already in use; stop the process that holds it, or use another directory"
            ),
            StoreFault::Damaged(detail) => write!(
                f,
                "the store in {path} is damaged: {detail}. Nothing was erased; restore the whole \
                 directory from a backup, or move it aside to start with an empty store"
            ),
            StoreFault::Full => {
                write!(f, "no space is left for the store in {path}; free some on its file system")
            }
            StoreFault::Io(detail) => write!(
                f,
                "cannot use the store in {path}: {detail}; check the disk and its permissions"
            ),
            StoreFault::Incompatible(detail) => {
                write!(f, "cannot use the store in {path}: {detail}")
            }
            StoreFault::InvalidKey(len) => write!(
                f,
                "a key of {len} bytes is invalid: mailboxes take exactly 8, and a ledger up to 100"
            ),
        }
    }
}

impl std::error::Error for StoreError {}

impl StoreFault {
    pub(crate) fn damaged(detail: impl Into<String>) -> StoreFault {
        StoreFault::Damaged(detail.into())
    }

    pub(crate) fn at(self, dir: &Path) -> StoreError {
        StoreError { path: dir.to_owned(), fault: self }
    }
}

impl From<io::Error> for StoreFault {
    fn from(error: io::Error) -> StoreFault {
        use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        match error.kind() {
            StorageFull | QuotaExceeded | FileTooLarge => StoreFault::Full,
            _ => StoreFault::Io(error.to_string()),
        }
    }
}

impl From<rusqlite::Error> for StoreFault {
    fn from(error: rusqlite::Error) -> StoreFault {
        // SQLite's messages can quote a damaged schema.
        let detail = error.to_string().replace(char::is_control, "?");
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => StoreFault::Full,
            Some(ErrorCode::DatabaseBusy) => StoreFault::Locked,
            // The statements are fixed, so a missing table or row, a clash of keys or a value of
            // the wrong type can only come from the file.
            None
            | Some(
                ErrorCode::DatabaseCorrupt
                | ErrorCode::NotADatabase
                | ErrorCode::ConstraintViolation
                | ErrorCode::TypeMismatch
                | ErrorCode::Unknown,
            ) => StoreFault::Damaged(detail),
            Some(_) => StoreFault::Io(detail),
        }
    }
}

impl From<rusqlite::types::FromSqlError> for StoreFault {
    fn from(_: rusqlite::types::FromSqlError) -> StoreFault {
        StoreFault::damaged("a record has a field of the wrong type")
    }
}
