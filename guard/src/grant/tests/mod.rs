//! These are unit tests because a dishonest issuer signs links that the public interface will not.

mod chains;
mod stories;
mod tokens;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use bytes::Bytes;
use mirrornet_common::{
    Content, Digest, Flags, HeaderFields, LaneId, LaneKey, Name, Network, Payload, SecretKey,
    Timestamp,
    guard::{Arrival, Policy, Scope, Scopes, Tier},
};
use tempfile::TempDir;

use super::{Desk, Grant, GrantError, GrantOptions, Terms, chain, token};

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

    fn at(&self) -> (&Network, Timestamp) {
        (&self.network, self.now)
    }

    /// A new one each time, as after a restart.
    fn desk(&self, agent: &str) -> Desk {
        Desk::new(name(agent), &self.state.path().join(agent))
    }

    fn grant(
        &self,
        (from, to): (&str, &str),
        scopes: &[&str],
        options: GrantOptions,
    ) -> Result<Grant, GrantError> {
        self.desk(from).issue(self.at(), &[key(from)], (to, scopes), &options)
    }

    /// What `tools` says when message `number` from `sender` asks for `scope`.
    fn uses(
        &self,
        sender: &str,
        grant: &Grant,
        scope: &str,
        number: u64,
    ) -> Result<(), GrantError> {
        let message = arrival(sender, number, grant.attach("do it"));
        self.desk("tools").authorize(self.at(), (message, Tier::Internal), scope)
    }

    /// Signs any terms with `signer`'s key.
    fn forge(&self, parent: Option<&Grant>, terms: &Terms, signer: &str) -> Bytes {
        let parent = parent.map(|parent| &parent.token[..]);
        token::write(self.network.id, parent, terms, &key(signer)).unwrap()
    }

    fn read(&self, token: Bytes) -> Result<Grant, GrantError> {
        chain::verify(&self.network, token, self.now)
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

fn terms(issuer: &str, grantee: &str, list: &str) -> Terms {
    let issuer = name(issuer);
    let grantee = name(grantee);
    Terms { issuer, grantee, scopes: scopes(list), until: NOW + MINUTE, steps: 5, depth: 7 }
}

fn arrival(from: &str, number: u64, payload: Payload) -> Arrival {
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
    Arrival {
        header: fields.encode(),
        number,
        digest: Digest([7; 32]),
        agreed: Vec::new(),
        dissented: Vec::new(),
        late: false,
        content: Content::from(payload),
    }
}
