//! Every decision about what one agent may say to another.
//!
//! An agent wraps each message that its receiver accepts in an [`Incoming`], shows that to its
//! [`Guard`], and carries out the [`Decision`]. The guard applies these in turn:
//!
//! 1. `admission`: who sent the message, its tier, its size and its context.
//! 2. `contract`: the JSON Schema for its kind. This needs the `contracts` feature.
//! 3. `check`: the built-in checks and the application's own.
//! 4. `quarantine`: where it waits for a person, if a check or its tier asks for that.
//!
//! They cover a message's `headers` too, and judge a chunk together with the `stream` before it.
//! Each verdict goes to the `audit` log. With the `grants` feature, the application can also ask
//! whether a message's sender may use a scope.

mod admission;
mod audit;
mod blocking;
mod check;
mod contract;
mod decision;
mod frame;
#[cfg(feature = "grants")]
pub mod grants;
mod guard;
mod headers;
mod incoming;
mod quarantine;
mod stream;

pub use admission::{AllowList, Requirements};
pub use blocking::run_blocking;
pub use check::{BUILTIN_CHECKS, Candidate, Check, Verdict};
pub use contract::{Contracts, SchemaError, ensure_supported, schema_digest};
pub use decision::{Decision, Finding, Refusal};
pub use frame::frame;
pub use guard::Guard;
pub use incoming::{Incoming, rate};
pub use quarantine::{Held, Quarantine, QuarantineError, Releases};
pub use stream::StreamHistory;
