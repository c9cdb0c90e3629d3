//! The options that say which topology a command works on, and how far to trust it.

use std::{collections::BTreeSet, path::PathBuf};

use mirrornet_common::PublicKey;
use mirrornet_topology::{Topology, path};

use super::values::PublicKeyParser;
use crate::cli::failure::Result;

/// The environment variable that stands in for `--pin`.
pub(crate) const PIN_VARIABLE: &str = "MIRROR_PIN";

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct GlobalOptions {
    /// The file that lists the network's relays and agents
    #[arg(long, global = true, value_name = "FILE")]
    #[arg(env = "MIRROR_TOPOLOGY", default_value = "topology.toml")]
    pub topology: PathBuf,
    /// Run even if `mirror topology check` finds the topology unsafe
    #[arg(long, global = true)]
    pub allow_unsafe_topology: bool,
    /// Trust only topologies signed by this operator's public key. The agent or relay remembers the
    /// key, and fetches newer revisions from the network
    #[arg(long, global = true, value_name = "KEY", env = PIN_VARIABLE)]
    #[arg(value_delimiter = ',', value_parser = PublicKeyParser)]
    pin: Vec<PublicKey>,
}

impl GlobalOptions {
    /// The options that `--topology` alone gives.
    pub(crate) fn for_topology(topology: PathBuf) -> Self {
        Self { topology, allow_unsafe_topology: false, pin: Vec::new() }
    }

    pub(crate) fn pins(&self) -> BTreeSet<PublicKey> {
        self.pin.iter().copied().collect()
    }

    /// The directory that has `keys` and `state`.
    pub(crate) fn dir(&self) -> PathBuf {
        path::dir_of(&self.topology)
    }

    /// Reads the file. It may be a pipe, so a command must not read it twice.
    pub(crate) fn load_topology(&self) -> Result<Topology> {
        Ok(Topology::load(&self.topology)?)
    }
}
