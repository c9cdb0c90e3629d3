//! The guard's answer.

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
