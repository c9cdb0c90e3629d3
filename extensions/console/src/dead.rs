//! The agent's dead letters. Each reading and each action is a pass of its own over those that the
//! relays hold, so one that was dealt with elsewhere is neither shown nor sent back.

use std::sync::Arc;

use mirrornet_agent::{Agent, DeadLetter, DeadLetters};
use mirrornet_common::Digest;

use crate::{
    mail::{Content, Mail},
    reading::{Outcome, Subject, from_relays, millis},
};

/// A pass ends after this many letters, or after the one that takes it past this many bytes.
const MAX_LETTERS: usize = 1000;
const MAX_BYTES: usize = 64 << 20;

pub(crate) struct DeadMail(pub Arc<Agent>);

pub(crate) struct Letters {
    /// The oldest first.
    pub all: Vec<(Mail, Content)>,
    /// Whether the relays may hold more.
    pub is_partial: bool,
}

impl Subject for DeadMail {
    type Value = Letters;

    async fn read(&self) -> Outcome<Letters> {
        let Pass { letters, is_partial, .. } = self.pass().await?;
        let mut all: Vec<_> = letters.iter().map(|letter| (row(letter), content(letter))).collect();
        all.sort_by(|(a, _), (b, _)| (&a.key, a.at).cmp(&(&b.key, b.at)));
        all.dedup_by(|(later, _), (first, _)| later.key == first.key);
        all.sort_by_key(|(mail, _)| mail.at);
        Ok(Letters { all, is_partial })
    }
}

impl DeadMail {
    pub(crate) async fn retry(&self, key: &str) -> Outcome {
        let Pass { inbox, letters, .. } = self.copies_of(key).await?;
        let (first, repeats) = letters.split_at(1);
        for outcome in inbox.retry(first).await {
            outcome.map_err(|error| format!("it is still a dead letter: {error}"))?;
        }
        repeats.iter().for_each(|repeat| inbox.discard(repeat));
        Ok(())
    }

    pub(crate) async fn discard(&self, key: &str) -> Outcome {
        let Pass { inbox, letters, .. } = self.copies_of(key).await?;
        letters.iter().for_each(|letter| inbox.discard(letter));
        Ok(())
    }

    /// A pass with only one letter, and any repeats of it.
    async fn copies_of(&self, key: &str) -> Outcome<Pass> {
        let mut pass = self.pass().await?;
        pass.letters.retain(|letter| key_of(letter) == key);
        match (pass.letters.is_empty(), pass.is_partial) {
            (false, _) => Ok(pass),
            (true, false) => Err("that is no longer a dead letter".into()),
            (true, true) => Err("there are too many letters to find it; use mirror dead".into()),
        }
    }

    async fn pass(&self) -> Outcome<Pass> {
        from_relays(self.0.connected()).await?;
        let inbox = from_relays(self.0.dead_letters()).await?;
        let mut letters = Vec::new();
        let mut bytes = 0;
        while letters.len() < MAX_LETTERS && bytes < MAX_BYTES {
            let Some(letter) = from_relays(inbox.next()).await? else {
                return Ok(Pass { inbox, letters, is_partial: false });
            };
            bytes += letter.message().payload().bytes().len();
            letters.push(letter);
        }
        Ok(Pass { inbox, letters, is_partial: true })
    }
}

struct Pass {
    inbox: DeadLetters,
    letters: Vec<DeadLetter>,
    is_partial: bool,
}

/// A message that was stored twice is one letter. Two that a faulty sender gave one id are not.
fn key_of(letter: &DeadLetter) -> String {
    let message = letter.message();
    format!("{} {} {}", message.id(), letter.to(), Digest::of(message.payload().bytes()))
}

fn row(letter: &DeadLetter) -> Mail {
    let message = letter.message();
    Mail {
        key: key_of(letter),
        id: message.id().to_string(),
        from: message.sender().to_string(),
        to: letter.to().to_string(),
        at: millis(letter.failed_at()),
        size: message.payload().bytes().len() as u64,
        tier: message.tier().to_string(),
        reasons: vec![letter.reason().into()],
        attempts: Some(letter.attempts()),
        is_released: false,
    }
}

fn content(letter: &DeadLetter) -> Content {
    let message = letter.message();
    Content::new(message.payload(), message.headers(), message.idempotency_key())
}
