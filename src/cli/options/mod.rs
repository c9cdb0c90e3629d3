//! The options that several subcommands share. Each group has its own heading in `--help`.

pub(crate) mod guard;
pub(crate) mod headers;

use std::{collections::BTreeSet, ffi::OsStr, path::PathBuf, time::Duration};

use clap::{Arg, Command, Error, builder::TypedValueParser, error::ErrorKind};
use mirrornet_agent::{AgentBuilderExt, environment};
use mirrornet_common::{KeyError, PublicKey, SoftwareClaim};
use mirrornet_metrics::{Port, PortError};
use mirrornet_registry::Options;
use mirrornet_topology::{Topology, keyfile::KeySource, path};

use crate::cli::failure::{Failure, Result};
use crate::{Agent, AgentBuilder, Name};

/// The environment variable that stands in for `--pin`.
pub(crate) const PIN_VARIABLE: &str = "MIRROR_PIN";

const DEFAULT_TOPOLOGY: &str = "topology.toml";

/// The heading of the options that say which agent or relay a command acts as.
const HEADING: &str = "Identity";

/// The longest duration that an option takes, so that adding one to a clock cannot overflow.
const MAX_DURATION: Duration = Duration::from_secs(10 * 366 * 24 * 60 * 60);

// Which topology a command works on, and how far to trust it.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct GlobalOptions {
    /// The file that lists the network's relays and agents
    #[arg(long, global = true, value_name = "FILE")]
    #[arg(env = "MIRROR_TOPOLOGY", default_value = DEFAULT_TOPOLOGY)]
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

    /// Who `--as` or the credentials name, and where its topology and its state are.
    pub(crate) fn locate(&self, name: Option<&Name>, state: Option<&PathBuf>) -> Result<Options> {
        Ok(state.into_iter().fold(self.builder(name), AgentBuilder::state).identity()?.options)
    }

    fn builder(&self, name: Option<&Name>) -> AgentBuilder {
        let is_given =
            self.topology.as_os_str() != DEFAULT_TOPOLOGY || environment::topology().is_some();
        let topology = is_given.then(|| self.topology.clone());
        let builder = Agent::from_options(topology, name.map(Name::as_str), None)
            .allow_unsafe_topology(self.allow_unsafe_topology);
        self.pins().iter().fold(builder, |it, pin| it.pin(&pin.to_string()))
    }
}

/// A relay, and where its files are.
#[derive(clap::Args)]
pub(crate) struct Identity {
    /// Act as the relay with this name in the topology
    #[arg(long = "as", value_name = "NAME", help_heading = HEADING)]
    pub name: Name,
    /// The file with its secret key [default: the key in MIRROR_KEY, or keys/NAME.key beside the
    /// topology]
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    pub key: Option<PathBuf>,
    /// The directory where it keeps its state [default: MIRROR_STATE, or state/NAME beside the
    /// topology]
    #[arg(long, value_name = "DIR", help_heading = HEADING)]
    pub state: Option<PathBuf>,
    #[arg(skip)]
    pub environment_key: Option<KeySource>,
}

impl Identity {
    /// `name`, with its key and state beside the topology.
    pub(crate) fn named(name: Name) -> Self {
        Self { name, key: None, state: None, environment_key: None }
    }

    /// Takes what the options leave out from the environment, for a process that runs one relay.
    pub(crate) fn or_environment(mut self) -> Result<Self> {
        if self.key.is_none() {
            self.environment_key = environment::key()?;
        }
        if self.state.is_none() {
            let state = environment::state().map(|dir| path::expand(&dir)).transpose();
            self.state = state.map_err(|error| Failure::usage(error).at("MIRROR_STATE"))?;
        }
        Ok(self)
    }

    pub(crate) fn key_source(&self, topology: &Topology) -> KeySource {
        let file = || self.key.clone().unwrap_or_else(|| topology.key_path(&self.name));
        self.environment_key.clone().unwrap_or_else(|| KeySource::File(file()))
    }

    pub(crate) fn registry_options(&self, global: &GlobalOptions) -> Options {
        Options {
            file: Some(global.topology.clone()),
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
    /// Act as the agent with this name in the topology [default: the one in MIRROR_CREDENTIALS,
    /// which needs no file]
    #[arg(long = "as", value_name = "NAME", help_heading = HEADING)]
    name: Option<Name>,
    /// The file with its secret key [default: the key in MIRROR_KEY, or keys/NAME.key beside the
    /// topology]
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    key: Option<PathBuf>,
    /// The directory where it keeps its state [default: MIRROR_STATE, or state/NAME beside the
    /// topology]
    #[arg(long, value_name = "DIR", help_heading = HEADING)]
    state: Option<PathBuf>,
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
        let builder = global.builder(self.name.as_ref());
        let builder = self.key.iter().fold(builder, AgentBuilder::key);
        let builder = self.state.iter().fold(builder, AgentBuilder::state);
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

#[derive(clap::Args)]
pub(crate) struct MetricsOptions {
    /// Serve /metrics, /healthz and /readyz over HTTP at this address. A port alone means 127.0.0.1
    #[arg(long, value_name = "ADDR", help_heading = "Monitoring")]
    metrics: Option<String>,
}

impl MetricsOptions {
    pub(crate) fn bind(&self) -> Result<Option<Port>> {
        self.metrics.as_deref().map(Port::bind).transpose().map_err(|error| match error {
            PortError::Address(..) => Failure::usage(error),
            PortError::Bind(..) => Failure::other(error),
        })
    }

    pub(crate) fn add_to(&self, builder: AgentBuilder) -> AgentBuilder {
        self.metrics.iter().fold(builder, AgentBuilder::metrics)
    }
}

/// Parses a duration such as `500ms`, `30s` or `1h 30m`.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(duration) if duration <= MAX_DURATION => Ok(duration),
        Ok(_) => Err("a duration can be at most 10 years".into()),
        Err(error) => Err(format!("{error}; a duration looks like 500ms, 30s or 24h")),
    }
}

/// A parser for a duration that is no shorter than `least`.
pub(crate) fn duration_at_least(
    least: Duration,
) -> impl Fn(&str) -> Result<Duration, String> + Clone {
    move |text| match duration(text)? {
        short if short < least => Err(format!("it must be at least {least:?}")),
        enough => Ok(enough),
    }
}

/// Parses a public key. Unlike clap's own parsers it does not repeat a bad one, which may be a
/// secret key given by mistake.
#[derive(Clone)]
pub(crate) struct PublicKeyParser;

impl TypedValueParser for PublicKeyParser {
    type Value = PublicKey;

    fn parse_ref(&self, _: &Command, arg: Option<&Arg>, value: &OsStr) -> Result<PublicKey, Error> {
        value.to_string_lossy().parse().map_err(|error: KeyError| {
            let arg = arg.map(ToString::to_string).unwrap_or_default();
            Error::raw(ErrorKind::InvalidValue, format!("{arg}: {error}\n"))
        })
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
