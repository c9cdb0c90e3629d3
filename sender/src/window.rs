//! How much of one home's mail a relay has left unanswered.
//!
//! Homes share relays while an agent moves. Each has a window of its own at such a relay, so that
//! one home's backlog never takes the room of another.

/// The most rounds, and bytes of their bodies, that a relay may leave unanswered before it is
/// sent no more. They fill a 100 ms path at 160 MB/s, and hold no memory of their own.
const WINDOW_ROUNDS: usize = 1024;
const WINDOW_BYTES: usize = 16 << 20;
/// Further room that only small rounds may use, so that they wait for no large one to be stored.
const SMALL_ROUND_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Window {
    rounds: usize,
    bytes: usize,
}

impl Window {
    /// The relay has been sent a round with `bytes` of body.
    pub(crate) fn occupy(&mut self, bytes: usize) {
        self.rounds += 1;
        self.bytes += bytes;
    }

    /// That round's answer has come, or is no longer waited for.
    pub(crate) fn vacate(&mut self, bytes: usize) {
        self.rounds -= 1;
        self.bytes -= bytes;
    }

    pub(crate) fn has_room_for_small(self) -> bool {
        self.rounds < WINDOW_ROUNDS && self.bytes < WINDOW_BYTES + SMALL_ROUND_BYTES
    }

    pub(crate) fn has_room_for_large(self) -> bool {
        self.rounds < WINDOW_ROUNDS && self.bytes < WINDOW_BYTES
    }
}
