//! What an agent may do, as a topology and a grant name it.

use std::{borrow::Borrow, collections::BTreeSet, fmt, str::FromStr};

/// The name of a permission, such as `search` or `mail:send`: 1 to 64 ASCII letters, digits, `_`,
/// `-`, `.`, `:` or `/`. It means what the application makes it mean, and matches only itself.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Scope(String);

impl Scope {
    /// The name as it was written.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Scope {
    type Err = ScopeError;

    fn from_str(text: &str) -> Result<Self, ScopeError> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.:/".contains(&byte);
        if (1..=64).contains(&text.len()) && text.bytes().all(allowed) {
            return Ok(Self(text.into()));
        }
        Err(ScopeError(crate::secret::excerpt(text)))
    }
}

impl Borrow<str> for Scope {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Text that is not a scope.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0:?} is not a scope: use 1 to 64 ASCII letters, digits, '_', '-', '.', ':' or '/', \
     with no wildcards"
)]
pub struct ScopeError(String);

/// The scopes in one `[[agent]]` entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scopes {
    /// Its own, which it can use and grant.
    pub holds: BTreeSet<Scope>,
    /// Those that it can be granted besides.
    pub may_hold: BTreeSet<Scope>,
}

impl Scopes {
    /// The scopes of an agent that lists none.
    pub const NONE: Self = Self { holds: BTreeSet::new(), may_hold: BTreeSet::new() };

    /// Whether a grant can give the agent this scope.
    pub fn can_be_granted(&self, scope: &Scope) -> bool {
        self.holds.contains(scope) || self.may_hold.contains(scope)
    }
}
