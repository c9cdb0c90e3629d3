//! A relay takes rounds from senders, stores them until their receipt or expiry, and votes on
//! them to receivers. It talks to no other relay.
//!
//! [`Relay`] is the state machine, and [`Server`] runs one on real connections and a real disk.
//! Whether a round is accepted is decided in `rules.rs` and then in `quota/`.

mod backlog;
mod clock;
mod connections;
mod context;
mod covering;
mod depths;
mod disk;
mod driver;
mod expired;
mod fates;
mod fetches;
mod interface;
mod machine;
mod mailboxes;
mod metrics;
mod overlap_receipts;
mod progress;
mod purges;
mod queries;
mod quota;
mod receipts;
pub mod record;
mod rules;
mod send_times;
mod settled;
mod storage;
mod subscriptions;
mod writes;

pub use disk::open;
pub use driver::Server;
pub use expired::Expired;
pub use interface::{DiskDone, DiskJob, RelayMachine, Seq};
pub use machine::Relay;
pub use metrics::RelayStats;
