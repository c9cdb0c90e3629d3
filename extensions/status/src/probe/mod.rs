//! Checks one relay by sending canaries through it.

mod canary;
pub(crate) mod driver;
pub(crate) mod machine;
pub(crate) mod observation;
