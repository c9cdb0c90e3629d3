//! How far a handler may run ahead of the reader of its stream.

use std::collections::VecDeque;

use mirrornet_common::{Payload, Position};

/// A handler waits while the chunks that its caller has not dealt with cost this much. One chunk
/// can pass it.
pub(super) const WINDOW: usize = 1 << 20;
/// What a chunk costs besides its bytes, so that a window has at most 1,024.
const CHUNK_OVERHEAD: usize = 1024;

/// The chunks that one run of a handler has sent.
#[derive(Debug)]
pub struct Window {
    next: Position,
    /// The cost of each chunk that the caller has yet to deal with, the oldest first.
    costs: VecDeque<usize>,
    total: usize,
}

impl Window {
    /// `run` must be fresh and random.
    pub fn new(run: u64) -> Self {
        Self { next: Position { run, index: 0 }, costs: VecDeque::new(), total: 0 }
    }

    /// Whether another chunk may go now. The call's end always may.
    pub fn has_room(&self) -> bool {
        self.total < WINDOW
    }

    /// The place of the next chunk, or of the end.
    pub fn position(&self) -> Position {
        self.next
    }

    /// A chunk has been sent from that place.
    pub fn handle_sent(&mut self, chunk: &Payload) {
        self.next.index += 1;
        self.costs.push_back(cost(chunk));
        self.total += cost(chunk);
    }

    /// The caller has dealt with all before `reached`. Reports may come twice, and in any order.
    pub fn handle_progress(&mut self, reached: Position) {
        if reached.run == self.next.run {
            let left = self.next.index.saturating_sub(reached.index) as usize;
            let done = self.costs.len().saturating_sub(left);
            self.total -= self.costs.drain(..done).sum::<usize>();
        }
    }
}

pub(super) fn cost(chunk: &Payload) -> usize {
    CHUNK_OVERHEAD + chunk.bytes().len()
}
