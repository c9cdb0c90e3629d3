//! Held messages.
//!
//! Each is a `file` in the agent's quarantine `directory`. A person lists, releases and discards
//! them through `review`, and an inbox picks up its `releases`.

mod directory;
mod error;
mod file;
mod releases;
mod review;

pub use self::{
    error::QuarantineError,
    releases::Releases,
    review::{Held, Quarantine},
};
