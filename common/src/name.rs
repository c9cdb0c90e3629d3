//! Names of agents, relays and inboxes, and the addresses made of them.

use std::{fmt, str::FromStr, sync::Arc};

use crate::{digest::Digest, secret, topic};

/// The name of an agent, a relay or an inbox: 1 to 64 ASCII letters, digits, `_`, `-` or `.`,
/// starting with a letter or a digit. Such a name is inert in a path, a log and a shell.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(Arc<str>);

impl Name {
    /// The longest name, in bytes.
    pub const MAX_LEN: usize = 64;

    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Name {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
        let starts_well = text.starts_with(|c: char| c.is_ascii_alphanumeric());
        if starts_well && text.len() <= Self::MAX_LEN && text.bytes().all(allowed) {
            return Ok(Self(text.into()));
        }
        Err(NameError(secret::excerpt(text)))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl PartialEq<str> for Name {
    fn eq(&self, other: &str) -> bool {
        self.as_str() == other
    }
}

impl PartialEq<&str> for Name {
    fn eq(&self, other: &&str) -> bool {
        self.as_str() == *other
    }
}

impl AsRef<str> for Name {
    fn as_ref(&self) -> &str {
        self.as_str()
    }
}

/// Text that is not a valid [`Name`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct NameError(String);

impl fmt::Display for NameError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = &self.0;
        match text.strip_prefix(topic::PREFIX).and_then(|name| name.parse::<Name>().ok()) {
            Some(name) => write!(
                f,
                "{text:?} is a topic, which only `publish` and `mirror send` take: it has no \
                 replies, and each subscriber reads it in its inbox \"{name}\""
            ),
            None => write!(
                f,
                "{text:?} is not a valid name: use 1 to 64 ASCII letters, digits, '_', '-' or \
                 '.', starting with a letter or a digit"
            ),
        }
    }
}

/// The inbox in which an agent keeps its own dead letters.
pub const DEAD_LETTERS: &str = "dead-letters";
/// With 32 hexadecimal digits, the inbox at which an address's consumers announce themselves.
pub const ANNOUNCEMENTS_PREFIX: &str = "consumers.";
/// With 32 hexadecimal digits, the inbox at which the others write to one of them.
pub const CONSUMER_PREFIX: &str = "consumer.";
/// With 32 hexadecimal digits, the inboxes that MIRROR opens for its own use.
const INTERNAL_PREFIXES: [&str; 6] =
    [ANNOUNCEMENTS_PREFIX, CONSUMER_PREFIX, "calls.", "replies.", "status.", "tunnel."];

/// Where a message goes: `agent`, or `agent/inbox`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    /// The recipient.
    pub agent: Name,
    /// One of its inboxes, or `None` for the default one.
    pub inbox: Option<Name>,
}

/// What MIRROR's own crates need of an [`Address`], and users do not.
pub trait AddressExt {
    /// Where `agent` keeps its dead letters.
    fn dead_letters(agent: Name) -> Self;

    /// Whether it is some agent's inbox for dead letters.
    fn is_dead_letters(&self) -> bool;

    /// Whether it is an inbox for the signals among some agent's consumers.
    fn is_for_signals(&self) -> bool;

    /// Whether it is an inbox that MIRROR opens for its own use, and that people are not shown.
    fn is_internal(&self) -> bool;

    /// Where its consumers announce themselves. Each of them subscribes there.
    fn announcements(&self) -> Self;

    /// A file name that no other address has, even where file names ignore letter case.
    fn file_name(&self) -> String;
}

impl AddressExt for Address {
    fn dead_letters(agent: Name) -> Self {
        Self { agent, inbox: Some(Name(DEAD_LETTERS.into())) }
    }

    fn is_dead_letters(&self) -> bool {
        self.inbox.as_ref().is_some_and(|inbox| *inbox == DEAD_LETTERS)
    }

    fn is_for_signals(&self) -> bool {
        has_id_after(self, &[ANNOUNCEMENTS_PREFIX, CONSUMER_PREFIX])
    }

    fn is_internal(&self) -> bool {
        has_id_after(self, &INTERNAL_PREFIXES)
    }

    fn announcements(&self) -> Self {
        let hash = Digest::of(self.inbox.as_ref().map_or("", Name::as_str).as_bytes());
        let inbox = Name(format!("{ANNOUNCEMENTS_PREFIX}{hash:.32}").into());
        Self { agent: self.agent.clone(), inbox: Some(inbox) }
    }

    fn file_name(&self) -> String {
        let text = self.to_string();
        let plain = text.to_ascii_lowercase().replace('/', "@");
        format!("{plain}-{:.16}", Digest::of(text.as_bytes()))
    }
}

fn has_id_after(address: &Address, prefixes: &[&str]) -> bool {
    let inbox = address.inbox.as_ref().map_or("", Name::as_str);
    let id = prefixes.iter().find_map(|prefix| inbox.strip_prefix(prefix));
    id.is_some_and(|id| id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

impl From<Name> for Address {
    fn from(agent: Name) -> Self {
        Self { agent, inbox: None }
    }
}

impl FromStr for Address {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        Ok(match text.split_once('/') {
            Some((agent, inbox)) => Self { agent: agent.parse()?, inbox: Some(inbox.parse()?) },
            None => text.parse::<Name>()?.into(),
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.inbox {
            Some(inbox) => write!(f, "{}/{inbox}", self.agent),
            None => write!(f, "{}", self.agent),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_could_escape_a_path_or_a_log_are_refused() {
        let long = "a".repeat(65);
        for bad in ["", "..", ".a", "-a", "a/b", "a b", "a\n", "a\x1b[2J", "é", "a*", &long] {
            assert!(bad.parse::<Name>().is_err(), "{bad:?}");
        }
        assert_eq!("eu-1.Relay_2".parse::<Name>().unwrap(), "eu-1.Relay_2");
    }

    #[test]
    fn an_address_has_at_most_one_inbox() {
        for good in ["bob", "bob/jobs"] {
            assert_eq!(good.parse::<Address>().unwrap().to_string(), good);
        }
        for bad in ["bob/", "/jobs", "bob/a/b"] {
            assert!(bad.parse::<Address>().is_err(), "{bad:?}");
        }
    }
}
