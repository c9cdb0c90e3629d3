//! `mirror tunnel`, between plain sockets.

mod faults;
mod forgery;
mod forwarding;
mod proxy;
pub mod rig;
mod streams;
mod usage;
