//! What identifies a lane, a message and a round.

use std::fmt;

use bytes::BufMut;

use crate::{
    Malformed, Name,
    wire::{Reader, put_text},
};

/// One running sender's messages to one address. It is random and never reused.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LaneId(pub u128);

impl fmt::Display for LaneId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl fmt::Debug for LaneId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A lane with its sender, so that no agent can reach into another's lane by copying its id.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LaneKey {
    pub id: LaneId,
    pub sender: Name,
}

impl LaneKey {
    /// The id of this lane's message `number`.
    pub fn message(&self, number: u64) -> MessageId {
        MessageId { lane: self.clone(), number }
    }
}

/// A message's identity, written `sender:lane:number`. A message that comes again keeps it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MessageId {
    #[doc(hidden)]
    pub lane: LaneKey,
    #[doc(hidden)]
    pub number: u64,
}

impl MessageId {
    /// Writes it as message headers and stored records have it.
    #[doc(hidden)]
    pub fn put(&self, out: &mut impl BufMut) {
        out.put_u128(self.lane.id.0);
        out.put_u64(self.number);
        put_text(out, self.lane.sender.as_str());
    }

    #[doc(hidden)]
    pub fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let id = LaneId(reader.u128()?);
        let number = reader.u64()?;
        Ok(LaneKey { id, sender: reader.name()? }.message(number))
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.lane.sender, self.lane.id, self.number)
    }
}

/// What relays vote on: a round's first message, and which part of it the round is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RoundId {
    pub first: MessageId,
    pub part: u16,
}
