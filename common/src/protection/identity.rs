//! An agent's secret keys, ready for use, and Ed25519 signatures by them.

use std::fmt;

use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use rand::{SeedableRng, rngs::StdRng};

use crate::{
    key::{Keyring, PublicKey},
    name::Name,
    network::Network,
};

pub(super) const SIGNATURE_LEN: usize = 64;

/// What an agent signs, seals and opens with.
pub struct SigningIdentity {
    /// The current key first. Mail may have been sealed to any of them.
    pub(super) keys: Vec<SigningKey>,
    rng: StdRng,
}

impl SigningIdentity {
    /// Ephemeral keys are drawn from `seed`, so it must be secret, random and never used again.
    pub fn new(keys: &Keyring, seed: [u8; 32]) -> Self {
        let keys = keys.iter().map(|key| SigningKey::from_bytes(key.seed())).collect();
        Self { keys, rng: StdRng::from_seed(seed) }
    }

    /// A source of numbers that no relay can predict.
    pub fn rng(&mut self) -> &mut StdRng {
        &mut self.rng
    }

    /// The newest key that the topology lists for `name`, since others can check no other.
    pub(super) fn signer(&self, network: &Network, name: &Name) -> &SigningKey {
        let listed =
            |key: &&SigningKey| network.keys.get(name).is_some_and(|k| k.contains(&public(key)));
        self.keys.iter().find(listed).unwrap_or(&self.keys[0])
    }
}

impl fmt::Debug for SigningIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SigningIdentity({})", public(&self.keys[0]))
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

pub(super) fn public(key: &SigningKey) -> PublicKey {
    PublicKey(key.verifying_key().to_bytes())
}

/// The key with this id among those that the topology lists for `name`.
pub(super) fn listed<'a>(network: &'a Network, name: &Name, id: u64) -> Option<&'a PublicKey> {
    network.keys.get(name)?.iter().find(|key| key_id(key) == id)
}

pub(super) fn sign(key: &SigningKey, message: &[u8]) -> [u8; SIGNATURE_LEN] {
    key.sign(message).to_bytes()
}

/// The strict check accepts one spelling of a signature, so a relay cannot make a second valid
/// round out of a true one.
pub(super) fn verify(key: &PublicKey, message: &[u8], signature: &[u8; SIGNATURE_LEN]) -> bool {
    point(key)
        .is_some_and(|key| key.verify_strict(message, &Signature::from_bytes(signature)).is_ok())
}
