//! What identifies a network, a lane, a message and a round.

use std::{fmt, str::FromStr};

use crate::{name::Name, secret};

/// Keeps one network's rounds out of another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NetworkId(pub [u8; 16]);

impl NetworkId {
    /// Derives the id from the name that the topology gives the network.
    pub fn of(name: &str) -> Self {
        let hash = blake3::derive_key("mirror/1 network id", name.as_bytes());
        Self(std::array::from_fn(|at| hash[at]))
    }
}

impl fmt::Display for NetworkId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}

/// Identifies one running sender's messages to one address. It is random and never reused.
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
    /// The id that the sender drew.
    pub id: LaneId,
    /// The agent that sends on the lane.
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
    /// The lane that it was sent on.
    pub lane: LaneKey,
    /// Its place in that lane, counted from 0.
    pub number: u64,
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.lane.sender, self.lane.id, self.number)
    }
}

impl FromStr for MessageId {
    type Err = MessageIdError;

    fn from_str(text: &str) -> Result<Self, MessageIdError> {
        let parse = || {
            let (sender, rest) = text.trim().split_once(':')?;
            let (lane, number) = rest.split_once(':').filter(|(lane, _)| lane.len() == 32)?;
            let id = LaneId(u128::from_str_radix(lane, 16).ok()?);
            Some(LaneKey { id, sender: sender.parse().ok()? }.message(number.parse().ok()?))
        };
        parse().ok_or_else(|| MessageIdError(secret::excerpt(text)))
    }
}

/// Text that is not a [`MessageId`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0:?} is not a message id: that is a sender, 32 hex digits and a number, joined by ':', as \
     `mirror send --json` prints it"
)]
pub struct MessageIdError(String);

/// Identifies a round, which is what relays vote on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RoundId {
    /// The round's first message.
    pub first: MessageId,
    /// Which part of that message the round carries. It is 0 for whole messages.
    pub part: u16,
}
