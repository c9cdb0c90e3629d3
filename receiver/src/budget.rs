//! Accounts for the memory that bodies take. A charge is refunded when it is dropped.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use bytes::Bytes;

#[derive(Debug, Default)]
pub(crate) struct BodyBudget(Arc<AtomicUsize>);

/// Bytes that count against a budget for as long as this lives.
#[derive(Debug)]
pub(crate) struct Charge(Arc<AtomicUsize>, usize);

impl BodyBudget {
    pub(crate) fn used(&self) -> usize {
        self.0.load(Relaxed)
    }

    pub(crate) fn charge(&self, bytes: usize) -> Charge {
        self.0.fetch_add(bytes, Relaxed);
        Charge(self.0.clone(), bytes)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}

/// A body that came with a vote, and hashes to that vote's digest.
#[derive(Debug)]
pub(crate) struct ReceivedBody {
    pub bytes: Bytes,
    pub charge: Option<Charge>,
}

impl ReceivedBody {
    /// Whether it counts against its relay's budget. If not, it may be kept only in reserved memory.
    pub(crate) fn is_charged(&self) -> bool {
        self.charge.is_some()
    }

    /// Gives its relay the credit back, since the body now lies in reserved memory.
    pub(crate) fn refund(&mut self) {
        self.charge = None;
    }
}
