//! Connections between agents and relays, over QUIC or TCP with mutual TLS and pinned keys.
//!
//! An agent has a [`LinkPool`], whose links reconnect by themselves, and a relay has a
//! [`Listener`]. Another kind of route plugs in as a [`Dialer`]. Agents and relays both move
//! frames with the loop in `channel.rs`. The real clocks that drivers run on are here too.

mod channel;
mod clock;
mod connection;
mod connection_info;
mod dial;
mod failure;
mod framing;
mod greeting;
mod link;
mod outage;
mod quic;
mod relay_dialer;
mod revisions;
mod server;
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
pub use link::{
    dialer::{Dialer, DialerRegistration, can_dial},
    handle::{Link, LinkState, cannot_renew},
    handler::{FIRST_PING, LinkHandler, LinkWaker, NoFrames},
    pool::{Credentials, LinkPool},
};
pub use outage::{Cause, Outage};
pub use revisions::{RevisionExchange, TopologySource, Wake};
pub use server::{
    handler::{ConnId, ConnectionHandler},
    listener::Listener,
    rules::AdmissionRules,
    stats::{ConnectionCounts, ConnectionStats},
};
pub use tls::{key_info, pkcs8, x509_client};
