//! What became of a send, and what each relay did about it.

use std::{fmt, ops::Range, sync::Arc, time::Duration};

use mirrornet_common::{
    Address, LaneId, MessageId, Name, NameError, Predecessor, Printable, topic::TopicError,
};

/// The one result that some of a lane's messages get.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// The lane that they were submitted on.
    pub lane: LaneId,
    /// Their numbers on it. Cover traffic has none.
    pub numbers: Range<u64>,
    /// What the relays did with them, or why they failed.
    pub result: Result<Report, SendError>,
    /// Set when these are the lane's newest messages to be sent: what a later lane to the same
    /// address must follow, which is nothing if the receiver has them.
    pub anchor: Option<Option<Predecessor>>,
}

/// A message that got as far as it was asked to.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sent {
    /// The id that the receiver sees.
    pub id: MessageId,
    /// What each relay had done by then.
    pub report: Report,
}

/// What each relay did with a message. Of a large one, it tells of the part that fared worst.
#[derive(Clone, Debug)]
pub struct Report {
    pub(crate) routes: Arc<[RouteReport]>,
    pub(crate) delivered: bool,
    /// What may explain a missing acknowledgement.
    pub(crate) note: Option<Arc<str>>,
}

impl Report {
    /// One entry for each of the k relays of the current route set, in the topology's order.
    pub fn routes(&self) -> &[RouteReport] {
        &self.routes
    }

    /// How many relays stored it. Stored at s, it survives s - t - 1 further faults among them.
    pub fn stored(&self) -> usize {
        self.routes.iter().filter(|route| route.answer == Answer::Stored).count()
    }

    /// Whether a majority says that the receiver has acknowledged it.
    pub fn delivered(&self) -> bool {
        self.delivered
    }

    /// A majority's refusal ends a send at once, so a relay whose answer is still to come is not
    /// thereby silent.
    pub(crate) fn into_refusal(mut self) -> SendError {
        let routes = Arc::make_mut(&mut self.routes).iter_mut();
        for route in routes.filter(|route| route.answer == Answer::Silent) {
            route.answer = Answer::NotAwaited;
        }
        SendError::Refused(self)
    }
}

/// Says how many relays stored the message, then what each of the others did.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "stored at {} of {} relays", self.stored(), self.routes.len())?;
        let mut others = self.routes.iter().filter(|route| route.answer != Answer::Stored);
        others.try_for_each(|route| write!(f, "\n  {} {}", route.relay, route.answer))?;
        self.note.iter().try_for_each(|note| write!(f, "\n  {note}"))
    }
}

/// What one relay did with a message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RouteReport {
    /// Its name in the topology.
    pub relay: Name,
    /// Whether it was picked for a full copy, rather than a digest.
    pub carrier: bool,
    /// What it said, which nobody has checked.
    pub answer: Answer,
}

/// A relay's answer. `Display` gives words to follow the relay's name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Answer {
    /// It stores the message, or has passed on its receipt.
    Stored,
    /// It refused the message or the connection.
    Refused(String),
    /// There is no connection to it.
    Unreachable(String),
    /// It is connected and has not answered.
    Silent,
    /// It is connected, and too few others were for the message to be sent at all.
    NotSent,
    /// It is connected, and a majority refused the message before its own answer came.
    NotAwaited,
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Stored => "stored it",
            Self::Refused(what) | Self::Unreachable(what) => what,
            Self::Silent => "is connected but has not answered",
            Self::NotSent => "is connected, and was sent nothing without a majority",
            Self::NotAwaited => "was not waited for, since a majority had refused",
        })
    }
}

/// Why a send failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SendError {
    /// The time ran out before a majority stored the message. If any relay was sent it, it may
    /// still arrive.
    #[error("no quorum in time: {0}")]
    NoQuorum(Report),
    /// A majority stored the message, but the time ran out on [`Wait::All`](crate::Wait::All).
    #[error("not every relay stored it in time, though the message may still arrive: {0}")]
    NotAll(Report),
    /// A majority stored the message, but no acknowledgement came in time.
    #[error("the receiver did not acknowledge in time, though the message may still arrive: {0}")]
    NotDelivered(Report),
    /// A majority of relays refused the message or the connection.
    #[error("a majority of relays refused: {0}")]
    Refused(Report),
    /// The receiver rejected the message, for this reason.
    #[error("the receiver rejected the message: {}", Printable(.0))]
    Rejected(String),
    /// This agent purged the message while it was waiting.
    #[error("the message was purged by {0}")]
    Purged(Name),
    /// The message's time to live ran out first, or it was older than the receiver allows.
    #[error("the message expired before it was acknowledged")]
    Expired,
    /// An earlier message on this strict lane failed.
    #[error("an earlier message on this strict lane failed; open a new lane")]
    LaneFailed,
    /// The message is larger than the topology allows.
    #[error("the message has {size} bytes, and the topology's max_message is {limit}")]
    #[non_exhaustive]
    TooLarge {
        /// The bytes of its payload.
        size: u64,
        /// The most that are allowed.
        limit: u64,
    },
    /// Under cover traffic every round has one size, and the message does not fit it.
    #[error(
        "the message has {size} bytes, and under cover traffic the topology's padding leaves \
         room for {limit}"
    )]
    #[non_exhaustive]
    TooLargeForCover {
        /// The bytes of its payload.
        size: u64,
        /// The most that fit.
        limit: u64,
    },
    /// The address is not of the form `agent` or `agent/inbox`.
    #[error(transparent)]
    BadAddress(#[from] NameError),
    /// The topology does not list the recipient.
    #[error("the topology has no agent named {0}")]
    UnknownAgent(Name),
    /// The topology has no such topic, or does not let this agent reach anyone by it.
    #[error(transparent)]
    Topic(#[from] TopicError),
    /// The time to live is out of range.
    #[error("a ttl must be from 1 ms to the topology's max_ttl of {} s", .limit.as_secs())]
    #[non_exhaustive]
    BadTtl {
        /// The longest that is allowed.
        limit: Duration,
    },
    /// The message that was replied to has no `reply_to`.
    #[error("the message is not a request, so nobody waits for a reply to it")]
    NotARequest,
    /// The caller did not ask for a stream, and the chunks do not make one reply.
    #[error("the chunks cannot be joined into one reply: all must be JSON, or none")]
    MixedChunks,
    /// The call is over, so no more of its answer is wanted.
    #[error("the call has ended, or its caller has given it up")]
    CallEnded,
    /// The agent was closed first. The message may still arrive.
    #[error("the agent was closed before the send finished")]
    Closed,
}

impl SendError {
    /// Whether a majority holds the message all the same.
    pub(crate) fn is_stored(&self) -> bool {
        matches!(self, Self::NotAll(_) | Self::NotDelivered(_))
    }
}

/// Submitted messages that failed, and whose outcomes nobody awaited.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{count} of the submitted messages failed. The first was to {to}: {error}")]
#[non_exhaustive]
pub struct Unsent {
    /// How many failed.
    pub count: u64,
    /// The address of the first of them.
    pub to: Address,
    /// Why that one failed.
    pub error: SendError,
}

/// Refuses a payload of `size` bytes if that is over the topology's `limit`.
pub fn check_max_message(size: u64, limit: u64) -> Result<(), SendError> {
    if size > limit { Err(SendError::TooLarge { size, limit }) } else { Ok(()) }
}
