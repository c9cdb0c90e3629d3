//! An agent's key files, which are read again whenever it takes another topology.

use std::path::PathBuf;

use mirrornet_common::{Name, SecretKey};
use mirrornet_registry::{CurrentTopology, Keys};
use mirrornet_topology::keyfile;
use parking_lot::Mutex;

pub(crate) struct KeyFiles {
    path: PathBuf,
    /// The keys that were last read, the latest first. They serve if the files can no longer be read.
    secrets: Mutex<Vec<SecretKey>>,
}

impl KeyFiles {
    pub(crate) fn new(path: PathBuf, secrets: Vec<SecretKey>) -> Self {
        Self { path, secrets: Mutex::new(secrets) }
    }

    #[cfg(feature = "grants")]
    pub(crate) fn secrets(&self) -> Vec<SecretKey> {
        self.secrets.lock().clone()
    }

    /// Reads the files again, and chooses the keys for `current`. If there are none, it logs why.
    pub(crate) fn choose(&self, current: &CurrentTopology, name: &Name) -> Option<Keys> {
        let mut secrets = self.secrets.lock();
        if let Err(error) = keyfile::reread(&self.path, &mut secrets) {
            tracing::warn!("{name} keeps the keys that it had: {error}");
        }
        if !current.deployment.network().agents.contains(name) {
            tracing::error!("the topology no longer lists {name}");
            return None;
        }
        let keys = Keys::choose(current, name, &secrets);
        if keys.is_none() {
            tracing::error!("the topology lists none of the keys at {:?} for {name}", self.path);
        }
        keys
    }
}
