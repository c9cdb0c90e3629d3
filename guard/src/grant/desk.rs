//! One agent's dealings in grants.

use std::path::Path;

use bytes::Bytes;
use mirrornet_common::{
    Name, Network, SecretKey, Timestamp,
    guard::{Arrival, Scope, Tier},
};

use super::{Grant, GrantError, GrantOptions, Id, chain, ledger::Ledger, token_in};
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
        let (sender, mut about) = (&message.header.lane.sender, scope.to_string());
        let decided = match token {
            None if network.policy.scopes(sender).holds.contains(&scope) => Ok(()),
            None => Err(GrantError::NotAllowed(format!(
                "{sender} does not hold {scope}, and sent no grant"
            ))),
            Some(token) => chain::verify(network, token, now).and_then(|grant| {
                about = format!("{scope} under {}", grant.id());
                admits(&grant, sender, &scope)?;
                self.ledger.spend(&grant, &step_of(&message, &scope), now)
            }),
        };
        let (verdict, reason) = match &decided {
            Ok(()) => ("allow", about),
            Err(error) => ("deny", format!("{about}: {error}")),
        };
        let (id, to) = (message.id(), message.header.to.clone());
        let message = Candidate::new(id, to, message.content.payload, tier);
        self.audit.write(Record::of(verdict, &message).because("grant", &reason));
        decided
    }

    pub fn revoke(&self, id: &str, now: Timestamp) -> Result<(), GrantError> {
        let mut bytes = Id::default();
        hex::decode_to_slice(id.trim(), &mut bytes)
            .map_err(|_| GrantError::argument("a grant's id is 32 hex digits"))?;
        self.ledger.revoke(&bytes, now)?;
        self.note_revocation(hex::encode(bytes), &self.name);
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

    fn note_revocation(&self, id: String, by: &Name) {
        self.audit.write(Record::bare("revoke", id).because("grant", &format!("by {by}")));
    }
}

fn admits(grant: &Grant, sender: &Name, scope: &Scope) -> Result<(), GrantError> {
    if grant.grantee() != sender {
        let (grantee, user) = (grant.grantee().clone(), sender.clone());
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
    let hash = hash.update(&message.digest.0).update(named.as_bytes()).finalize();
    std::array::from_fn(|at| hash.as_bytes()[at])
}
