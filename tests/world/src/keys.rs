//! The agents' keys, for networks under `signed` and `sealed`.

use std::sync::Arc;

use mirrornet_common::{Digest, Keyring, Name, Network, Protection, SecretKey};

/// An agent's `nth` key, from 0.
pub fn key(agent: &str, nth: u8) -> SecretKey {
    SecretKey::from_seed(Digest::of(&[agent.as_bytes(), &[nth]].concat()).0)
}

/// The same network under `protection`, with each agent's first key listed.
pub fn with_keys(network: Network, protection: Protection) -> Network {
    let keys = network.agents.iter().map(|it| (it.clone(), key(it.as_str(), 0).public().into()));
    Network { protection, keys: Arc::new(keys.collect()), ..network }
}

/// The keyring and the seed that a process starts with, if the network lists a key for its agent.
pub(crate) fn keys_at_start(
    network: &Network,
    agent: &Name,
    run: u128,
) -> Option<(Keyring, [u8; 32])> {
    network.keys.get(agent)?;
    Some((key(agent.as_str(), 0).into(), Digest::of(&run.to_be_bytes()).0))
}
