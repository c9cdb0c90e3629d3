//! Hands a consumer's signals to the agent's sender, and tells its pool of any that are lost.

use std::{
    collections::VecDeque,
    fmt,
    sync::{Arc, Weak},
    time::Duration,
};

use mirrornet_common::{Address, Content, Payload};
use mirrornet_sender::{Observer, SendError};
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};

use super::Membership;
use crate::{
    calls::lanes::{CallLane, CallLanes, Traffic},
    pool::{
        announcement_address,
        channel::to_pieces,
        consumer_address,
        signal::{ConsumerId, Recipient, Signal},
    },
};

/// How long a signal lives, besides the most that two clocks may differ by.
const SIGNAL_TTL: Duration = Duration::from_secs(60);

pub(super) struct Outbox {
    address: Address,
    lanes: Arc<CallLanes>,
    membership: Weak<Membership>,
    /// The pieces that the sender had no room for. The pool's own limits bound them.
    waiting: VecDeque<Piece>,
    /// The signals to all that have yet to be stored.
    pub announcing: TaskTracker,
    has_sent: bool,
}

struct Piece {
    lane: CallLane,
    content: Content,
    observer: Option<Arc<dyn Observer>>,
}

/// Watches a signal that a session needs.
struct SessionObserver {
    membership: Weak<Membership>,
    to: ConsumerId,
    session: u64,
}

/// Watches a signal to all, until it is stored.
#[derive(Debug)]
struct AnnouncementObserver {
    _sending: TaskTrackerToken,
}

impl Outbox {
    pub(super) fn new(
        address: Address,
        lanes: Arc<CallLanes>,
        membership: Weak<Membership>,
    ) -> Self {
        let announcing = TaskTracker::new();
        announcing.close();
        Self { address, lanes, membership, waiting: VecDeque::new(), announcing, has_sent: false }
    }

    pub(super) fn needs_room(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub(super) fn has_sent(&self) -> bool {
        self.has_sent
    }

    /// Sends `signals`, and whatever was waiting for room.
    pub(super) fn send(&mut self, signals: impl Iterator<Item = (Recipient, Signal)>) {
        signals.for_each(|(to, signal)| self.add(to, &signal));
        self.waiting.retain_mut(|Piece { lane, content, observer }| {
            let posted = self.lanes.post(lane, content, observer.clone());
            // An agent that cannot write to itself is closing, and its consumers are too.
            matches!(posted, Ok(None))
        });
    }

    fn add(&mut self, to: Recipient, signal: &Signal) {
        self.has_sent = true;
        let (address, traffic, observer): (_, _, Option<Arc<dyn Observer>>) = match to {
            Recipient::All => {
                let observer = AnnouncementObserver { _sending: self.announcing.token() };
                (
                    announcement_address(&self.address),
                    Traffic::Announcements,
                    Some(Arc::new(observer)),
                )
            }
            Recipient::One(to) => {
                let observer = signal.body.needed_by().map(|session| {
                    Arc::new(SessionObserver { membership: self.membership.clone(), to, session })
                        as _
                });
                (consumer_address(&self.address, to), Traffic::Signals, observer)
            }
        };
        let limits = &self.lanes.roles.network().limits;
        for piece in to_pieces(signal, limits.max_message) {
            self.waiting.push_back(Piece {
                lane: CallLane::new(address.clone(), traffic, limits.max_skew + SIGNAL_TTL),
                content: Payload::from(piece).into(),
                observer: observer.clone(),
            });
        }
    }
}

impl Observer for SessionObserver {
    fn handle_outcome(self: Arc<Self>, result: Result<(), &SendError>) {
        if let Some(membership) = result.err().and_then(|_| self.membership.upgrade()) {
            membership.drive(|pool, now, receiver| {
                pool.handle_unsent(now, self.to, self.session, receiver);
            });
        }
    }
}

impl Observer for AnnouncementObserver {
    fn handle_outcome(self: Arc<Self>, _: Result<(), &SendError>) {}
}

impl fmt::Debug for SessionObserver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SessionObserver").field(&self.to).field(&self.session).finish()
    }
}
