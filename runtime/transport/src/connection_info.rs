//! What an agent knows of a link that is up.

use std::time::Duration;

use crate::outage::Outage;

/// A live connection to a relay. What the relay says of itself is not verified.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConnectionInfo {
    /// What carries it.
    pub via: Via,
    /// The address that answered.
    pub address: String,
    /// The release that the relay says it runs. Print it through `Printable`.
    pub software: String,
    /// The bits of its hello that announce optional features.
    pub capabilities: u64,
    /// How long the greeting took. The offset is right to within half of this.
    pub round_trip: Duration,
    /// The relay's clock minus this one, when they greeted.
    pub clock_offset_ms: Option<i64>,
    /// The signed revision of the topology that the relay has now, or 0. `None` if it does not say.
    pub revision: Option<u64>,
    /// If the link is on TCP, how QUIC last failed.
    pub udp: Option<Outage>,
}

/// What carries a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Via {
    /// QUIC to a relay.
    Quic,
    /// TLS over TCP to a relay, where UDP does not pass.
    Tcp,
    /// A NATS cluster's own protocol.
    Nats,
}

impl Via {
    /// One word, for JSON and the labels of metrics.
    pub fn label(self) -> &'static str {
        match self {
            Self::Quic => "quic",
            Self::Tcp => "tcp",
            Self::Nats => "broker",
        }
    }
}
