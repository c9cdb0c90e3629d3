//! The queue in which screened and released messages wait for the application.

use std::{collections::VecDeque, mem};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::message::Message;

/// Screening pauses when this many messages, or bytes, are waiting.
const MAX_MESSAGES: usize = 64;
const MAX_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(super) struct ReadyQueue {
    waiting: Mutex<Waiting>,
    taken: Notify,
}

#[derive(Default)]
struct Waiting {
    messages: VecDeque<Message>,
    bytes: usize,
}

impl ReadyQueue {
    /// Waits until the queue is under its limits.
    pub(super) async fn room(&self) {
        loop {
            let taken = self.taken.notified();
            if self.has_room() {
                return;
            }
            taken.await;
        }
    }

    pub(super) fn push_back(&self, message: Message) {
        let mut waiting = self.waiting.lock();
        waiting.bytes += message.size();
        waiting.messages.push_back(message);
    }

    pub(super) fn push_front(&self, message: Message) {
        let mut waiting = self.waiting.lock();
        waiting.bytes += message.size();
        waiting.messages.push_front(message);
    }

    pub(super) fn pop(&self) -> Option<Message> {
        let mut waiting = self.waiting.lock();
        let message = waiting.messages.pop_front()?;
        waiting.bytes -= message.size();
        self.taken.notify_waiters();
        Some(message)
    }

    /// Takes out the messages that `is_wanted` picks, in order.
    pub(super) fn extract(&self, is_wanted: fn(&Message) -> bool) -> VecDeque<Message> {
        let mut waiting = self.waiting.lock();
        let (wanted, kept): (VecDeque<_>, VecDeque<_>) =
            mem::take(&mut waiting.messages).into_iter().partition(is_wanted);
        waiting.bytes = kept.iter().map(Message::size).sum();
        waiting.messages = kept;
        self.taken.notify_waiters();
        wanted
    }

    fn has_room(&self) -> bool {
        let waiting = self.waiting.lock();
        waiting.messages.len() < MAX_MESSAGES && waiting.bytes < MAX_BYTES
    }
}
