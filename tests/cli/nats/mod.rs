//! Two relays and a NATS JetStream cluster of real `nats-server` processes.

mod cluster;
mod commands;
mod delivery;
mod isolation;
mod pools;
mod raw_client;
mod reloads;
mod sharding;
mod shares;
