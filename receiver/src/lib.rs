//! A receiver accepts the digest that a majority of relays reports, finds a body that hashes to
//! it, delivers each lane in order and remembers what was acknowledged.
//!
//! [`Receiver`] is the state machine for one address, and [`Driver`] runs them on an agent's links.
//! A message meets the machine's parts in this order:
//!
//! | Module | Its job |
//! |---|---|
//! | `home` | The route sets in force, a subscription at each relay, and the relays' clocks |
//! | `voting` | Counts votes, and checks the protection of each round that wins a majority |
//! | `delivery` | Assembles decided rounds, orders them, fetches their bodies, opens them and keeps repeats back |
//! | `earlier` | Knows what other consumers have settled, so that it is not delivered again |
//! | `ledger` | Remembers what has become of each message and idempotency key, in records for the disk |
//! | `receipts` | Tells the relays of the verdicts that are on disk |
//! | `observations` | Gathers notices, counts and the record of dissent |

mod budget;
mod delivery;
pub mod dissent;
mod driver;
mod earlier;
mod home;
mod ledger;
mod machine;
mod notice;
mod observations;
mod pending_queries;
mod receipts;
mod voting;

pub use dissent::Dissent;
pub use driver::{Driver, Inbox, InboxError, PendingCommit, ReceiveOptions};
pub use home::presence::Presence;
pub use ledger::{Commit, lanes::Archive, record};
pub use machine::{Delivered, Receiver, Usage};
pub use notice::Notice;
pub use observations::Counts;
