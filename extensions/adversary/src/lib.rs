//! Compromised relays, for testing a network of your own. Each holds a real relay's key and
//! answers only the agents that dial it.
//!
//! A [`Coalition`] turns honest [`Relay`](mirrornet_relay::Relay)s into colluding ones. They have
//! no sockets, clock or disk, so the same inputs and seed give the same attack.

mod attack;
mod coalition;
mod corrupt;
mod counterfeit;
mod dice;
mod forgery;
mod invent;
mod outbox;
mod recent;
mod spelling;
mod tactics;

pub use attack::{Attack, Forgery, UnknownName};
pub use coalition::Coalition;
pub use counterfeit::Guise;
