//! A NATS JetStream cluster as a route: the link that makes one look like a relay to an agent,
//! and what its operator needs to run it. `docs/internals/protocol.md` has the layout.

mod admin;
mod api;
mod certificate;
mod layout;
mod link;
mod session;
mod wire;

use mirrornet_topology::RelayKind;
use mirrornet_transport::{Driver, Route};

pub use admin::{Cluster, ClusterError, Node, Running};
#[doc(hidden)]
pub use wire::{Login, log_in};

/// What reads a node's bytes, for the fuzz target.
#[doc(hidden)]
pub mod reading {
    pub use crate::{
        session::{Incoming, Session},
        wire::{Op, read_op},
    };
}

/// How an agent's links reach a route of any kind.
pub fn route(route: &mirrornet_topology::Route) -> Route {
    Route {
        name: route.name.clone(),
        address: route.address.clone(),
        key: route.key,
        driver: driver(route.kind),
    }
}

/// What runs a link to this kind of route, unless the transport does so itself.
pub fn driver(kind: RelayKind) -> Option<Driver> {
    let nats = Driver { kind: "nats", run: |berth| Box::pin(berth.run(link::Link::default())) };
    (kind == RelayKind::Nats).then_some(nats)
}
