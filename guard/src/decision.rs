//! The guard's answer on a message, with its reasons.

use std::fmt;

use mirrornet_common::{Printable, wire::clip};

/// What the agent must do with a message. The guard has already written its own files and log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    /// Let it go on to the application.
    Deliver,
    /// Acknowledge it, because it is now durable in quarantine.
    Held,
    /// Acknowledge it, because it was put in quarantine when it came before.
    AlreadyHeld,
    /// Forget it. It had been released, and has since been discarded or held again.
    Withdrawn,
    /// Reject it.
    Reject(Refusal),
    /// Store it as a dead letter again, with this reason. It is a retried one that was refused.
    ReturnToDeadLetters(String),
    /// Leave it unacknowledged and ask again later. This agent is at fault, for this reason.
    Defer(String),
}

/// Why a message may not be delivered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// The rule or the check that it failed.
    pub rule: String,
    /// The reason, which holds nothing of the payload and so can be logged.
    pub reason: String,
    /// A check's own words, which only the sender gets.
    pub detail: String,
    /// This agent's own fault, if the message is refused only because it cannot wait for a cure.
    pub own_fault: Option<String>,
}

impl Refusal {
    pub(crate) fn new(rule: &str, reason: impl Into<String>) -> Self {
        Self { rule: rule.into(), reason: reason.into(), detail: String::new(), own_fault: None }
    }

    /// What the sender is told.
    pub fn for_sender(&self) -> String {
        match self.detail.is_empty() {
            true => self.reason.clone(),
            false => format!("{}: {}", self.reason, self.detail),
        }
    }
}

/// What one check had against a message. `Display` is safe to print.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// The check's name.
    pub check: String,
    /// At most 255 bytes of the check's own words, which may quote the payload.
    pub reason: String,
}

impl Finding {
    pub(crate) fn new(check: &str, reason: &str) -> Self {
        Self { check: clip(check).into(), reason: clip(reason).into() }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", Printable(&self.check))?;
        if self.reason.is_empty() { Ok(()) } else { write!(f, ": {}", Printable(&self.reason)) }
    }
}
