//! Scoped delegation: one agent lends another some of what it may do.
//!
//! A grant travels as a `token`, which is a `chain` of signed links. Whoever acts on one works out
//! afresh what it allows, and keeps steps and revocations in its `ledger`.

mod chain;
mod desk;
mod error;
mod ledger;
mod token;

#[cfg(test)]
mod tests;

use std::{
    collections::BTreeSet,
    fmt,
    time::{Duration, SystemTime},
};

use base64::{Engine, prelude::BASE64_URL_SAFE};
use bytes::Bytes;
use mirrornet_common::{
    Name, Payload, Timestamp,
    guard::{MAX_GRANT_TOKEN, Scope},
};

pub use self::{desk::Desk, error::GrantError};

/// The most times that a grant can be passed on. Each costs a verifier two signatures.
const MAX_DEPTH: u32 = 7;
const MAX_STEPS: u32 = 10_000;
const MAX_TTL: Duration = Duration::from_secs(30 * 86_400);

/// A grant whose signatures have been verified, with what it allowed at that moment.
///
/// `Display` gives its token. That is no secret, since only its grantee can use it.
#[derive(Clone)]
pub struct Grant {
    token: Bytes,
    /// From the first issuer's link to this one. There is at least one.
    links: Vec<Held>,
}

/// One link of a chain, cut down to what those before it allow.
#[derive(Clone, Debug)]
struct Held {
    id: Id,
    terms: Terms,
}

type Id = [u8; 16];

/// What one link says.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Terms {
    issuer: Name,
    grantee: Name,
    scopes: BTreeSet<Scope>,
    until: Timestamp,
    steps: u32,
    depth: u32,
}

impl Grant {
    /// 32 hex digits, by which it is revoked and audited.
    pub fn id(&self) -> String {
        hex::encode(self.last().id)
    }

    /// The agent that gave it to its grantee.
    pub fn issuer(&self) -> &Name {
        &self.last().terms.issuer
    }

    pub fn grantee(&self) -> &Name {
        &self.last().terms.grantee
    }

    /// What it allows, in order. That may be less than was asked for.
    pub fn scopes(&self) -> Vec<&str> {
        self.last().terms.scopes.iter().map(Scope::as_str).collect()
    }

    pub fn expires_at(&self) -> SystemTime {
        self.last().terms.until.into()
    }

    /// How many steps it allows in all, used or not.
    pub fn steps(&self) -> u32 {
        self.last().terms.steps
    }

    /// How many more times it can be passed on.
    pub fn depth(&self) -> u32 {
        self.last().terms.depth
    }

    /// Puts the grant on a payload: to hand it to its grantee, or for the grantee to use it. No
    /// forward or reply carries it further.
    pub fn attach(&self, payload: impl Into<Payload>) -> Payload {
        payload.into().with_grant_token(self.token.clone()).expect("a verified token fits")
    }

    fn last(&self) -> &Held {
        self.links.last().expect("a chain has a link")
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&BASE64_URL_SAFE.encode(&self.token))
    }
}

impl fmt::Debug for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Grant").field(&self.id()).field(&self.last().terms).finish()
    }
}

/// The token in a grant's written form, which may have been wrapped or saved with a mark.
fn token_in(text: &str) -> Result<Bytes, GrantError> {
    let letters = text.trim_start_matches('\u{feff}').bytes().filter(|c| !c.is_ascii_whitespace());
    let letters: Vec<u8> = letters.take(2 * MAX_GRANT_TOKEN).collect();
    let token = BASE64_URL_SAFE.decode(letters);
    token.map(Bytes::from).map_err(|_| GrantError::invalid("it is not a whole token"))
}

/// The limits of a new grant.
#[derive(Clone, Debug)]
#[must_use]
pub struct GrantOptions {
    ttl: Duration,
    steps: u32,
    depth: u32,
    under: Option<Grant>,
}

impl Default for GrantOptions {
    fn default() -> Self {
        Self { ttl: Duration::from_secs(600), steps: 10, depth: 0, under: None }
    }
}

impl GrantOptions {
    /// How long it lasts, up to 30 days. The default is 10 minutes.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl, ..self }
    }

    /// How many times each agent that acts on it will do so, up to 10,000. The default is 10.
    pub fn steps(self, steps: u32) -> Self {
        Self { steps, ..self }
    }

    /// How many times it can be passed on, up to 7. The default is 0.
    pub fn depth(self, depth: u32) -> Self {
        Self { depth, ..self }
    }

    /// Passes on part of a grant that the issuer was given, in place of scopes of its own. Every
    /// limit is cut down to that grant's.
    pub fn under(self, grant: &Grant) -> Self {
        Self { under: Some(grant.clone()), ..self }
    }
}
