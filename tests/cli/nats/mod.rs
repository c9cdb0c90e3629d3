//! Two relays and a NATS JetStream cluster of real `nats-server` processes.

mod commands;
mod delivery;
mod isolation;
mod raw;
mod reloads;
mod rig;
mod sharding;
