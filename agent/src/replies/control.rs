//! Hears from the callers of one inbox, and passes their progress and their cancels to the calls.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::{
        Arc, Once, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use mirrornet_common::{Address, Arrival, CallHeader, IdempotencyKey, MessageId, Name, Timestamp};
use mirrornet_receiver::{Inbox, InboxError, ReceiveOptions};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::running::{Cancellation, RunningCall};
use crate::calls::{control_address, lanes::CallLanes};

/// How often the calls are searched for one whose caller has gone silent.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// How many of one agent's cancels are kept for requests that have yet to come, at about 130 bytes
/// each. Past it the oldest is forgotten, and its request is handled if it has not expired.
const MAX_EARLY_CANCELS: usize = 16_384;

/// The calls of one inbox. Its first request opens the inbox at which their callers are heard.
pub(crate) struct Control {
    address: Address,
    lanes: Arc<CallLanes>,
    calls: Mutex<Calls>,
    created_at: Timestamp,
    started: Once,
    /// Whether the cancels that were waiting at the relays have been taken in.
    is_caught_up: AtomicBool,
    runtime: Handle,
    closed: CancellationToken,
}

/// A call lasts as long as anything holds its request, so some of these are dead.
#[derive(Default)]
struct Calls {
    by_request: HashMap<MessageId, Weak<RunningCall>>,
    by_key: HashMap<(Name, IdempotencyKey), Weak<RunningCall>>,
    early_cancels: HashSet<MessageId>,
    oldest_first: HashMap<Name, VecDeque<MessageId>>,
}

impl Control {
    /// It listens to the callers of `asked` until `closed` is cancelled.
    pub(crate) fn new(
        asked: &Address,
        lanes: Arc<CallLanes>,
        closed: CancellationToken,
    ) -> Arc<Self> {
        Arc::new(Self {
            address: control_address(asked),
            lanes,
            calls: Mutex::default(),
            created_at: SystemTime::now().into(),
            started: Once::new(),
            is_caught_up: AtomicBool::new(false),
            runtime: Handle::current(),
            closed,
        })
    }

    /// Begins the call of a message, if it is a request.
    pub(crate) fn begin(self: &Arc<Self>, request: &Arrival) -> Option<Arc<RunningCall>> {
        let call = Arc::new(RunningCall::new(request, &self.lanes)?);
        self.started.call_once(|| {
            self.runtime.spawn(self.closed.clone().run_until_cancelled_owned(self.clone().run()));
        });
        let calls = &mut *self.calls.lock();
        if calls.by_request.len() == calls.by_request.capacity() {
            calls.forget_dead();
            calls.by_request.reserve(calls.by_request.len());
        }
        let id = request.id();
        if calls.early_cancels.remove(&id) {
            call.cancel(Cancellation::GivenUp);
        }
        if let Some(key) = request.key() {
            calls.by_key.insert((request.sender().clone(), key.clone()), Arc::downgrade(&call));
        }
        calls.by_request.insert(id, Arc::downgrade(&call));
        Some(call)
    }

    /// Whether a call may have been given up while nobody was receiving, and that is not known yet.
    pub(crate) fn is_in_doubt(&self, call: &RunningCall) -> bool {
        !self.is_caught_up.load(Relaxed) && call.request().sent_at() < self.created_at
    }

    /// Stops the streams, which would wait for ever for a caller that can no longer be heard.
    pub(crate) fn close(&self) {
        let streams = self.running().into_iter().filter(|call| call.is_in_mid_stream());
        streams.for_each(|call| call.cancel(Cancellation::Closed));
    }

    async fn run(self: Arc<Self>) {
        let name = self.address.inbox.clone();
        let options = ReceiveOptions { name, max_age: None, in_memory: true };
        let listened = async { self.listen(self.lanes.roles.receivers.open(options).await?).await };
        if let Err(error @ InboxError::TooMany) = listened.await {
            tracing::error!(
                "{}: calls can be neither streamed nor cancelled: {error}",
                self.address
            );
        }
        self.is_caught_up.store(true, Relaxed);
    }

    async fn listen(&self, inbox: Inbox) -> Result<(), InboxError> {
        let mut sweeps = tokio::time::interval(SWEEP_INTERVAL);
        sweeps.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                _ = sweeps.tick() => self.sweep(&inbox),
                message = inbox.recv() => {
                    let message = message?;
                    self.handle_message(&message);
                    inbox.ack(&message);
                }
                caught_up = inbox.caught_up(), if !self.is_caught_up.load(Relaxed) => {
                    caught_up?;
                    self.is_caught_up.store(true, Relaxed);
                }
            }
        }
    }

    /// An agent speaks only of its own calls. One that has rejoined a call knows it by its key.
    fn handle_message(&self, message: &Arrival) -> Option<()> {
        let request = message.in_reply_to().filter(|id| id.lane.sender == *message.sender())?;
        let calls = &mut *self.calls.lock();
        let call = match message.key() {
            Some(key) => calls.by_key.get(&(message.sender().clone(), key.clone())),
            None => calls.by_request.get(request),
        };
        // A key may have begun another call since a cancel was sent.
        let is_meant = |call: &RunningCall| {
            call.request().id() == *request || call.request().sent_at() < message.sent_at()
        };
        match (message.call()?, call.and_then(Weak::upgrade)) {
            (CallHeader::Progress(reached), Some(call)) => {
                call.handle_progress(reached, message.permit());
            }
            (CallHeader::Cancel, Some(call)) if is_meant(&call) => {
                call.cancel(Cancellation::GivenUp);
            }
            (CallHeader::Cancel, None) => calls.remember_cancel(request),
            _ => {}
        }
        Some(())
    }

    fn sweep(&self, inbox: &Inbox) {
        for call in self.running().iter().filter(|call| !call.is_cancelled()) {
            call.check_caller(|deadline| inbox.has_passed(deadline) == Some(true));
        }
    }

    fn running(&self) -> Vec<Arc<RunningCall>> {
        let calls = &mut *self.calls.lock();
        calls.forget_dead();
        calls.by_request.values().filter_map(Weak::upgrade).collect()
    }
}

impl Calls {
    fn forget_dead(&mut self) {
        self.by_request.retain(|_, call| call.strong_count() > 0);
        self.by_key.retain(|_, call| call.strong_count() > 0);
    }

    fn remember_cancel(&mut self, request: &MessageId) {
        let own = self.oldest_first.entry(request.lane.sender.clone()).or_default();
        if own.len() == MAX_EARLY_CANCELS {
            own.pop_front().map(|oldest| self.early_cancels.remove(&oldest));
        }
        own.push_back(request.clone());
        self.early_cancels.insert(request.clone());
    }
}
