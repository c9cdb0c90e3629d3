//! Gives a consumer the next message that the guard lets through, without ever waiting.
//!
//! Admission takes no time, so it is applied in the same call. Contracts and checks do, so they run
//! in a task that fills a short queue. That keeps `recv` safe to cancel.

use std::{
    collections::VecDeque,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use antidote::Mutex;
use mirrornet_common::Network;
use mirrornet_guard::Decision;
use mirrornet_receiver::InboxError;
use tokio::{
    runtime::Handle,
    sync::Notify,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    guarded::{GuardedInbox, goes_on},
    queues::{Deferred, MessageQueue},
};
use crate::message::{Message, MessageExt};

/// How often the quarantine is looked at for releases.
const RELEASE_POLL: Duration = Duration::from_millis(100);
/// How often a deferred message is tried again.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// Screening pauses when this many messages, or bytes, are ready.
const MAX_READY_MESSAGES: usize = 64;
const MAX_READY_BYTES: usize = 4 << 20;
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
        let guard = &self.guarded.guard;
        if self.screening.get().is_some() || guard.screens(&network) || guard.has_held() {
            return self.screening().try_next(&network);
        }
        while let Some(task) = self.guarded.membership.try_recv()? {
            let mut message = Message::from_task(task);
            if self.guarded.admit(&network, &mut message)? {
                return Ok(Some(message));
            }
        }
        Ok(None)
    }

    /// How many messages it has taken from the pool, and is about to give.
    pub(super) fn pending(&self) -> usize {
        let pending =
            |it: &Screening| usize::from(it.is_busy.load(Relaxed)) + it.ready.lock().len();
        self.screening.get().map_or(0, |(screening, _)| pending(screening))
    }

    /// Whether no message is being screened or is ready, and no earlier release is still to be found.
    pub(super) fn is_empty(&self) -> bool {
        match self.screening.get() {
            Some((screening, _)) => self.pending() == 0 && screening.has_releases.load(Relaxed),
            None => !self.guarded.guard.look_for_held(),
        }
    }

    pub(super) fn stop(&self) {
        if let Some((_, task)) = self.screening.get() {
            task.abort();
        }
        self.guarded.membership.stop();
        self.guarded.releases.close();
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
    while guarded.inbox.ensure_open().is_ok() && !guarded.guard.look_for_held() {
        sleep(QUARANTINE_POLL).await;
    }
    guarded.inbox.wake();
}

/// The task that takes messages through contracts and checks one at a time, and picks up those that
/// are released from quarantine.
struct Screening {
    guarded: Arc<GuardedInbox>,
    /// The screened and released messages that wait for the application.
    ready: Mutex<MessageQueue>,
    /// Whether it has a task that is not ready yet.
    is_busy: AtomicBool,
    /// Whether it has taken the releases that were waiting when it became active.
    has_releases: AtomicBool,
    taken: Notify,
    /// The topology whose contracts and checks the ready messages have met.
    screened_under: Mutex<Arc<Network>>,
    outdated: Notify,
}

impl Screening {
    fn new(guarded: Arc<GuardedInbox>) -> Self {
        Self {
            screened_under: Mutex::new(guarded.network()),
            guarded,
            ready: Mutex::default(),
            is_busy: AtomicBool::new(false),
            has_releases: AtomicBool::new(false),
            taken: Notify::new(),
            outdated: Notify::new(),
        }
    }

    /// The next ready message that `network` still admits.
    fn try_next(&self, network: &Network) -> Result<Option<Message>, InboxError> {
        self.guarded.inbox.ensure_open()?;
        if self.is_outdated(network) {
            self.outdated.notify_one();
            return Ok(None);
        }
        while let Some(mut message) = self.pop() {
            if self.guarded.is_in_doubt(&message) {
                self.ready.lock().push_front(message);
                break;
            }
            if self.guarded.readmit(network, &mut message)? {
                return Ok(Some(message));
            }
        }
        Ok(None)
    }

    /// Runs until the inbox stops.
    async fn run(self: Arc<Self>) {
        tokio::select! {
            _ = self.screen_arrivals() => {}
            () = self.follow_releases() => {}
        }
    }

