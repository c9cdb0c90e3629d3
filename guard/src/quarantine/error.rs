//! Why a message cannot be held, shown, released or discarded.

/// Why a quarantine could not do what was asked.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum QuarantineError {
    /// The id is unknown, or its message has been discarded or dealt with.
    #[error("no message with the id {0:?} is in quarantine")]
    NotHeld(String),
    /// The sender has as much held as `max_messages` or `max_bytes` allows.
    #[error("its sender's share of the quarantine is full; release or discard something of it")]
    Full,
    /// The directory is damaged, full or unreadable.
    #[error("{0}")]
    State(String),
}
