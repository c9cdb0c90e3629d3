//! Makes forgeries look signed and sealed, for a network that asks for that.
//!
//! A forger has every public key, and every signature that it has seen. It has no agent's secret
//! key. Each choice depends on the forgery and the seed alone, so colluders agree on every byte.

use mirrornet_common::{
    Body, HeaderFields, Keyring, Name, Network, Protection, Receipt, SecretKey, Vote,
    header::SIGNATURE,
    protection::{LaneSeal, SigningIdentity, key_id, protect_receipt},
};

use crate::rng::HashRng;

/// What stands in for the signature that a forger cannot make.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FakeSignature {
    /// Nothing, under the right suite.
    Stripped,
    /// Nothing, under a weaker suite and in the clear.
    Downgraded,
    /// A good signature by the forger's own key.
    OwnKey,
    /// The same, under the id of the true key.
    ClaimedKey,
    /// A true signature, of something else.
    Spliced,
}

impl FakeSignature {
    /// Every kind, in the order of the manual.
    pub const ALL: [Self; 5] =
        [Self::Stripped, Self::Downgraded, Self::OwnKey, Self::ClaimedKey, Self::Spliced];

    /// A round in the clear, made to look as the network would have it. Under `sealed` it is
    /// properly sealed to its recipient, and has the shares that go to `relay`. `real` is the header
    /// of a round that its sender signed.
    pub fn round(
        self,
        network: &Network,
        relay: &Name,
        plain: Vote,
        real: Option<&HeaderFields>,
        seed: u64,
    ) -> Vote {
        let (Body::Attached(body), true) = (&plain.body, is_protected(network)) else {
            return plain;
        };
        let bare = HeaderFields {
            suite: 0,
            key_id: 0,
            extensions: Vec::new(),
            ..plain.header.fields().clone()
        };
        let mut rng = HashRng::new(seed, &[plain.header.bytes(), &plain.body_hash.0]);
        let protected =
            LaneSeal::default().protect(&mut forger(&mut rng), network, bare.clone(), body.clone());
        let Some((protected, dealer)) = protected.filter(|_| self != Self::Downgraded) else {
            return Vote::carrying(bare, body.clone());
        };
        let mut fields = protected.header.fields().clone();
        if let Some(keys) = network.keys.get(&fields.lane.sender).filter(|_| self != Self::OwnKey) {
            fields.key_id = key_id(&keys.current);
        }
        let signed = real
            .and_then(|real| real.extensions.last())
            .filter(|last| last.kind == SIGNATURE && self == Self::Spliced);
        if self == Self::Stripped || signed.is_some() {
            fields.extensions.pop();
            fields.extensions.extend(signed.cloned());
        }
        let shares = dealer.and_then(|mut dealer| {
            dealer.deal(network, network.sets());
            let place = network.relays.iter().position(|name| name == relay)?;
            Some(dealer.shares_of(network.relay_keys[place]))
        });
        Vote { header: fields.encode(), shares: shares.unwrap_or_default(), ..protected }
    }

    /// A receipt made to look as the network would have it. `real` is one that its receiver signed.
    pub fn receipt(
        self,
        network: &Network,
        plain: Receipt,
        real: Option<&Receipt>,
        seed: u64,
    ) -> Receipt {
        if !is_protected(network) || self == Self::Downgraded {
            return plain;
        }
        let mut rng = HashRng::new(
            seed,
            &[&plain.lane.id.0.to_be_bytes(), &plain.numbers.start.to_be_bytes()],
        );
        let Some(protected) = protect_receipt(&mut forger(&mut rng), network, plain.clone()) else {
            return plain;
        };
        let mut proof = protected.authenticator.to_vec();
        if let Some(keys) = network.keys.get(&plain.to.agent).filter(|_| self != Self::OwnKey) {
            proof[1..9].copy_from_slice(&key_id(&keys.current).to_be_bytes());
        }
        match (self, real) {
            (Self::Spliced, Some(real)) => {
                Receipt { authenticator: real.authenticator.clone(), ..plain }
            }
            (Self::Stripped, _) => {
                Receipt { authenticator: proof[..9].to_vec().into(), ..protected }
            }
            _ => Receipt { authenticator: proof.into(), ..protected },
        }
    }
}

pub(crate) fn is_protected(network: &Network) -> bool {
    network.protection != Protection::Quorum
}

/// A true round with one bit of its body flipped, under its true header. AES-GCM flips the same
/// bit of the plaintext, which makes this the one edit open to a relay that cannot read.
pub(crate) fn flip_bit(real: &Vote) -> Vote {
    let Some(mut body) = real.body.attached().map(|body| body.to_vec()) else {
        return real.clone();
    };
    body.last_mut().into_iter().for_each(|byte| *byte ^= 1);
    Vote {
        shares: real.shares.clone(),
        ..Vote::carrying(real.header.fields().clone(), body.into())
    }
}

/// The honest relay inside refuses a downgraded round, so it stores one under the network's suite.
pub(crate) fn mask(network: &Network, vote: Vote) -> Vote {
    with_suite(vote, |fields| fields.suite.max(network.protection.suite()))
}

/// Undoes [`mask`].
pub(crate) fn unmask(network: &Network, vote: Vote) -> Vote {
    let is_masked = |fields: &HeaderFields| is_protected(network) && fields.key_id == 0;
    with_suite(vote, |fields| if is_masked(fields) { 0 } else { fields.suite })
}

fn with_suite(vote: Vote, suite: impl Fn(&HeaderFields) -> u8) -> Vote {
    match suite(&vote.header) {
        same if same == vote.header.suite => vote,
        suite => {
            Vote { header: HeaderFields { suite, ..vote.header.fields().clone() }.encode(), ..vote }
        }
    }
}

fn forger(rng: &mut HashRng) -> SigningIdentity {
    SigningIdentity::new(&Keyring::from(SecretKey::from_seed(rng.digest().0)), rng.digest().0)
}
