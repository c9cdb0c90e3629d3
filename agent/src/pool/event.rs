//! What a pool asks of the consumer that drives it.

use mirrornet_common::{Arrival, MessageId};

use super::{machine::Stall, signal::ConsumerId};

/// What the consumer must be told.
#[derive(Debug)]
pub enum Event {
    /// There may be a task to take, or one that had to wait may start.
    Ready,
    /// More of its outcomes are durable.
    Confirmed,
    /// Another consumer has taken a message that this one held.
    Taken(MessageId),
    /// The caller of one of its tasks has reported progress, or given up.
    Control(Arrival),
    /// It has given up a member that fell silent.
    Lost(ConsumerId),
    /// Another consumer leads, and will give this one no task.
    StandsBy,
    /// It knows of no leader, and has long been unable to lead.
    Stalled(Stall),
}

/// What a consumer needs of its state directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateNeed {
    /// To lock it if it can, and then to call [`Pool::activate`](super::Pool::activate).
    Lock,
    /// To leave it to others.
    Unlock,
    /// Nothing.
    Keep,
}
