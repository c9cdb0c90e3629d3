//! What a compromised relay has lined up for one connection.

use std::collections::BTreeMap;

use mirrornet_common::{Tick, frame::Encoded};

/// The most memory in one outbox. A frame that does not fit is lost, as any faulty relay's may be.
const MAX_BYTES: usize = 32 << 20;
/// What a frame costs besides its bytes.
const OVERHEAD: usize = 256;

#[derive(Debug, Default)]
pub(crate) struct Outbox {
    /// By when they are due, and then by rank.
    frames: BTreeMap<(Tick, i64), Outgoing>,
    pushed: i64,
    bytes: usize,
}

#[derive(Debug)]
pub(crate) struct Outgoing {
    pub bytes: Encoded,
    pub hostile: bool,
}

impl Outbox {
    /// Queues a frame behind the others that are due at the same time.
    pub fn push(&mut self, due: Tick, bytes: Encoded, hostile: bool) {
        self.pushed += 1;
        self.insert((due, self.pushed), Outgoing { bytes, hostile });
    }

    /// Queues a frame ahead of them, which is hostile if there are any.
    pub fn overtake(&mut self, due: Tick, bytes: Encoded) {
        self.pushed += 1;
        let hostile = self.frames.range((due, i64::MIN)..=(due, i64::MAX)).next().is_some();
        self.insert((due, -self.pushed), Outgoing { bytes, hostile });
    }

    pub fn pop(&mut self, now: Tick) -> Option<Outgoing> {
        let frame = self.frames.first_entry().filter(|first| first.key().0 <= now)?.remove();
        self.bytes -= frame.cost();
        Some(frame)
    }

    pub fn next_due(&self) -> Option<Tick> {
        self.frames.first_key_value().map(|((due, _), _)| *due)
    }

    /// Whether any one frame is sure to fit, with its copies.
    pub fn has_room(&self) -> bool {
        self.bytes < MAX_BYTES / 2
    }

    fn insert(&mut self, key: (Tick, i64), frame: Outgoing) {
        if self.bytes + frame.cost() <= MAX_BYTES {
            self.bytes += frame.cost();
            self.frames.insert(key, frame);
        }
    }
}

impl Outgoing {
    fn cost(&self) -> usize {
        self.bytes.head.len() + self.bytes.tail.len() + OVERHEAD
    }
}
