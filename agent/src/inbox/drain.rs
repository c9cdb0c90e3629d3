//! The time that a consumer which is stopping gives to the attempts under way.

use std::{collections::HashSet, sync::OnceLock, time::Duration};

use antidote::Mutex;
use mirrornet_common::{Address, MessageId};
use mirrornet_topology::wording;
use tokio::{sync::Notify, time::timeout};
use tokio_util::sync::CancellationToken;

use crate::{attempts::Attempts, message::MessageExt};

pub(super) struct Drain {
    limit: Duration,
    has_begun: OnceLock<()>,
    /// The attempts that it does not wait for, because they are waiting for it.
    skipped: Mutex<HashSet<MessageId>>,
    /// Notified when an attempt may have ended.
    pub changed: Notify,
    /// It is cancelled once no attempt is waited for any more.
    pub over: CancellationToken,
}

impl Drain {
    pub(super) fn new(limit: Duration) -> Self {
        let over = CancellationToken::new();
        if limit.is_zero() {
            over.cancel();
        }
        let (has_begun, skipped, changed) = Default::default();
        Self { limit, has_begun, skipped, changed, over }
    }

    /// Waits until no attempts are `left`, or the time is up. If one wait is dropped, all end.
    pub(super) async fn run(&self, inbox: &Address, left: impl Fn() -> usize) {
        let _over = self.over.clone().drop_guard();
        let limit = self.limit;
        if self.has_begun.set(()).is_err() {
            return self.over.cancelled().await;
        }
        if let count @ 1.. = left() {
            tracing::info!(
                event = "draining", %inbox,
                "{inbox}: taking no more messages, and giving {} up to {limit:?} to finish",
                wording::count(count, "attempt")
            );
        }
        let finished = async {
            loop {
                let changed = self.changed.notified();
                if left() == 0 {
                    return;
                }
                changed.await;
            }
        };
        if timeout(limit, self.over.run_until_cancelled(finished)).await.is_err() {
            tracing::warn!(
                event = "drain_timed_out", %inbox,
                "{inbox}: stopping {} that did not finish in {limit:?}",
                wording::count(left(), "attempt")
            );
        }
    }

    /// How many of the attempts under way it would wait for.
    pub(super) fn left(&self, attempts: &Attempts) -> usize {
        if self.over.is_cancelled() {
            return 0;
        }
        let skipped = self.skipped.lock();
        attempts.running().filter(|it| !skipped.contains(&it.arrival().copy_id())).count()
    }

    pub(super) fn skip(&self, attempts: &Attempts, copy: MessageId) {
        let mut skipped = self.skipped.lock();
        skipped.retain(|id| attempts.running().any(|it| it.arrival().copy_id() == *id));
        skipped.insert(copy);
        self.changed.notify_waiters();
    }
}
