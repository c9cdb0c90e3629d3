//! The options that say which agent or relay a command acts as.

use std::path::PathBuf;

use mirrornet_common::SoftwareClaim;
use mirrornet_topology::Topology;

use super::global::GlobalOptions;
use crate::cli::failure::{Failure, Result};
use crate::{Agent, AgentBuilder, Name};

const HEADING: &str = "Identity";

/// An agent or a relay, and where its files are.
#[derive(clap::Args)]
pub(crate) struct Identity {
    /// Act as the agent or relay with this name in the topology
    #[arg(long = "as", value_name = "NAME", help_heading = HEADING)]
    pub name: Name,
    /// The file with its secret key [default: keys/NAME.key beside the topology]
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    pub key: Option<PathBuf>,
    /// The directory where it keeps its state [default: state/NAME beside the topology]
    #[arg(long, value_name = "DIR", help_heading = HEADING)]
    pub state: Option<PathBuf>,
}

impl Identity {
    /// `name`, with its key and state beside the topology.
    pub(crate) fn named(name: Name) -> Self {
        Self { name, key: None, state: None }
    }

    pub(crate) fn key_path(&self, topology: &Topology) -> PathBuf {
        self.key.clone().unwrap_or_else(|| topology.key_path(&self.name))
    }

    pub(crate) fn registry_options(&self, global: &GlobalOptions) -> mirrornet_registry::Options {
        mirrornet_registry::Options {
            file: global.topology.clone(),
            name: self.name.clone(),
            state: self.state.clone(),
            pins: global.pins(),
            allow_unsafe: global.allow_unsafe_topology,
        }
    }
}

/// An agent's identity, and what it presents to relays if the topology gives it a card.
#[derive(clap::Args)]
pub(crate) struct AgentOptions {
    #[command(flatten)]
    pub identity: Identity,
    /// The agent's version, which relays compare with its card in the topology
    #[arg(long, value_name = "TEXT", env = "MIRROR_CARD_VERSION", help_heading = HEADING)]
    card_version: Option<String>,
    /// The digest of the agent's build, to compare with its card
    #[arg(long, value_name = "DIGEST", env = "MIRROR_CARD_ARTIFACT", help_heading = HEADING)]
    card_artifact: Option<String>,
    /// The agent's capabilities, to compare with its card
    #[arg(long, value_name = "NAMES", env = "MIRROR_CARD_CAPABILITY", help_heading = HEADING)]
    #[arg(value_delimiter = ',')]
    card_capability: Vec<String>,
}

impl AgentOptions {
    pub(crate) fn builder(&self, global: &GlobalOptions) -> AgentBuilder {
        let Identity { name, key, state } = &self.identity;
        let builder = Agent::builder(&global.topology, name.as_str())
            .allow_unsafe_topology(global.allow_unsafe_topology);
        let builder = key.iter().fold(builder, AgentBuilder::key);
        let builder = state.iter().fold(builder, AgentBuilder::state);
        let builder = global.pins().iter().fold(builder, |it, pin| it.pin(&pin.to_string()));
        let builder = self.card_version.iter().fold(builder, AgentBuilder::version);
        let builder = self.card_artifact.iter().fold(builder, AgentBuilder::artifact);
        self.capabilities().fold(builder, AgentBuilder::capability)
    }

    /// What the `--card-*` options present.
    pub(crate) fn claim(&self) -> Result<SoftwareClaim> {
        let claim = SoftwareClaim {
            version: self.card_version.clone(),
            artifact: self.card_artifact.clone(),
            capabilities: self.capabilities().map(String::from).collect(),
        };
        claim.checked().map_err(Failure::usage)
    }

    fn capabilities(&self) -> impl Iterator<Item = &str> {
        self.card_capability.iter().map(|capability| capability.trim())
    }
}
