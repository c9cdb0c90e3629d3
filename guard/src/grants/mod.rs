//! Grants, by which one agent lets another use some of its scopes for a limited time.
//!
//! A `grant` travels as a `token`, which is a `chain` of signed delegations. The [`Authority`] of
//! whichever agent acts on one works out afresh what it allows, and keeps the steps taken and the
//! revocations in its `ledger`.

mod chain;
mod error;
mod grant;
mod ledger;
mod token;

#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, path::Path, time::Duration};

use mirrornet_common::{
    Arrival, Name, Network, SecretKey, Timestamp,
    labels::MAX_GRANT_TOKEN,
    policy::{Scope, Scopes},
};

use self::{
    chain::narrow,
    grant::{Delegation, Id, MAX_DEPTH, MAX_STEPS, MAX_TTL},
    ledger::UseLedger,
};
pub use self::{
    chain::{verify, verify_text},
    error::GrantError,
    grant::{Grant, GrantOptions},
};
use crate::{
    audit::{AuditLog, AuditRecord},
    incoming::Incoming,
};

/// Issues, honours and revokes grants as one agent. Honouring and revoking block on the disk.
#[derive(Clone, Debug)]
pub struct Authority {
    name: Name,
    ledger: UseLedger,
    audit: AuditLog,
}

impl Authority {
    /// Acts as the agent `name`. It touches no file in `state` until it is used.
    pub fn new(name: Name, state: &Path) -> Self {
        Self { name, ledger: UseLedger::new(state), audit: AuditLog::new(state) }
    }

    /// Grants `to` those of `scopes` that this agent has to give and that `to` may hold. It signs
    /// with whichever of `keys` the topology lists for this agent.
    pub fn issue(
        &self,
        network: &Network,
        now: Timestamp,
        keys: &[SecretKey],
        to: &str,
        scopes: &[impl AsRef<str>],
        options: &GrantOptions,
    ) -> Result<Grant, GrantError> {
        let grantee: Name = to.parse().map_err(GrantError::argument)?;
        let scopes = scopes.iter().map(|scope| scope.as_ref().parse::<Scope>());
        let scopes: BTreeSet<_> = scopes.collect::<Result<_, _>>().map_err(GrantError::argument)?;
        let issuer = &self.name;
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
        let key =
            keys.iter().find(|key| listed.is_some_and(|listed| listed.contains(&key.public())));
        let key = key.ok_or_else(|| {
            GrantError::NotAllowed(format!("the topology lists no key that {issuer} can sign with"))
        })?;
        let token =
            token::write(network.id, parent.as_ref().map(|p| &p.token[..]), &delegation, key)?;
        if token.len() > MAX_GRANT_TOKEN {
            return Err(GrantError::argument("the token would pass 8 KiB: grant fewer scopes"));
        }
        verify(network, now, token)
    }

    /// Decides whether the sender of `message` may use `scope`, and counts the step if so.
    pub fn authorize(
        &self,
        network: &Network,
        now: Timestamp,
        message: &Incoming,
        scope: &str,
    ) -> Result<(), GrantError> {
        let scope: Scope = scope.parse().map_err(GrantError::argument)?;
        let arrival = message.arrival();
        let sender = arrival.sender();
        let mut about = scope.to_string();
        let decided = match arrival.grant_token() {
            None if network.policy.scopes(sender).holds.contains(&scope) => Ok(()),
            None => Err(GrantError::NotAllowed(format!(
                "{sender} does not hold {scope}, and sent no grant"
            ))),
            Some(token) => verify(network, now, token.clone()).and_then(|grant| {
                about = format!("{scope} under {}", grant.id());
                ensure_covers(&grant, sender, &scope)?;
                // The relays that took the message have vouched for its time.
                let confirmed = now.min(arrival.header().sent_at);
                self.ledger.spend(&grant, &step_of(arrival, &scope), confirmed)
            }),
        };
        let (verdict, reason) = match &decided {
            Ok(()) => ("allow", about),
            Err(error) => ("deny", format!("{about}: {error}")),
        };
        self.audit.write(AuditRecord::of(verdict, message).because("grant", &reason));
        decided
    }

