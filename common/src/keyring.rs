//! The keys that an agent has at one time: several, while one is being replaced.

use std::iter;

use crate::key::{PublicKey, SecretKey};

/// The public keys that a topology lists for one agent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AgentKeys {
    /// The key that new rounds are sealed to.
    pub current: PublicKey,
    /// Replaced keys, which still speak for the agent while they are listed.
    pub previous: Vec<PublicKey>,
}

impl AgentKeys {
    /// Every key, the current one first.
    pub fn iter(&self) -> impl Iterator<Item = &PublicKey> {
        iter::once(&self.current).chain(&self.previous)
    }

    /// Whether `key` is the current key or a previous one.
    pub fn contains(&self, key: &PublicKey) -> bool {
        self.iter().any(|listed| listed == key)
    }
}

impl From<PublicKey> for AgentKeys {
    fn from(current: PublicKey) -> Self {
        Self { current, previous: Vec::new() }
    }
}

/// An agent's own secret keys. It signs with the current one, and opens mail sealed to any.
#[derive(Clone, Debug)]
pub struct Keyring {
    /// The newest key.
    pub current: SecretKey,
    /// The keys that it replaced, the latest first.
    pub earlier: Vec<SecretKey>,
}

impl Keyring {
    /// Every key, the current one first.
    pub fn iter(&self) -> impl Iterator<Item = &SecretKey> {
        iter::once(&self.current).chain(&self.earlier)
    }
}

impl From<SecretKey> for Keyring {
    fn from(current: SecretKey) -> Self {
        Self { current, earlier: Vec::new() }
    }
}
