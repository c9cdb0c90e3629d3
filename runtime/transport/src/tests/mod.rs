//! Real links on loopback, with their times scaled down.

mod closing;
mod contact;
mod exchange;
mod moving;
mod network;
mod proxy;
mod pumping;
mod refusals;
mod rerouting;
mod support;
mod tcp;
