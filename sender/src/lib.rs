//! A sender batches messages into rounds, gives each round to t+1 carriers and t witnesses, and
//! believes what becomes of it only from a majority.
//!
//! [`Sender`] is the state machine, and [`Driver`] runs one on an agent's links.

pub mod anchors;
mod batch;
mod change;
mod counts;
mod driver;
mod follow;
mod handover;
mod lag;
mod lane;
mod links;
mod machine;
mod options;
mod outcome;
mod outlets;
mod pace;
mod permit;
mod proofs;
mod receipts;
mod settle;

pub use counts::Counts;
pub use driver::{BRIEF_PATIENCE, Driver, FarSender, Finished, Lane, PATIENCE, Pending};
pub use machine::Sender;
pub use options::{LaneOptions, Wait};
pub use outcome::{Answer, Outcome, Report, RouteReport, SendError, Sent, Unsent};
pub use outlets::FarNetworks;
