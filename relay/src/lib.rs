//! A relay takes rounds from senders, holds them until their receipt or expiry, and votes on
//! them to receivers. It talks to no other relay.
//!
//! [`Relay`] is the state machine, and [`Server`] runs one on real connections and a real disk.

mod backlog;
mod clock;
mod connection;
mod driver;
mod expired;
mod feeds;
mod fetches;
mod journal;
mod machine;
mod mailboxes;
mod metrics;
mod node;
mod quota;
pub mod record;
mod send_times;

pub use driver::{Server, open};
pub use expired::Expired;
pub use journal::{DiskDone, DiskJob, Seq};
pub use machine::{Backlog, Relay};
pub use metrics::Reading;
pub use node::Node;
