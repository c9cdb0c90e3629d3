//! The handle through which an agent takes messages from one open inbox and settles them.

use std::{path::Path, sync::Arc, time::SystemTime};

use mirrornet_common::{Address, Arrival, MessageId, Now, Timestamp, Verdict};
use tokio::sync::futures::Notified;

use super::{error::InboxError, running::RunningInbox};
use crate::{dissent::Dissent, home::presence::Presence, machine::Receiver, notice::Notice};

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

    /// An id of that directory, while this inbox has the lock on it.
    pub fn lock_id(&self) -> Option<u128> {
        self.0.holder()
    }

    /// Locks and reads the state of an inbox that stands by, unless another consumer has it locked.
    /// An error stops the inbox.
    pub async fn lock_state(&self) -> Result<(), InboxError> {
        self.0.lock_state().await.inspect_err(|error| self.0.fail(error.clone()))
    }

    /// Whether the consumer that had locked its directory has let go of it.
    pub async fn is_state_free(&self) -> bool {
        self.0.is_state_free().await
    }

    /// Leaves the state of an inbox that stands by to another consumer. An error stops the inbox.
    pub async fn unlock_state(&self) -> Result<(), InboxError> {
        self.0.unlock_state().await.inspect_err(|error| self.0.fail(error.clone()))
    }

    /// Calls the inbox's receiver.
    pub fn drive<T>(&self, call: impl FnOnce(&mut Receiver, Now) -> T) -> T {
        self.0.drive(call)
    }

    /// The same, unless the inbox has stopped.
    pub fn drive_if_open<T>(
        &self,
        call: impl FnOnce(&mut Receiver, Now) -> T,
    ) -> Result<T, InboxError> {
        self.0.drive_if_open(call)
    }

    /// How its subscription stands at the relays.
    pub fn presence(&self) -> Presence {
        self.0.inspect(|receiver| receiver.presence())
    }

    /// Ends when its [`presence`](Self::presence) may have changed, a commit has ended, or the
    /// inbox has stopped. It watches from this call on.
    pub fn presence_changed(&self) -> Notified<'_> {
        self.0.heard.notified()
    }

    /// Waits until the inbox has stopped, and its state is written and unlocked.
    pub async fn closed(&self) {
        self.0.closed().await;
    }

    /// Waits until the inbox has closed, and the links have taken its last receipts.
    pub async fn finished(&self) {
        self.0.finished().await;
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

    /// The commit that holds every verdict given so far, or else `result`'s error.
    pub fn pending_commit(&self, result: Result<(), InboxError>) -> PendingCommit {
        let epoch = result.map(|()| self.0.inspect(|receiver| receiver.epoch()));
        PendingCommit { inbox: self.0.clone(), epoch }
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

    /// Adds a [`Notice::Rejected`] to the inbox's notices.
    pub fn report_rejected(&self, first: MessageId, reason: String) {
        let notice = Notice::Rejected { first, count: 1, reason };
        self.0.drive(|receiver, _| receiver.observations.notify(notice));
    }

    /// Adds a [`Notice::SecondConsumer`] to the inbox's notices.
    pub fn report_standing_by(&self) {
        self.0.drive(|receiver, _| receiver.observations.notify(Notice::SecondConsumer));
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

    /// The same, for a reason that every later call fails with.
    pub fn fail(&self, error: InboxError) {
        self.0.fail(error);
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

    /// Gives a message any verdict.
    pub fn settle(&self, message: &Arrival, verdict: Verdict) -> PendingCommit {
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
