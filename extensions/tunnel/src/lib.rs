//! TCP streams between two agents, carried in messages that the relays vote on.
//!
//! A [`Listener`] has a `dialer` for each [`Server`] that it leads to, which keeps a `session` with
//! it. Each TCP connection is a `stream` in that session, under the credit that its `flow` counts.
//! At both ends a `bridge` joins the stream to a `socket`, unless the listener is an HTTP `proxy`.
//! A program can also [`dial`] one `connection`, or be a server's `upstream`.
//! `wire` has the packets, and `options` the limits.

mod bridge;
mod connection;
mod dialer;
mod error;
mod flow;
mod host;
mod listen;
mod metrics;
mod options;
mod proxy;
mod serve;
mod session;
mod socket;
mod stream;
mod upstream;
pub mod wire;

pub use connection::{Connection, dial};
pub use error::{ConnectionError, TunnelError};
pub use host::{BadHost, HostPort, Hosts, Mapping};
pub use listen::{Destination, Listener};
pub use options::{MAX_STREAMS, MIN_TIMEOUT, TunnelOptions};
pub use proxy::head;
pub use serve::Server;
pub use upstream::{Caller, Upstream};
