//! From a topology and a name to a running agent.

use std::{fmt::Display, path::PathBuf, pin::pin, time::Duration};

use mirrornet_common::{KeyError, Name, NameError, PublicKey, SoftwareClaim, secret};
use mirrornet_guard::{Check, Guard};
use mirrornet_metrics::{Port, PortError};
use mirrornet_registry::{Keys, Options, Registry};
use mirrornet_topology::{
    Topology, keyfile,
    path::{self, PathError},
};

use crate::{
    agent::Agent,
    connect_error::ConnectError,
    deadline,
    links::Links,
    topology::{KeyFiles, ensure_supported},
};

impl Agent {
    /// Joins the network in a topology file as `name`, with the key and state that lie beside the
    /// file. It returns once a majority of the relays is connected.
    pub async fn connect(topology: impl Into<PathBuf>, name: &str) -> Result<Self, ConnectError> {
        Self::builder(topology, name).connect().await
    }

    /// Like [`connect`](Self::connect), with options.
    pub fn builder(topology: impl Into<PathBuf>, name: &str) -> AgentBuilder {
        AgentBuilder {
            topology: path::resolve(&topology.into()),
            name: name.parse(),
            key: None,
            state: None,
            allow_unsafe_topology: false,
            timeout: Duration::from_secs(10),
            pins: Vec::new(),
            claim: SoftwareClaim::default(),
            checks: Vec::new(),
            metrics: None,
        }
    }
}

/// Sets an agent up. See [`Agent::builder`].
///
/// A path may start with `~`. A relative one starts from the working directory at the time when it
/// is given, whatever that becomes later.
#[derive(Clone, Debug)]
#[must_use]
pub struct AgentBuilder {
    topology: Result<PathBuf, PathError>,
    name: Result<Name, NameError>,
    key: Option<Result<PathBuf, PathError>>,
    state: Option<Result<PathBuf, PathError>>,
    allow_unsafe_topology: bool,
    timeout: Duration,
    pins: Vec<Result<PublicKey, KeyError>>,
    claim: SoftwareClaim,
    checks: Vec<Check>,
    metrics: Option<String>,
}

impl AgentBuilder {
    /// The agent's key file. The default is `keys/NAME.key` beside the topology.
    pub fn key(self, path: impl Into<PathBuf>) -> Self {
        Self { key: Some(path::resolve(&path.into())), ..self }
    }

    /// The agent's state directory. The default is `state/NAME` beside the topology.
    pub fn state(self, dir: impl Into<PathBuf>) -> Self {
        Self { state: Some(path::resolve(&dir.into())), ..self }
    }

    /// Whether to run on a topology that fails its shared-failure check.
    pub fn allow_unsafe_topology(self, allow: bool) -> Self {
        Self { allow_unsafe_topology: allow, ..self }
    }

    /// Trusts an operator's public key, written `ed25519:...`. Call it once for each operator.
    ///
    /// The agent then runs only on topologies that one of them has signed, and takes newer ones
    /// from the relays. Pins are remembered in its state directory until others are given.
    pub fn pin(mut self, operator: &str) -> Self {
        self.pins.push(operator.parse());
        self
    }

    /// The version that the agent presents, for relays to hold against its [card](Agent::card).
    pub fn version(mut self, version: impl Into<String>) -> Self {
        self.claim.version = Some(version.into());
        self
    }

    /// The digest of its build that the agent presents, such as `sha256:9f86d0...`.
    pub fn artifact(mut self, digest: impl Into<String>) -> Self {
        self.claim.artifact = Some(digest.into());
        self
    }

    /// A capability that the agent presents. Call it once for each.
    pub fn capability(mut self, capability: impl Into<String>) -> Self {
        self.claim.capabilities.insert(capability.into());
        self
    }

