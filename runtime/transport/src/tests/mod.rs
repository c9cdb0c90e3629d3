//! Real links on loopback, with their times scaled down.

mod closing;
mod connection_info;
mod key_exchange;
mod moving;
mod network;
mod pool;
mod pumping;
mod refusals;
pub(crate) mod support;
mod tcp;
