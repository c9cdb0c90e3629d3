//! The part of an agent that opens its inboxes, and ends them when it closes.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use antidote::Mutex;
use futures_util::future::join_all;
use mirrornet_common::{Address, Name};
use mirrornet_guard::Guard;
use mirrornet_receiver::InboxError;

use super::{consumer::Consumer, guarded::GuardedInbox, handle::Inbox, options::InboxOptions};
use crate::{calls::lanes::CallLanes, message::Message, pool::membership::Membership};

pub(crate) struct Inboxes {
    lanes: Arc<CallLanes>,
    guard: Arc<Guard>,
    open: Mutex<HashMap<Address, Weak<Consumer>>>,
    /// Each inbox's membership, which outlasts it for as long as it takes to leave its pool.
    memberships: Mutex<HashMap<Option<Name>, Weak<Membership>>>,
}

impl Inboxes {
    pub(crate) fn new(lanes: Arc<CallLanes>, guard: Arc<Guard>) -> Self {
        Self { lanes, guard, open: Mutex::default(), memberships: Mutex::default() }
    }

    pub(crate) async fn open(&self, options: InboxOptions) -> Result<Inbox, InboxError> {
        self.guard.prepare(self.lanes.roles.network()).await.map_err(InboxError::Guard)?;
        let attempts = options.attempts;
        let drain = options.drain_limit();
        let name = options.receive.name.clone();
        let last = self.memberships.lock().get(&name).and_then(Weak::upgrade);
        if let Some(last) = last.filter(|last| last.inbox.ensure_open().is_err()) {
            last.ended.cancelled().await;
        }
        let guarded = GuardedInbox::open(&self.lanes, &self.guard, options).await?;
        let consumer = Consumer::new(guarded, self.lanes.clone(), attempts, drain)?;
        let mut memberships = self.memberships.lock();
        memberships.retain(|_, membership| membership.strong_count() > 0);
        memberships.insert(name, Arc::downgrade(consumer.membership()));
        let mut open = self.open.lock();
        open.retain(|_, consumer| consumer.strong_count() > 0);
        open.insert(consumer.inbox().address().clone(), Arc::downgrade(&consumer));
        Ok(Inbox(consumer))
    }

    /// Acknowledges a request, if its inbox is still open.
    pub(crate) fn acknowledge(&self, request: &Message) {
        let consumer = self.open.lock().get(request.to()).and_then(Weak::upgrade);
        if let Some(consumer) = consumer {
            consumer.settle(request, None);
        }
    }

    /// See [`Inbox::drain`].
    pub(crate) async fn drain(&self) {
        join_all(self.all().iter().map(|consumer| consumer.drain())).await;
    }

    /// Whether a drain has any attempt to wait for.
    pub(crate) fn must_drain(&self) -> bool {
        self.all().iter().any(|consumer| consumer.left_to_drain() > 0)
    }

    /// Has every inbox give out no more messages, and waits for its last replies and dead letters.
    pub(crate) async fn finish(&self) {
        join_all(self.all().iter().map(Consumer::finish)).await;
    }

    /// Stops the inboxes that have other consumers, and waits until those have been told.
    pub(crate) async fn leave(&self) {
        let all: Vec<_> = self.memberships.lock().values().filter_map(Weak::upgrade).collect();
        let leaving = all.iter().filter(|membership| membership.has_company());
        join_all(leaving.inspect(|it| it.stop()).map(|it| it.ended.cancelled())).await;
    }

    /// Stops every inbox at once.
    pub(crate) fn stop(&self) {
        self.all().iter().for_each(Consumer::stop);
    }

    fn all(&self) -> Vec<Arc<Consumer>> {
        self.open.lock().values().filter_map(Weak::upgrade).collect()
    }
}
