//! Why an end of a tunnel stops by itself, and why one connection fails.

use mirrornet_agent::{InboxError, SendError};

/// Why an end of a tunnel cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum TunnelError {
    /// One of its inboxes could not be opened, or has closed.
    #[error(transparent)]
    Inbox(#[from] InboxError),
    /// A lane to the other end could not be opened.
    #[error(transparent)]
    Send(#[from] SendError),
}

/// Why a connection could not be opened, or did not end cleanly.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ConnectionError {
    /// The other end, or a majority of the relays, has been out of reach for the timeout.
    #[error("{0}")]
    Silent(String),
    /// The server does not allow this agent, or allows it no more connections.
    #[error("{0}")]
    Refused(String),
    /// The other end has stopped, or what it was joined to has failed.
    #[error("{0}")]
    Reset(String),
}
