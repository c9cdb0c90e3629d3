//! What the subcommands are built from.

pub mod address;
pub mod arguments;
mod failure;
pub mod files;
pub mod fleet;
pub mod group;
pub mod guard;
pub mod input;
pub mod key;
pub mod log;
pub mod marks;
mod metrics;
mod options;
pub mod output;
pub mod progress;
pub mod reload;
pub mod review;
mod runtime;
pub mod stream;
pub mod watch;
pub mod words;

pub use failure::{Exit, Failure};
pub use metrics::Metrics;
pub use options::{Global, Identity, duration};
pub use runtime::{run, scratch};
