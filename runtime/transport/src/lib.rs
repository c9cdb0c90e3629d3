//! Connections between agents and relays, over QUIC or TCP with mutual TLS and pinned keys.
//!
//! An agent has [`Links`], which reconnect by themselves, and a relay has a [`Listener`]. Both
//! move frames with the loop in `channel.rs`. The real clocks that drivers run on are here too.

mod channel;
mod clock;
mod connection;
mod connection_info;
mod dial;
mod failure;
mod framing;
mod greeting;
mod link;
mod links;
mod outage;
mod quic;
mod revisions;
mod server;
mod session;
mod settings;
mod skew;
mod stream;
mod tcp;
#[cfg(test)]
mod tests;
mod tls;

pub use channel::Flow;
pub use clock::{Alarm, now};
pub use connection_info::{ConnectionInfo, Via};
pub use dial::addresses_of;
pub use link::{Berth, Dialler, Driver};
pub use links::{LinkState, LinkWaker, Links, Route};
pub use outage::{Cause, Outage};
pub use revisions::{RevisionExchange, TopologySource, Wake};
pub use server::{
    handler::{ConnId, ConnectionHandler},
    listener::Listener,
    rules::AdmissionRules,
    stats::{ConnectionCounts, ConnectionStats},
};
pub use session::LinkHandler;
pub use tls::{certified, key_info, pkcs8};
