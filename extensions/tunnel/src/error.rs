//! Why a listener or a server stops by itself.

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
