//! QUIC links with mutual TLS and pinned keys, and the clocks that drivers run on.

mod clock;
mod session;

pub use clock::{Alarm, now};
pub use session::{ConnId, Flow, Host, LinkHandler, Outage};
