//! Where messages wait around screening: for the application, or to be screened again.

use std::collections::{BTreeMap, VecDeque};

use mirrornet_common::Name;

use crate::message::Message;

/// The most messages, and bytes, that are deferred.
const MAX_MESSAGES_OF_ONE_SENDER: usize = 1000;
const MAX_BYTES_OF_ONE_SENDER: usize = 16 << 20;
const MAX_MESSAGES: usize = 16_000;
const MAX_BYTES: usize = 128 << 20;

/// Messages, the oldest first, and the sum of their sizes.
#[derive(Default)]
pub(super) struct MessageQueue {
    messages: VecDeque<Message>,
    bytes: usize,
}

impl MessageQueue {
    pub(super) fn len(&self) -> usize {
        self.messages.len()
    }

    pub(super) fn push_back(&mut self, message: Message) {
        self.bytes += message.size();
        self.messages.push_back(message);
    }

    pub(super) fn push_front(&mut self, message: Message) {
        self.bytes += message.size();
        self.messages.push_front(message);
    }

    pub(super) fn pop(&mut self) -> Option<Message> {
        self.messages.pop_front().inspect(|message| self.bytes -= message.size())
    }

    /// Takes out the messages that `is_wanted` picks, in order.
    pub(super) fn extract(&mut self, is_wanted: fn(&Message) -> bool) -> VecDeque<Message> {
        let (wanted, kept) = self.messages.drain(..).partition(is_wanted);
        self.messages = kept;
        self.bytes = self.messages.iter().map(Message::size).sum();
        wanted
    }

    /// Whether it has reached either limit.
    pub(super) fn is_full(&self, max_messages: usize, max_bytes: usize) -> bool {
        self.messages.len() >= max_messages || self.bytes >= max_bytes
    }
}

/// The messages that the guard could neither deliver nor hold, which are kept to be tried again.
/// Those that do not fit stay with the relays until the inbox is next opened. No queue is empty.
#[derive(Default)]
pub(super) struct Deferred(BTreeMap<Name, MessageQueue>);

impl Deferred {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn senders(&self) -> Vec<Name> {
        self.0.keys().cloned().collect()
    }

    /// Keeps a message unless a limit has been reached, and says whether it did.
    pub(super) fn push(&mut self, mut message: Message) -> bool {
        let messages: usize = self.0.values().map(|queue| queue.messages.len()).sum();
        let bytes: usize = self.0.values().map(|queue| queue.bytes).sum();
        let own = self.0.get(message.sender());
        let is_sender_full =
            own.is_some_and(|own| own.is_full(MAX_MESSAGES_OF_ONE_SENDER, MAX_BYTES_OF_ONE_SENDER));
        if is_sender_full || messages >= MAX_MESSAGES || bytes >= MAX_BYTES {
            return false;
        }
        message.incoming.unshare();
        self.0.entry(message.sender().clone()).or_default().push_back(message);
        true
    }

    /// A sender's oldest message.
    pub(super) fn front(&mut self, sender: &Name) -> Option<&mut Message> {
        self.0.get_mut(sender)?.messages.front_mut()
    }

    pub(super) fn pop(&mut self, sender: &Name) -> Option<Message> {
        let queue = self.0.get_mut(sender)?;
        let message = queue.pop()?;
        if queue.messages.is_empty() {
            self.0.remove(sender);
        }
        Some(message)
    }
}
