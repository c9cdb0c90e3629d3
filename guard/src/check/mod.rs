//! Checks, each of which reads one message and gives one verdict.
//!
//! The `runner` has the [`Check`] type, which wraps a function or a `command`. The `set` runs all
//! of an agent's checks. To add one that a topology can name, see `builtin`.

mod builtin;
mod command;
mod runner;
mod set;
mod verdict;

pub(crate) use self::set::{CheckSet, Gravest};
pub use self::{
    builtin::BUILTIN_CHECKS,
    runner::Check,
    verdict::{Candidate, Verdict},
};
