//! Real links on loopback, with their times scaled down.

mod closing;
mod connection_info;
mod moving;
mod network;
mod pumping;
mod refusals;
mod rerouting;
pub(crate) mod support;
mod tcp;
