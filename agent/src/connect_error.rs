//! The ways in which an agent can fail to join its network.

use std::path::PathBuf;

use mirrornet_common::{Name, NameError};
use mirrornet_registry::{FetchError, RelayProblems};
use mirrornet_topology::{KeyFileError, TopologyError};

use crate::links::{RelayStatus, lines};

/// Why an agent could not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConnectError {
    /// The agent's name is not a valid name.
    #[error(transparent)]
    Name(#[from] NameError),
    /// The topology cannot be read, is not valid, is unsafe, or is not one that the pins allow.
    #[error(transparent)]
    Topology(#[from] TopologyError),
    /// The topology does not list the agent.
    #[error("the topology has no agent named {0}")]
    NotListed(Name),
    /// The key file cannot be read, or is not safe to use.
    #[error(transparent)]
    KeyFile(#[from] KeyFileError),
    /// The key file holds none of the keys that the topology lists for the agent.
    #[error(
        "{path:?} holds the key {found}, which is not the one that the topology lists for {name}"
    )]
    #[non_exhaustive]
    WrongKey {
        /// The agent's name.
        name: Name,
        /// The key file, or the name of the variable that has the key.
        path: PathBuf,
        /// The public key of the one that it holds.
        found: String,
    },
    /// Too few relays answered in time.
    #[error("no majority of the relays is connected:{}", lines(.0))]
    NoQuorum(Vec<RelayStatus>),
    /// A majority of the relays turned the agent away.
    #[error("a majority of the relays refused the connection:{}", lines(.0))]
    Refused(Vec<RelayStatus>),
    /// The agent was closed while it waited.
    #[error("the agent is closed")]
    Closed,
    /// The credentials, a variable, or an option such as a path or a pin is not well formed.
    #[error("{0}")]
    BadOption(String),
    /// The address for metrics is taken, or is not this machine's.
    #[error("{0}")]
    Metrics(String),
}

impl From<FetchError> for ConnectError {
    fn from(error: FetchError) -> Self {
        let statuses = |problems: RelayProblems| -> Vec<RelayStatus> {
            let status = |(relay, problem)| RelayStatus { relay, problem: Some(problem) };
            problems.into_iter().map(status).collect()
        };
        match error {
            FetchError::Topology(error) => Self::Topology(error),
            FetchError::Refused(problems) => Self::Refused(statuses(problems)),
            FetchError::Unanswered(problems) => Self::NoQuorum(statuses(problems)),
        }
    }
}
