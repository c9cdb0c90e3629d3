//! What every command does with its arguments, files, streams and signals.

mod containers;
mod paths;
mod permissions;
mod secrets;
mod signals;
mod streams;
mod usage;
