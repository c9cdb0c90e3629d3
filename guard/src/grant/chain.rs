//! What a chain of links allows. Issuers are not trusted to have narrowed anything: each link is
//! cut down here, to the one before it and to the topology in force.

use std::{collections::BTreeSet, time::Duration};

use bytes::Bytes;
use mirrornet_common::{
    Name, Network, SecretKey, Timestamp,
    guard::{MAX_GRANT_TOKEN, Scope},
};

use super::{Grant, GrantError, GrantOptions, MAX_DEPTH, MAX_STEPS, MAX_TTL, Terms, token};

/// How far an issuer's clock may be ahead, and a verifier's may step back.
pub(super) const SKEW: Duration = Duration::from_secs(3600);

/// Verifies a token. Steps and revocations are the ledger's part.
pub(super) fn verify(network: &Network, token: Bytes, now: Timestamp) -> Result<Grant, GrantError> {
    let mut links = token::read(network, &token)?;
    for at in 0..links.len() {
        let parent = at.checked_sub(1).map(|parent| &links[parent].terms);
        links[at].terms = narrow(network, parent, links[at].terms.clone())?;
    }
    if links[0].terms.until > now + MAX_TTL + SKEW {
        return Err(GrantError::invalid("it lasts more than 30 days"));
    }
    let grant = Grant { token, links };
    if grant.last().terms.until <= now {
        return Err(GrantError::Expired(grant.expires_at()));
    }
    Ok(grant)
}

pub(super) fn issue(
    network: &Network,
    (issuer, keys): (&Name, &[SecretKey]),
    (grantee, scopes): (Name, BTreeSet<Scope>),
    options: &GrantOptions,
    now: Timestamp,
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
        under.as_ref().map(|under| verify(network, under.token.clone(), now)).transpose()?;
    let asked = Terms { issuer: issuer.clone(), grantee, scopes, until: now + ttl, steps, depth };
    let terms = narrow(network, parent.as_ref().map(|parent| &parent.last().terms), asked)?;
    if terms.scopes.is_empty() {
        let source = if parent.is_some() { "grant" } else { "`holds`" };
        return Err(GrantError::NotAllowed(format!(
            "none of those scopes is both in {issuer}'s {source} and in {}'s `may_hold`",
            terms.grantee
        )));
    }
    let listed = network.keys.get(issuer);
    let key = keys.iter().find(|key| listed.is_some_and(|listed| listed.contains(&key.public())));
    let key = key.ok_or_else(|| {
        GrantError::NotAllowed(format!("the topology lists no key that {issuer} can sign with"))
    })?;
    let token = token::write(network.id, parent.as_ref().map(|p| &p.token[..]), &terms, key)?;
    if token.len() > MAX_GRANT_TOKEN {
        return Err(GrantError::argument("the token would pass 8 KiB: grant fewer scopes"));
    }
    verify(network, token, now)
}

/// The part of `link` that its issuer has to give, and its grantee may hold.
fn narrow(network: &Network, parent: Option<&Terms>, mut link: Terms) -> Result<Terms, GrantError> {
    let held = match parent {
        None => {
            link.steps = link.steps.min(MAX_STEPS);
            link.depth = link.depth.min(MAX_DEPTH);
            &network.policy.scopes(&link.issuer).holds
        }
        Some(parent) if parent.grantee != link.issuer => {
            let grantee = parent.grantee.clone();
            return Err(GrantError::NotGrantee { grantee, user: link.issuer });
        }
        Some(Terms { depth: 0, grantee, .. }) => {
            let why = format!("{grantee} may not pass its grant on, whose depth is 0");
            return Err(GrantError::NotAllowed(why));
        }
        Some(parent) => {
            link.until = link.until.min(parent.until);
            link.steps = link.steps.min(parent.steps);
            link.depth = link.depth.min(parent.depth - 1);
            &parent.scopes
        }
    };
    let grantee = network.policy.scopes(&link.grantee);
    link.scopes.retain(|scope| held.contains(scope) && grantee.can_be_granted(scope));
    Ok(link)
}