    /// Runs a check on every message and reply that the agent receives. It takes the place of an
    /// earlier or a built-in one of the same name.
    pub fn check(mut self, check: Check) -> Self {
        self.checks.retain(|earlier| earlier.name() != check.name());
        self.checks.push(check);
        self
    }

    /// Serves Prometheus metrics at `/metrics`, and `/healthz` and `/readyz`, over HTTP until the
    /// agent is closed. `address` is `HOST:PORT`, or a port alone on 127.0.0.1.
    pub fn metrics(self, address: impl Display) -> Self {
        Self { metrics: Some(address.to_string()), ..self }
    }

    /// How long [`connect`](Self::connect) waits for a majority. The default is 10 seconds, and
    /// [`Duration::MAX`] is no limit.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Starts the agent, and waits until a majority of the relays is connected.
    pub async fn connect(self) -> Result<Agent, ConnectError> {
        let timeout = self.timeout;
        let agent = self.start()?;
        let connected = deadline::within(timeout, pin!(agent.connected())).await;
        let error = match connected {
            Some(Ok(())) => return Ok(agent),
            Some(Err(error)) => error,
            None => ConnectError::NoQuorum(agent.relays()),
        };
        agent.stop_metrics().await;
        Err(error)
    }

    /// Starts the agent without waiting for any relay. Each is dialled until it answers.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn start(self) -> Result<Agent, ConnectError> {
        self.refuse_secrets()?;
        let name = self.name?;
        let file = self.topology.map_err(bad_path("the topology"))?;
        let key = self.key.transpose().map_err(bad_path("the key file"))?;
        let state = self.state.transpose().map_err(bad_path("the state directory"))?;
        let pins = self.pins.into_iter().collect::<Result<_, _>>();
        let pins = pins.map_err(|error| ConnectError::BadOption(format!("a pin: {error}")))?;
        let claim =
            self.claim.checked().map_err(|error| ConnectError::BadOption(error.0.into()))?;
        let port = self.metrics.as_deref().map(Port::bind).transpose();
        let port = port.map_err(|error| match error {
            PortError::Address(..) => ConnectError::BadOption(error.to_string()),
            PortError::Bind(..) => ConnectError::Metrics(error.to_string()),
        })?;
        let topology = Topology::load(&file)?;
        let schemas = topology.dir().to_owned();
        let options = Options {
            file,
            name: name.clone(),
            state,
            pins,
            allow_unsafe: self.allow_unsafe_topology,
        };
        let (registry, (key_files, keys)) = Registry::open_with(topology, options, |current| {
            if current.topology.agent(&name).is_none() {
                return Err(ConnectError::NotListed(name.clone()));
            }
            ensure_supported(&current.topology, &name)?;
            let path = key.unwrap_or_else(|| current.topology.key_path(&name));
            let secrets = keyfile::read_all(&path)?;
            let Some(keys) = Keys::choose(current, &name, &secrets) else {
                let found = secrets[0].public().to_string();
                return Err(ConnectError::WrongKey { name: name.clone(), path, found });
            };
            Ok((KeyFiles::new(path, secrets), keys))
        })?;
        let guard = Guard::new(name.clone(), &schemas, registry.state_dir(), self.checks);
        let links = Links::start(&registry, &name, &keys, claim);
        Ok(Agent::start(name, registry, key_files, links, guard, port))
    }

    /// What an agent presents goes to the relays, and an address may go to a name server.
    fn refuse_secrets(&self) -> Result<(), ConnectError> {
        let SoftwareClaim { version, artifact, capabilities } = &self.claim;
        let mut texts = version.iter().chain(artifact).chain(capabilities).chain(&self.metrics);
        if texts.any(|text| secret::is_in(text)) {
            let problem = "a secret key was given as a version, artifact, capability or address";
            return Err(ConnectError::BadOption(problem.into()));
        }
        Ok(())
    }
}

fn bad_path(what: &str) -> impl Fn(PathError) -> ConnectError {
    move |error| ConnectError::BadOption(format!("{what}: {error}"))
}
