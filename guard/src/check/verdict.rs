//! What a check is shown, and what it answers.

use mirrornet_common::{Address, MessageId, Name, Payload, labels::Tier};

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
    tier: Tier,
}

impl Candidate {
    pub(super) fn of(message: &Incoming) -> Self {
        let arrival = message.arrival();
        let payload = arrival.payload().clone();
        Self { id: arrival.id(), to: arrival.to().clone(), payload, tier: message.tier() }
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
    pub fn payload(&self) -> &Payload {
        &self.payload
    }

    /// Its effective tier.
    pub fn tier(&self) -> Tier {
        self.tier
    }
}
