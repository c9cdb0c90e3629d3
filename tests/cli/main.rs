//! MIRROR as its users meet it: real `mirror` processes on loopback, and the library beside them.
//!
//! Each module is a subject. `tests/harness` starts the networks and processes, and `support` has
//! what several subjects need besides.

mod command_line;
mod delivery;
mod guard;
mod inspect;
mod library;
mod links;
mod mcp;
mod monitoring;
mod nats;
mod registry;
mod serving;
mod sharding;
mod status;
mod support;
mod topics;
mod topology;
mod tunnel;
mod upgrades;
