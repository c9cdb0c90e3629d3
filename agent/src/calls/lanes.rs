//! The lanes that calls share, so that they share rounds, signatures and receipts too.
//!
//! A round has one expiry, so calls share a lane only with those whose time to live rounds up to the
//! same power of two. A request's exact deadline is in its own headers.

use std::{sync::Arc, time::Duration};

use mirrornet_common::{Address, Content, MessageId, Network};
use mirrornet_sender::{
    Lane, LaneExt, LaneOptions, LaneOptionsExt, MAX_SMALL_CALL, Observer, Posted, SendError, Wait,
};

use crate::{lanes::KeptLanes, links::Roles};

/// One agent's lanes for calls.
pub(crate) struct CallLanes {
    pub roles: Arc<Roles>,
    kept: KeptLanes<LaneKind>,
}

/// What a lane carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Traffic {
    /// Their outcome is the receiver's verdict.
    Requests,
    /// A handler's chunks and ends. Their outcome is that they are stored, and so is the others'.
    Replies,
    /// A caller's progress, bookmarks and cancels.
    Control,
    /// Replies whose outcome the application has, and which closing the agent waits for.
    AwaitedReplies,
    /// What one consumer of a pool tells another. Its outcome is that the other has it.
    Signals,
    /// What it tells them all.
    Announcements,
}

/// A signal that has not arrived by then is lost.
const SIGNAL_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct LaneKind {
    to: Address,
    traffic: Traffic,
    ttl: Duration,
}

impl LaneKind {
    fn options(&self, network: &Network) -> LaneOptions {
        let ttl = self.ttl.min(network.limits.max_ttl);
        let options = LaneOptions::default().ttl(ttl).timeout(ttl).unordered();
        match self.traffic {
            Traffic::Requests => {
                options.supervised().unhurried().wait(Wait::Delivered).timeout(Duration::MAX)
            }
            Traffic::Replies => options.supervised().unhurried(),
            Traffic::Control => options.supervised(),
            Traffic::AwaitedReplies => options,
            Traffic::Signals => {
                let options = options.supervised().volatile(true).unhurried();
                options.wait(Wait::Delivered).timeout(SIGNAL_TIMEOUT)
            }
            Traffic::Announcements => options.supervised().volatile(true).timeout(SIGNAL_TIMEOUT),
        }
    }
}

impl From<LaneKind> for Address {
    fn from(kind: LaneKind) -> Self {
        kind.to
    }
}

/// One call's way to one address. It keeps the lane that it last used.
#[derive(Debug)]
pub(crate) struct CallLane {
    kind: LaneKind,
    lane: Option<Arc<Lane>>,
}

impl CallLane {
    /// Its messages live for at least `ttl`, if the topology allows that.
    pub(crate) fn new(to: Address, traffic: Traffic, ttl: Duration) -> Self {
        let seconds = ttl.as_secs().saturating_add((ttl.subsec_nanos() > 0).into());
        let ttl = Duration::from_secs(seconds.checked_next_power_of_two().unwrap_or(u64::MAX));
        Self { kind: LaneKind { to, traffic, ttl }, lane: None }
    }
}

impl CallLanes {
    pub(crate) fn new(roles: Arc<Roles>) -> Arc<Self> {
        Arc::new(Self { kept: KeptLanes::new(roles.clone()), roles })
    }

    /// Queues a message. `None` means that it must be posted again once the sender has room.
    pub(crate) fn post(
        &self,
        way: &mut CallLane,
        content: &Content,
        observer: Option<Arc<dyn Observer>>,
    ) -> Result<Option<MessageId>, SendError> {
        loop {
            let lane = self.lane_for(way, content)?;
            match lane.post(content, observer.clone())? {
                Posted::Queued(id) => return Ok(Some(id)),
                Posted::NeedsRoom => return Ok(None),
                Posted::NeedsNewLane => way.lane = None,
            }
            self.kept.forget(&way.kind, &lane);
        }
    }

    /// The lane that `content` is to go on. A large one gets its own, so that no call waits for it.
    pub(crate) fn lane_for(
        &self,
        way: &mut CallLane,
        content: &Content,
    ) -> Result<Arc<Lane>, SendError> {
        if content.payload.bytes().len() > MAX_SMALL_CALL {
            return self.open(&way.kind);
        }
        match &way.lane {
            Some(lane) => Ok(lane.clone()),
            None => Ok(way.lane.insert(self.shared(&way.kind)?).clone()),
        }
    }

    fn shared(&self, kind: &LaneKind) -> Result<Arc<Lane>, SendError> {
        let network = self.roles.network();
        // Under cover traffic a lane takes one message in each interval, for as long as it is open.
        if network.cloak.cover.is_some() {
            return self.open(kind);
        }
        self.kept.get(kind.clone(), kind.options(&network))
    }

    fn open(&self, kind: &LaneKind) -> Result<Arc<Lane>, SendError> {
        self.roles.open_lane(kind.to.clone(), kind.options(&self.roles.network())).map(Arc::new)
    }
}
