//! The part of an agent that opens its inboxes, and ends them when it closes.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use futures_util::future::join_all;
use mirrornet_common::Address;
use mirrornet_guard::Guard;
use mirrornet_receiver::InboxError;
use parking_lot::Mutex;

use super::{consumer::Consumer, guarded::GuardedInbox, handle::Inbox, options::InboxOptions};
use crate::{calls::lanes::CallLanes, message::Message};

pub(crate) struct Inboxes {
    lanes: Arc<CallLanes>,
    guard: Arc<Guard>,
    open: Mutex<HashMap<Address, Weak<Consumer>>>,
}

impl Inboxes {
    pub(crate) fn new(lanes: Arc<CallLanes>, guard: Arc<Guard>) -> Self {
        Self { lanes, guard, open: Mutex::default() }
    }

    pub(crate) async fn open(&self, options: InboxOptions) -> Result<Inbox, InboxError> {
        self.guard.prepare(self.lanes.roles.network()).await.map_err(InboxError::Guard)?;
        let attempts = options.attempts;
        let guarded = GuardedInbox::open(&self.lanes.roles, &self.guard, options).await?;
        let consumer = Consumer::new(guarded, self.lanes.clone(), attempts)?;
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

    /// Has every inbox give out no more messages, and waits for its last replies and dead letters.
    pub(crate) async fn finish(&self) {
        join_all(self.all().iter().map(Consumer::finish)).await;
    }

    /// Stops every inbox at once.
    pub(crate) fn stop(&self) {
        self.all().iter().for_each(Consumer::stop);
    }

    fn all(&self) -> Vec<Arc<Consumer>> {
        self.open.lock().values().filter_map(Weak::upgrade).collect()
    }
}
