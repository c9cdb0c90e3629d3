//! QUIC endpoints, and a connection as one ordered stream of bytes.
//!
//! quinn's state machines are driven from here rather than by its own tasks. Those send at most
//! ten packets in a system call, and pass every packet through a channel and a second task.

mod config;
mod endpoint;
mod engine;
mod socket;
mod stream;

pub(crate) use config::{MAX_WAITING, client_config, connect, listen};
pub(crate) use endpoint::{Endpoint, Incoming};
pub(crate) use stream::{QuicHandle, QuicStream};
