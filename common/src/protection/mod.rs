//! End-to-end protection, which holds however many relays are compromised.

use std::{fmt, time::Duration};

/// What protects a message besides the vote.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protection {
    /// Nothing: integrity rests on an honest majority of relays.
    #[default]
    Quorum,
    /// The sender's signature.
    Signed,
    /// A signature, and encryption to the receiver.
    Sealed,
}

impl fmt::Display for Protection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Quorum => "quorum",
            Self::Signed => "signed",
            Self::Sealed => "sealed",
        })
    }
}

/// What a `sealed` network does to hide sizes and timing from its relays. The default is nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cloak {
    /// The smallest size class of a body, or 0 for no padding. Each class is twice the last.
    pub padding: u32,
    /// The longest that a round is held back, at random.
    pub jitter: Duration,
    /// The time between an open lane's rounds, which are empty when it has nothing to send.
    pub cover: Option<Duration>,
}
