//! The messages that have expired with no receipt since the relay last logged that.

use std::collections::BTreeMap;

use mirrornet_common::{Address, Header, Name};

/// The most mailboxes that are named at a time. The messages of further ones are only counted.
const MAX_NAMED: usize = 10;

/// How many messages have expired unread, by mailbox.
#[derive(Debug, Default)]
pub struct Expired {
    named: BTreeMap<(Name, Address), u64>,
    others: u64,
}

impl Expired {
    pub(crate) fn note(&mut self, header: &Header, messages: u64) {
        let mailbox = (header.lane.sender.clone(), header.to.clone());
        if self.named.len() < MAX_NAMED || self.named.contains_key(&mailbox) {
            *self.named.entry(mailbox).or_default() += messages;
        } else {
            self.others += messages;
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.named.is_empty()
    }

    pub(crate) fn log(&self) {
        let noun = |messages| if messages == 1 { "message" } else { "messages" };
        for ((from, to), &messages) in &self.named {
            tracing::warn!(
                event = "expired_unread",
                messages,
                %from,
                %to,
                "{messages} {} from {from} to {to} expired unread, as far as this relay knows",
                noun(messages)
            );
        }
        if let messages @ 1.. = self.others {
            let noun = noun(messages);
            tracing::warn!(event = "expired_unread", messages, "so did {messages} other {noun}");
        }
    }
}
