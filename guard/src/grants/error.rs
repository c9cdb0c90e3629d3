//! Why a grant was not made, believed or honoured.

use std::{path::PathBuf, time::SystemTime};

use mirrornet_common::{Name, Timestamp};

/// Why a grant was not made, believed or honoured. Its text is safe to print, and to send back.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum GrantError {
    /// The caller gave a name, a scope, an id or a limit that cannot be.
    #[error("{0}")]
    BadArgument(String),
    /// No grant was attached to the message.
    #[error("the message carries no grant")]
    Missing,
    /// The token is damaged or forged, or the topology does not back it.
    #[error("the grant is not valid: {0}")]
    Invalid(String),
    /// An agent tried to use or pass on a grant that was given to another.
    #[error("the grant was given to {grantee}, so {user} cannot use it")]
    #[non_exhaustive]
    NotGrantee {
        /// The agent that it was given to.
        grantee: Name,
        /// The agent that tried to use it.
        user: Name,
    },
    /// The scopes, the depth or the agent's place in the chain do not reach that far.
    #[error("{0}")]
    NotAllowed(String),
    /// The grant ended at this time.
    #[error("the grant expired at {}", Timestamp::from(*.0))]
    Expired(SystemTime),
    /// This agent has been told to refuse the grant.
    #[error("the grant, or one that it was made under, has been revoked")]
    Revoked,
    /// This agent has acted on the grant as often as it allows.
    #[error("the grant, or one that it was made under, has no steps left")]
    Spent,
    /// This agent now refuses the grant, but it is not where the grant is used.
    #[error(
        "the grant still works wherever it is honoured: {0} now refuses it, but has never honoured \
         it. Revoke its token as each agent that checks its scopes"
    )]
    NotHonouredHere(Name),
    /// The fault is this agent's own. Nothing is allowed under a grant until it is mended.
    #[error("the record of grants in {path:?} cannot be used: {reason}")]
    #[non_exhaustive]
    State {
        /// The database in the state directory.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
}

impl GrantError {
    pub(super) fn invalid(why: impl ToString) -> Self {
        Self::Invalid(why.to_string())
    }

    pub(super) fn argument(why: impl ToString) -> Self {
        Self::BadArgument(why.to_string())
    }
}
