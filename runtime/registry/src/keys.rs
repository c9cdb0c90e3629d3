//! Which of its secret keys an agent uses under the topology in force.

use mirrornet_common::{Keyring, Name, PublicKey, SecretKey};

use crate::Current;

/// The most keys besides its best that an agent tries at a relay. Each costs a handshake.
const MAX_FALLBACKS: usize = 2;

#[derive(Clone, Debug)]
pub struct Keys {
    pub ring: Keyring,
    /// For a relay whose topology is behind the agent's, or ahead of it.
    pub fallbacks: Vec<SecretKey>,
}

impl Keys {
    /// Chooses among `held`, which has the latest first. `None` if the topology lists none of them.
    pub fn choose(current: &Current, name: &Name, held: &[SecretKey]) -> Option<Self> {
        let listed = current.deployment.network().keys.get(name);
        let Some(listed) = listed else {
            return Some(Self::with(held.first()?, held, Vec::new()));
        };
        let secret = |key: &PublicKey| held.iter().find(|secret| secret.public() == *key);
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
            held.first().filter(|it| current.is_pinned && !listed.contains(&it.public()));
        let fallbacks = unlisted.into_iter().chain(valid).take(MAX_FALLBACKS).cloned().collect();
        Some(Self::with(best, held, fallbacks))
    }

    fn with(best: &SecretKey, held: &[SecretKey], fallbacks: Vec<SecretKey>) -> Self {
        let earlier = held.iter().filter(|key| key.public() != best.public()).cloned().collect();
        Self { ring: Keyring { current: best.clone(), earlier }, fallbacks }
    }
}
