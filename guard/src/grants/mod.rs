//! Grants, by which one agent lets another use some of its scopes for a limited time.
//!
//! A `grant` travels as a `token`, which is a `chain` of signed `delegation`s. The `authority` of
//! whichever agent acts on one works out afresh what it allows, and keeps the steps taken and the
//! revocations in its `ledger`.

mod authority;
mod chain;
mod delegation;
mod error;
mod grant;
mod ledger;
mod token;

#[cfg(test)]
mod tests;

pub use self::{
    authority::Authority,
    chain::{verify, verify_text},
    error::GrantError,
    grant::{Grant, GrantOptions},
};
