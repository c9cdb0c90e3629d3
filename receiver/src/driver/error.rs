//! Why the driver cannot open or use an inbox.

use std::path::PathBuf;

use mirrornet_common::Address;

/// Why the driver cannot open or use an inbox. The agent puts it into words.
#[derive(Clone, Debug)]
pub enum ReceiveError {
    /// Another consumer holds the lock on the inbox's state.
    Locked {
        /// The inbox.
        address: Address,
        /// The directory of its state.
        dir: PathBuf,
    },
    /// The inbox's state cannot be read or written, for this reason.
    State(String),
    /// The agent has [`MAX_INBOXES`](mirrornet_common::MAX_INBOXES) open already.
    TooMany,
    /// The message came from another inbox.
    WrongInbox,
    /// The inbox or its driver has been closed.
    Closed,
}
