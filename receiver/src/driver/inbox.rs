//! The handle through which an agent takes messages from one open inbox and settles them.

use std::{path::Path, sync::Arc, time::SystemTime};

use mirrornet_common::{Address, Arrival, MessageId, Name, Timestamp, Verdict};
use tokio::sync::futures::Notified;

use super::{error::InboxError, running::RunningInbox};
use crate::{dissent::Dissent, notice::Notice};

/// The messages that were accepted for one address. Dropping it leaves the unacknowledged ones with
/// the relays.
#[derive(Debug)]
pub struct Inbox(pub(super) Arc<RunningInbox>);

impl Inbox {
    /// The address that it receives at.
    pub fn address(&self) -> &Address {
        &self.0.address
    }

    /// Where its state is, unless that is kept in memory.
    pub fn dir(&self) -> Option<&Path> {
        self.0.dir.as_deref()
    }

    /// Waits for the next message. Cancelling the wait loses none.
    pub async fn recv(&self) -> Result<Arrival, InboxError> {
        tokio::task::coop::consume_budget().await;
        loop {
            let changed = self.changed();
            match self.try_recv()? {
                Some(message) => return Ok(message),
                None => changed.await,
            }
        }
    }

    /// The next message, if there is one now.
    pub fn try_recv(&self) -> Result<Option<Arrival>, InboxError> {
        self.0.drive_if_open(|receiver, now| receiver.poll_message(now))
    }

    /// Ends when there may be a new message, a relay has told the time, the inbox has stopped, or
    /// [`wake`](Self::wake) is called. It watches from this call on, before it is first polled.
    pub fn changed(&self) -> Notified<'_> {
        self.0.changed.notified()
    }

    /// Wakes all who wait in [`changed`](Self::changed), for a layer above that queues messages.
    pub fn wake(&self) {
        self.0.changed.notify_waiters();
    }

    /// Acknowledges a message, whether or not the result is awaited.
    pub fn ack(&self, message: &Arrival) -> PendingCommit {
        self.settle(message, Verdict::Accepted)
    }

    /// Rejects a message. Its sender is told the first 255 bytes of `reason`.
    pub fn reject(&self, message: &Arrival, reason: &str) -> PendingCommit {
        self.settle(message, Verdict::rejected(reason))
    }

    /// Rejects a message that the application will never see, which fails a strict lane. Its
    /// sender is given `told`, and the notice has `logged`.
    pub fn reject_undelivered(&self, message: &Arrival, told: &str, logged: &str) {
        self.reject(message, told);
        self.0.drive(|receiver, now| receiver.note_rejected(now, message, logged));
    }

    /// The commit that holds every verdict given so far, or else `result`'s error.
    pub fn pending_commit(&self, result: Result<(), InboxError>) -> PendingCommit {
        let epoch = result.map(|()| self.0.inspect(|receiver| receiver.epoch()));
        PendingCommit { inbox: self.0.clone(), epoch }
    }

    /// Whether a message was delivered here, and has no verdict yet.
    pub fn is_unsettled(&self, message: &Arrival) -> bool {
        message.to() == self.address() && self.0.inspect(|receiver| receiver.is_unsettled(message))
    }

    /// Settles a message if it has expired, or its strict lane has failed, since it was taken.
    pub fn has_lapsed(&self, message: &Arrival) -> bool {
        self.0.drive(|receiver, now| receiver.has_lapsed(now, message))
    }

    /// Holds back a sender's messages until [`resume`](Self::resume), except for the rest of a
    /// round that has begun to come. Other senders' messages go on.
    pub fn pause(&self, sender: &Name) {
        self.0.drive(|receiver, now| receiver.pause(now, sender));
    }

    /// Lets a paused sender's messages come again.
    pub fn resume(&self, sender: &Name) {
        self.0.drive(|receiver, now| receiver.resume(now, sender));
    }

    /// Waits until every message that the relays stored when the inbox was opened has been
    /// received, settled or reported missing. The caller must go on receiving meanwhile.
    pub async fn caught_up(&self) -> Result<(), InboxError> {
        self.0.caught_up().await
    }

    /// Whether a moment has come, by this machine's clock and a majority of relays. `None` means
    /// that they have yet to say, and [`changed`](Self::changed) ends when one does.
    pub fn has_passed(&self, moment: SystemTime) -> Option<bool> {
        self.0.drive(|receiver, now| receiver.has_passed(now, moment.into()))
    }

    /// A time that has come by this machine's clock and a majority of relays, or 0.
    pub fn confirmed_time(&self) -> Timestamp {
        self.0.drive(|receiver, now| receiver.confirmed_time(now))
    }

    /// Reports and counts the expiry of a message that was acknowledged here, and kept elsewhere.
    pub fn report_expired(&self, message: &Arrival) {
        self.0.drive(|receiver, _| receiver.observations.note_expired(message.id(), 1));
    }

    /// Adds a [`Notice::Held`] to the inbox's notices.
    pub fn report_held(&self, id: MessageId, checks: Vec<String>) {
        self.0.drive(|receiver, _| receiver.observations.notify(Notice::Held { id, checks }));
    }

    /// Adds a [`Notice::Deferred`] to the inbox's notices.
    pub fn report_deferred(&self, id: MessageId, reason: String) {
        self.0.drive(|receiver, _| receiver.observations.notify(Notice::Deferred { id, reason }));
    }

    /// What has gone wrong since the last call. Notices are also logged, through `tracing`.
    pub fn take_notices(&self) -> Vec<Notice> {
        self.0.take_notices()
    }

    /// Each relay in a route set that has contradicted a majority since the inbox was opened.
    pub fn dissent(&self) -> Vec<Dissent> {
        self.0.inspect(|receiver| receiver.dissent())
    }

    /// Fails with the reason if the inbox has stopped.
    pub fn ensure_open(&self) -> Result<(), InboxError> {
        self.0.ensure_open()
    }

    /// Stops receiving, as dropping it does. A waiting `recv` fails.
    pub fn stop(&self) {
        self.0.stop();
    }

    /// Stops receiving, and waits until the verdicts are on disk and the state is unlocked.
    pub async fn close(&self) -> Result<(), InboxError> {
        self.0.stop();
        self.0.closed().await;
        match self.0.ensure_open() {
            Err(InboxError::Closed) => Ok(()),
            result => result,
        }
    }

    fn settle(&self, message: &Arrival, verdict: Verdict) -> PendingCommit {
        let epoch = match message.to() == self.address() {
            true => self.0.settle(message, verdict),
            false => Err(InboxError::WrongInbox),
        };
        PendingCommit { inbox: self.0.clone(), epoch }
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.0.stop();
    }
}

/// A verdict on its way to the disk.
#[derive(Debug)]
pub struct PendingCommit {
    inbox: Arc<RunningInbox>,
    epoch: Result<u64, InboxError>,
}

impl PendingCommit {
    /// Whether the inbox took the verdict, which it does unless it is closed or the wrong one.
    pub fn was_taken(&self) -> bool {
        self.epoch.is_ok()
    }

    /// Waits until this verdict and every earlier one is on disk.
    pub async fn durable(self) -> Result<(), InboxError> {
        self.inbox.durable(self.epoch?).await
    }
}
