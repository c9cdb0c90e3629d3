//! Real links on loopback, with their times scaled down.

mod closing;
mod exchange;
mod network;
mod proxy;
mod pumping;
mod refusals;
mod rerouting;
mod support;
