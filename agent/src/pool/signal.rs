//! What the consumers of an address say to each other. They hold one key, and trust each other.

use std::time::Duration;

use mirrornet_common::{Arrival, MessageId, MessageRef, Now, PublicKey, Timestamp, Verdict};
use mirrornet_receiver::{Delivered, record::UsedKey};

use crate::attempts::Count;

/// A random number for one opening of an inbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConsumerId(pub u128);

/// A consumer. The one that sorts first has been running longest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Identity {
    /// When it started, or was last replaced as the leader.
    pub since: Timestamp,
    /// Which consumer it is.
    pub id: ConsumerId,
}

/// Whom a signal is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recipient {
    /// Every consumer, its sender too. One that starts later may get it as well, so it can be old.
    All,
    /// One consumer.
    One(ConsumerId),
}

/// One message between consumers.
#[derive(Clone, Debug)]
pub struct Signal {
    /// Its sender.
    pub from: Identity,
    /// What it says.
    pub body: Body,
}

/// What a signal says. A member numbers its sessions, each of which is with one leader.
#[derive(Clone, Debug)]
pub enum Body {
    /// Its sender leads, or means to.
    Claim {
        /// Whether it leads already.
        leads: bool,
    },
    /// The leader has left, and the relays have its receipts.
    Goodbye {
        /// Its members. The first leads next, as soon as the rest have joined it.
        successors: Vec<Identity>,
        /// The tasks that may be killing their workers.
        suspects: Suspects,
        /// The idempotency keys that were used up last.
        keys: Vec<UsedKey>,
    },
    /// A member begins a session, with all that a new leader must know.
    Join(Box<Join>),
    /// A member is still there.
    Beat {
        /// Its session.
        session: u64,
        /// Its own clocks, which the answer repeats.
        sent: Now,
    },
    /// A leader's, or a candidate's, answer to a join or a beat.
    Answer(Box<Answer>),
    /// A member's next reports.
    Reports {
        /// Its session.
        session: u64,
        /// How many such signals came before it in that session.
        number: u64,
        /// The reports, in order.
        reports: Vec<Report>,
    },
    /// A leader's next orders.
    Orders {
        /// The member's session.
        session: u64,
        /// How many such signals came before it in that session.
        number: u64,
        /// The orders, in order.
        orders: Vec<Order>,
    },
    /// A session is over.
    Redirect {
        /// The session.
        session: u64,
        /// Whom to join instead, if its sender knows of anyone.
        leader: Option<Identity>,
    },
}

/// Tasks, each with the number of workers that have been lost while they held it.
pub type Suspects = Vec<(MessageId, u32)>;

/// What a member says as its session begins.
#[derive(Clone, Debug)]
pub struct Join {
    /// The session.
    pub session: u64,
    /// Its own clocks, which the answer repeats.
    pub sent: Now,
    /// The messages that it is working on.
    pub held: Delivered,
    /// Its verdicts that the relays may not have.
    pub outcomes: Vec<Outcome>,
    /// What its last leader told it.
    pub suspects: Suspects,
    /// If it has only just started, the relays that had no other consumer when it came.
    pub first_at: Vec<PublicKey>,
}

/// What keeps a member's session going.
#[derive(Clone, Debug)]
pub struct Answer {
    /// The session.
    pub session: u64,
    /// When the member sent what this answers.
    pub echo: Now,
    /// Whether its sender leads, and is no mere candidate.
    pub leads: bool,
    /// Whether its sender hands out tasks.
    pub is_shared: bool,
    /// How many other members have been running longer.
    pub rank: u32,
    /// The tasks that may be killing their workers, in case the leader is the next.
    pub suspects: Suspects,
}

/// What a member tells its leader.
#[derive(Clone, Debug)]
pub enum Report {
    /// It has room for tasks.
    Want {
        /// How many in all, counting from the start of the session.
        limit: u64,
        /// Whether it runs one sender's plain messages one at a time.
        is_ordered: bool,
    },
    /// It has given a message its verdict.
    Settled(Outcome),
    /// It gives a task back.
    Returned {
        /// The task's message.
        id: MessageId,
        /// Its attempts so far.
        count: Count,
        /// How long it is until the next.
        pause: Duration,
    },
    /// Someone waits for its outcomes to be confirmed.
    Hurry,
    /// It has stopped, and holds nothing.
    Leave,
}

/// What a leader tells a member.
#[derive(Clone, Debug)]
pub enum Order {
    /// Handle this.
    Task(Task),
    /// The caller of one of its tasks has reported progress, or given up.
    Control(Arrival),
    /// Stop working on this message, since another has taken it.
    Taken(MessageId),
    /// How far the receipts for its outcomes have got, counting from the first in its join.
    Confirmed {
        /// How many a majority of relays has.
        durable: u64,
        /// How many every relay has had the time to take.
        forgettable: u64,
    },
}

/// A message for a worker.
#[derive(Clone, Debug)]
pub struct Task {
    /// The message as the leader accepted it.
    pub arrival: Arrival,
    /// The attempts that workers have given back.
    pub count: Count,
    /// How many workers have been lost while they held it.
    pub losses: u32,
}

/// What a worker made of a message.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// The message.
    pub message: MessageRef,
    /// What its sender is told.
    pub verdict: Verdict,
    /// Whether it was rejected before the application saw it, which fails a strict lane.
    pub is_undelivered: bool,
}

impl From<Arrival> for Task {
    fn from(arrival: Arrival) -> Self {
        Self { arrival, count: Count::default(), losses: 0 }
    }
}

impl Body {
    /// The session that this belongs to, if a member sends it to its leader.
    pub(super) fn member_session(&self) -> Option<u64> {
        match self {
            Self::Join(join) => Some(join.session),
            Self::Beat { session, .. } | Self::Reports { session, .. } => Some(*session),
            _ => None,
        }
    }

    /// The session that cannot go on if this is lost.
    pub fn needed_by(&self) -> Option<u64> {
        match self {
            Self::Join(join) => Some(join.session),
            Self::Reports { session, .. } | Self::Orders { session, .. } => Some(*session),
            _ => None,
        }
    }
}
