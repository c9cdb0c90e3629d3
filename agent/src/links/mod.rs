//! An agent's one pool of links, and the sender and receivers that share it.

mod homes;
mod log;
mod queries;
pub(crate) mod revisions;
mod roles;
mod status;

pub(crate) use homes::Links;
pub(crate) use roles::Roles;
pub use status::RelayStatus;
pub(crate) use status::lines;
