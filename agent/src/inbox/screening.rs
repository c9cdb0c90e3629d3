//! The task that takes an inbox's messages through contracts and checks one at a time, and picks up
//! those that are released from quarantine.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use mirrornet_common::Network;
use mirrornet_guard::Decision;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::{
    deferred::Deferred,
    error::InboxError,
    guarded::{GuardedInbox, goes_on},
    ready::ReadyQueue,
};
use crate::message::{Message, MessageExt};

/// How often the quarantine is looked at for releases.
const RELEASE_POLL: Duration = Duration::from_millis(100);
/// How often a deferred message is tried again.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Screening {
    guarded: Arc<GuardedInbox>,
    ready: ReadyQueue,
    /// The topology whose contracts and checks the ready messages have met.
    screened_under: Mutex<Arc<Network>>,
    outdated: Notify,
}

impl Screening {
    pub(super) fn new(guarded: Arc<GuardedInbox>) -> Self {
        Self {
            screened_under: Mutex::new(guarded.network()),
            guarded,
            ready: ReadyQueue::default(),
            outdated: Notify::new(),
        }
    }

    /// The next ready message that `network` still admits.
    pub(super) fn try_next(&self, network: &Network) -> Result<Option<Message>, InboxError> {
        self.guarded.inbox().ensure_open()?;
        if self.is_outdated(network) {
            self.outdated.notify_one();
            return Ok(None);
        }
        while let Some(mut message) = self.ready.pop() {
            if self.guarded.is_in_doubt(&message) {
                self.ready.push_front(message);
                break;
            }
            if self.guarded.readmit(network, &mut message)? {
                return Ok(Some(message));
            }
        }
        Ok(None)
    }

    /// Runs until the inbox stops.
    pub(super) async fn run(self: Arc<Self>) {
        tokio::select! {
            _ = self.screen_arrivals() => {}
            () = self.follow_releases() => {}
        }
    }

    async fn screen_arrivals(&self) -> Result<(), InboxError> {
        let inbox = self.guarded.inbox();
        let mut deferred = Deferred::default();
        let mut retried_at = Instant::now();
        loop {
            for message in self.take_outdated() {
                self.screen(message, &mut deferred).await;
            }
            let is_retrying = !deferred.is_empty();
            let next = async {
                self.ready.room().await;
                match is_retrying {
                    false => Some(inbox.recv().await),
                    true => timeout(RETRY_INTERVAL, inbox.recv()).await.ok(),
                }
            };
            let arrival = tokio::select! {
                biased;
                () = self.outdated.notified() => None,
                arrival = next => arrival,
            };
            if let Some(arrival) = arrival.transpose()? {
                self.screen(Message::from_arrival(arrival), &mut deferred).await;
            }
            if !deferred.is_empty() && retried_at.elapsed() >= RETRY_INTERVAL {
                self.retry(&mut deferred).await;
                retried_at = Instant::now();
            }
        }
    }

    async fn screen(&self, mut message: Message, deferred: &mut Deferred) {
        match self.guarded.screen(&mut message).await {
            Decision::Defer(mut why) => {
                let id = message.id();
                if !deferred.push(message) {
                    why += "; it comes again when the inbox is next opened";
                }
                self.guarded.inbox().report_deferred(id, why);
            }
            decision if goes_on(&decision) => self.push(message),
            _ => {}
        }
    }

    /// Takes each sender's deferred messages in order, up to the first that must still wait.
    async fn retry(&self, deferred: &mut Deferred) {
        for sender in deferred.senders() {
            while let Some(message) = deferred.front(&sender) {
                let is_ready = !self.guarded.inbox().has_lapsed(message.arrival())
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
        !self.guarded.guard().screens_alike(&self.screened_under.lock(), network)
    }

    /// Takes out the ready messages that must be screened again. A release or a refusal stands.
    fn take_outdated(&self) -> VecDeque<Message> {
        let network = self.guarded.network();
        if !self.is_outdated(&network) {
            return VecDeque::new();
        }
        let outdated = self.ready.extract(|it| !it.was_held() && it.refusal.is_none());
        *self.screened_under.lock() = network;
        self.guarded.inbox().wake();
        outdated
    }

    async fn follow_releases(&self) {
        let releases = self.guarded.releases();
        let address = self.guarded.inbox().address();
        let mut was_failing = false;
        while self.guarded.inbox().ensure_open().is_ok() {
            let listed = releases.list().await;
            if let (Err(error), false) = (&listed, was_failing) {
                tracing::error!("{address}: {error}");
            }
            was_failing = listed.is_err();
            for file in listed.unwrap_or_default() {
                self.ready.room().await;
                match releases.take(file).await {
                    Ok(Some(released)) => self.push(Message::new(released)),
                    Ok(None) => {}
                    Err(error) => tracing::error!("{address}: {error}"),
                }
            }
            sleep(RELEASE_POLL).await;
        }
    }

    fn push(&self, message: Message) {
        self.ready.push_back(message);
        self.guarded.inbox().wake();
    }
}
