//! From a topology and a name, or from credentials, to a running agent.

use std::{
    collections::BTreeSet,
    fmt::Display,
    path::PathBuf,
    pin::pin,
    time::{Duration, Instant},
};

use mirrornet_common::{KeyError, PublicKey, SoftwareClaim, secret};
use mirrornet_guard::{Check, Guard};
use mirrornet_metrics::{Port, PortError};
use mirrornet_registry::{Keys, Options, Registry, fetch_topology};
use mirrornet_topology::{
    keyfile::KeySource,
    path::{self, PathError},
};

use crate::{
    agent::Agent,
    connect_error::ConnectError,
    deadline, environment,
    links::Links,
    origin::Origin,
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
        AgentBuilder::new(Origin::file(&topology.into(), name))
    }

    /// Joins with the line that `mirror invite` printed, which takes no file. The agent fetches the
    /// topology from the relays, and follows its later revisions.
    pub fn from_credentials(line: impl AsRef<str>) -> AgentBuilder {
        Self::from_options(None, None, Some(line.as_ref()))
    }

    /// Like [`from_credentials`](Self::from_credentials), with the line in `MIRROR_CREDENTIALS`.
    pub fn from_env() -> AgentBuilder {
        Self::from_options(None, None, None)
    }

    /// Joins with whatever a user gave, as the `mirror` command does.
    ///
    /// Without `credentials`, it uses `MIRROR_CREDENTIALS` if there is no `name`, or if they are
    /// that agent's and no topology is given. Otherwise it reads `topology`, whose default is
    /// `MIRROR_TOPOLOGY` and then `topology.toml`.
    pub fn from_options(
        topology: Option<PathBuf>,
        name: Option<&str>,
        credentials: Option<&str>,
    ) -> AgentBuilder {
        AgentBuilder::new(Origin::choose(topology, name, credentials))
    }
}

/// Sets an agent up. See [`Agent::builder`].
///
/// A path may start with `~`. A relative one starts from the working directory at the time when it
/// is given, whatever that becomes later.
#[derive(Clone, Debug)]
#[must_use]
pub struct AgentBuilder {
    origin: Origin,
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
    fn new(origin: Origin) -> Self {
        Self {
            origin,
            key: None,
            state: environment::state().map(|dir| path::resolve(&dir)),
            allow_unsafe_topology: false,
            timeout: Duration::from_secs(10),
            pins: Vec::new(),
            claim: SoftwareClaim::default(),
            checks: Vec::new(),
            metrics: None,
        }
    }

    /// The agent's key file. The default is the key in its credentials, the key in `MIRROR_KEY`, or
    /// else `keys/NAME.key` beside the topology.
    pub fn key(self, path: impl Into<PathBuf>) -> Self {
        Self { key: Some(path::resolve(&path.into())), ..self }
    }

    /// The agent's state directory. The default is `MIRROR_STATE`, or else `state/NAME` beside
    /// the topology. With credentials it is under `$XDG_STATE_HOME/mirror` or
    /// `~/.local/state/mirror` instead.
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
    /// from the relays. Pins are remembered in its state directory until others are given. They
    /// take the place of those in its credentials.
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
        let began = Instant::now();
        self.fetch_topology().await?;
        let timeout = self.timeout.saturating_sub(began.elapsed());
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

    /// Has an agent with credentials fetch its topology, unless its state directory has one to
    /// start on. It waits for one relay, up to the [`timeout`](Self::timeout).
    pub async fn fetch_topology(&self) -> Result<(), ConnectError> {
        let Origin::Invited(invitation) = &self.origin else { return Ok(()) };
        self.refuse_secrets()?;
        let AgentIdentity { options, key } = self.identity()?;
        let keys = key.expect("credentials have a key").read_all()?;
        Ok(fetch_topology(invitation, &options, keys, self.checked_claim()?, self.timeout).await?)
    }

