//! A connection to one node, from the socket up to the client library.

mod login;
mod pipe;
mod screen;
mod tls;

pub use login::log_in;
pub(crate) use login::{Login, first_of};
pub(crate) use pipe::Pipe;
