//! TLS over TCP, for paths that do not pass UDP.

mod port;
mod stream;

pub(crate) use port::{Incoming, Port};
pub(crate) use stream::TcpStream;
