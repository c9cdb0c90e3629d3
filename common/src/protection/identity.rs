//! An agent's secret keys, ready for use, and Ed25519 signatures by them.

use std::fmt;

use aws_lc_rs::signature::Ed25519KeyPair;
use ed25519_dalek::{Signature, VerifyingKey};
use rand::{SeedableRng, rngs::StdRng};

use crate::{
    key::{Keyring, PublicKey, SecretKey},
    name::Name,
    network::Network,
};

pub(super) const SIGNATURE_LEN: usize = 64;

/// What an agent signs, seals and opens with.
pub struct SigningIdentity {
    /// The current key first. Mail may have been sealed to any of them.
    keys: Vec<OwnKey>,
    rng: StdRng,
}

/// AWS-LC signs in half the time that ed25519-dalek takes, but only that has the strict check.
pub(super) struct OwnKey {
    secret: SecretKey,
    pair: Ed25519KeyPair,
}

impl OwnKey {
    pub(super) fn id(&self) -> u64 {
        key_id(&self.secret.public())
    }

    pub(super) fn sign(&self, message: &[u8]) -> [u8; SIGNATURE_LEN] {
        self.pair.sign(message).as_ref().try_into().expect("a signature has 64 bytes")
    }
}

impl SigningIdentity {
    /// Ephemeral keys are drawn from `seed`, so it must be secret, random and never used again.
    pub fn new(keys: &Keyring, seed: [u8; 32]) -> Self {
        let keys =
            keys.iter().map(|key| OwnKey { secret: key.clone(), pair: key.pair() }).collect();
        Self { keys, rng: StdRng::from_seed(seed) }
    }

    /// A source of numbers that no relay can predict.
    pub fn rng(&mut self) -> &mut StdRng {
        &mut self.rng
    }

    /// The newest key that the topology lists for `name`, since others can check no other.
    pub(super) fn signer(&self, network: &Network, name: &Name) -> &OwnKey {
        let listed = |key: &&OwnKey| {
            network.keys.get(name).is_some_and(|k| k.contains(&key.secret.public()))
        };
        self.keys.iter().find(listed).unwrap_or(&self.keys[0])
    }

    pub(super) fn secret_keys(&self) -> impl Iterator<Item = &SecretKey> {
        self.keys.iter().map(|key| &key.secret)
    }
}

impl fmt::Debug for SigningIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SigningIdentity({})", self.keys[0].secret.public())
    }
}

/// What tells one of an agent's keys from its others: the first eight bytes.
pub fn key_id(key: &PublicKey) -> u64 {
    u64::from_be_bytes(std::array::from_fn(|at| key.0[at]))
}

/// Whether a key is a point of the curve, and not one of the few that anyone can sign for.
pub fn is_usable(key: &PublicKey) -> bool {
    point(key).is_some()
}

pub(super) fn point(key: &PublicKey) -> Option<VerifyingKey> {
    VerifyingKey::from_bytes(&key.0).ok().filter(|key| !key.is_weak())
}

/// The key with this id among those that the topology lists for `name`.
pub(super) fn listed<'a>(network: &'a Network, name: &Name, id: u64) -> Option<&'a PublicKey> {
    network.keys.get(name)?.iter().find(|key| key_id(key) == id)
}

/// The strict check accepts one spelling of a signature, so a relay cannot make a second valid
/// round out of a true one.
pub(super) fn verify(key: &PublicKey, message: &[u8], signature: &[u8; SIGNATURE_LEN]) -> bool {
    point(key)
        .is_some_and(|key| key.verify_strict(message, &Signature::from_bytes(signature)).is_ok())
}
