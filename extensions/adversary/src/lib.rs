//! Compromised relays, for testing a network of your own. Each holds a real relay's key and
//! answers only the agents that dial it.
//!
//! A [`Coalition`] turns honest [`Relay`](mirrornet_relay::Relay)s into colluding ones, which tell
//! [`Lie`]s. An [`Attack`] of `mirror adversary` tells one or two at every chance, and the
//! simulator mixes many at random. The relays have no sockets, clock or disk, so the same inputs
//! and seed give the same attack. A [`Thief`] tries to read mail afterwards, from what they have
//! recorded and from stolen keys and disks.

mod attack;
mod carving;
mod coalition;
mod collusion;
mod connections;
mod forgery;
mod injection;
mod invent;
mod json_text;
mod lie;
mod member;
mod outbox;
mod outgoing;
mod pending;
mod recent;
mod recording;
mod relay;
mod replay;
mod responses;
mod rng;
mod signatures;
mod thief;

pub use attack::{Attack, Forgery, UnknownName};
pub use coalition::Coalition;
pub use lie::Lie;
pub use signatures::FakeSignature;
pub use thief::{Findings, Thief};
