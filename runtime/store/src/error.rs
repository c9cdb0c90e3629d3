//! What can go wrong, and what the operator should do about it.

use std::io;
use std::path::{Path, PathBuf};

use rusqlite::ErrorCode;

/// Why a store could not be opened, read or written. `path` is the store's directory.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// Someone else holds the store.
    #[error("{path} is already in use; stop the process that holds it, or use another directory")]
    Locked { path: PathBuf },
    /// The files do not hold what was written to them.
    #[error(
        "the store in {path} is damaged: {detail}. Nothing was erased; restore the whole \
         directory from a backup, or move it aside to start with an empty store"
    )]
    Damaged { path: PathBuf, detail: String },
    /// There is no room for the change.
    #[error("no space is left for the store in {path}; free some on its file system")]
    Full { path: PathBuf },
    /// The operating system refused an operation.
    #[error("cannot use the store in {path}: {detail}; check the disk and its permissions")]
    Io { path: PathBuf, detail: String },
    /// The store is of another kind, owner or format.
    #[error("cannot use the store in {path}: {detail}")]
    Incompatible { path: PathBuf, detail: String },
    /// The caller passed a key that this kind of store does not take.
    #[error("a key of {len} bytes is invalid: mailboxes take exactly 8, and a ledger up to 100")]
    InvalidKey { len: usize },
}

/// A [`StoreError`] that does not know its path yet.
#[derive(Debug)]
pub(crate) enum Fault {
    Locked,
    Damaged(String),
    Full,
    Io(String),
    Incompatible(String),
    InvalidKey(usize),
}

impl Fault {
    pub(crate) fn damaged(detail: impl Into<String>) -> Fault {
        Fault::Damaged(detail.into())
    }

    pub(crate) fn at(self, dir: &Path) -> StoreError {
        let path = dir.to_owned();
        match self {
            Fault::Locked => StoreError::Locked { path },
            Fault::Damaged(detail) => StoreError::Damaged { path, detail },
            Fault::Full => StoreError::Full { path },
            Fault::Io(detail) => StoreError::Io { path, detail },
            Fault::Incompatible(detail) => StoreError::Incompatible { path, detail },
            Fault::InvalidKey(len) => StoreError::InvalidKey { len },
        }
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Fault {
        use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        match error.kind() {
            StorageFull | QuotaExceeded | FileTooLarge => Fault::Full,
            _ => Fault::Io(error.to_string()),
        }
    }
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Fault {
        // SQLite's messages can quote a damaged schema.
        let detail = error.to_string().replace(char::is_control, "?");
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => Fault::Full,
            Some(ErrorCode::DatabaseBusy) => Fault::Locked,
            // The statements are fixed, so a missing table or row, a clash of keys or a value of
            // the wrong type can only come from the file.
            None
            | Some(
                ErrorCode::DatabaseCorrupt
                | ErrorCode::NotADatabase
                | ErrorCode::ConstraintViolation
                | ErrorCode::TypeMismatch
                | ErrorCode::Unknown,
            ) => Fault::Damaged(detail),
            Some(_) => Fault::Io(detail),
        }
    }
}

impl From<rusqlite::types::FromSqlError> for Fault {
    fn from(_: rusqlite::types::FromSqlError) -> Fault {
        Fault::damaged("a record has a field of the wrong type")
    }
}
