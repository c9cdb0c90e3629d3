//! A chain of delegations as a Biscuit token.
//!
//! Each block is one delegation, and holds one fact and nothing else:
//!
//! ```text
//! mirror_grant(1, network, nonce, issuer, grantee, [scope, ...], until, steps, depth, null)
//! ```
//!
//! The first issuer's key is the root key. Each later one is a third-party block that its issuer
//! signs, so holding a token is not enough to extend it. Facts are built from terms and read as
//! terms. No Datalog is parsed or run, so a token's size and length bound the work, with no clock.
//!
//! The `null` makes the library use version 1 signatures. Unlike version 0 they start with a label,
//! so nothing else that an agent signs with its key can pass for one.

use base64::{Engine, prelude::BASE64_URL_SAFE};
use biscuit_auth::{
    Algorithm, Biscuit, BlockBuilder, KeyPair, PrivateKey, UnverifiedBiscuit,
    builder::{Fact, Term, bytes, fact, int, string},
    datalog::SymbolTable,
    format::schema::{self, term::Content},
};
use bytes::Bytes;
use mirrornet_common::{
    Network, NetworkId, PublicKey, SecretKey, Timestamp, labels::MAX_GRANT_TOKEN,
};
use prost::Message;

use super::{
    error::GrantError,
    grant::{Delegation, Id, MAX_DEPTH, SignedDelegation},
};

const FACT: &str = "mirror_grant";
const VERSION: i64 = 1;

/// Signs `delegation` as a token of its own, or as the next after `parent`'s.
pub(super) fn write(
    network: NetworkId,
    parent: Option<&[u8]>,
    delegation: &Delegation,
    key: &SecretKey,
) -> Result<Bytes, GrantError> {
    let signed = || {
        let key = PrivateKey::from_bytes(key.seed(), Algorithm::Ed25519)?;
        let fact = to_fact(network, delegation);
        let Some(parent) = parent else {
            return Biscuit::builder().fact(fact)?.build(&KeyPair::from(&key))?.to_vec();
        };
        let parent = UnverifiedBiscuit::from(parent)?;
        let block = BlockBuilder::new().fact(fact)?;
        let block = parent.third_party_request()?.create_block(&key, block)?;
        parent.append_third_party(&block.serialize()?)?.to_vec()
    };
    signed().map(Bytes::from).map_err(GrantError::invalid)
}

/// The delegations of a token as they were written, each signed by a key that `network` lists
/// for its issuer.
pub(super) fn read(network: &Network, token: &[u8]) -> Result<Vec<SignedDelegation>, GrantError> {
    if token.len() > MAX_GRANT_TOKEN {
        return Err(GrantError::invalid("its token is longer than 8 KiB"));
    }
    let outer = schema::Biscuit::decode(token).map_err(|_| malformed())?;
    if outer.blocks.len() > MAX_DEPTH as usize {
        return Err(GrantError::invalid("it has been passed on too many times"));
    }
    let mut chain: Vec<SignedDelegation> = Vec::new();
    for block in [&outer.authority].into_iter().chain(&outer.blocks) {
        if block.version != Some(1) || ed25519(&block.next_key).is_none() {
            return Err(malformed());
        }
        let (made_on, delegation) = from_block(&block.block).ok_or_else(malformed)?;
        if made_on != network.id {
            return Err(GrantError::invalid("it was made on another network"));
        }
        if !chain.is_empty() {
            let signer = block.external_signature.as_ref().and_then(|by| ed25519(&by.public_key));
            if !keys_of(network, &delegation).any(|&key| Some(key) == signer) {
                return Err(unsigned(&delegation));
            }
        }
        chain.push(SignedDelegation { id: id_of(chain.last(), &block.block), delegation });
    }
    let verifies = |key: &PublicKey| {
        biscuit_auth::PublicKey::from_bytes(&key.0, Algorithm::Ed25519)
            .is_ok_and(|root| Biscuit::from(token, root).is_ok())
    };
    if !keys_of(network, &chain[0].delegation).any(verifies) {
        return Err(unsigned(&chain[0].delegation));
    }
    Ok(chain)
}

