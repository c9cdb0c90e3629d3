//! A verified grant, the delegations that it is a chain of, and the options for making one.

use std::{
    collections::BTreeSet,
    fmt,
    time::{Duration, SystemTime},
};

use base64::{Engine, prelude::BASE64_URL_SAFE};
use bytes::Bytes;
use mirrornet_common::{Name, Payload, Timestamp, labels_mut, policy::Scope};

/// The most times that a grant can be passed on. Each costs a verifier two signatures.
pub(super) const MAX_DEPTH: u32 = 7;
pub(super) const MAX_STEPS: u32 = 10_000;
pub(super) const MAX_TTL: Duration = Duration::from_secs(30 * 86_400);
/// How far an issuer's clock may be ahead, and a verifier's may step back.
pub(super) const MAX_SKEW: Duration = Duration::from_secs(3600);

/// The first half of a hash, which names a delegation or a step.
pub(super) type Id = [u8; 16];

/// What one issuer gives one grantee.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Delegation {
    pub(super) issuer: Name,
    pub(super) grantee: Name,
    pub(super) scopes: BTreeSet<Scope>,
    pub(super) until: Timestamp,
    pub(super) steps: u32,
    pub(super) depth: u32,
}

/// A delegation that was read from a token, where its issuer had signed it.
#[derive(Clone, Debug)]
pub(super) struct SignedDelegation {
    pub(super) id: Id,
    pub(super) delegation: Delegation,
}

/// A grant whose signatures have been verified, with what it allowed at that moment.
///
/// `Display` gives its token. That is no secret, since only its grantee can use it.
#[derive(Clone)]
pub struct Grant {
    pub(super) token: Bytes,
    /// It runs from the first issuer's delegation to the grantee's, and is never empty. Each is cut
    /// down to what those before it allow.
    pub(super) chain: Vec<SignedDelegation>,
}

impl Grant {
    /// 32 hex digits, by which it is revoked and audited.
    pub fn id(&self) -> String {
        hex::encode(self.last_id())
    }

    /// The agent that gave it to its grantee.
    pub fn issuer(&self) -> &Name {
        &self.last().issuer
    }

    /// The only agent that can use it, or pass it on.
    pub fn grantee(&self) -> &Name {
        &self.last().grantee
    }

    /// What it allows, in order. That may be less than was asked for.
    pub fn scopes(&self) -> Vec<&str> {
        self.last().scopes.iter().map(Scope::as_str).collect()
    }

    /// When it stops working, which is no later than any grant that it was made under.
    pub fn expires_at(&self) -> SystemTime {
        self.last().until.into()
    }

    /// How many steps it allows in all, used or not.
    pub fn steps(&self) -> u32 {
        self.last().steps
    }

    /// How many more times it can be passed on.
    pub fn depth(&self) -> u32 {
        self.last().depth
    }

    /// Puts the grant on a payload: to hand it to its grantee, or for the grantee to use it. No
    /// forward or reply carries it further.
    pub fn attach(&self, payload: impl Into<Payload>) -> Payload {
        let mut payload = payload.into();
        labels_mut(&mut payload).attached.grant = Some(self.token.clone());
        payload
    }

    /// The delegation to its grantee.
    pub(super) fn last(&self) -> &Delegation {
        &self.chain[self.chain.len() - 1].delegation
    }

    pub(super) fn last_id(&self) -> Id {
        self.chain[self.chain.len() - 1].id
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&BASE64_URL_SAFE.encode(&self.token))
    }
}

impl fmt::Debug for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Grant").field(&self.id()).field(self.last()).finish()
    }
}

/// The limits of a new grant.
#[derive(Clone, Debug)]
#[must_use]
pub struct GrantOptions {
    pub(super) ttl: Duration,
    pub(super) steps: u32,
    pub(super) depth: u32,
    pub(super) under: Option<Grant>,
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
