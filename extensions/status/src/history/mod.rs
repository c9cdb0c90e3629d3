//! The record that a watcher keeps of each relay's state, as a line for each [`Period`].

mod file;
pub(crate) mod period;

pub use file::{FILE, History, append, prepare, read};
pub use period::{Period, Recorder};

#[cfg(test)]
mod tests;
