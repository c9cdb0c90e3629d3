//! From a topology and a name to a running agent.

use std::{path::PathBuf, time::Duration};

use mirrornet_common::{Name, NameError, PublicKey};
use mirrornet_topology::{KeyFileError, Topology, TopologyError, keyfile};

use crate::{Agent, RelayStatus};

/// Sets an agent up. See [`Agent::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct AgentBuilder {
    topology: PathBuf,
    name: String,
    key: Option<PathBuf>,
    state: Option<PathBuf>,
    allow_unsafe_topology: bool,
    timeout: Duration,
}

impl AgentBuilder {
    pub(crate) fn new(topology: PathBuf, name: String) -> Self {
        let timeout = Duration::from_secs(10);
        Self { topology, name, key: None, state: None, allow_unsafe_topology: false, timeout }
    }

    /// The agent's key file. The default is `keys/NAME.key` beside the topology.
    pub fn key(self, path: impl Into<PathBuf>) -> Self {
        Self { key: Some(path.into()), ..self }
    }

    /// The agent's state directory. The default is `state/NAME` beside the topology.
    pub fn state(self, dir: impl Into<PathBuf>) -> Self {
        Self { state: Some(dir.into()), ..self }
    }

    /// Whether to run on a topology that fails its shared-failure check.
    pub fn allow_unsafe_topology(self, allow: bool) -> Self {
        Self { allow_unsafe_topology: allow, ..self }
    }

    /// How long [`connect`](Self::connect) waits for a majority. The default is 10 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Starts the agent, and waits until a majority of the relays is connected.
    pub async fn connect(self) -> Result<Agent, ConnectError> {
        let timeout = self.timeout;
        let agent = self.start()?;
        match tokio::time::timeout(timeout, agent.connected()).await {
            Ok(connected) => connected.map(|()| agent),
            Err(_) => Err(ConnectError::NoQuorum(agent.relays())),
        }
    }

    /// Starts the agent without waiting for any relay. Each is dialled until it answers.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn start(self) -> Result<Agent, ConnectError> {
        let name: Name = self.name.parse()?;
        let topology = Topology::load(&self.topology)?;
        let deployment = topology.deploy(self.allow_unsafe_topology)?;
        let Some(entry) = topology.agents().iter().find(|agent| agent.name == name) else {
            return Err(ConnectError::NotListed(name));
        };
        let path = self.key.unwrap_or_else(|| topology.key_path(&name));
        let key = keyfile::read(&path)?;
        if entry.key.is_some_and(|listed| listed != key.public()) {
            return Err(ConnectError::WrongKey { name, path, found: key.public() });
        }
        let state = self.state.unwrap_or_else(|| topology.state_dir(&name));
        Ok(Agent::start(&deployment, name, &key.into(), &state))
    }
}

/// Why an agent could not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConnectError {
    #[error(transparent)]
    Name(#[from] NameError),
    /// The topology cannot be read, is not valid, or is unsafe.
    #[error(transparent)]
    Topology(#[from] TopologyError),
    #[error("the topology has no agent named {0}")]
    NotListed(Name),
    #[error(transparent)]
    KeyFile(#[from] KeyFileError),
    #[error(
        "{path:?} holds the key {found}, which is not the one that the topology lists for {name}"
    )]
    #[non_exhaustive]
    WrongKey {
        name: Name,
        path: PathBuf,
        #[doc(hidden)]
        found: PublicKey,
    },
    /// Too few relays answered in time.
    #[error("no majority of the relays is connected:{}", lines(.0))]
    NoQuorum(Vec<RelayStatus>),
    /// A majority of the relays turned the agent away.
    #[error("a majority of the relays refused the connection:{}", lines(.0))]
    Refused(Vec<RelayStatus>),
    #[error("the agent is closed")]
    Closed,
}

pub(crate) fn lines(relays: &[RelayStatus]) -> String {
    relays.iter().map(|relay| format!("\n  {relay}")).collect()
}
