//! What the agent, which stands between an inbox and the application, needs of the inbox.

use std::path::Path;

use mirrornet_common::guard::{Context, Finding, Tier};
use tokio::sync::Notify;

use super::{Ack, Inbox, InboxError, InboxOptions};
use crate::{Message, Notice};

impl InboxOptions {
    /// Reject messages whose effective tier is lower. It can only add to what the topology asks.
    pub fn min_tier(self, tier: Tier) -> Self {
        Self { min_tier: Some(tier), ..self }
    }

    /// Reject messages that are not bound to this conversation.
    pub fn context(self, context: Context) -> Self {
        Self { context: Some(context), ..self }
    }

    /// How many times a message is tried before it becomes a dead letter, and at least once. The
    /// default is 5.
    pub fn attempts(self, attempts: u32) -> Self {
        Self { attempts: Some(attempts), ..self }
    }

    #[doc(hidden)]
    pub fn attempt_limit(&self) -> u32 {
        self.attempts.unwrap_or(5)
    }

    #[doc(hidden)]
    pub fn terms(&self) -> (Option<Tier>, Option<Context>) {
        (self.min_tier, self.context)
    }
}

impl Ack {
    /// Whether the inbox took the verdict, which it does unless it is closed or the wrong one.
    #[doc(hidden)]
    pub fn was_taken(&self) -> bool {
        self.epoch.is_ok()
    }
}

impl Inbox {
    /// Where its state is, unless that is kept in memory.
    pub fn dir(&self) -> Option<&Path> {
        (!self.0.in_memory).then_some(&self.0.dir)
    }

    /// Whether a message was delivered here, and has no verdict yet.
    pub fn is_unsettled(&self, message: &Message) -> bool {
        *message.to() == self.0.address && self.0.state.lock().receiver.is_unsettled(message)
    }

    /// Reports the expiry of a message that was settled here when it was held.
    pub fn note_expired(&self, message: &Message) {
        self.0.drive(|receiver, _| receiver.note_expired(message));
    }

    /// What wakes those who wait for a message. It is also notified when the inbox stops.
    pub fn arrival(&self) -> &Notify {
        &self.0.arrival
    }

    pub fn ensure_open(&self) -> Result<(), InboxError> {
        self.0.state.lock().stopped.clone().map_or(Ok(()), Err)
    }

    /// Stops the inbox, as dropping it does.
    pub fn stop(&self) {
        self.0.stop();
    }

    /// Rejects a message that the application will never see, which fails a strict lane. Its
    /// sender is given `told`, and the notice has `logged`.
    pub fn turn_away(&self, message: &Message, told: &str, logged: &str) {
        self.reject(message, told);
        self.0.drive(|receiver, now| receiver.note_rejected(now, message, logged));
    }

    /// Settles a message that has expired, or whose strict lane has failed, since it was taken.
    pub fn has_lapsed(&self, message: &Message) -> bool {
        self.0.drive(|receiver, now| receiver.has_lapsed(now, message))
    }

    pub fn note_held(&self, message: &Message, findings: &[Finding]) {
        let checks = findings.iter().map(|finding| finding.check.clone()).collect();
        self.0.drive(|receiver, _| receiver.notify(Notice::Held { id: message.id(), checks }));
    }

    pub fn note_deferred(&self, message: &Message, reason: &str) {
        let notice = Notice::Deferred { id: message.id(), reason: reason.into() };
        self.0.drive(|receiver, _| receiver.notify(notice));
    }

    /// An acknowledgement that was made elsewhere. Awaiting it waits for the earlier ones here.
    pub fn ack_nothing(&self, result: Result<(), InboxError>) -> Ack {
        Ack { inbox: self.0.clone(), epoch: result.map(|()| self.0.state.lock().receiver.epoch()) }
    }
}
