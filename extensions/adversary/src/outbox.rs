//! What a compromised relay has yet to send on one connection.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use mirrornet_common::{Tick, frame::Encoded};

use crate::lie::Lie;

/// The most memory in one outbox. A frame that does not fit is lost, as any faulty relay's may be.
const MAX_BYTES: usize = 32 << 20;
/// What a frame costs besides its bytes.
const OVERHEAD: usize = 256;

#[derive(Debug)]
pub(crate) struct Outbox {
    /// By when they are due, and then by rank.
    frames: BTreeMap<(Tick, i64), QueuedFrame>,
    pushed: i64,
    bytes: usize,
    /// The frames in all the outboxes of its coalition.
    queued: Arc<AtomicUsize>,
}

#[derive(Debug)]
pub(crate) struct QueuedFrame {
    pub bytes: Encoded,
    /// The lie that it is counted as when it leaves, if it is one.
    pub lie: Option<Lie>,
}

impl Outbox {
    pub(crate) fn new(queued: Arc<AtomicUsize>) -> Self {
        Self { frames: BTreeMap::new(), pushed: 0, bytes: 0, queued }
    }

    /// Queues a frame behind the others that are due at the same time.
    pub(crate) fn push(&mut self, due: Tick, bytes: Encoded, lie: Option<Lie>) {
        self.pushed += 1;
        self.insert((due, self.pushed), QueuedFrame { bytes, lie });
    }

    /// Queues a frame ahead of them, which is a lie if there are any.
    pub(crate) fn overtake(&mut self, due: Tick, bytes: Encoded) {
        self.pushed += 1;
        let lie = self.frames.range((due, i64::MIN)..=(due, i64::MAX)).next().map(|_| Lie::Reorder);
        self.insert((due, -self.pushed), QueuedFrame { bytes, lie });
    }

    pub(crate) fn pop(&mut self, now: Tick) -> Option<QueuedFrame> {
        let frame = self.frames.first_entry().filter(|first| first.key().0 <= now)?.remove();
        self.bytes -= frame.cost();
        self.queued.fetch_sub(1, Relaxed);
        Some(frame)
    }

    pub(crate) fn next_due(&self) -> Option<Tick> {
        self.frames.first_key_value().map(|((due, _), _)| *due)
    }

    /// Whether any one frame is sure to fit, with its copies.
    pub(crate) fn has_room(&self) -> bool {
        self.bytes < MAX_BYTES / 2
    }

    fn insert(&mut self, key: (Tick, i64), frame: QueuedFrame) {
        if self.bytes + frame.cost() <= MAX_BYTES {
            self.bytes += frame.cost();
            self.queued.fetch_add(1, Relaxed);
            self.frames.insert(key, frame);
        }
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        self.queued.fetch_sub(self.frames.len(), Relaxed);
    }
}

impl QueuedFrame {
    fn cost(&self) -> usize {
        self.bytes.head.len() + self.bytes.tail.len() + OVERHEAD
    }
}
