//! What a check is shown, and what it answers.

use mirrornet_common::{
    Address, Format, Headers, IdempotencyKey, MessageId, Name, Payload, labels::Tier,
};

use crate::incoming::Incoming;

/// What a check makes of a message. The first 255 bytes of a reason are kept, and never logged.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Deliver it.
    Pass,
    /// Deliver it, with this reason among its flags.
    Flag(String),
    /// Keep it in quarantine until someone releases or discards it.
    Hold(String),
    /// Drop it, and tell its sender this reason.
    Reject(String),
}

/// A message that has passed its agent's other rules and is not delivered yet.
#[derive(Clone, Debug)]
pub struct Candidate {
    id: MessageId,
    to: Address,
    payload: Payload,
    /// Whether the payload is an array of a stream's latest chunks.
    pub(super) is_json_stream: bool,
    headers: Headers,
    key: Option<IdempotencyKey>,
    tier: Tier,
}

impl Candidate {
    pub(super) fn of(message: &Incoming) -> Self {
        let arrival = message.arrival();
        let joined = message.joined();
        Self {
            id: arrival.id(),
            to: arrival.to().clone(),
            is_json_stream: joined.is_some() && arrival.payload().format() == Format::Json,
            payload: joined.unwrap_or_else(|| arrival.payload().clone()),
            headers: arrival.headers().clone(),
            key: arrival.key().cloned(),
            tier: message.tier(),
        }
    }

    /// The id that the application will see, and that names it in the quarantine.
    pub fn id(&self) -> &MessageId {
        &self.id
    }

    /// The agent that sent it.
    pub fn sender(&self) -> &Name {
        &self.id.lane.sender
    }

    /// The address that it was sent to.
    pub fn to(&self) -> &Address {
        &self.to
    }

    /// Its payload and labels, which may be hostile.
    ///
    /// A stream's chunk comes joined to those before it: text and bytes after the last 4 KiB, and
    /// JSON at the end of an array of the values that fit 16 KiB.
    pub fn payload(&self) -> &Payload {
        &self.payload
    }

    /// The headers that its sender gave it.
    pub fn headers(&self) -> &Headers {
        &self.headers
    }

    /// The idempotency key that its sender gave it.
    pub fn idempotency_key(&self) -> Option<&IdempotencyKey> {
        self.key.as_ref()
    }

    /// Its effective tier.
    pub fn tier(&self) -> Tier {
        self.tier
    }
}
