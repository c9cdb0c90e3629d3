//! Byte budgets that are paid back when what they paid for is dropped.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

#[derive(Debug, Default)]
pub(crate) struct Budget(Arc<AtomicUsize>);

/// Bytes that count against a budget for as long as this lives.
#[derive(Debug)]
pub(crate) struct Charge(Arc<AtomicUsize>, usize);

impl Budget {
    pub fn used(&self) -> usize {
        self.0.load(Relaxed)
    }

    pub fn charge(&self, bytes: usize) -> Charge {
        self.0.fetch_add(bytes, Relaxed);
        Charge(self.0.clone(), bytes)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}
