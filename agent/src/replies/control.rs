//! Hears from the callers of one inbox, and passes their progress and their cancels to the calls.

use std::{
    collections::HashMap,
    future::pending,
    sync::{Arc, Once, Weak},
    time::Duration,
};

use antidote::Mutex;
use mirrornet_common::{Address, Arrival, CallHeader, IdempotencyKey, MessageId, Name};
use mirrornet_receiver::{InboxError, ReceiveOptions};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::running::{Cancellation, RunningCall};
use crate::{
    calls::{EarlyCancels, control_address, lanes::CallLanes},
    pool::membership::Membership,
};

/// How often the calls are searched for one whose caller has gone silent.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// The calls of one inbox. Their callers are heard at another, which the leader of its consumers
/// reads from its first request on. In a pool it reads that from the start, for all the workers.
pub(crate) struct Control {
    address: Address,
    lanes: Arc<CallLanes>,
    calls: Mutex<Calls>,
    membership: Arc<Membership>,
    started: Once,
    runtime: Handle,
    closed: CancellationToken,
}

/// A call lasts as long as anything holds its request, so some of these are dead.
#[derive(Default)]
struct Calls {
    by_request: HashMap<MessageId, Weak<RunningCall>>,
    by_key: HashMap<(Name, IdempotencyKey), Weak<RunningCall>>,
    early_cancels: EarlyCancels,
}

impl Control {
    /// It listens to the callers until `closed` is cancelled.
    pub(crate) fn new(
        membership: Arc<Membership>,
        lanes: Arc<CallLanes>,
        closed: CancellationToken,
    ) -> Arc<Self> {
        let control = Arc::new(Self {
            address: control_address(membership.inbox.address()),
            lanes,
            calls: Mutex::default(),
            membership,
            started: Once::new(),
            runtime: Handle::current(),
            closed,
        });
        if control.membership.is_shared {
            control.start();
        }
        control
    }

    /// Begins the call of a message, if it is a request.
    pub(crate) fn begin(self: &Arc<Self>, request: &Arrival) -> Option<Arc<RunningCall>> {
        let call = Arc::new(RunningCall::new(request, &self.lanes)?);
        self.start();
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
        self.membership.may_be_cancelled(call.request())
    }

    /// Stops the streams, which would wait for ever for a caller that can no longer be heard.
    pub(crate) fn close(&self) {
        let streams = self.running().into_iter().filter(|call| call.is_in_mid_stream());
        streams.for_each(|call| call.cancel(Cancellation::Closed));
    }

    fn start(self: &Arc<Self>) {
        self.started.call_once(|| {
            self.runtime.spawn(self.closed.clone().run_until_cancelled_owned(self.clone().run()));
        });
    }

    async fn run(self: Arc<Self>) {
        tokio::join!(self.sweep(), self.listen_while_leading(), self.listen_to_leader());
    }

    async fn listen_while_leading(&self) {
        let mut terms = self.membership.terms();
        loop {
            let term = *terms.borrow_and_update();
            let listened = async {
                if term > 0
                    && let Err(error @ InboxError::TooMany) = self.listen(term).await
                {
                    let address = &self.address;
                    tracing::error!(
                        "{address}: calls can be neither streamed nor cancelled: {error}"
                    );
                    self.membership.handle_cancels_heard(term);
                }
                pending().await
            };
            tokio::select! {
                _ = terms.changed() => {}
                () = listened => {}
            }
        }
    }

    async fn listen(&self, term: u64) -> Result<(), InboxError> {
        let name = self.address.inbox.clone();
        let options = ReceiveOptions { name, in_memory: true, ..ReceiveOptions::default() };
        let inbox = self.lanes.roles.receivers.open(options).await?;
        let mut is_caught_up = false;
        loop {
            tokio::select! {
                biased;
                message = inbox.recv() => {
                    let message = message?;
                    if !self.membership.forward_control(&message) {
                        self.handle_message(&message);
                    }
                    inbox.ack(&message);
                }
                caught_up = inbox.caught_up(), if !is_caught_up => {
                    caught_up?;
                    is_caught_up = true;
                    self.membership.handle_cancels_heard(term);
                }
            }
        }
    }

    async fn listen_to_leader(&self) {
        let Some(mut forwarded) = self.membership.forwarded_controls() else { return };
        while let Some(message) = forwarded.recv().await {
            self.handle_message(&message);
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
            (CallHeader::Cancel, None) => calls.early_cancels.insert(request),
            _ => {}
        }
        Some(())
    }

    async fn sweep(&self) {
        let inbox = &self.membership.inbox;
        loop {
            for call in self.running().iter().filter(|call| !call.is_cancelled()) {
                call.check_caller(|deadline| inbox.has_passed(deadline) == Some(true));
            }
            tokio::time::sleep(SWEEP_INTERVAL).await;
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
}
