//! The promises, as checks against the facts: one file for each role, and one for a run's end.

mod ending;
mod receiving;
mod relaying;
mod sending;
