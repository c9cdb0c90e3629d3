//! What the guard adds to a message.

use std::sync::Arc;

use bytes::Bytes;
use mirrornet_common::{
    Content, Network, Payload,
    guard::{Arrival, Finding, Tier},
    protection::Permit,
};

use super::{Headers, Message, Origin};

impl Message {
    /// Its effective tier: the lowest of its sender's in this agent's topology, and its
    /// [`sources`](Payload::sources)'.
    pub fn tier(&self) -> Tier {
        self.payload.tier_under(self.ceiling)
    }

    /// What checks had against it. For a released message, that includes why it was held.
    pub fn flags(&self) -> &[Finding] {
        self.headers.as_ref().map_or(&[], |headers| &headers.flags)
    }

    /// Whether it was held in quarantine, and released.
    pub fn was_held(&self) -> bool {
        self.headers.as_ref().is_some_and(|headers| headers.released)
    }
}

#[doc(hidden)]
impl Message {
    pub fn grant_token(&self) -> Option<&Bytes> {
        self.headers.as_ref()?.grant.as_ref()
    }

    /// What a reply to it must show the relays.
    pub fn permit(&self) -> Option<&Permit> {
        self.headers.as_ref()?.permit.as_deref()
    }

    /// Whether this agent matched it to a request of its own.
    pub fn was_asked_for(&self) -> bool {
        self.headers.as_ref().is_some_and(|headers| headers.asked)
    }

    /// Works out its effective tier under `network`.
    pub fn rate(&mut self, network: &Network) -> Tier {
        self.ceiling = self.payload.rate(&self.sender().clone(), network);
        self.ceiling
    }

    pub fn flagged(self, flags: Vec<Finding>) -> Self {
        if flags.is_empty() { self } else { self.marked(|headers| headers.flags = flags) }
    }

    pub fn released(self) -> Self {
        self.marked(|headers| headers.released = true)
    }

    pub fn asked_for(self) -> Self {
        self.marked(|headers| headers.asked = true)
    }

    pub fn arrival(&self) -> Arrival {
        let Origin { header, digest, agreed, dissented, late } = &*self.origin;
        let Headers { reply_to, in_reply_to, error, permit, grant, original, .. } =
            self.headers.as_deref().cloned().unwrap_or_default();
        let granted = grant.and_then(|token| self.payload.clone().with_grant_token(token));
        let payload = granted.unwrap_or_else(|| self.payload.clone());
        Arrival {
            header: header.clone(),
            number: self.number,
            digest: *digest,
            agreed: agreed.clone(),
            dissented: dissented.clone(),
            late: *late,
            content: Content { payload, reply_to, in_reply_to, error, permit, original },
        }
    }

    pub fn of(arrival: Arrival) -> Self {
        let Arrival { header, number, digest, agreed, dissented, late, content } = arrival;
        Self::new(number, content, Arc::new(Origin { header, digest, agreed, dissented, late }))
    }

    fn marked(mut self, change: impl FnOnce(&mut Headers)) -> Self {
        change(self.headers.get_or_insert_default());
        self
    }
}

impl AsRef<Payload> for Message {
    fn as_ref(&self) -> &Payload {
        &self.payload
    }
}

/// Sending a received message on is a forward, which keeps its kind, context and sources.
impl From<&Message> for Payload {
    fn from(message: &Message) -> Self {
        message.payload.clone()
    }
}
