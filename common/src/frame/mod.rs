//! What an agent and a relay say to each other, over one ordered stream of bytes.
//!
//! `docs/internals/architecture.md` lists what a new frame needs.

pub mod backlog;
mod codec;
pub mod query;
mod reason;
pub mod revision;

use std::sync::Arc;

use bytes::Bytes;

use self::{
    backlog::Backlog,
    query::{Query, Response},
    revision::RevisionFrame,
};
pub use self::{
    codec::{DecodeError, Encoded, LENGTH_LEN, MAX_FRAME, frame_len},
    reason::{Code, Reason},
};
use crate::{Name, NetworkId, Receipt, RoundId, Timestamp, Vote, protection::Purge};

/// The version of the protocol that this release speaks.
pub const VERSION: u16 = 1;

/// One unit of the protocol. Unless a variant says otherwise, either side may send it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame {
    /// The first frame in each direction.
    Hello(Hello),
    /// The last frame of a side that refuses or ends a connection.
    Goodbye(Reason),
    /// Says that its sender is still there. Only TCP needs it, and the transport consumes it.
    KeepAlive,
    /// Agent to relay: answer once all that came before has been handled and answered.
    Ping(u64),
    /// Relay to agent: the answer to the latest ping, with its token.
    Pong(u64),
    /// Sender to relay: store this round, as a carrier if its body is attached.
    Put(Vote),
    /// Relay to sender: the round is synced to disk, or in memory if it is volatile.
    Stored(RoundId),
    /// Relay to sender: the round is not stored.
    Refused(RoundId, Reason),
    /// Receiver to relay: send every vote for this inbox, from the start.
    Subscribe {
        /// `None` is the agent's default inbox, here and in the frames below.
        inbox: Option<Name>,
        /// A consumer replaces its own earlier subscription, on whichever connection that was.
        consumer: u128,
    },
    /// Receiver to relay: send no more votes for an inbox.
    Unsubscribe {
        /// The inbox that was subscribed to.
        inbox: Option<Name>,
    },
    /// Relay to receiver, whenever the state of a subscription changes.
    Subscription {
        /// The inbox that was subscribed to.
        inbox: Option<Name>,
        /// The state that the subscription has now.
        state: SubscriptionState,
    },
    /// Receiver to relay: more bodies may come without being fetched.
    Credit {
        /// The inbox that has room for them.
        inbox: Option<Name>,
        /// What is added to the credit that is left.
        bytes: u32,
    },
    /// Relay to receiver: a round that the relay has stored for it.
    Vote(Vote),
    /// Receiver to relay: send this vote again with its body.
    Fetch(RoundId),
    /// Receiver to relay, and from there to the sender.
    Receipt(Receipt),
    /// Relay to receiver, before the state of a new subscription: a receipt that the address gave
    /// earlier, and that the votes to come do not show.
    Settled(Receipt),
    /// Part of the exchange of topology revisions, which the registry handles on both sides.
    Revision(RevisionFrame),
    /// Agent to relay: answer with a [`Frame::Backlog`].
    BacklogQuery {
        /// Asks also for the [histogram](backlog::Histogram) that ends at this time.
        histogram_end: Option<Timestamp>,
    },
    /// Relay to agent: what the relay stores, and what its clock shows.
    Backlog(Box<Backlog>),
    /// Agent to relay: a question, with a token of the agent's choice.
    Query(u64, Box<Query>),
    /// Relay to agent: the answer to the question with this token.
    Response(u64, Box<Response>),
    /// Relay to sender and receiver: these messages were purged. Each checks that for itself.
    Purge(Arc<Purge>),
    /// A frame whose kind is safe to skip, and that is unknown to this release or malformed.
    Ignorable {
        /// It is below `0x80`.
        kind: u8,
        /// The bytes after the kind.
        payload: Bytes,
    },
}

/// How each side opens a connection. It gives three of its limits, so that an agent can warn of a
/// relay that has another copy of the topology.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hello {
    /// The network that this side belongs to.
    pub network: NetworkId,
    /// What this side's clock shows.
    pub clock: Timestamp,
    /// One bit for each optional feature, such as [`revision::INTRODUCES`]. Unknown ones are
    /// ignored.
    pub capabilities: u64,
    /// This side's `limits.max_message`.
    pub max_message: u64,
    /// This side's `limits.mailbox_rounds`.
    pub mailbox_rounds: u64,
    /// This side's `limits.mailbox_bytes`.
    pub mailbox_bytes: u64,
    /// The release that is speaking, for people to read.
    pub software: String,
}

impl Hello {
    /// The bit of a relay's capabilities that says that it keeps a round's shares, and so that it is
    /// of a release that agents can use.
    pub const KEEPS_SHARES: u64 = 4;

    /// Whether its sender takes part in the exchange of revisions.
    pub fn introduces(&self) -> bool {
        self.capabilities & revision::INTRODUCES != 0
    }
}

/// A subscription as one relay sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SubscriptionState {
    /// It is sent votes, and it is the only one.
    Alone,
    /// It is sent votes, and so is another consumer.
    Shared,
    /// It is sent nothing, because the same consumer has subscribed on a newer connection.
    Replaced,
    /// It is sent nothing, because there are too many subscriptions.
    Refused,
    /// It is sent votes, by a route that can never tell whether another consumer is too.
    Unknown,
}
