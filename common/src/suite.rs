//! The kinds of protection that a topology can choose, and their numbers in a header.

use std::fmt;

/// The suite of a sealed round whose key depends on the relays' shares. Sealed receipts have suite 2,
/// as do the rounds that release 0.1 sealed by HPKE alone.
pub(crate) const SHARED_SUITE: u8 = 3;

/// What protects a message besides the vote.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protection {
    /// Nothing: integrity rests on an honest majority of relays.
    Quorum = 0,
    /// The sender's signature.
    Signed = 1,
    /// A signature, and encryption to the receiver.
    #[default]
    Sealed = 2,
}

impl Protection {
    /// The lowest suite that gives it.
    pub fn suite(self) -> u8 {
        self as u8
    }

    /// The protection that a suite gives. `None` if it is from a later release.
    pub fn of_suite(suite: u8) -> Option<Self> {
        match suite {
            0 => Some(Self::Quorum),
            1 => Some(Self::Signed),
            2 | SHARED_SUITE => Some(Self::Sealed),
            _ => None,
        }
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
