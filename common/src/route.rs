//! How an agent reaches one relay.

use crate::{key::PublicKey, name::Name};

/// A relay or a NATS cluster, and how an agent reaches and recognises it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    /// The relay's name in the topology.
    pub name: Name,
    /// Which protocol it is dialled with.
    pub kind: RouteKind,
    /// `host:port`, not resolved, or several joined by commas.
    pub address: String,
    /// The key that it must prove.
    pub key: PublicKey,
}

/// What serves a route. Each kind has a dialer, which registers itself with the transport.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RouteKind {
    /// `mirror relay`.
    Mirror,
    /// A NATS JetStream cluster, which has one vote however many nodes it has.
    Nats,
}
