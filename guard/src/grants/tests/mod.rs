//! These are unit tests because a dishonest issuer signs what the public interface will not.

mod chains;
mod stories;
mod tokens;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use bytes::Bytes;
use mirrornet_common::{
    Arrival, Content, Digest, Envelope, Flags, HeaderFields, LaneId, LaneKey, Name, Network,
    Payload, SecretKey, Timestamp,
    policy::{Policy, Scope, Scopes},
};
use tempfile::TempDir;

use super::{
    Authority, Grant, GrantError, GrantOptions, chain, grant::Delegation, ledger::UseLedger, token,
};
use crate::incoming::Incoming;

const NOW: Timestamp = Timestamp(1_800_000_000_000);
const MINUTE: Duration = Duration::from_secs(60);

/// A network, and the state of the agent `tools`, which acts on grants.
struct World {
    network: Network,
    now: Timestamp,
    state: TempDir,
}

impl World {
    fn new() -> Self {
        Self::of(&[
            ("boss", scopes("read mail pay"), scopes("")),
            ("aide", scopes(""), scopes("read mail delete")),
            ("temp", scopes(""), scopes("read mail pay")),
            ("thief", scopes(""), scopes("read mail pay")),
        ])
    }

    /// Each agent comes with what it holds and what it may hold.
    fn of(agents: &[(&str, BTreeSet<Scope>, BTreeSet<Scope>)]) -> Self {
        let mut network = Network::numbered("example", 3, &["tools"]).unwrap();
        let mut policy = Policy::default();
        for (agent, holds, may_hold) in agents.iter().cloned() {
            policy.insert_scopes(name(agent), Scopes { holds, may_hold });
            Arc::make_mut(&mut network.agents).insert(name(agent));
            Arc::make_mut(&mut network.keys).insert(name(agent), key(agent).public().into());
        }
        network.policy = Arc::new(policy);
        Self { network, now: NOW, state: tempfile::tempdir().unwrap() }
    }

    fn parse(&self, text: &str) -> Result<Grant, GrantError> {
        chain::verify_text(&self.network, self.now, text)
    }

    /// What `tools` says when a message asks for `scope`.
    fn authorize(&self, message: Arrival, scope: &str) -> Result<(), GrantError> {
        self.authority("tools").authorize(&self.network, self.now, &Incoming::new(message), scope)
    }

    /// A new one each time, as after a restart.
    fn authority(&self, agent: &str) -> Authority {
        Authority::new(name(agent), &self.state.path().join(agent))
    }

    fn grant(
        &self,
        (from, to): (&str, &str),
        scopes: &[&str],
        options: GrantOptions,
    ) -> Result<Grant, GrantError> {
        self.authority(from).issue(&self.network, self.now, &[key(from)], to, scopes, &options)
    }

    /// What `tools` says when message `number` from `sender` asks for `scope`.
    fn uses(
        &self,
        sender: &str,
        grant: &Grant,
        scope: &str,
        number: u64,
    ) -> Result<(), GrantError> {
        self.authorize(arrival(sender, number, grant.attach("do it")), scope)
    }

    /// Signs any delegation with `signer`'s key.
    fn forge(&self, parent: Option<&Grant>, delegation: &Delegation, signer: &str) -> Bytes {
        let parent = parent.map(|parent| &parent.token[..]);
        token::write(self.network.id, parent, delegation, &key(signer)).unwrap()
    }

    fn read(&self, token: Bytes) -> Result<Grant, GrantError> {
        chain::verify(&self.network, self.now, token)
    }
}

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

fn scopes(list: &str) -> BTreeSet<Scope> {
    list.split_whitespace().map(|scope| scope.parse().unwrap()).collect()
}

fn key(agent: &str) -> SecretKey {
    SecretKey::from_seed(*blake3::hash(agent.as_bytes()).as_bytes())
}

fn options() -> GrantOptions {
    GrantOptions::default()
}

fn delegation(issuer: &str, grantee: &str, list: &str) -> Delegation {
    let issuer = name(issuer);
    let grantee = name(grantee);
    Delegation { issuer, grantee, scopes: scopes(list), until: NOW + MINUTE, steps: 5, depth: 7 }
}

fn arrival(from: &str, number: u64, payload: Payload) -> Arrival {
    arrival_with(from, number, payload.into(), Digest([7; 32]))
}

fn arrival_with(from: &str, number: u64, content: Content, digest: Digest) -> Arrival {
    let fields = HeaderFields {
        flags: Flags::default(),
        suite: 0,
        key_id: 0,
        network: mirrornet_common::NetworkId::of("example"),
        lane: LaneKey { id: LaneId(1), sender: name(from) },
        to: "tools".parse().unwrap(),
        first: number,
        count: 1,
        part: 0,
        parts: 1,
        body_len: 0,
        sent_at: NOW,
        expires_at: NOW + MINUTE,
        after: None,
        extensions: Vec::new(),
    };
    let envelope = Envelope {
        header: fields.encode(),
        digest,
        agreed: vec![name("r1"), name("r3")],
        dissented: vec![name("r2")],
        late: false,
    };
    Arrival::new(number, content, envelope.into())
}
