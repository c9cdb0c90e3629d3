//! How far something is trusted.

use std::{fmt, str::FromStr};

/// How far an agent, a source or a message is trusted. Tiers compare from least to most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Tier {
    /// Anyone's words, such as a web page or a stranger's request.
    Untrusted,
    /// An agent that reads such words, and can do nothing else.
    Sandboxed,
    /// An agent that reads only what the network gives it. It is the tier of one that declares
    /// none.
    #[default]
    Internal,
    /// An agent that acts on the world.
    Privileged,
    /// An agent that directs the others.
    Supervisor,
}

impl Tier {
    /// Every tier, from the lowest to the highest.
    pub const ALL: [Self; 5] =
        [Self::Untrusted, Self::Sandboxed, Self::Internal, Self::Privileged, Self::Supervisor];

    /// The word that a topology has for it.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Untrusted => "untrusted",
            Self::Sandboxed => "sandboxed",
            Self::Internal => "internal",
            Self::Privileged => "privileged",
            Self::Supervisor => "supervisor",
        }
    }
}

/// A tier's number is its place in [`Tier::ALL`]. One that this release does not know is untrusted.
pub fn tier_from_wire(number: u8) -> Tier {
    Tier::ALL.get(usize::from(number)).copied().unwrap_or(Tier::Untrusted)
}

impl FromStr for Tier {
    type Err = TierError;

    fn from_str(text: &str) -> Result<Self, TierError> {
        let tier = Self::ALL.into_iter().find(|tier| tier.as_str() == text);
        tier.ok_or_else(|| TierError(crate::secret::excerpt(text)))
    }
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Text that is not the name of a [`Tier`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a tier: use untrusted, sandboxed, internal, privileged or supervisor")]
pub struct TierError(String);