    /// Refuses a grant from now on. `grant` is its id or its token.
    ///
    /// That stops nothing at any other agent. So it is an error if this agent may be the grant's
    /// issuer or grantee and has never honoured it, though the grant is refused here all the same.
    pub fn revoke(&self, network: &Network, grant: &str) -> Result<(), GrantError> {
        let (id, may_be_party) = self.identify(network, grant.trim())?;
        let is_honoured_here = self.ledger.revoke(&id)?;
        self.note_revocation(hex::encode(id), &self.name);
        if may_be_party && !is_honoured_here {
            return Err(GrantError::NotHonouredHere(self.name.clone()));
        }
        Ok(())
    }

    /// Revokes the grant that came with `message`, whose sender must have issued that grant or one
    /// that it was made under.
    pub fn accept_revocation(
        &self,
        network: &Network,
        now: Timestamp,
        message: &Arrival,
    ) -> Result<(), GrantError> {
        // A clock that is ahead would take a live grant for expired, and leave it unrevoked.
        let now = now.min(message.sent_at());
        let token = message.grant_token().ok_or(GrantError::Missing)?;
        let grant = match verify(network, now, token.clone()) {
            Err(GrantError::Expired(_)) => return Ok(()),
            grant => grant?,
        };
        let by = message.sender();
        if !grant.chain.iter().any(|signed| signed.delegation.issuer == *by) {
            let why = format!("{by} issued neither the grant nor one that it was made under");
            return Err(GrantError::NotAllowed(why));
        }
        self.ledger.revoke_for(by, &grant, now)?;
        self.note_revocation(grant.id(), by);
        Ok(())
    }

    /// A grant's id, and whether this agent may have issued it or been given it.
    fn identify(&self, network: &Network, grant: &str) -> Result<(Id, bool), GrantError> {
        let mut id = Id::default();
        if hex::decode_to_slice(grant, &mut id).is_ok() {
            // An id names nobody, but only an agent with scopes can be in a chain.
            return Ok((id, *network.policy.scopes(&self.name) != Scopes::NONE));
        }
        let chain = token::from_text(grant).and_then(|token| token::read(network, &token));
        let advice = "give a grant's id of 32 hex digits or its token";
        let chain = chain.map_err(|error| GrantError::argument(format!("{advice}: {error}")))?;
        let mut delegations = chain.iter().map(|signed| &signed.delegation);
        let is_party = delegations.any(|it| it.issuer == self.name || it.grantee == self.name);
        Ok((chain[chain.len() - 1].id, is_party))
    }

    fn note_revocation(&self, id: String, by: &Name) {
        self.audit.write(AuditRecord::bare("revoke", id).because("grant", &format!("by {by}")));
    }
}

fn ensure_covers(grant: &Grant, sender: &Name, scope: &Scope) -> Result<(), GrantError> {
    if grant.grantee() != sender {
        let grantee = grant.grantee().clone();
        return Err(GrantError::NotGrantee { grantee, user: sender.clone() });
    }
    if !grant.last().scopes.contains(scope) {
        return Err(GrantError::NotAllowed(format!("the grant does not cover {scope}")));
    }
    Ok(())
}

/// A message that is delivered again is the same step. Its sender chooses its id, so the agreed
/// digest counts too: another message under the same id is another step.
fn step_of(message: &Arrival, scope: &Scope) -> Id {
    let mut hash = blake3::Hasher::new_derive_key("mirror/1 grant step");
    let named = format!("{} {} {scope}", message.id(), message.to());
    let digest = message.first_digest();
    let hash = hash.update(&digest.0).update(named.as_bytes()).finalize();
    std::array::from_fn(|at| hash.as_bytes()[at])
}
