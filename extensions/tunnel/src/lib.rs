//! TCP streams between two agents, carried in messages that the relays vote on.
//!
//! A [`Listener`] keeps a `session` with each [`Server`] that it leads to, and opens a `stream` in
//! it for each TCP connection. At both ends a `bridge` joins the stream to a socket. `wire` has the
//! messages, and `terms` the limits.

mod bridge;
mod dial;
mod host;
mod listen;
mod meter;
mod proxy;
mod serve;
mod session;
mod stream;
mod terms;
pub mod wire;

pub use host::{BadHost, HostPort};
pub use listen::{Destination, Listener};
pub use proxy::{Hosts, Mapping};
pub use serve::Server;
pub use terms::{MAX_STREAMS, MIN_TIMEOUT, Terms};

/// The proxy's parsers, for the fuzz target.
#[doc(hidden)]
pub mod http {
    pub use crate::proxy::{
        body::Body,
        head::{Forward, Request, Response, Then},
    };
}

/// Why an end of a tunnel cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Inbox(#[from] mirrornet_agent::InboxError),
    #[error(transparent)]
    Send(#[from] mirrornet_sender::SendError),
}
