//! The key of an agent or relay that is being added to the topology.

use std::path::PathBuf;

use mirrornet_common::{PublicKey, SecretKey};
use mirrornet_topology::{Topology, keyfile};

use crate::Name;
use crate::cli::failure::Result;

pub(crate) enum NodeKey {
    /// The command line gave the public key.
    Given(PublicKey),
    /// The node has a key file here already.
    Found(PublicKey, PathBuf),
    /// The key is new, and is not in its file until [`store`](Self::store).
    Generated(SecretKey, PathBuf),
}

impl NodeKey {
    pub(crate) fn choose(
        given: Option<PublicKey>,
        name: &Name,
        topology: &Topology,
    ) -> Result<Self> {
        let path = topology.key_path(name);
        Ok(match given {
            Some(key) => Self::Given(key),
            None if path.exists() => Self::Found(keyfile::read(&path)?.public(), path),
            None => Self::Generated(keyfile::generate(), path),
        })
    }

    pub(crate) fn public(&self) -> PublicKey {
        match self {
            Self::Given(key) | Self::Found(key, _) => *key,
            Self::Generated(key, _) => key.public(),
        }
    }

    /// Writes a new key to its file, and tells the user where `name`'s key is.
    pub(crate) fn store(&self, name: &Name) -> Result {
        match self {
            Self::Given(_) => {}
            Self::Found(_, path) => {
                tracing::info!("Used the key that {name} already had in {path:?}.")
            }
            Self::Generated(key, path) => {
                keyfile::create(path, key)?;
                tracing::info!("Wrote {name}'s secret key to {path:?}.");
            }
        }
        Ok(())
    }
}