    /// Starts the agent without waiting for any relay. Each is dialled until it answers. With
    /// credentials, call [`fetch_topology`](Self::fetch_topology) first.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn start(self) -> Result<Agent, ConnectError> {
        self.refuse_secrets()?;
        let AgentIdentity { options, key } = self.identity()?;
        let name = options.name.clone();
        let claim = self.checked_claim()?;
        let port = self.metrics.as_deref().map(Port::bind).transpose();
        let port = port.map_err(|error| match error {
            PortError::Address(..) => ConnectError::BadOption(error.to_string()),
            PortError::Bind(..) => ConnectError::Metrics(error.to_string()),
        })?;
        let topology = options.load_topology()?;
        let schemas = topology.dir().to_owned();
        let (registry, (key_files, keys)) = Registry::open_with(topology, options, |current| {
            if current.topology.agent(&name).is_none() {
                return Err(ConnectError::NotListed(name.clone()));
            }
            ensure_supported(&current.topology, &name)?;
            let source = key.unwrap_or_else(|| KeySource::File(current.topology.key_path(&name)));
            let secrets = source.read_all()?;
            let Some(keys) = Keys::choose(current, &name, &secrets) else {
                let found = secrets[0].public().to_string();
                let path = source.origin().to_owned();
                return Err(ConnectError::WrongKey { name: name.clone(), path, found });
            };
            Ok((KeyFiles::new(source, secrets), keys))
        })?;
        let guard = Guard::new(name.clone(), &schemas, registry.state_dir(), self.checks);
        let links = Links::start(&registry, &name, &keys, claim);
        Ok(Agent::start(name, registry, key_files, links, guard, port))
    }

    fn checked_claim(&self) -> Result<SoftwareClaim, ConnectError> {
        self.claim.clone().checked().map_err(|error| ConnectError::BadOption(error.0.into()))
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

/// Who an agent is, once its options and the environment have been put together.
pub struct AgentIdentity {
    /// Its name, topology, state directory and pins.
    pub options: Options,
    /// `None` for the key file beside the topology.
    pub key: Option<KeySource>,
}

/// What the command needs of a builder, and applications do not.
pub trait AgentBuilderExt {
    /// For work in an agent's name that starts no [`Agent`].
    fn identity(&self) -> Result<AgentIdentity, ConnectError>;
}

impl AgentBuilderExt for AgentBuilder {
    fn identity(&self) -> Result<AgentIdentity, ConnectError> {
        let (name, file, invitation) = match &self.origin {
            Origin::File { topology, name } => {
                (name.clone()?, Some(topology.clone().map_err(bad_path("the topology"))?), None)
            }
            Origin::Invited(invitation) => (invitation.name.clone(), None, Some(invitation)),
            Origin::Invalid(problem) => return Err(ConnectError::BadOption(problem.clone())),
        };
        let key_file = self.key.clone().transpose().map_err(bad_path("the key file"))?;
        let key = match (key_file, invitation) {
            (Some(path), _) => Some(KeySource::File(path)),
            (None, Some(invitation)) => {
                Some(KeySource::Given { origin: "the credentials", key: invitation.key.clone() })
            }
            (None, None) => environment::key()?,
        };
        let state = match self.state.clone() {
            Some(given) => Some(given.map_err(bad_path("the state directory"))?),
            None => invitation.map(|it| environment::user_state(it)).transpose()?,
        };
        let pins = self.pins.iter().copied().collect::<Result<BTreeSet<_>, _>>();
        let pins = pins.map_err(|error| ConnectError::BadOption(format!("a pin: {error}")))?;
        let pins = invitation.filter(|_| pins.is_empty()).map_or(pins, |it| it.pins.clone());
        let allow_unsafe = self.allow_unsafe_topology;
        Ok(AgentIdentity { options: Options { file, name, state, pins, allow_unsafe }, key })
    }
}

fn bad_path(what: &str) -> impl Fn(PathError) -> ConnectError {
    move |error| ConnectError::BadOption(format!("{what}: {error}"))
}
