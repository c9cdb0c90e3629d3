//! What an agent and a relay say to each other, over one ordered stream of bytes.

pub mod backlog;
mod codec;
pub mod note;

use std::fmt;

use bytes::Bytes;

pub use self::codec::{DecodeError, Encoded, LENGTH_LEN, MAX_FRAME, frame_len};
use crate::{Name, NetworkId, Printable, Receipt, RoundId, Timestamp, Vote};

/// The version of the protocol that this release speaks.
pub const VERSION: u16 = 1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame {
    /// The first frame in each direction.
    Hello(Hello),
    /// The last frame of a side that refuses or ends a connection.
    Goodbye(Reason),
    /// Agent to relay: answer once all that came before has been handled and answered.
    Ping(u64),
    Pong(u64),
    /// Sender to relay: hold this round, as a carrier if its body is attached.
    Put(Vote),
    /// Relay to sender: the round is synced to disk, or in memory if it is volatile.
    Stored(RoundId),
    /// Relay to sender: the round is not held.
    Refused(RoundId, Reason),
    /// Receiver to relay: send every vote for this inbox, from the start. A `consumer` takes the
    /// place of its own earlier subscription, on whichever connection that was.
    Subscribe {
        inbox: Option<Name>,
        consumer: u128,
    },
    Unsubscribe {
        inbox: Option<Name>,
    },
    /// Relay to receiver: how its subscription stands, whenever that changes.
    Subscription {
        inbox: Option<Name>,
        standing: Standing,
    },
    /// Receiver to relay: this many more bytes of bodies may come without being fetched.
    Credit {
        inbox: Option<Name>,
        bytes: u32,
    },
    /// Relay to receiver.
    Vote(Vote),
    /// Receiver to relay: send this vote again with its body.
    Fetch(RoundId),
    /// Receiver to relay, and from there to the sender.
    Receipt(Receipt),
    /// A frame from a later release that is safe to skip.
    Ignorable {
        kind: u8,
        payload: Bytes,
    },
}

/// How each side introduces itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hello {
    pub network: NetworkId,
    pub clock: Timestamp,
    /// One bit for each optional feature, such as [`note::INTRODUCES`]. Unknown ones are ignored.
    pub capabilities: u64,
    pub max_message: u64,
    pub mailbox_rounds: u64,
    pub mailbox_bytes: u64,
    /// The release that is speaking, for people to read.
    pub software: String,
}

/// A subscription as one relay sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It is fed, and it is the only one.
    Alone,
    /// It is fed, and so is another consumer.
    Shared,
    /// It is not fed: the same consumer has subscribed on a newer connection.
    Replaced,
    /// It is not fed: there are too many subscriptions.
    Refused,
}

/// Why a connection or a round was refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reason {
    pub code: Code,
    /// At most 255 bytes from the peer, for people to read. `Display` escapes it.
    pub text: String,
}

impl Reason {
    pub fn new(code: Code, text: impl AsRef<str>) -> Self {
        Self { code, text: crate::wire::clip(text.as_ref()).to_owned() }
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
    pub const VERSION: Self = Self(2);
    pub const NETWORK: Self = Self(3);
    pub const UNLISTED_KEY: Self = Self(4);
    pub const CLOCK: Self = Self(5);
    pub const CONNECTIONS: Self = Self(6);
    pub const PROTOCOL: Self = Self(7);
    /// The peer has let too much go unread.
    pub const BACKLOG: Self = Self(8);
    /// The agent's card has expired, or does not allow what the agent presents.
    pub const CARD: Self = Self(9);
    /// The peer's topology has expired.
    pub const TOPOLOGY: Self = Self(10);
    pub const NOT_SENDER: Self = Self(16);
    pub const UNKNOWN_AGENT: Self = Self(17);
    pub const EXPIRY: Self = Self(18);
    /// A different round already has this id.
    pub const CONFLICT: Self = Self(19);
    /// The round has less protection than the relay's topology asks for.
    pub const PROTECTION: Self = Self(20);
    /// The topology does not let this sender write to this recipient.
    pub const NOT_ALLOWED: Self = Self(21);
    pub const MAILBOX_FULL: Self = Self(32);
    pub const RELAY_FULL: Self = Self(33);
    pub const RATE: Self = Self(34);
    pub const DISK: Self = Self(35);
    /// The recipient's home is another route set, until one of the two topologies changes.
    pub const NOT_HOME: Self = Self(36);

    /// Whether a round refused for this may be taken later.
    pub fn is_passing(self) -> bool {
        (32..64).contains(&self.0)
    }
}
