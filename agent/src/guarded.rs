//! What an application asks of its agent's guard.

use std::time::SystemTime;

use mirrornet_common::guard::Finding;
use mirrornet_guard::{Entry, Quarantine, QuarantineError};
use mirrornet_receiver::Message;

use crate::Agent;

impl Agent {
    /// The messages that this agent holds.
    pub fn quarantine(&self) -> &Quarantine {
        self.guard.quarantine()
    }

    /// Puts a received message in quarantine, as if the check named `check` had held it for
    /// `reason`, and waits until it is on disk. Acknowledge the message after this.
    pub async fn hold(
        &self,
        message: &Message,
        check: &str,
        reason: &str,
    ) -> Result<(), QuarantineError> {
        let entry = Entry {
            arrival: message.arrival(),
            held_at: SystemTime::now().into(),
            tier: message.tier(),
            asked: message.was_asked_for(),
            findings: [message.flags(), &[Finding::new(check, reason)]].concat(),
        };
        self.guard.hold(&self.switch.network(), entry).await
    }
}
