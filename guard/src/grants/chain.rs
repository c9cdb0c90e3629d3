//! What a chain of delegations allows. Issuers are not trusted to have narrowed anything: each
//! delegation is cut down here, to the one before it and to the topology in force.

use bytes::Bytes;
use mirrornet_common::{Network, Timestamp};

use super::{
    error::GrantError,
    grant::{Delegation, Grant, MAX_DEPTH, MAX_SKEW, MAX_STEPS, MAX_TTL},
    token,
};

/// Verifies a token as a message carries it. That says nothing of its steps or of revocations.
pub fn verify(network: &Network, now: Timestamp, token: Bytes) -> Result<Grant, GrantError> {
    let mut chain = token::read(network, &token)?;
    for at in 0..chain.len() {
        let parent = at.checked_sub(1).map(|parent| &chain[parent].delegation);
        chain[at].delegation = narrow(network, parent, chain[at].delegation.clone())?;
    }
    if chain[0].delegation.until > now + MAX_TTL + MAX_SKEW {
        return Err(GrantError::invalid("it lasts more than 30 days"));
    }
    let grant = Grant { token, chain };
    if grant.last().until <= now {
        return Err(GrantError::Expired(grant.expires_at()));
    }
    Ok(grant)
}

/// Like [`verify`], for a token in its written form.
pub fn verify_text(network: &Network, now: Timestamp, text: &str) -> Result<Grant, GrantError> {
    verify(network, now, token::from_text(text)?)
}

/// The part of `asked` that its issuer has to give, and its grantee may hold.
pub(super) fn narrow(
    network: &Network,
    parent: Option<&Delegation>,
    mut asked: Delegation,
) -> Result<Delegation, GrantError> {
    let held = match parent {
        None => {
            asked.steps = asked.steps.min(MAX_STEPS);
            asked.depth = asked.depth.min(MAX_DEPTH);
            &network.policy.scopes(&asked.issuer).holds
        }
        Some(parent) if parent.grantee != asked.issuer => {
            let grantee = parent.grantee.clone();
            return Err(GrantError::NotGrantee { grantee, user: asked.issuer });
        }
        Some(Delegation { depth: 0, grantee, .. }) => {
            let why = format!("{grantee} may not pass its grant on, whose depth is 0");
            return Err(GrantError::NotAllowed(why));
        }
        Some(parent) => {
            asked.until = asked.until.min(parent.until);
            asked.steps = asked.steps.min(parent.steps);
            asked.depth = asked.depth.min(parent.depth - 1);
            &parent.scopes
        }
    };
    let grantee = network.policy.scopes(&asked.grantee);
    asked.scopes.retain(|scope| held.contains(scope) && grantee.can_be_granted(scope));
    Ok(asked)
}
