//! One sender's messages at a consumer: those that wait their turn, and how many are being handled.

use std::collections::VecDeque;

use mirrornet_common::{MessageId, Tick};
use mirrornet_receiver::Message;

use super::Handling;

/// No more of a sender's messages start while those that are being handled have this many bytes.
const RUNNING_BYTES: usize = 64 << 20;

#[derive(Debug, Default)]
pub(super) struct Queue {
    /// Those that come again, each with the time from which it may. They go first.
    again: VecDeque<(Tick, Message)>,
    new: VecDeque<Message>,
    running: usize,
    running_plain: usize,
    running_bytes: usize,
    /// How many dead letters are being stored.
    storing: usize,
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        !self.has_waiting() && self.running == 0 && self.storing == 0
    }

    pub fn has_waiting(&self) -> bool {
        !self.again.is_empty() || !self.new.is_empty()
    }

    /// Whether a message could start, if it were the next.
    pub fn has_room_for(&self, message: &Message, handling: Handling) -> bool {
        let must_be_alone = handling == Handling::Ordered && message.reply_to().is_none();
        self.storing == 0
            && (handling == Handling::Manual || self.running_bytes < RUNNING_BYTES)
            && !(must_be_alone && self.running_plain > 0)
    }

    /// From when the next message can start, if it waits for nothing but the time.
    pub fn ready_at(&self, handling: Handling) -> Option<Tick> {
        let again = self.again.front().map(|(from, message)| (*from, message));
        let (from, next) = again.or(self.new.front().map(|message| (Tick::ZERO, message)))?;
        self.has_room_for(next, handling).then_some(from)
    }

    pub fn push(&mut self, message: Message) {
        self.new.push_back(message);
    }

    pub fn put_back(&mut self, from: Tick, message: Message) {
        self.again.push_back((from, message));
    }

    pub fn put_first(&mut self, from: Tick, message: Message) {
        self.again.push_front((from, message));
    }

    pub fn pop(&mut self) -> Option<Message> {
        self.again.pop_front().map(|(_, message)| message).or_else(|| self.new.pop_front())
    }

    /// Takes out a message that was put back.
    pub fn withdraw(&mut self, copy: &MessageId) {
        self.again.retain(|(_, message)| message.copy_id() != *copy);
    }

    pub fn add_running(&mut self, message: &Message) {
        self.running += 1;
        self.running_plain += usize::from(message.reply_to().is_none());
        self.running_bytes += message.payload().bytes().len();
    }

    pub fn remove_running(&mut self, message: &Message) {
        self.running -= 1;
        self.running_plain -= usize::from(message.reply_to().is_none());
        self.running_bytes -= message.payload().bytes().len();
    }

    pub fn begin_storing(&mut self) {
        self.storing += 1;
    }

    pub fn end_storing(&mut self) {
        self.storing -= 1;
    }
}
