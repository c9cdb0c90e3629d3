//! What a world hands to its driver: work to schedule, and reports of what has happened.

use std::collections::VecDeque;

use bytes::Bytes;
use mirrornet_common::{
    Frame, RoundId,
    frame::{DecodeError, Reason, backlog::BacklogSize},
};
use mirrornet_receiver::Commit;
use mirrornet_transport::ConnId;

/// A relay's place in its world. The index by which an agent's machine knows it may differ.
pub type RelayId = usize;
/// An agent's place in its world.
pub type AgentId = usize;

/// One of the two ends of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Side {
    /// The end that dialled.
    Agent,
    /// The end that accepted.
    Relay,
}

impl Side {
    /// The end that this one talks to.
    pub fn other(self) -> Self {
        if self == Self::Agent { Self::Relay } else { Self::Agent }
    }
}

/// One process's link to one relay.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Link {
    /// The host that the process runs on.
    pub agent: AgentId,
    /// The host's [life](crate::AgentHost::life) while the process runs.
    pub life: u32,
    /// The relay that it dials.
    pub relay: RelayId,
}

/// Work that takes time. A `u32` is the life of the process that the task is for, and the task
/// does nothing once that has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Task {
    /// A new link tries to connect.
    Dial(Link),
    /// A link that has gone down tries again.
    Redial(Link),
    /// The oldest frame that is on its way to this end gets there.
    Arrive(ConnId, Side),
    /// This end finds out that its connection is over, and loses the frames that it has not read.
    NoticeClose(ConnId, Side),
    /// A relay's disk finishes its write.
    FinishWrite(RelayId, u32),
    /// A relay's disk finishes its oldest read.
    FinishRead(RelayId, u32),
    /// A receiver's disk finishes its commit.
    FinishCommit(AgentId, u32),
}

/// Something that has happened in a world.
#[derive(Debug)]
pub enum Event {
    /// This end has written a frame. The bytes are its encoding, less any body.
    Sent(ConnId, Side, Result<Frame, DecodeError>, Bytes),
    /// This end has read a frame. One that does not decode ends the connection.
    Received(ConnId, Side, Result<Frame, DecodeError>),
    /// The relay has ended a connection on purpose.
    Dismissed(ConnId, Reason),
    /// A frame has added to the rounds that an honest relay stores.
    BacklogGrew(RelayId, BacklogSize),
    /// A round has reached a relay's disk.
    Stored(RelayId, RoundId),
    /// A round has left a relay's disk.
    Deleted(RelayId, RoundId),
    /// An agent's machine has been called, so it may have new outcomes or notices.
    Called(AgentId),
    /// A receiver that had no message for its application now has one.
    MessageReady(AgentId),
    /// These changes have reached a receiver's disk.
    Committed(AgentId, Commit),
}

/// The tasks and events that the driver has yet to take, oldest first.
#[derive(Default)]
pub(crate) struct Output {
    pub tasks: VecDeque<Task>,
    pub events: VecDeque<Event>,
}
