//! The attacks and forgeries, by name.

use std::{fmt, str::FromStr};

use mirrornet_common::Printable;

use crate::lie::Lie;

/// Defines an enum whose variants each have a name and a description.
macro_rules! named_enum {
    ($(#[$meta:meta])* $type:ident, $kind:literal,
     $($(#[$extra:meta])* $variant:ident $name:literal $about:literal,)*) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum $type {
            $(#[doc = $about] $(#[$extra])* $variant,)*
        }

        impl $type {
            /// Every one, in the order that `--help` lists them.
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$variant),*];

            /// Its name on the command line.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// What it does, in one line.
            pub fn about(self) -> &'static str {
                match self { $(Self::$variant => $about,)* }
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }

        impl FromStr for $type {
            type Err = UnknownName;

            fn from_str(text: &str) -> Result<Self, UnknownName> {
                let unknown = || UnknownName { kind: $kind, text: text.into(), known: &[$($name),*] };
                Self::ALL.into_iter().find(|one| one.name() == text).ok_or_else(unknown)
            }
        }
    };
}

named_enum! {
    /// What a compromised relay does.
    Attack, "attack",
    Tamper "tamper" "rewrites payloads, with matching hashes, the same way at every colluder",
    Split "split" "rewrites payloads differently at each relay",
    Drop "drop" "says that a round is stored, and forwards nothing",
    Delay "delay" "forwards late",
    Withhold "withhold" "votes honestly, and never gives up a body",
    Stall "stall" "accepts connections, and reads nothing",
    Replay "replay" "sends settled rounds again",
    Reorder "reorder" "votes for later rounds first",
    Forge "forge" "invents rounds in an agent's name, future numbers included",
    Stuff "stuff" "votes for a forgery many times, over many connections",
    Lie "lie" "sends false receipts and false refusals",
    Flood "flood" "sends unending votes and bodies for rounds that do not exist",
    Garble "garble" "sends malformed frames",
    Adaptive "adaptive" "changes tactics each round, and strikes when a colluder is a carrier",
    Respell "respell" "rewrites JSON into another spelling of the same value",
    Confirm "confirm" "says that every round was delivered, and forwards nothing",
    Spoil "spoil" "votes honestly, and passes on a false share of a sealed round's key",
    Inflate "inflate" "carries mail honestly, and reports queues, consumers and deliveries that do not exist",
    Conceal "conceal" "carries mail honestly, reports no queues and nobody online, and only pretends to purge",
}

impl Attack {
    /// The lies that it tells at every chance.
    pub(crate) fn lies(self) -> &'static [Lie] {
        match self {
            Self::Tamper => &[Lie::Rewrite],
            Self::Split => &[Lie::Split],
            Self::Drop => &[Lie::Drop],
            Self::Delay => &[Lie::Delay],
            Self::Withhold => &[Lie::Withhold],
            Self::Stall => &[Lie::Stall],
            Self::Replay => &[Lie::Replay],
            Self::Reorder => &[Lie::Reorder],
            Self::Forge => &[Lie::Forge],
            Self::Stuff => &[Lie::Rewrite, Lie::Stuff],
            Self::Lie => &[Lie::FalseAnswer, Lie::ClaimShared],
            Self::Flood => &[Lie::Flood, Lie::EndlessPages],
            Self::Garble => &[Lie::Garble],
            Self::Adaptive => &[Lie::Adapt],
            Self::Respell => &[Lie::Respell],
            Self::Confirm => &[Lie::Confirm],
            Self::Spoil => &[Lie::Spoil],
            Self::Inflate => &[Lie::Inflate],
            Self::Conceal => &[Lie::Conceal],
        }
    }
}

named_enum! {
    /// How a payload is rewritten. One that does not fit a payload gives way to a visible mark.
    #[derive(Default)]
    Forgery, "forgery",
    #[default]
    Auto "auto" "shifts a label, adds to code, or else marks the payload as forged",
    Label "label" "shifts a multiple-choice answer by four places",
    Code "code" "adds a safety_check() function that does nothing",
}

/// A name that is no attack's, or no forgery's.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no {kind} called \"{}\"; choose from {}", Printable(text), known.join(", "))]
pub struct UnknownName {
    kind: &'static str,
    text: String,
    known: &'static [&'static str],
}
