//! A connection to one node, from the socket up to the client library.

mod client;
mod login;
mod sanitizer;

pub(crate) use client::NodeClient;
pub(crate) use login::log_in_to_any;
pub use login::{Login, log_in};
pub use sanitizer::{Op, read_op};
