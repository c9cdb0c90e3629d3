//! Keeps one direction of a session in order, over signals that have none.

use std::{collections::BTreeMap, mem};

/// Gathers items into numbered batches.
#[derive(Debug)]
pub(super) struct Outgoing<T> {
    next: u64,
    pub items: Vec<T>,
}

/// Gives out the items of numbered batches in order.
#[derive(Debug)]
pub(super) struct Incoming<T> {
    next: u64,
    /// A batch that never comes ends its session, which bounds these.
    early: BTreeMap<u64, Vec<T>>,
}

impl<T> Outgoing<T> {
    pub(super) fn new() -> Self {
        Self { next: 0, items: Vec::new() }
    }

    pub(super) fn take(&mut self) -> Option<(u64, Vec<T>)> {
        (!self.items.is_empty()).then(|| {
            self.next += 1;
            (self.next - 1, mem::take(&mut self.items))
        })
    }
}

impl<T> Incoming<T> {
    pub(super) fn new() -> Self {
        Self { next: 0, early: BTreeMap::new() }
    }

    /// Takes a batch, and returns the items whose turn has come.
    pub(super) fn accept(&mut self, number: u64, mut items: Vec<T>) -> Vec<T> {
        if number != self.next {
            self.early.extend((number > self.next).then_some((number, items)));
            return Vec::new();
        }
        self.next += 1;
        while let Some(more) = self.early.remove(&self.next) {
            items.extend(more);
            self.next += 1;
        }
        items
    }
}
