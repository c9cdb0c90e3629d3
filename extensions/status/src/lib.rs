//! Checks a network's relays without taking their word for it, and audits whether they fail
//! independently.
//!
//! A [`Monitor`] makes a `plan` of the relays to check, sends canaries through each in a `probe`,
//! and has an `assessment` turn what came back into a [`StatusReport`]. [`history`] keeps the states
//! that it saw, and [`audit`] looks in such histories for relays that fail together.

mod assessment;
pub mod audit;
mod dissent;
pub mod history;
mod monitor;
mod plan;
mod probe;
mod report;

pub use monitor::{Monitor, OpenError};
pub use plan::CheckOptions;
pub use report::{
    BacklogReport, Cause, DissentReport, Finding, RelayReport, RelayRole, RelayState, SetReport,
    StatusReport, format_duration,
};
