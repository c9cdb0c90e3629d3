//! Why an inbox cannot be opened or used.

use std::path::PathBuf;

use mirrornet_common::{Address, MAX_INBOXES, Name, NameError};

/// Why an inbox cannot be opened or used.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum InboxError {
    /// This agent has the inbox open already. Another process may open it, and then stands by.
    #[error("this agent is already receiving at {address}")]
    #[non_exhaustive]
    InUse {
        /// The inbox.
        address: Address,
        /// The directory of its state, which is empty if it is kept in memory.
        dir: PathBuf,
    },
    /// The state directory is damaged, full, unreadable, or another inbox's.
    #[error("the inbox's state cannot be used: {0}")]
    State(String),
    /// The agent has as many inboxes open as a relay serves.
    #[error("an agent can have at most {MAX_INBOXES} inboxes open")]
    TooMany,
    /// A message can be settled only with the inbox that delivered it.
    #[error("that message came from another inbox")]
    WrongInbox,
    /// A schema or a check that the topology names for this agent is missing or unusable.
    #[error("{0}")]
    Guard(String),
    /// The list of allowed agents has a name that the topology does not.
    #[error("cannot allow {0}: the topology has no agent named {0}")]
    UnknownAgent(Name),
    /// The inbox's name is not a valid one.
    #[error(transparent)]
    Name(#[from] NameError),
    /// The inbox or its agent has been closed.
    #[error("the inbox is closed")]
    Closed,
}
