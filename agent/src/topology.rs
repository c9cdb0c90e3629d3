//! What an agent does with each topology that it is given: it refuses one that its build cannot
//! serve, reads its key files again, and puts both in force.

use std::sync::Arc;

use antidote::Mutex;
use mirrornet_common::{Name, RouteKind, SecretKey};
use mirrornet_registry::{CurrentTopology, Keys, Registry};
use mirrornet_topology::{Topology, TopologyError, keyfile::KeySource};
use mirrornet_transport::can_dial;

use crate::links::Links;

/// Fails with an error that names the missing Cargo feature. It is asked at start and at a reload.
pub(crate) fn ensure_supported(topology: &Topology, agent: &Name) -> Result<(), TopologyError> {
    if let Some(relay) = topology.relays().iter().find(|it| !it.standby && !can_dial(it.kind)) {
        let feature = match relay.kind {
            RouteKind::Mirror => unreachable!("the transport has the dialer for relays"),
            RouteKind::Nats => "nats",
        };
        return Err(topology.error(format!(
            "the route {} needs mirrornet's Cargo feature `{feature}`, which this program was built without",
            relay.name
        )));
    }
    mirrornet_guard::ensure_supported(agent, topology.policy().rules(agent))
        .map_err(|problem| topology.error(problem))
}

/// Puts each topology that the registry accepts in force, with the keys that go with it.
pub(crate) fn follow_topology(
    registry: &Registry,
    name: Name,
    links: &Arc<Links>,
    key_files: Arc<KeyFiles>,
) {
    // The links hold the registry, which holds this.
    let links = Arc::downgrade(links);
    registry.follow(move |current| {
        let Some(links) = links.upgrade() else { return };
        links.reconfigure(&current.deployment, &name);
        if let Some(keys) = key_files.choose(current, &name) {
            links.set_keys(&keys);
        }
    });
}

pub(crate) struct KeyFiles {
    source: KeySource,
    /// The keys that were last read, the latest first. They serve if the files can no longer be read.
    secrets: Mutex<Vec<SecretKey>>,
}

impl KeyFiles {
    pub(crate) fn new(source: KeySource, secrets: Vec<SecretKey>) -> Self {
        Self { source, secrets: Mutex::new(secrets) }
    }

    pub(crate) fn secrets(&self) -> Vec<SecretKey> {
        self.secrets.lock().clone()
    }

    /// Reads the files again, and chooses the keys for `current`. If there are none, it logs why.
    fn choose(&self, current: &CurrentTopology, name: &Name) -> Option<Keys> {
        let mut secrets = self.secrets.lock();
        if let Err(error) = self.source.reread(&mut secrets) {
            tracing::warn!("{name} keeps the keys that it had: {error}");
        }
        if !current.deployment.network().agents.contains(name) {
            tracing::error!("the topology no longer lists {name}");
            return None;
        }
        let keys = Keys::choose(current, name, &secrets);
        if keys.is_none() {
            let origin = self.source.origin();
            tracing::error!("the topology lists none of the keys at {origin:?} for {name}");
        }
        keys
    }
}
