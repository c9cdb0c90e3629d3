//! Why a connection or a round was refused.

use std::fmt;

use crate::{Printable, wire::clip};

/// A code for programs and a text for people.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reason {
    /// What kind of refusal it is.
    pub code: Code,
    /// At most 255 bytes from the peer. `Display` escapes it.
    pub text: String,
}

impl Reason {
    /// Clips `text` to the length that a frame allows.
    pub fn new(code: Code, text: impl AsRef<str>) -> Self {
        Self { code, text: clip(text.as_ref()).to_owned() }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Printable(&self.text).fmt(f)
    }
}

/// The kind of a [`Reason`]. An unknown code is a refusal like any other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code(pub u16);

impl Code {
    /// The peer is stopping. This is no refusal.
    pub const SHUTDOWN: Self = Self(1);
    /// The two sides speak different versions of the protocol.
    pub const VERSION: Self = Self(2);
    /// The connection or the round is for another network.
    pub const NETWORK: Self = Self(3);
    /// The relay's topology does not list the agent's key, or no longer does.
    pub const UNLISTED_KEY: Self = Self(4);
    /// The two clocks are more than `max_skew` apart.
    pub const CLOCK: Self = Self(5);
    /// The relay has as many connections as its limits allow, in all or from this agent.
    pub const CONNECTIONS: Self = Self(6);
    /// A frame was malformed or out of place.
    pub const PROTOCOL: Self = Self(7);
    /// The peer has let too much go unread.
    pub const BACKLOG: Self = Self(8);
    /// The agent's card has expired, or does not allow what the agent presents.
    pub const CARD: Self = Self(9);
    /// The peer's topology has expired.
    pub const TOPOLOGY: Self = Self(10);
    /// The round names another agent as its sender.
    pub const NOT_SENDER: Self = Self(16);
    /// The relay's topology does not list the recipient.
    pub const UNKNOWN_AGENT: Self = Self(17);
    /// The round has expired, or its ttl is too long.
    pub const EXPIRY: Self = Self(18);
    /// A different round already has this id.
    pub const CONFLICT: Self = Self(19);
    /// The round has less protection than the relay's topology asks for.
    pub const PROTECTION: Self = Self(20);
    /// The topology does not let this sender write to this recipient.
    pub const NOT_ALLOWED: Self = Self(21);
    /// The round's messages were purged.
    pub const PURGED: Self = Self(22);
    /// The mailbox from this sender to this address has reached its quota.
    pub const MAILBOX_FULL: Self = Self(32);
    /// The sender has used up its share of the relay.
    pub const RELAY_FULL: Self = Self(33);
    /// The sender is over `limits.rate`.
    pub const RATE: Self = Self(34);
    /// The relay cannot write to its disk.
    pub const DISK: Self = Self(35);
    /// The recipient's home is another route set, until one of the two topologies changes.
    pub const NOT_HOME: Self = Self(36);

    /// Whether a round that is refused with this code may be accepted later.
    pub fn is_temporary(self) -> bool {
        (32..64).contains(&self.0)
    }
}
