//! A relay's side of its connections.
//!
//! The `listener` accepts an `incoming` attempt, which waits for its turn among the `handshakes`.
//! The `service` then greets it, asks `admission`, and passes its frames to the `handler`.

mod admission;
pub(crate) mod handler;
pub(crate) mod handshakes;
mod incoming;
pub(crate) mod listener;
pub(crate) mod rules;
mod service;
pub(crate) mod stats;
