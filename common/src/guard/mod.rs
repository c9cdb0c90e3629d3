//! The guard's vocabulary: what a topology declares about agents, and what a message says about
//! itself. The `guard` crate acts on it.

mod arrival;
mod labels;
mod policy;
mod provenance;
mod scope;
mod tier;

pub(crate) use self::labels::Labels;
pub use self::{
    arrival::{Arrival, Finding},
    labels::{Context, Kind, KindError, MAX_GRANT_TOKEN},
    policy::{Contract, Policy, QuarantineRules, Rules},
    provenance::{MAX_SOURCES, Source},
    scope::{Scope, ScopeError, Scopes},
    tier::{Tier, TierError},
};
