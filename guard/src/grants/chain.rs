//! What a chain of delegations allows. Issuers are not trusted to have narrowed anything: each
//! delegation is cut down here, to the one before it and to the topology in force.

use std::{collections::BTreeSet, time::Duration};

use bytes::Bytes;
use mirrornet_common::{
    Name, Network, SecretKey, Timestamp, labels::MAX_GRANT_TOKEN, policy::Scope,
};

use super::{
    delegation::{Delegation, MAX_DEPTH, MAX_SKEW, MAX_STEPS, MAX_TTL},
    error::GrantError,
    grant::{Grant, GrantOptions},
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

/// Signs a new delegation with whichever of `keys` the topology lists for `issuer`.
pub(super) fn issue(
    network: &Network,
    now: Timestamp,
    issuer: &Name,
    keys: &[SecretKey],
    grantee: Name,
    scopes: BTreeSet<Scope>,
    options: &GrantOptions,
) -> Result<Grant, GrantError> {
    let &GrantOptions { ttl, steps, depth, ref under } = options;
    let fault = if !network.agents.contains(&grantee) {
        Some(format!("the topology has no agent named {grantee}"))
    } else if scopes.is_empty() {
        Some("a grant needs at least one scope".into())
    } else if !(Duration::from_millis(1)..=MAX_TTL).contains(&ttl) {
        Some("a grant lasts from 1 ms to 30 days".into())
    } else if !(1..=MAX_STEPS).contains(&steps) {
        Some(format!("a grant has from 1 to {MAX_STEPS} steps"))
    } else {
        (depth > MAX_DEPTH).then(|| format!("a grant's depth is at most {MAX_DEPTH}"))
    };
    if let Some(fault) = fault {
        return Err(GrantError::BadArgument(fault));
    }
    let parent =
        under.as_ref().map(|under| verify(network, now, under.token.clone())).transpose()?;
    let asked =
        Delegation { issuer: issuer.clone(), grantee, scopes, until: now + ttl, steps, depth };
    let delegation = narrow(network, parent.as_ref().map(Grant::last), asked)?;
    if delegation.scopes.is_empty() {
        let source = if parent.is_some() { "grant" } else { "`holds`" };
        return Err(GrantError::NotAllowed(format!(
            "none of those scopes is both in {issuer}'s {source} and in {}'s `may_hold`",
            delegation.grantee
        )));
    }
    let listed = network.keys.get(issuer);
    let key = keys.iter().find(|key| listed.is_some_and(|listed| listed.contains(&key.public())));
    let key = key.ok_or_else(|| {
        GrantError::NotAllowed(format!("the topology lists no key that {issuer} can sign with"))
    })?;
    let token = token::write(network.id, parent.as_ref().map(|p| &p.token[..]), &delegation, key)?;
    if token.len() > MAX_GRANT_TOKEN {
        return Err(GrantError::argument("the token would pass 8 KiB: grant fewer scopes"));
    }
    verify(network, now, token)
}

/// The part of `asked` that its issuer has to give, and its grantee may hold.
fn narrow(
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
