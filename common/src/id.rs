//! What identifies a lane, a message and a round.

use std::fmt;

use crate::Name;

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
