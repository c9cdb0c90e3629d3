//! Changes waiting for a commit.

use bytes::Bytes;

use crate::layout::Table;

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

    /// Whether there is nothing to commit.
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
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
