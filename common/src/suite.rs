//! The kinds of protection that a topology can choose, and their numbers in a header.

use std::fmt;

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
    /// The number that stands for it in a header.
    pub fn suite(self) -> u8 {
        self as u8
    }

    /// The protection with this number. `None` if it is from a later release.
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
