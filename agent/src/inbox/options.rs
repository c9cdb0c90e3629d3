//! The options for opening an inbox, and for serving it.

use std::{collections::BTreeSet, time::Duration};

use mirrornet_common::{
    Name,
    labels::{Context, Tier},
};
use mirrornet_guard::Requirements;
use mirrornet_receiver::ReceiveOptions;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::attempts::Handling;

/// How long a worker that is stopped may go on with its attempts, unless it is told otherwise.
const DEFAULT_DRAIN: Duration = Duration::from_secs(20);

/// Which inbox to open, and what to ask of its messages.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InboxOptions {
    pub(super) receive: ReceiveOptions,
    pub(super) requirements: Requirements,
    pub(super) attempts: u32,
    pub(super) is_shared: bool,
    drain: Option<Duration>,
}

impl Default for InboxOptions {
    fn default() -> Self {
        Self {
            receive: Default::default(),
            requirements: Default::default(),
            attempts: 5,
            is_shared: false,
            drain: None,
        }
    }
}

impl InboxOptions {
    /// Receives at `agent/name`, rather than at the agent's own address.
    pub fn name(mut self, name: Name) -> Self {
        self.receive.name = Some(name);
        self
    }

    /// Treats a message as expired once it is older than this, whatever its time to live.
    pub fn max_age(mut self, max_age: Duration) -> Self {
        self.receive.max_age = Some(max_age);
        self
    }

    /// Remembers acknowledgements in memory only, with no directory, lock or sync. That stops
    /// replay only while the inbox is open, and for each sender's latest 250,000 lanes. So it suits
    /// a random name that is never used again, and a reader that knows a repeat when it sees one.
    /// Unless it is [shared](Self::shared), it takes no notice of other consumers.
    pub fn in_memory(mut self) -> Self {
        self.receive.in_memory = true;
        self
    }

    /// Makes this consumer one of a pool of workers, each of which is given a message when it asks for
    /// one. Messages then have no order. By default one consumer of an address gets every message,
    /// and any others stand by to take over from it.
    pub fn shared(self) -> Self {
        Self { is_shared: true, ..self }
    }

    /// Gives the attempts that are under way this long to finish when the inbox or its agent closes.
    /// The default is 20 seconds if it is [shared](Self::shared), and otherwise none.
    pub fn drain(self, limit: Duration) -> Self {
        Self { drain: Some(limit), ..self }
    }

    /// How long it [drains](Self::drain) for.
    pub fn drain_limit(&self) -> Duration {
        self.drain.unwrap_or(if self.is_shared { DEFAULT_DRAIN } else { Duration::ZERO })
    }

    /// Rejects messages whose effective tier is lower. It can only add to what the topology asks.
    pub fn min_tier(mut self, tier: Tier) -> Self {
        self.requirements.min_tier = Some(tier);
        self
    }

    /// Rejects messages that are not bound to this conversation.
    pub fn context(mut self, context: Context) -> Self {
        self.requirements.context = Some(context);
        self
    }

    /// Tries a message this many times, and at least once, before it becomes a dead letter. The
    /// default is 5.
    pub fn attempts(self, attempts: u32) -> Self {
        Self { attempts, ..self }
    }
}

/// How an inbox is served.
///
/// By default requests run side by side, and one sender's plain messages run one at a time, in
/// order. At most 256 handlers run at once.
#[derive(Clone, Debug)]
pub struct ServeOptions {
    pub(super) handling: Handling,
    pub(super) limit: usize,
    pub(super) allow: Option<BTreeSet<Name>>,
    pub(super) stop: CancellationToken,
    pub(super) awaits_cancelled: bool,
}

impl Default for ServeOptions {
    fn default() -> Self {
        Self {
            handling: Handling::Ordered,
            limit: 256,
            allow: None,
            stop: Default::default(),
            awaits_cancelled: false,
        }
    }
}

impl ServeOptions {
    /// Runs this many handlers at once, and at least one, whatever their messages. They start in
    /// order, and with 1 they also end in order.
    pub fn concurrency(self, handlers: usize) -> Self {
        Self { handling: Handling::Concurrent, ..self.limit(handlers) }
    }

    /// Runs at most this many handlers at once, and keeps the default's order.
    pub fn limit(self, handlers: usize) -> Self {
        Self { limit: handlers.clamp(1, Semaphore::MAX_PERMITS), ..self }
    }

    /// Serves only these agents, which must be in the topology. All others' messages are rejected.
    pub fn allow(self, agents: impl IntoIterator<Item = Name>) -> Self {
        Self { allow: Some(agents.into_iter().collect()), ..self }
    }

    /// Lets a handler run to its end when its request is cancelled, instead of dropping it. That is
    /// for one which watches [`Message::cancelled`](crate::Message::cancelled) and then cleans up.
    pub fn await_cancelled(self) -> Self {
        Self { awaits_cancelled: true, ..self }
    }

    /// Once `stop` is cancelled no handler starts, and serving ends when the running ones have.
    pub fn until(self, stop: CancellationToken) -> Self {
        Self { stop, ..self }
    }
}
