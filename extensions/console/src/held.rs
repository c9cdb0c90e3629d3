//! The messages in the agent's quarantine.

use mirrornet_agent::guard::{Finding, Held, Quarantine, QuarantineError};
use tokio::task::spawn_blocking;

use crate::{
    mail::{Content, Mail},
    reading::{Outcome, Subject, millis},
};

pub(crate) struct HeldMail(pub Quarantine);

impl Subject for HeldMail {
    type Value = Vec<Mail>;

    async fn read(&self) -> Outcome<Vec<Mail>> {
        self.on_disk(|quarantine| Ok(quarantine.list()?.iter().map(row).collect())).await
    }
}

impl HeldMail {
    pub(crate) async fn content(&self, id: String) -> Outcome<Content> {
        self.on_disk(|quarantine| {
            let (held, payload) = quarantine.show(id)?;
            Ok(Content::new(&payload, &held.headers, held.idempotency_key.as_ref()))
        })
        .await
    }

    pub(crate) async fn release(&self, id: String) -> Outcome {
        self.on_disk(|quarantine| quarantine.release(id)).await
    }

    pub(crate) async fn discard(&self, id: String) -> Outcome {
        self.on_disk(|quarantine| quarantine.discard(id)).await
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Quarantine) -> Result<T, QuarantineError> + Send + 'static,
    ) -> Outcome<T> {
        let quarantine = self.0.clone();
        let done = spawn_blocking(move || work(&quarantine)).await;
        done.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
    }
}

fn row(held: &Held) -> Mail {
    let reason = |Finding { check, reason, .. }: &Finding| match reason.is_empty() {
        true => check.clone(),
        false => format!("{check}: {reason}"),
    };
    Mail {
        key: held.id.to_string(),
        id: held.id.to_string(),
        from: held.id.lane.sender.to_string(),
        to: held.to.to_string(),
        at: millis(held.held_at),
        size: held.size,
        tier: held.tier.to_string(),
        reasons: held.findings.iter().map(reason).collect(),
        attempts: None,
        is_released: held.released,
    }
}
