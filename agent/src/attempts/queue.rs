//! One sender's messages at a consumer: those that wait their turn, and how many are being handled.

use std::collections::VecDeque;

use mirrornet_common::{MessageId, Tick};

use crate::message::{Message, MessageExt};

/// No more of a sender's messages start while those that are being handled have this many bytes.
const RUNNING_BYTES: usize = 64 << 20;
/// Nor while this many are, counting the requests whose replies have yet to be stored.
const MAX_RUNNING: usize = 65_536;

/// How a consumer takes its messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handling {
    /// It settles each when it likes, and nothing is known of how long it works on one.
    Manual,
    /// It reports the end of each attempt. Messages start in order, and run side by side.
    Concurrent,
    /// The same, but one sender's plain messages run one at a time.
    Ordered,
}

#[derive(Debug, Default)]
pub(super) struct SenderQueue {
    /// Those that come again, each with the time from which it may. They go first.
    pub again: VecDeque<(Tick, Message)>,
    pub new: VecDeque<Message>,
    running: usize,
    running_plain: usize,
    running_bytes: usize,
    /// How many dead letters are being stored.
    pub storing: usize,
}

impl SenderQueue {
    pub(super) fn is_empty(&self) -> bool {
        !self.has_waiting() && self.running == 0 && self.storing == 0
    }

    pub(super) fn has_waiting(&self) -> bool {
        !self.again.is_empty() || !self.new.is_empty()
    }

    /// Whether a message could start, if it were the next.
    pub(super) fn has_room_for(&self, message: &Message, handling: Handling) -> bool {
        let must_be_alone = handling == Handling::Ordered && message.reply_to().is_none();
        self.storing == 0
            && (handling == Handling::Manual
                || (self.running_bytes < RUNNING_BYTES && self.running < MAX_RUNNING))
            && !(must_be_alone && self.running_plain > 0)
    }

    /// From when the next message can start, if it waits for nothing but the time.
    pub(super) fn ready_at(&self, handling: Handling) -> Option<Tick> {
        let again = self.again.front().map(|(from, message)| (*from, message));
        let (from, next) = again.or(self.new.front().map(|message| (Tick::ZERO, message)))?;
        self.has_room_for(next, handling).then_some(from)
    }

    pub(super) fn pop(&mut self) -> Option<Message> {
        self.again.pop_front().map(|(_, message)| message).or_else(|| self.new.pop_front())
    }

    /// Takes out a message that was put back.
    pub(super) fn withdraw(&mut self, copy: &MessageId) {
        self.again.retain(|(_, message)| message.arrival().copy_id() != *copy);
    }

    pub(super) fn add_running(&mut self, message: &Message) {
        self.running += 1;
        self.running_plain += usize::from(message.reply_to().is_none());
        self.running_bytes += message.size();
    }

    pub(super) fn remove_running(&mut self, message: &Message) {
        self.running -= 1;
        self.running_plain -= usize::from(message.reply_to().is_none());
        self.running_bytes -= message.size();
    }
}
