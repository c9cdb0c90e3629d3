//! An agent's links. The `pool` has one for each relay's key. Each is kept connected by the loop in
//! `dialer`, whatever its kind of route, and passes frames to and from the agent's `handler`.

pub(crate) mod dialer;
pub(crate) mod handle;
pub(crate) mod handler;
pub(crate) mod pool;
