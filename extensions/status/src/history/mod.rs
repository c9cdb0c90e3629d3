//! The record that a watcher keeps of each relay's state, as a line for each [`Period`].

mod file;
mod parse;
pub(crate) mod period;
mod recorder;

pub use file::{FILE, History, append, prepare, read};
pub use period::Period;
pub use recorder::Recorder;

#[cfg(test)]
mod tests;
