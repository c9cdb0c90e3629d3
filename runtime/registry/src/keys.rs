//! Which of its secret keys an agent uses under the topology in force.

use mirrornet_common::{Keyring, Name, PublicKey, SecretKey};

use crate::current::CurrentTopology;

/// The most keys besides its best that an agent tries at a relay. Each costs a handshake.
const MAX_FALLBACKS: usize = 2;

/// An agent's secret keys, in the order in which it uses them.
#[derive(Clone, Debug)]
pub struct Keys {
    /// The key that it connects and signs with, and the others that open sealed mail.
    pub ring: Keyring,
    /// The keys to try at a relay whose topology is behind the agent's, or ahead of it.
    pub fallbacks: Vec<SecretKey>,
}

impl Keys {
    /// Chooses among `secrets`, which has the latest first. `None` if the topology lists none of them.
    pub fn choose(current: &CurrentTopology, name: &Name, secrets: &[SecretKey]) -> Option<Self> {
        let listed = current.deployment.network().keys.get(name);
        let Some(listed) = listed else {
            return Some(Self::with(secrets.first()?, secrets, Vec::new()));
        };
        let secret = |key: &PublicKey| secrets.iter().find(|secret| secret.public() == *key);
        let mut valid = listed.iter().filter_map(secret);
        let best = valid.next()?;
        if best.public() != listed.current {
            tracing::warn!(
                "{name} is using a previous key, since it lacks the secret half of {}: mail that \
                 is sealed to that one waits until it has it",
                listed.current
            );
        }
        // Only an agent that will be handed the topology which lists a key may use it beforehand.
        let unlisted =
            secrets.first().filter(|it| current.is_pinned && !listed.contains(&it.public()));
        let fallbacks = unlisted.into_iter().chain(valid).take(MAX_FALLBACKS).cloned().collect();
        Some(Self::with(best, secrets, fallbacks))
    }

    /// The keys to connect with, in the order in which to try them.
    pub fn connecting(&self) -> Vec<SecretKey> {
        [&self.ring.current].into_iter().chain(&self.fallbacks).cloned().collect()
    }

    fn with(best: &SecretKey, secrets: &[SecretKey], fallbacks: Vec<SecretKey>) -> Self {
        let earlier = secrets.iter().filter(|key| key.public() != best.public()).cloned().collect();
        Self { ring: Keyring { current: best.clone(), earlier }, fallbacks }
    }
}
