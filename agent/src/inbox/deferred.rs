//! The messages that the guard could neither deliver nor hold, which are kept to be tried again.
//! Those that do not fit stay with the relays until the inbox is next opened.

use std::collections::{BTreeMap, VecDeque};

use mirrornet_common::Name;

use crate::message::Message;

const MAX_MESSAGES_OF_ONE_SENDER: usize = 1000;
const MAX_BYTES_OF_ONE_SENDER: usize = 16 << 20;
const MAX_MESSAGES: usize = 16_000;
const MAX_BYTES: usize = 128 << 20;

#[derive(Default)]
pub(super) struct Deferred(BTreeMap<Name, Backlog>);

/// One sender's deferred messages, the oldest first. It is never empty.
#[derive(Default)]
struct Backlog {
    messages: VecDeque<Message>,
    bytes: usize,
}

impl Deferred {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn senders(&self) -> Vec<Name> {
        self.0.keys().cloned().collect()
    }

    /// Keeps a message unless a limit has been reached, and says whether it did.
    pub(super) fn push(&mut self, mut message: Message) -> bool {
        let messages: usize = self.0.values().map(|backlog| backlog.messages.len()).sum();
        let bytes: usize = self.0.values().map(|backlog| backlog.bytes).sum();
        let is_sender_full = self.0.get(message.sender()).is_some_and(|own| {
            own.messages.len() >= MAX_MESSAGES_OF_ONE_SENDER || own.bytes >= MAX_BYTES_OF_ONE_SENDER
        });
        if is_sender_full || messages >= MAX_MESSAGES || bytes >= MAX_BYTES {
            return false;
        }
        message.incoming.unshare();
        let backlog = self.0.entry(message.sender().clone()).or_default();
        backlog.bytes += message.size();
        backlog.messages.push_back(message);
        true
    }

    /// A sender's oldest message.
    pub(super) fn front(&mut self, sender: &Name) -> Option<&mut Message> {
        self.0.get_mut(sender)?.messages.front_mut()
    }

    pub(super) fn pop(&mut self, sender: &Name) -> Option<Message> {
        let backlog = self.0.get_mut(sender)?;
        let message = backlog.messages.pop_front()?;
        backlog.bytes -= message.size();
        if backlog.messages.is_empty() {
            self.0.remove(sender);
        }
        Some(message)
    }
}
