//! Grants: no damage makes a token say something else, and no issuer lends more than it has.

#![cfg_attr(not(test), no_main)]

use std::{
    collections::BTreeSet,
    sync::{Arc, LazyLock},
    time::Duration,
};

use biscuit_auth::{
    Algorithm, Biscuit, BlockBuilder, KeyPair, PrivateKey, UnverifiedBiscuit,
    builder::{Fact, Term, bytes, fact, int, string},
};
use mirrornet_common::{
    Digest, Name, Network, SecretKey, Timestamp,
    policy::{Policy, Scope, Scopes},
};
use mirrornet_guard::grants::{Grant, GrantError, verify, verify_text};

const NOW: Timestamp = Timestamp(1_800_000_000_000);
/// Each agent, with what it holds and what it may hold.
const AGENTS: [(&str, &str, &str); 3] = [
    ("boss", "read,mail,pay", ""),
    ("aide", "", "read,mail,delete"),
    ("temp", "", "read,mail,pay"),
];

static NETWORK: LazyLock<Network> = LazyLock::new(network);
/// The one signed grant among the seeds.
static SIGNED: LazyLock<Grant> =
    LazyLock::new(|| read(include_bytes!("../seeds/grants/token")).unwrap());

#[cfg(not(test))]
libfuzzer_sys::fuzz_target!(|data: &[u8]| check(data));

pub(crate) fn check(data: &[u8]) {
    unchanged_or_refused(read(data));
    let Ok(text) = str::from_utf8(data) else { return };
    unchanged_or_refused(verify_text(&NETWORK, NOW, text));
    // Mutation alone gets past no signature, so text is also taken as delegations to sign.
    let chain: Vec<_> = text.lines().take(9).map_while(Delegation::parse).collect();
    if let Some(Ok(grant)) = sign(&chain).map(|token| read(&token)) {
        within_each_delegation(&grant, &chain);
    }
}

fn read(token: &[u8]) -> Result<Grant, GrantError> {
    verify(&NETWORK, NOW, token.to_vec().into())
}

fn unchanged_or_refused(result: Result<Grant, GrantError>) {
    match result {
        // It shows the id and all that the grant allows.
        Ok(grant) => assert_eq!(format!("{grant:?}"), format!("{:?}", *SIGNED)),
        Err(error) => assert!(!error.to_string().contains(char::is_control), "{error:?}"),
    }
}

fn within_each_delegation(grant: &Grant, chain: &[Delegation]) {
    let allowed: BTreeSet<Scope> = grant.scopes().iter().map(|it| it.parse().unwrap()).collect();
    let granted = |agent: &str| NETWORK.policy.scopes(&agent.parse().unwrap());
    assert!(allowed.is_subset(&granted(chain[0].issuer).holds));
    assert!(chain.windows(2).all(|pair| pair[0].grantee == pair[1].issuer));
    assert_eq!(grant.grantee().as_str(), chain[chain.len() - 1].grantee);
    for (passed_on, delegation) in (0..).zip(chain.iter().rev()) {
        assert_eq!(delegation.signer, delegation.issuer);
        assert!(allowed.is_subset(&scopes(delegation.scopes)));
        assert!(allowed.iter().all(|scope| granted(delegation.grantee).can_be_granted(scope)));
        assert!(Timestamp::from(grant.expires_at()).0.cast_signed() <= delegation.until);
        assert!(i64::from(grant.steps()) <= delegation.steps.min(10_000));
        assert!(i64::from(grant.depth()) + passed_on <= delegation.depth.min(7));
    }
    let longest = Duration::from_secs(30 * 86_400 + 3600);
    let until = Timestamp::from(grant.expires_at());
    assert!(NOW < until && until <= NOW + longest);
    assert_eq!(verify_text(&NETWORK, NOW, &grant.to_string()).unwrap().id(), grant.id());
}

/// A line of the form `SIGNER ISSUER GRANTEE SCOPE,... MILLISECONDS STEPS DEPTH`.
struct Delegation<'a> {
    signer: &'a str,
    issuer: &'a str,
    grantee: &'a str,
    scopes: &'a str,
    until: i64,
    steps: i64,
    depth: i64,
}

impl<'a> Delegation<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let mut words = line.split(' ');
        Some(Self {
            signer: words.next()?,
            issuer: words.next()?,
            grantee: words.next()?,
            scopes: words.next()?,
            until: NOW.0.cast_signed().saturating_add(words.next()?.parse().ok()?),
            steps: words.next()?.parse().ok()?,
            depth: words.next()?.parse().ok()?,
        })
    }

    fn fact(&self) -> Fact {
        let terms = [
            int(1),
            bytes(&NETWORK.id.0),
            bytes(&[0; 16]),
            string(self.issuer),
            string(self.grantee),
            Term::Array(self.scopes.split(',').map(string).collect()),
            int(self.until),
            int(self.steps),
            int(self.depth),
            Term::Null,
        ];
        fact("mirror_grant", &terms)
    }

    fn key(&self) -> PrivateKey {
        PrivateKey::from_bytes(key(self.signer).seed(), Algorithm::Ed25519).unwrap()
    }
}

fn sign(chain: &[Delegation]) -> Option<Vec<u8>> {
    let (first, rest) = chain.split_first()?;
    let root = Biscuit::builder().fact(first.fact()).ok()?.build(&KeyPair::from(&first.key()));
    let mut token = UnverifiedBiscuit::from(root.ok()?.to_vec().ok()?).ok()?;
    for delegation in rest {
        let block = BlockBuilder::new().fact(delegation.fact()).ok()?;
        let block =
            token.third_party_request().ok()?.create_block(&delegation.key(), block).ok()?;
        token = token.append_third_party(&block.serialize().ok()?).ok()?;
    }
    token.to_vec().ok()
}

fn network() -> Network {
    let mut network = Network::numbered("example", 3, &["tools"]).unwrap();
    let mut policy = Policy::default();
    for (agent, holds, may_hold) in AGENTS {
        let name: Name = agent.parse().unwrap();
        let granted = Scopes { holds: scopes(holds), may_hold: scopes(may_hold) };
        policy.insert_scopes(name.clone(), granted);
        Arc::make_mut(&mut network.agents).insert(name.clone());
        Arc::make_mut(&mut network.keys).insert(name, key(agent).public().into());
    }
    network.policy = Arc::new(policy);
    network
}

fn scopes(list: &str) -> BTreeSet<Scope> {
    list.split(',').filter_map(|scope| scope.parse().ok()).collect()
}

fn key(agent: &str) -> SecretKey {
    SecretKey::from_seed(Digest::of(agent.as_bytes()).0)
}
