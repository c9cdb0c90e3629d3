//! How the owner of a node's topology takes part in each connection.
//!
//! The transport only routes [`RevisionFrame`]s. The registry decides what is offered and accepted.

use std::sync::Arc;

use mirrornet_common::{
    Digest, SoftwareClaim, Timestamp,
    frame::revision::{Introduction, RevisionFrame},
};
use tokio::sync::{Semaphore, watch};

/// Makes a connection ask again whether it is paused, and for frames to send.
pub type Wake = Arc<dyn Fn() + Send + Sync>;

/// The owner of a node's topology.
pub trait TopologySource: Send + Sync + 'static {
    /// Joins a new connection. `budget` has one permit for each byte of a revision that may be
    /// buffered on its way in, and connections may share it.
    fn exchange(self: Arc<Self>, budget: Arc<Semaphore>, wake: Wake) -> Box<dyn RevisionExchange>;
    /// When the topology expired, if it has. That ends an agent's connections.
    fn expiry(&self) -> watch::Receiver<Option<Timestamp>>;
}

/// The owner's part in one connection. Every method returns at once.
pub trait RevisionExchange: Send + Sync {
    /// Makes the introduction that this node sends in its greeting.
    fn introduce(&mut self, claim: SoftwareClaim) -> RevisionFrame;
    /// A frame has arrived from the peer.
    fn handle_frame(&mut self, frame: RevisionFrame);
    /// The next frame to send. These go ahead of all other frames.
    fn poll_frame(&mut self) -> Option<RevisionFrame>;
    /// Whether the connection must read nothing until it is woken.
    fn is_paused(&mut self) -> bool;
    /// Whether the peer has yet to introduce itself, or has a revision that is still to be put in
    /// force here. A greeting is not complete until this is false.
    fn is_behind(&self) -> bool;
    /// The revision that the peer last said it has.
    fn peer_revision(&self) -> Option<u64>;
    /// Describes a difference between the two revisions that the exchange will not remove.
    fn disagreement(&mut self) -> Option<String>;
}

/// The source of a node that was given none: its topology is unsigned and never changes.
pub(crate) struct FixedTopology;

impl TopologySource for FixedTopology {
    fn exchange(self: Arc<Self>, _: Arc<Semaphore>, _: Wake) -> Box<dyn RevisionExchange> {
        Box::new(IntroductionsOnly { peer_revision: None })
    }

    fn expiry(&self) -> watch::Receiver<Option<Timestamp>> {
        watch::channel(None).1
    }
}

struct IntroductionsOnly {
    peer_revision: Option<u64>,
}

impl RevisionExchange for IntroductionsOnly {
    fn introduce(&mut self, claim: SoftwareClaim) -> RevisionFrame {
        let ours =
            Introduction { revision: 0, digest: Digest([0; 32]), accepts_newer: false, claim };
        RevisionFrame::Introduction(ours.into())
    }

    fn handle_frame(&mut self, frame: RevisionFrame) {
        if let RevisionFrame::Introduction(theirs) = frame {
            self.peer_revision = Some(theirs.revision);
        }
    }

    fn poll_frame(&mut self) -> Option<RevisionFrame> {
        None
    }

    fn is_paused(&mut self) -> bool {
        false
    }

    fn is_behind(&self) -> bool {
        self.peer_revision.is_none()
    }

    fn peer_revision(&self) -> Option<u64> {
        self.peer_revision
    }

    fn disagreement(&mut self) -> Option<String> {
        None
    }
}
