//! One NATS route of the topology, and the files that its nodes run on.

use std::{
    fs::DirBuilder,
    io,
    os::unix::fs::DirBuilderExt,
    path::{self, Path, PathBuf},
    sync::Arc,
};

use mirrornet_common::SecretKey;
use mirrornet_nats::{Cluster, ClusterError, Node};
use mirrornet_registry::{CurrentTopology, Registry};
use mirrornet_topology::disk;
use mirrornet_transport::now;

use crate::Name;
use crate::cli::{
    failure::{Exit, Failure, Result},
    options::{GlobalOptions, Identity},
};

/// A route in a topology that the pins allow, with its secret key.
pub(crate) struct NatsRoute {
    pub name: Name,
    pub registry: Arc<Registry>,
    key: SecretKey,
}

impl NatsRoute {
    pub(crate) fn open(identity: Identity, global: &GlobalOptions) -> Result<Self> {
        let identity = identity.or_environment()?;
        let (registry, key) = Registry::open(identity.registry_options(global), |current| {
            for agent in current.topology.agents().iter().filter(|agent| agent.key.is_none()) {
                tracing::warn!("{} has no key in the topology, so it cannot log in", agent.name);
            }
            let key = || Ok(identity.key_source(&current.topology).read()?);
            cluster(current, &identity.name, key).map(|cluster| cluster.key)
        })?;
        Ok(Self { name: identity.name, registry, key })
    }

    /// The cluster, as the topology in force has it now.
    pub(crate) fn cluster(&self) -> Result<Cluster> {
        cluster(&self.registry.current(), &self.name, || Ok(self.key.clone()))
    }

    /// The directory for certificates and streams, as an absolute path.
    pub(crate) fn dir(&self) -> Result<PathBuf> {
        let dir = self.registry.state_dir();
        path::absolute(dir).map_err(|error| cannot_write(dir, error))
    }
}

/// Writes the files that a node's configuration names, and returns the configuration.
pub(crate) fn write_files(cluster: &Cluster, node: &Node) -> Result<String> {
    let config = node.config(cluster)?;
    let files = node.files(cluster)?;
    let failed = |error| cannot_write(&node.dir, error);
    DirBuilder::new().recursive(true).mode(0o700).create(&node.dir).map_err(failed)?;
    for (file, text) in files {
        disk::replace(&node.dir.join(file), &text).map_err(failed)?;
    }
    Ok(config)
}

pub(crate) fn cannot_write(dir: &Path, error: io::Error) -> Failure {
    Failure::other(format!("cannot write in {dir:?}: {error}"))
}

fn cluster(
    current: &CurrentTopology,
    name: &Name,
    key: impl FnOnce() -> Result<SecretKey>,
) -> Result<Cluster> {
    Cluster::new(&current.topology, current.deployment.network_for(name), name, now().wall, key)
}

impl From<ClusterError> for Failure {
    fn from(error: ClusterError) -> Self {
        match error {
            ClusterError::Invalid(_) => Self::usage(error),
            ClusterError::Failed(_) => Self::new(Exit::NoQuorum, error),
        }
    }
}
