//! `mirror send` and `mirror recv`: what arrives, in what order, and despite what.

mod clocks;
mod consumers;
mod durability;
mod erasure;
mod limits;
mod order;
mod payloads;
mod protection;
mod quorum;
mod several_addresses;
mod waiting;
