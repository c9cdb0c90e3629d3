//! Links over QUIC or TCP with mutual TLS and pinned keys, and the clocks that drivers run on.

mod admission;
mod arrival;
mod census;
mod channel;
mod clock;
mod contact;
mod dial;
mod exchange;
mod failure;
mod framing;
mod gate;
mod greeting;
mod hosting;
mod link;
mod links;
mod listener;
mod outage;
mod quic;
mod roll;
mod session;
mod settings;
mod tcp;
#[cfg(test)]
mod tests;
mod tls;
mod wire;

pub use census::{Census, Headcount};
pub use clock::{Alarm, now};
pub use contact::{Contact, Via};
pub use dial::addresses_of;
pub use exchange::{Holding, Shelf};
pub use link::{Berth, Dialler, Driver};
pub use links::{LinkState, LinkWaker, Links, Route};
pub use listener::Listener;
pub use outage::{Cause, Outage};
pub use roll::Roll;
pub use session::{ConnId, Flow, Host, LinkHandler};
pub use tls::{certified, key_info, pkcs8};
