//! Why a request got no answer.

use std::time::Duration;

use mirrornet_common::{MessageId, Printable};
use mirrornet_sender::SendError;

use crate::{
    inbox::InboxError,
    links::{RelayStatus, lines},
};

/// The most requests that one agent has under way, at about 2 KB each besides their payloads and
/// the unread chunks of their streams.
pub(super) const MAX_REQUESTS: usize = 16_384;

/// Why a request got no answer.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RequestError {
    /// The agent that was asked replied with this error.
    #[error("the receiver replied with an error: {}", Printable(.0))]
    Failed(String),
    /// No reply came in time. The request may have been handled all the same.
    #[error("no reply within {timeout:?}: {}", if *.acknowledged {
        "the receiver acknowledged the request without replying"
    } else {
        "nobody is receiving at that address, or the receiver has not finished or needs an upgrade"
    })]
    #[non_exhaustive]
    TimedOut {
        /// How long the caller waited.
        timeout: Duration,
        /// Whether the receiver is known to have acknowledged the request.
        acknowledged: bool,
    },
    /// The reply stopped short for this reason. The chunks that came before are good.
    #[error("the reply broke off: {0}")]
    Broken(&'static str),
    /// The call with this idempotency key has ended, and none of its reply is left to take.
    #[error(
        "the call with this idempotency key has already ended, and its reply has been taken or was \
         never sent; use a new key to make a new call"
    )]
    AlreadyEnded,
    /// The reply came, and this agent's guard has put it in quarantine. If it is released, it goes
    /// to the agent's default inbox.
    #[error("the reply is held in quarantine, as {0}")]
    Held(MessageId),
    /// The reply came, and this agent's guard rejected it for this reason.
    #[error("the guard rejected the reply: {}", Printable(.0))]
    Blocked(String),
    /// The time ran out with too few relays connected. The request may have been handled.
    #[error("no majority of the relays is connected:{}", lines(.0))]
    NoQuorum(Vec<RelayStatus>),
    /// The request could not be sent, the receiver rejected it, or the agent was closed.
    #[error(transparent)]
    Send(#[from] SendError),
    /// The inbox for the replies could not be opened. Each call with an idempotency key has its own.
    #[error("the inbox for replies cannot be opened: {0}")]
    Inbox(InboxError),
    /// The request was not sent, because too many others are waiting for their replies.
    #[error("an agent can have at most {MAX_REQUESTS} requests under way")]
    TooMany,
}
