//! One agent's dealings in grants.

use std::path::Path;

use bytes::Bytes;
use mirrornet_common::{
    Name, Network, SecretKey, Timestamp,
    guard::{Arrival, Scope, Scopes, Tier},
};

use super::{Grant, GrantError, GrantOptions, Id, chain, ledger::Ledger, token, token_in};
use crate::{
    Candidate,
    audit::{Audit, Record},
};

/// Where an agent issues, reads, honours and revokes grants. The last two wait for the disk.
#[derive(Clone, Debug)]
pub struct Desk {
    name: Name,
    pub(super) ledger: Ledger,
    audit: Audit,
}

impl Desk {
    /// It touches no file until it is used.
    pub fn new(name: Name, state: &Path) -> Self {
        Self { name, ledger: Ledger::new(state), audit: Audit::new(state) }
    }

    pub fn issue(
        &self,
        (network, now): (&Network, Timestamp),
        keys: &[SecretKey],
        (to, scopes): (&str, &[impl AsRef<str>]),
        options: &GrantOptions,
    ) -> Result<Grant, GrantError> {
        let to = to.parse().map_err(GrantError::argument)?;
        let scopes =
            scopes.iter().map(|scope| scope.as_ref().parse().map_err(GrantError::argument));
        let scopes = scopes.collect::<Result<_, _>>()?;
        chain::issue(network, (&self.name, keys), (to, scopes), options, now)
    }

    /// Verifies a token as a message carries it.
    pub fn read(
        (network, now): (&Network, Timestamp),
        token: Option<Bytes>,
    ) -> Result<Grant, GrantError> {
        chain::verify(network, token.ok_or(GrantError::Missing)?, now)
    }

    /// Verifies a token in its written form.
    pub fn parse(at: (&Network, Timestamp), text: &str) -> Result<Grant, GrantError> {
        Self::read(at, Some(token_in(text)?))
    }

    /// Decides whether the sender of `message` may use `scope`, and counts the step if so.
    pub fn authorize(
        &self,
        (network, now): (&Network, Timestamp),
        (mut message, tier): (Arrival, Tier),
        scope: &str,
    ) -> Result<(), GrantError> {
        let scope: Scope = scope.parse().map_err(GrantError::argument)?;
        let token = message.content.payload.take_grant_token();
        let sender = message.sender();
        let mut about = scope.to_string();
        let decided = match token {
            None if network.policy.scopes(sender).holds.contains(&scope) => Ok(()),
            None => Err(GrantError::NotAllowed(format!(
                "{sender} does not hold {scope}, and sent no grant"
            ))),
            Some(token) => chain::verify(network, token, now).and_then(|grant| {
                about = format!("{scope} under {}", grant.id());
                admits(&grant, sender, &scope)?;
                // The relays that took the message have vouched for its time.
                let confirmed = now.min(message.header.sent_at);
                self.ledger.spend(&grant, &step_of(&message, &scope), confirmed)
            }),
        };
        let (verdict, reason) = match &decided {
            Ok(()) => ("allow", about),
            Err(error) => ("deny", format!("{about}: {error}")),
        };
        let id = message.id();
        let to = message.header.to.clone();
        let message = Candidate::new(id, to, message.content.payload, tier);
        self.audit.write(Record::of(verdict, &message).because("grant", &reason));
        decided
    }

    /// Refuses a grant from now on. `grant` is its id or its token.
    ///
    /// That stops nothing at any other agent. So it is an error if this agent may be the grant's
    /// issuer or grantee and has never honoured it, though the grant is refused here all the same.
    pub fn revoke(&self, at: (&Network, Timestamp), grant: &str) -> Result<(), GrantError> {
        let (id, may_be_party) = self.identify(at, grant.trim())?;
        let is_honoured_here = self.ledger.revoke(&id)?;
        self.note_revocation(hex::encode(id), &self.name);
        if may_be_party && !is_honoured_here {
            return Err(GrantError::NotHonouredHere(self.name.clone()));
        }
        Ok(())
    }

    /// Revokes a grant at the request of `by`, which must have issued it or one above it.
    pub fn revoke_for(
        &self,
        (network, now): (&Network, Timestamp),
        by: &Name,
        token: Option<Bytes>,
    ) -> Result<(), GrantError> {
        let grant = match Self::read((network, now), token) {
            Err(GrantError::Expired(_)) => return Ok(()),
            grant => grant?,
        };
        if !grant.links.iter().any(|link| link.terms.issuer == *by) {
            let why = format!("{by} issued neither the grant nor one that it was made under");
            return Err(GrantError::NotAllowed(why));
        }
        self.ledger.revoke_for(by, &grant, now)?;
        self.note_revocation(grant.id(), by);
        Ok(())
    }

    /// A grant's id, and whether this agent may have issued it or been given it.
    fn identify(&self, at: (&Network, Timestamp), grant: &str) -> Result<(Id, bool), GrantError> {
        let mut id = Id::default();
        if hex::decode_to_slice(grant, &mut id).is_ok() {
            // An id names nobody, but only an agent with scopes can be in a chain.
            return Ok((id, *at.0.policy.scopes(&self.name) != Scopes::NONE));
        }
        let links = token_in(grant).and_then(|token| token::read(at.0, &token));
        let links = links.map_err(|error| {
            GrantError::argument(format!(
                "give a grant's id of 32 hex digits or its token: {error}"
            ))
        })?;
        let mut parties = links.iter().flat_map(|link| [&link.terms.issuer, &link.terms.grantee]);
        let is_party = parties.any(|party| *party == self.name);
        Ok((links.last().expect("a chain has a link").id, is_party))
    }

    fn note_revocation(&self, id: String, by: &Name) {
        self.audit.write(Record::bare("revoke", id).because("grant", &format!("by {by}")));
    }
}

fn admits(grant: &Grant, sender: &Name, scope: &Scope) -> Result<(), GrantError> {
    if grant.grantee() != sender {
        let grantee = grant.grantee().clone();
        let user = sender.clone();
        return Err(GrantError::NotGrantee { grantee, user });
    }
    if !grant.last().terms.scopes.contains(scope) {
        return Err(GrantError::NotAllowed(format!("the grant does not cover {scope}")));
    }
    Ok(())
}

/// A message that is delivered again is the same step. Its sender chooses its id, so the agreed
/// digest counts too: another message under the same id is another step.
fn step_of(message: &Arrival, scope: &Scope) -> Id {
    let mut hash = blake3::Hasher::new_derive_key("mirror/1 grant step");
    let named = format!("{} {} {scope}", message.id(), message.header.to);
    let digest = message.content.original.as_ref().map_or(message.digest, |first| first.digest);
    let hash = hash.update(&digest.0).update(named.as_bytes()).finalize();
    std::array::from_fn(|at| hash.as_bytes()[at])
}
