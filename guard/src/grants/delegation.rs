//! One agent's delegation to another, of which a grant is a chain, and the limits on it.

use std::{collections::BTreeSet, time::Duration};

use mirrornet_common::{Name, Timestamp, policy::Scope};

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
