//! `mirror tunnel`, between plain sockets and standard streams.

mod commands;
mod faults;
mod forgery;
mod forwarding;
mod proxy;
mod stdio;
mod streams;
mod usage;
