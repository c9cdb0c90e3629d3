//! Counts a relay's connections, and those that it turned away.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use mirrornet_common::frame::Code;
use parking_lot::Mutex;

use crate::Via;

#[derive(Clone, Debug, Default)]
pub struct Census(Arc<Mutex<Headcount>>);

#[derive(Clone, Debug, Default)]
pub struct Headcount {
    pub open: HashMap<Via, u64>,
    /// By the code that the relay gave.
    pub refused: BTreeMap<u16, u64>,
    /// Handshakes that failed or had no room, and so were given no code.
    pub handshakes: u64,
}

/// Counts one connection as open until it is dropped.
pub(crate) struct Counted<'a>(&'a Census, Via);

impl Census {
    pub fn read(&self) -> Headcount {
        self.0.lock().clone()
    }

    pub(crate) fn count(&self, via: Via) -> Counted<'_> {
        *self.0.lock().open.entry(via).or_default() += 1;
        Counted(self, via)
    }

    pub(crate) fn note_refusal(&self, code: Option<Code>) {
        let count = &mut *self.0.lock();
        *code.map_or(&mut count.handshakes, |code| count.refused.entry(code.0).or_default()) += 1;
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.0.lock().open.entry(self.1).and_modify(|open| *open -= 1);
    }
}
