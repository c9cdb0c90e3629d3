//! The kinds of store, the tables that each has, and the changes that are made to them.

use bytes::Bytes;

/// What a store is for, which fixes its keys and its tuning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StoreKind {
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

/// How a row holds its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Version {
    Plain = 1,
    Erasable = 2,
}

impl StoreKind {
    /// Large pages cut the cost of a body; small ones cut the cost of a commit.
    pub(crate) fn page_bytes(self) -> u64 {
        match self {
            StoreKind::Mailboxes => 32 << 10,
            StoreKind::Ledger => 4 << 10,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            StoreKind::Mailboxes => "mailboxes",
            StoreKind::Ledger => "ledger",
        }
    }
}

/// Changes that are committed together, in the order they were added.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub(crate) changes: Vec<Change>,
}

impl Batch {
    /// Sets `key` to `value`, replacing any earlier value.
    pub fn put(&mut self, table: Table, key: &[u8], value: Bytes) {
        self.push(table, key, Version::Plain, Some(value));
    }

    /// Like [`put`](Self::put), for a secret in the [records](Table::Records) of mailboxes. Once a
    /// commit has deleted or replaced it, it cannot be recovered from the store's files.
    pub fn put_erasable(&mut self, key: &[u8], value: Bytes) {
        self.push(Table::Records, key, Version::Erasable, Some(value));
    }

    /// Removes `key`, which need not exist.
    pub fn delete(&mut self, table: Table, key: &[u8]) {
        self.push(table, key, Version::Plain, None);
    }

    fn push(&mut self, table: Table, key: &[u8], version: Version, value: Option<Bytes>) {
        self.changes.push(Change { table, key: key.to_vec(), version, value });
    }

    pub(crate) fn has_erasable(&self) -> bool {
        self.changes.iter().any(|change| change.version == Version::Erasable)
    }

    pub(crate) fn only_deletes(&self) -> bool {
        self.changes.iter().all(|change| change.value.is_none())
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Change {
    pub table: Table,
    pub key: Vec<u8>,
    pub version: Version,
    /// `None` deletes.
    pub value: Option<Bytes>,
}
