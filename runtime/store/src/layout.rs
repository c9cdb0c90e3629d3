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
        self.changes.push(Change { table, key: key.to_vec(), value: Some(value) });
    }

    /// Removes `key`, which need not exist.
    pub fn delete(&mut self, table: Table, key: &[u8]) {
        self.changes.push(Change { table, key: key.to_vec(), value: None });
    }

    pub(crate) fn only_deletes(&self) -> bool {
        self.changes.iter().all(|change| change.value.is_none())
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Change {
    pub table: Table,
    pub key: Vec<u8>,
    /// `None` deletes.
    pub value: Option<Bytes>,
}