    async fn screen_arrivals(&self) -> Result<(), InboxError> {
        let mut deferred = Deferred::default();
        let mut retried_at = Instant::now();
        loop {
            for message in self.take_outdated() {
                self.screen(message, &mut deferred).await;
            }
            let is_retrying = !deferred.is_empty();
            let next = async {
                self.room().await;
                match is_retrying {
                    false => Some(self.recv().await),
                    true => timeout(RETRY_INTERVAL, self.recv()).await.ok(),
                }
            };
            let message = tokio::select! {
                biased;
                () = self.outdated.notified() => None,
                message = next => message,
            };
            if let Some(message) = message.transpose()? {
                self.screen(message, &mut deferred).await;
                // If the message has gone no further, a worker has room for another.
                if self.is_busy.swap(false, Relaxed) && self.guarded.membership.is_shared {
                    self.guarded.inbox.wake();
                }
            }
            if !deferred.is_empty() && retried_at.elapsed() >= RETRY_INTERVAL {
                self.retry(&mut deferred).await;
                retried_at = Instant::now();
            }
        }
    }

    /// Waits for a new message. Cancelling the wait loses none.
    async fn recv(&self) -> Result<Message, InboxError> {
        let GuardedInbox { inbox, membership, .. } = &*self.guarded;
        tokio::task::coop::consume_budget().await;
        loop {
            let changed = inbox.changed();
            if let Some(task) = membership.try_recv()? {
                self.is_busy.store(true, Relaxed);
                return Ok(Message::from_task(task));
            }
            changed.await;
        }
    }

    async fn screen(&self, mut message: Message, deferred: &mut Deferred) {
        match self.guarded.screen(&mut message).await {
            Decision::Defer(mut why) => {
                let id = message.id();
                if !deferred.push(message) {
                    why += "; it comes again when the inbox is next opened";
                }
                self.guarded.inbox.report_deferred(id, why);
            }
            decision if goes_on(&decision) => self.push(message),
            _ => {}
        }
    }

    /// Takes each sender's deferred messages in order, up to the first that must still wait.
    async fn retry(&self, deferred: &mut Deferred) {
        for sender in deferred.senders() {
            while let Some(message) = deferred.front(&sender) {
                let is_ready = !self.guarded.membership.has_lapsed(message.arrival())
                    && match self.guarded.screen(message).await {
                        Decision::Defer(_) => break,
                        decision => goes_on(&decision),
                    };
                if let Some(message) = deferred.pop(&sender).filter(|_| is_ready) {
                    self.push(message);
                }
            }
        }
    }

    /// Whether `network` has other contracts or checks than the ready messages have met.
    fn is_outdated(&self, network: &Network) -> bool {
        !self.guarded.guard.screens_alike(&self.screened_under.lock(), network)
    }

    /// Takes out the ready messages that must be screened again. A release or a refusal stands.
    fn take_outdated(&self) -> VecDeque<Message> {
        let network = self.guarded.network();
        if !self.is_outdated(&network) {
            return VecDeque::new();
        }
        let outdated = self.ready.lock().extract(|it| !it.was_held() && it.refusal.is_none());
        self.taken.notify_waiters();
        *self.screened_under.lock() = network;
        self.guarded.inbox.wake();
        outdated
    }

    async fn follow_releases(&self) {
        let GuardedInbox { releases, membership, .. } = &*self.guarded;
        let address = self.guarded.inbox.address();
        let mut was_failing = false;
        while self.guarded.inbox.ensure_open().is_ok() {
            // A standby leaves them to the consumer that is active.
            let is_active = membership.is_shared || membership.term() > 0;
            let listed = if is_active { releases.list().await } else { Ok(Vec::new()) };
            if let (Err(error), false) = (&listed, was_failing) {
                tracing::error!("{address}: {error}");
            }
            was_failing = listed.is_err();
            for file in listed.unwrap_or_default() {
                self.room().await;
                match releases.take(file).await {
                    Ok(Some(released)) => self.push(Message::new(released)),
                    Ok(None) => {}
                    Err(error) => tracing::error!("{address}: {error}"),
                }
            }
            self.has_releases.store(is_active, Relaxed);
            sleep(RELEASE_POLL).await;
            releases.unlock_if_idle();
        }
    }

    /// Waits until the ready messages are under their limits.
    async fn room(&self) {
        loop {
            let taken = self.taken.notified();
            if !self.ready.lock().is_full(MAX_READY_MESSAGES, MAX_READY_BYTES) {
                return;
            }
            taken.await;
        }
    }

    fn pop(&self) -> Option<Message> {
        self.ready.lock().pop().inspect(|_| self.taken.notify_waiters())
    }

    fn push(&self, message: Message) {
        self.ready.lock().push_back(message);
        self.guarded.inbox.wake();
    }
}
