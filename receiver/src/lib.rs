//! A receiver accepts the digest that a majority of relays reports, finds a body that hashes to
//! it, delivers each lane in order and remembers what was acknowledged.
//!
//! A round moves through these in turn: `ballots` while it is undecided, `order` until its
//! predecessor has gone, and `queues` until it has its body and the application wants it.
//! [`Receiver`] is the state machine for one address, and [`Driver`] runs them on an agent's links.

mod archive;
mod ballots;
mod budget;
mod catch_up;
mod change;
mod clocks;
mod counts;
mod dissent;
pub mod dossier;
mod driver;
mod exits;
mod expiry;
mod feeds;
mod inbox;
mod ledger;
mod machine;
mod message;
mod notice;
mod order;
mod questions;
mod queues;
mod receipts;
pub mod record;
mod spans;
mod sweep;
mod tally;
mod unit;
mod vetting;
mod votes;

pub use archive::Archive;
pub use counts::Counts;
pub use dissent::Dissent;
pub use driver::Driver;
pub use inbox::{Ack, Inbox, InboxError, InboxOptions};
pub use ledger::Commit;
pub use machine::{Receiver, Usage};
pub use message::Message;
pub use notice::Notice;
