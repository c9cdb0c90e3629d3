//! A connection to one node, from the socket up to the client library.

mod login;
mod pipe;
mod screen;
mod tls;

pub(crate) use login::first_of;
pub use login::{Login, log_in};
pub(crate) use pipe::Pipe;
pub use screen::{Op, read_op};
