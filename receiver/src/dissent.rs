//! The record of which relays have contradicted a majority, and the file that it is kept in.

pub mod file;
mod record;

pub use record::{Dissent, DissentCount, DissentRecord, MAX_SENDERS};
