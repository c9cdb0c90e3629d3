//! The options that several subcommands share.

pub mod guard;
pub mod metrics;
pub mod rules;
pub mod values;

use std::{
    collections::BTreeSet,
    path::PathBuf,
    sync::{Arc, OnceLock},
    time::Duration,
};

use mirrornet::{Agent, AgentBuilder, Check, Name};
use mirrornet_common::{PublicKey, SoftwareClaim};
use mirrornet_registry::Memory;
use mirrornet_topology::{Topology, path};

use crate::cli::{Failure, Metrics, log, options::values::PublicKeyParser, reload};

/// The variable that stands in for `--pin`.
pub const PIN_VARIABLE: &str = "MIRROR_PIN";
/// The longest duration that an option takes, so that adding one to a clock cannot overflow.
const MAX_DURATION: Duration = Duration::from_secs(10 * 366 * 24 * 60 * 60);

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The topology file
    #[arg(long, global = true, value_name = "FILE")]
    #[arg(env = "MIRROR_TOPOLOGY", default_value = "topology.toml")]
    pub topology: PathBuf,
    /// Run even if the topology fails its shared-failure check
    #[arg(long, global = true)]
    pub allow_unsafe_topology: bool,
    /// Trust only topologies that this operator's key has signed. The node remembers it, and takes
    /// newer revisions from the network
    #[arg(long, global = true, value_name = "KEY", env = PIN_VARIABLE)]
    #[arg(value_delimiter = ',', value_parser = PublicKeyParser)]
    pin: Vec<PublicKey>,
    /// Log details
    #[arg(short, long, global = true, conflicts_with = "quiet")]
    pub verbose: bool,
    /// Log errors only
    #[arg(short, long, global = true)]
    pub quiet: bool,
    /// How to write standard error. With json, it has one object a line and nothing else
    #[arg(long, global = true, value_enum, value_name = "FORMAT", default_value = "text")]
    #[arg(env = log::FORMAT_VARIABLE)]
    pub log_format: log::Format,
    #[arg(skip)]
    loaded: OnceLock<Arc<Topology>>,
}

impl Global {
    pub fn pins(&self) -> BTreeSet<PublicKey> {
        self.pin.iter().copied().collect()
    }

    /// The directory that has `keys` and `state`.
    pub fn dir(&self) -> PathBuf {
        path::dir_of(&self.topology)
    }

    pub fn load_topology(&self) -> Result<Topology, Failure> {
        Ok(Topology::clone(self.loaded()?))
    }

    /// The file is read once, since it may be a pipe.
    fn loaded(&self) -> Result<&Arc<Topology>, Failure> {
        if let Some(loaded) = self.loaded.get() {
            return Ok(loaded);
        }
        let file = Topology::load(&self.topology)?;
        Ok(self.loaded.get_or_init(|| file.into()))
    }
}

#[derive(clap::Args)]
pub struct Identity {
    /// Who to act as, by name in the topology
    #[arg(long = "as", value_name = "NAME")]
    pub name: Name,
    /// The secret key [default: keys/NAME.key beside the topology]
    #[arg(long, value_name = "FILE", display_order = 100)]
    pub key: Option<PathBuf>,
    /// The state directory [default: state/NAME beside the topology]
    #[arg(long, value_name = "DIR", display_order = 100)]
    pub state: Option<PathBuf>,
    /// The version to present, for relays to hold against the agent's card
    #[arg(long, value_name = "TEXT", env = "MIRROR_CARD_VERSION", display_order = 101)]
    card_version: Option<String>,
    /// The digest to present, such as sha256:9f86d0...
    #[arg(long, value_name = "DIGEST", env = "MIRROR_CARD_ARTIFACT", display_order = 101)]
    card_artifact: Option<String>,
    /// The capabilities to present
    #[arg(long, value_name = "NAMES", env = "MIRROR_CARD_CAPABILITY", display_order = 101)]
    #[arg(value_delimiter = ',')]
    card_capability: Vec<String>,
}

impl Identity {
    /// `name`, with its key and state beside the topology.
    pub fn named(name: Name) -> Self {
        Self::at(name, None, None)
    }

    pub fn at(name: Name, key: Option<PathBuf>, state: Option<PathBuf>) -> Self {
        Self { name, key, state, card_version: None, card_artifact: None, card_capability: vec![] }
    }

    /// The topology file, or the later revision that this node has been handed. Starting the node
    /// is what holds either to the pins.
    pub fn load_topology(&self, global: &Global) -> Result<Topology, Failure> {
        let file = global.load_topology()?;
        let kept = Memory::read(&self.state_dir(&file))?.map(|memory| memory.topology);
        Ok(match kept.filter(|kept| kept.revision() > file.revision()) {
            Some(kept) => Topology::clone(&kept).in_dir(file.dir()),
            None => file,
        })
    }

    pub fn key_path(&self, topology: &Topology) -> PathBuf {
        self.key.clone().unwrap_or_else(|| topology.key_path(&self.name))
    }

    pub fn state_dir(&self, topology: &Topology) -> PathBuf {
        self.state.clone().unwrap_or_else(|| topology.state_dir(&self.name))
    }

    /// What the `--card-*` options present.
    pub fn claim(&self) -> Result<SoftwareClaim, Failure> {
        let version = self.card_version.clone();
        let artifact = self.card_artifact.clone();
        let capabilities = self.card_capability.iter().map(|it| it.trim().to_owned()).collect();
        SoftwareClaim { version, artifact, capabilities }.checked().map_err(Failure::usage)
    }

    /// Starts the agent without waiting for any relay. It reloads on SIGHUP.
    pub fn start_agent(&self, global: &Global, topology: &Topology) -> Result<Agent, Failure> {
        self.start_with(global, topology, Vec::new(), &Metrics::default())
    }

    pub fn start_with(
        &self,
        global: &Global,
        topology: &Topology,
        checks: Vec<Check>,
        metrics: &Metrics,
    ) -> Result<Agent, Failure> {
        let builder = Agent::builder(&global.topology, self.name.as_str())
            .loaded(global.loaded()?.clone())
            .key(self.key_path(topology))
            .state(self.state_dir(topology))
            .allow_unsafe_topology(global.allow_unsafe_topology);
        let builder = checks.into_iter().fold(metrics.add_to(builder), AgentBuilder::check);
        let builder = global.pin.iter().fold(builder, |builder, pin| builder.pin(&pin.to_string()));
        let builder = self.card_version.iter().fold(builder, AgentBuilder::version);
        let builder = self.card_artifact.iter().fold(builder, AgentBuilder::artifact);
        let capabilities = self.card_capability.iter().map(|capability| capability.trim());
        let agent = capabilities.fold(builder, AgentBuilder::capability).start()?;
        tokio::spawn(reload::on_request(agent.registry()));
        Ok(agent)
    }
}

/// Parses a duration such as `500ms`, `30s` or `1h 30m`.
pub fn duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(duration) if duration <= MAX_DURATION => Ok(duration),
        Ok(_) => Err("a duration can be at most 10 years".into()),
        Err(error) => Err(format!("{error}; a duration looks like 500ms, 30s or 24h")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_needs_a_unit_and_has_a_ceiling() {
        assert_eq!(duration("1m 500ms"), Ok(Duration::from_millis(60_500)));
        assert!(duration("30").unwrap_err().contains("30s"));
        assert!(duration("500000000000years").is_err());
    }
}
