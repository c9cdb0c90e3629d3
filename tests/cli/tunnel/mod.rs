//! `mirror tunnel`, between plain sockets.

mod faults;
mod forgery;
mod proxy;
mod rig;
mod streams;
mod usage;
