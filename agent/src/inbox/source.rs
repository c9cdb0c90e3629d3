//! Gives a consumer the next message that the guard lets through, without ever waiting.
//!
//! Admission takes no time, so it is applied in the same call. Contracts and checks do, so they run
//! in a task that fills a short queue. That keeps `recv` safe to cancel.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use super::{error::InboxError, guarded::GuardedInbox, screening::Screening};
use crate::message::{Message, MessageExt};

/// How often an inbox looks whether a quarantine has come into being.
const QUARANTINE_POLL: Duration = Duration::from_secs(1);

pub(super) struct MessageSource {
    guarded: Arc<GuardedInbox>,
    runtime: Handle,
    /// It is started once there is a need, and then kept, so that no message overtakes another.
    screening: OnceLock<(Arc<Screening>, AbortOnDropHandle<()>)>,
    _quarantine_watch: AbortOnDropHandle<()>,
}

impl MessageSource {
    pub(super) fn new(guarded: Arc<GuardedInbox>) -> Self {
        let watch = tokio::spawn(watch_for_quarantine(guarded.clone()));
        Self {
            guarded,
            runtime: Handle::current(),
            screening: OnceLock::new(),
            _quarantine_watch: AbortOnDropHandle::new(watch),
        }
    }

    pub(super) fn try_next(&self) -> Result<Option<Message>, InboxError> {
        let network = self.guarded.network();
        let guard = self.guarded.guard();
        if self.screening.get().is_some() || guard.screens(&network) || guard.has_held() {
            return self.screening().try_next(&network);
        }
        while let Some(arrival) = self.guarded.inbox().try_recv()? {
            let mut message = Message::from_arrival(arrival);
            if self.guarded.admit(&network, &mut message)? {
                return Ok(Some(message));
            }
        }
        Ok(None)
    }

    pub(super) fn stop(&self) {
        if let Some((_, task)) = self.screening.get() {
            task.abort();
        }
        self.guarded.inbox().stop();
    }

    fn screening(&self) -> &Screening {
        let start = || {
            let screening = Arc::new(Screening::new(self.guarded.clone()));
            let task = self.runtime.spawn(screening.clone().run());
            (screening, AbortOnDropHandle::new(task))
        };
        &self.screening.get_or_init(start).0
    }
}

/// Wakes a waiting `recv` once anything has been held, so that it starts to follow releases. An
/// agent with no rules can hold a message too, by `Agent::verify` or from another process.
async fn watch_for_quarantine(guarded: Arc<GuardedInbox>) {
    while guarded.inbox().ensure_open().is_ok() && !guarded.guard().look_for_held() {
        tokio::time::sleep(QUARANTINE_POLL).await;
    }
    guarded.inbox().wake();
}