/// The token in a grant's written form, which may have been wrapped or saved with a byte-order
/// mark.
pub(super) fn from_text(text: &str) -> Result<Bytes, GrantError> {
    let letters = text.trim_start_matches('\u{feff}').bytes().filter(|c| !c.is_ascii_whitespace());
    let letters: Vec<u8> = letters.take(2 * MAX_GRANT_TOKEN).collect();
    let token = BASE64_URL_SAFE.decode(letters);
    token.map(Bytes::from).map_err(|_| GrantError::invalid("it is not a whole token"))
}

/// It covers only what issuers wrote. Biscuit's own revocation ids will not do: whoever has a
/// token and its parent can attach the same block again, and get a new one.
fn id_of(parent: Option<&SignedDelegation>, block: &[u8]) -> Id {
    let mut hash = blake3::Hasher::new_derive_key("mirror/1 grant id");
    let hash = hash.update(&parent.map_or([0; 16], |parent| parent.id)).update(block).finalize();
    std::array::from_fn(|at| hash.as_bytes()[at])
}

pub(super) fn to_fact(network: NetworkId, delegation: &Delegation) -> Fact {
    let scopes = delegation.scopes.iter().map(|scope| string(scope.as_str())).collect();
    let values = [
        int(VERSION),
        bytes(&network.0),
        bytes(&rand::random::<[u8; 16]>()),
        string(delegation.issuer.as_str()),
        string(delegation.grantee.as_str()),
        Term::Array(scopes),
        int(delegation.until.0.cast_signed()),
        int(delegation.steps.into()),
        int(delegation.depth.into()),
        Term::Null,
    ];
    fact(FACT, &values)
}

/// A block with a check is refused, since to skip the check would widen the grant.
fn from_block(block: &[u8]) -> Option<(NetworkId, Delegation)> {
    let block = schema::Block::decode(block).ok()?;
    let ([fact], [], []) = (&block.facts[..], &block.rules[..], &block.checks[..]) else {
        return None;
    };
    let symbols = SymbolTable::from(block.symbols).ok()?;
    let text = |term: &Content| match term {
        Content::String(symbol) => symbols.get_symbol(*symbol),
        _ => None,
    };
    let values = fact.predicate.terms.iter().map(|term| term.content.as_ref());
    let [
        Content::Integer(VERSION),
        Content::Bytes(network),
        Content::Bytes(_),
        issuer,
        grantee,
        Content::Array(scopes),
        &Content::Integer(until),
        &Content::Integer(steps),
        &Content::Integer(depth),
        Content::Null(_),
    ] = values.collect::<Option<Vec<_>>>()?[..]
    else {
        return None;
    };
    let scopes = scopes.array.iter().map(|scope| text(scope.content.as_ref()?)?.parse().ok());
    let delegation = Delegation {
        issuer: text(issuer)?.parse().ok()?,
        grantee: text(grantee)?.parse().ok()?,
        scopes: scopes.collect::<Option<_>>()?,
        until: Timestamp(until.try_into().ok()?),
        steps: steps.try_into().ok()?,
        depth: depth.try_into().ok()?,
    };
    let network = NetworkId(network[..].try_into().ok()?);
    (symbols.get_symbol(fact.predicate.name)? == FACT).then_some((network, delegation))
}

fn keys_of<'a>(
    network: &'a Network,
    delegation: &Delegation,
) -> impl Iterator<Item = &'a PublicKey> {
    network.keys.get(&delegation.issuer).into_iter().flat_map(|keys| keys.iter())
}

fn ed25519(key: &schema::PublicKey) -> Option<PublicKey> {
    let is_ed25519 = key.algorithm == schema::public_key::Algorithm::Ed25519 as i32;
    key.key[..].try_into().ok().filter(|_| is_ed25519).map(PublicKey)
}

fn malformed() -> GrantError {
    GrantError::invalid("its token is damaged, or of a form that this release does not read")
}

fn unsigned(delegation: &Delegation) -> GrantError {
    let issuer = &delegation.issuer;
    GrantError::invalid(format!("it is not signed by a key that the topology lists for {issuer}"))
}
