//! The agents' keys, for stories under `signed` and `sealed`.

use mirrornet_common::{Digest, Keyring, Name, Network, Protection, SecretKey};

use super::{AGENTS, World, network};

/// An agent's `nth` key, from 0.
pub fn key(agent: &str, nth: u8) -> SecretKey {
    SecretKey::from_seed(Digest::of(&[agent.as_bytes(), &[nth]].concat()).0)
}

/// A network that lists each agent's first key.
pub fn protected(k: usize, protection: Protection) -> Network {
    let keys = AGENTS.map(|agent| (agent.parse().unwrap(), key(agent, 0).public().into()));
    Network { protection, keys: std::sync::Arc::new(keys.into()), ..network(k) }
}

impl World {
    /// What an agent starts with, if the network lists keys: its first key, and a fresh seed.
    pub(super) fn keys_of(&mut self, agent: &Name) -> Option<(Keyring, [u8; 32])> {
        self.network.keys.get(agent)?;
        Some((key(agent.as_str(), 0).into(), Digest::of(&self.fresh_id().0.to_be_bytes()).0))
    }
}
