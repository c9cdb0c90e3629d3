//! The promises, as checks against the facts: one file for each role, and one for a run's end.

pub(crate) mod calling;
pub(crate) mod ending;
pub(crate) mod events;
pub(crate) mod receiving;
mod relaying;
mod repeating;
pub(crate) mod sending;
