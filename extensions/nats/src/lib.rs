//! A NATS JetStream cluster as a route: the dialer that makes one look like a relay to an agent,
//! and what its operator needs to run it. `docs/internals/protocol.md` has the layout.

mod admin;
mod api;
mod certificate;
mod dialer;
mod layout;
mod session;
mod wire;

pub use admin::{
    Cluster, ClusterError, Node, RunningConfig, answers_at, running_at, set_up_streams,
};
pub use api::NodeMessage;
pub use layout::Request;
pub use session::Session;
pub use wire::{Login, Op, log_in, read_op};
