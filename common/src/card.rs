//! What a topology says of an agent's software, and what the agent says of it.

use std::{collections::BTreeSet, time::SystemTime};

use crate::{printable::Printable, time::Timestamp, wire::Malformed};

/// What the topology says that an agent runs and can do.
///
/// Relays compare it with what the agent presents. That is the agent's own word: a card keeps out
/// the wrong build, and does not keep out someone who has the agent's key and lies.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Card {
    /// The version that the agent must present.
    pub version: Option<String>,
    /// The digest that the agent must present, such as `sha256:` and hex digits, in lower case.
    pub artifact: Option<String>,
    /// What the agent can do. It may present fewer, and no others.
    pub capabilities: BTreeSet<String>,
    /// When relays stop admitting the agent.
    pub expires: Option<SystemTime>,
}

/// What an agent says of its own software when it connects. Relays compare it with its [`Card`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SoftwareClaim {
    /// The version that it runs.
    pub version: Option<String>,
    /// The digest of its build: a hash's name, a colon and hex digits.
    pub artifact: Option<String>,
    /// What it says that it can do.
    pub capabilities: BTreeSet<String>,
}

impl SoftwareClaim {
    /// The most bytes in a version, and in an artifact's digest.
    pub const MAX_TEXT: usize = 160;
    /// The most bytes in one capability.
    pub const MAX_CAPABILITY: usize = 64;
    /// The most capabilities, so that the longest claim fits one small frame.
    pub const MAX_CAPABILITIES: usize = 48;

    /// Refuses a claim with a part that is over its limit, and puts the digest in lower case.
    pub fn checked(self) -> Result<Self, Malformed> {
        let fits = |text: &String, most| {
            (1..=most).contains(&text.len()) && !text.chars().any(char::is_control)
        };
        let is_digest = |text: &String| {
            text.split_once(':').is_some_and(|(hash, digits)| {
                let named = hash.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
                let hex = digits.bytes().all(|byte| byte.is_ascii_hexdigit());
                named && hex && !hash.is_empty() && !digits.is_empty()
            })
        };
        if !self.version.iter().all(|version| fits(version, Self::MAX_TEXT)) {
            return Err(Malformed("a version is 1 to 160 bytes, with no control character"));
        }
        if !self.artifact.iter().all(|digest| fits(digest, Self::MAX_TEXT) && is_digest(digest)) {
            return Err(Malformed(
                "an artifact is a hash's name, a colon and hex digits, as in \"sha256:9f86d0\", \
                 in at most 160 bytes",
            ));
        }
        if self.capabilities.len() > Self::MAX_CAPABILITIES {
            return Err(Malformed("there can be at most 48 capabilities"));
        }
        if !self.capabilities.iter().all(|capability| fits(capability, Self::MAX_CAPABILITY)) {
            return Err(Malformed("a capability is 1 to 64 bytes, with no control character"));
        }
        Ok(Self { artifact: self.artifact.map(|digest| digest.to_ascii_lowercase()), ..self })
    }

    /// The card that asks for this claim.
    pub fn into_card(self, expires: Option<Timestamp>) -> Card {
        let Self { version, artifact, capabilities } = self;
        Card { version, artifact, capabilities, expires: expires.map(SystemTime::from) }
    }

    /// Whether `card` allows this claim at `now`. The error follows "alice's card ".
    pub fn meets(&self, card: &Card, now: Timestamp) -> Result<(), String> {
        if let Some(expired) = card.expires.map(Timestamp::from).filter(|&at| at <= now) {
            return Err(format!("expired at {expired}"));
        }
        for (what, listed, presented) in [
            ("version", &card.version, &self.version),
            ("artifact", &card.artifact, &self.artifact),
        ] {
            if let Some(listed) = listed.as_ref().filter(|_| listed != presented) {
                let presented = presented.as_deref().unwrap_or("none");
                let listed = Printable(listed);
                let presented = Printable(presented);
                return Err(format!("has {what} {listed}, and the agent presents {presented}"));
            }
        }
        match self.capabilities.difference(&card.capabilities).next() {
            Some(extra) => Err(format!("does not list the capability {}", Printable(extra))),
            None => Ok(()),
        }
    }
}
