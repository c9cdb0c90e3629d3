//! MIRROR as its users meet it: real `mirror` processes on loopback, and the library beside them.

mod clocks;
mod closing;
mod commands;
mod consumers;
mod durability;
mod guard;
mod harness;
mod library;
mod limits;
mod monitoring;
mod network;
mod order;
mod payloads;
mod protection;
mod quorum;
mod registry;
mod requests;
mod rotation;
mod serving;
mod several;
mod sharding;
mod signals;
mod tcp;
mod tunnel;
mod upgrades;
mod waiting;
