//! Runs a [world](mirrornet_world) with delays, faults and liars that are all drawn from one seed,
//! and checks the promises as it goes. `docs/internals/testing.md` is the manual.
//!
//! `simulation` is the main loop. It draws a `plan`, has the `scheduler` delay the world's tasks,
//! plays each `producer` and `consumer` and any `calls`, and strikes with `faults` and `liars`.
//! The `checks` compare what the machines do with the `facts`. A `pool` has agents and checks of its
//! own.

mod calls;
mod checks;
mod consumer;
mod coverage;
mod facts;
mod faults;
mod handlers;
mod inbox;
mod liars;
mod options;
mod plan;
mod pool;
mod producer;
mod random;
mod report;
mod revisions;
mod rollout;
mod run;
mod schedule;
mod scheduler;
mod simulation;
mod trace;

pub use coverage::Coverage;
pub use mirrornet_common::Protection;
pub use options::Options;
pub use report::{Check, Failure, Pass};
pub use simulation::run;
