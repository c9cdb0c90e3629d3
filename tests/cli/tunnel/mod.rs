//! `mirror tunnel`, between plain sockets.

mod faults;
mod forgery;
mod forwarding;
mod proxy;
mod streams;
mod usage;
