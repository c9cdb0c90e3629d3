//! The kinds of run that a seed can be given.

use mirrornet_common::Protection;

/// How to run a seed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    /// Print every event.
    pub trace: bool,
    /// The network's mode.
    pub protection: Protection,
    /// Compromise t+1 relays, which breaks `quorum`, or under the other modes anything up to all k.
    pub hostile_majority: bool,
    /// Change the route set during the run.
    pub rotation: bool,
    /// Give the agents two homes, and move a receiver between them during the run.
    pub sharding: bool,
    /// Make calls, and give plain messages idempotency keys.
    pub calls: bool,
    /// Give one address several consumers.
    pub pool: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            trace: false,
            protection: Protection::Quorum,
            hostile_majority: false,
            rotation: false,
            sharding: false,
            calls: false,
            pool: false,
        }
    }
}
