//! The options that several subcommands share.

use std::{path::PathBuf, time::Duration};

use mirrornet::{Agent, Name};
use mirrornet_topology::Topology;

use super::Failure;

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
    /// Log details
    #[arg(short, long, global = true, conflicts_with = "quiet")]
    pub verbose: bool,
    /// Log errors only
    #[arg(short, long, global = true)]
    pub quiet: bool,
}

impl Global {
    pub fn load_topology(&self) -> Result<Topology, Failure> {
        Ok(Topology::load(&self.topology)?)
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
}

impl Identity {
    /// `name`, with its key and state beside the topology.
    pub fn named(name: Name) -> Self {
        Self { name, key: None, state: None }
    }

    pub fn key_path(&self, topology: &Topology) -> PathBuf {
        self.key.clone().unwrap_or_else(|| topology.key_path(&self.name))
    }

    pub fn state_dir(&self, topology: &Topology) -> PathBuf {
        self.state.clone().unwrap_or_else(|| topology.state_dir(&self.name))
    }

    /// Starts the agent without waiting for any relay.
    pub fn start_agent(&self, global: &Global, topology: &Topology) -> Result<Agent, Failure> {
        let builder = Agent::builder(&global.topology, self.name.as_str())
            .key(self.key_path(topology))
            .state(self.state_dir(topology))
            .allow_unsafe_topology(global.allow_unsafe_topology);
        Ok(builder.start()?)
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
