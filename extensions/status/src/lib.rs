//! Checks a network's relays without taking their word for it, and audits whether they fail
//! independently.
//!
//! A [`Monitor`] sends canaries through each relay and makes a [`Report`]. [`history`] keeps the
//! states that it saw, and [`audit`] looks in such histories for relays that fail together.

pub mod audit;
mod canary;
mod compare;
mod diagnosis;
mod dissent;
pub mod history;
mod judge;
mod line;
mod missing;
mod monitor;
mod probe;
mod report;
mod roster;

pub use diagnosis::span;
pub use monitor::{Monitor, OpenError, Patience};
pub use report::{Backlog, Cause, Dissent, Finding, RelayReport, Report, Role, SetReport, State};
