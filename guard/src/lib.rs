//! The boundary between a message that a majority accepted and the application: who may send it,
//! how far it is trusted, what shape it has, and whether a person must see it first.
//!
//! A message meets the `door`, then its `contract`, then each `check`, and may end in the
//! `quarantine`. [`Guard`] takes it through the last three, and every verdict goes to the `audit`.

mod audit;
pub mod builtin;
mod check;
mod contract;
mod door;
mod frame;
mod grant;
mod quarantine;
mod screen;

pub use check::{Candidate, Check, Verdict};
pub use contract::{Contracts, SchemaError, schema_digest};
pub use door::{Refusal, Terms, admit};
pub use frame::frame;
pub use grant::{Desk, Grant, GrantError, GrantOptions};
pub use quarantine::{Entry, Held, Quarantine, QuarantineError, Shelves};
pub use screen::{Guard, Outcome};
