//! End-to-end protection, which holds however many relays are compromised.
//!
//! An [`Identity`] signs and seals what its agent sends, and checks what comes back. Everything
//! that it adds to a round is in the header, so a witness's vote carries the whole proof and a
//! sealed body is exactly as long as a plain one.

mod identity;
mod permit;
mod receipt;
mod round;
mod seal;

use std::{fmt, time::Duration};

pub use self::{
    identity::{Identity, is_usable, key_id},
    permit::Permit,
    round::{Flaw, LaneSeal, Openers, SEAL, SIGNATURE},
    seal::Opener,
};

/// What protects a message besides the vote.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protection {
    /// Nothing: integrity rests on an honest majority of relays.
    Quorum,
    /// The sender's signature.
    Signed,
    /// A signature, and encryption to the receiver.
    #[default]
    Sealed,
}

impl Protection {
    /// The number that stands for it in a header.
    pub fn suite(self) -> u8 {
        match self {
            Self::Quorum => 0,
            Self::Signed => 1,
            Self::Sealed => 2,
        }
    }

    pub fn of_suite(suite: u8) -> Option<Self> {
        [Self::Quorum, Self::Signed, Self::Sealed].into_iter().find(|mode| mode.suite() == suite)
    }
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

impl Cloak {
    /// The most that `padding` can be set to.
    pub const MAX_PADDING: u32 = 256 << 10;
    /// The class of every body that is too long for the others. A sender's fullest round fits it.
    pub const TOP_CLASS: usize = 258 << 10;
    /// The most that `jitter` and `cover` can be set to, which is well within a send's timeout.
    pub const MAX_DELAY: Duration = Duration::from_secs(5);

    /// The length that a body of `len` bytes is padded to.
    pub fn class_of(&self, len: usize) -> usize {
        let smallest = self.padding as usize;
        if smallest == 0 {
            return len;
        }
        let class = smallest * len.div_ceil(smallest).next_power_of_two();
        if class <= Self::MAX_PADDING as usize { class } else { len.max(Self::TOP_CLASS) }
    }
}
