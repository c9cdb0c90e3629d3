//! Keeps a running agent on the topology that its registry has accepted.

use std::{
    path::PathBuf,
    sync::{Arc, Weak},
};

use mirrornet_common::{Card, Name, SecretKey};
use mirrornet_registry::{CurrentTopology, Keys, Registry};
use mirrornet_topology::{TopologyError, keyfile};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use crate::{Agent, features::ensure_supported, swap::Wiring};

impl Agent {
    /// Reads the topology file and the agent's key files again, and puts them in force without
    /// closing any lane or inbox. After an error the agent runs on as it was.
    ///
    /// The library installs no signal handler: call this from your own.
    pub async fn reload(&self) -> Result<(), TopologyError> {
        let registry = self.registry.clone();
        let name = self.name().clone();
        let reload = move || registry.reload_if(|topology| ensure_supported(topology, &name));
        spawn_blocking(reload).await.expect("reloading does not panic")
    }

    /// The revision of the topology in force, if that has ever been signed.
    pub fn revision(&self) -> Option<u64> {
        self.registry.current().topology.revision()
    }

    /// The card that the topology in force has for an agent, even if it has expired.
    pub fn card(&self, agent: &str) -> Option<Card> {
        self.registry.current().topology.agent(&agent.parse().ok()?)?.card.clone()
    }

    #[doc(hidden)]
    pub fn registry(&self) -> &Arc<Registry> {
        &self.registry
    }
}

/// Hands each topology to an agent's links and machines, with the keys that go with it.
pub(crate) struct Follower {
    pub name: Name,
    pub key_file: PathBuf,
    /// The keys that were last read, which serve if the files can no longer be.
    pub held: Mutex<Vec<SecretKey>>,
}

impl Follower {
    /// The links hold the registry, which holds this: hence the weak reference.
    pub fn apply(&self, wiring: &Weak<Wiring>, current: &CurrentTopology) {
        let (Some(wiring), name) = (wiring.upgrade(), &self.name) else { return };
        let mut held = self.held.lock();
        if let Err(error) = keyfile::reread(&self.key_file, &mut held) {
            tracing::warn!("{name} keeps the keys that it had: {error}");
        }
        wiring.swap(&current.deployment, name);
        if !current.deployment.network().agents.contains(name) {
            tracing::error!("the topology no longer lists {name}");
        } else if let Some(keys) = Keys::choose(current, name, &held) {
            wiring.set_keys(keys);
        } else {
            tracing::error!(
                "the topology lists none of the keys at {:?} for {name}",
                self.key_file
            );
        }
    }
}
