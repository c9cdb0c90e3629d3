//! Held messages as a person sees them, with each change written to the audit log.
//!
//! Each is a `file` in the agent's quarantine `directory`, and an inbox picks up its `releases`.

mod directory;
mod file;
mod releases;

use std::{
    fmt::Display,
    path::{Path, PathBuf},
    time::SystemTime,
};

use mirrornet_common::{
    Address, Headers, IdempotencyKey, LaneId, LaneKey, MessageId, Payload, labels::Tier,
    policy::QuarantineRules, secret,
};

use self::{directory::QuarantineDir, file::HeldFile};
pub use self::{directory::QuarantineError, releases::Releases};
use crate::{
    audit::{AuditLog, AuditRecord},
    decision::Finding,
    incoming::Incoming,
};

/// One agent's held messages. It needs no key and no relay, and works while the agent runs.
/// Every call blocks on the disk. An `id` is a [`MessageId`] or its text.
#[derive(Clone, Debug)]
pub struct Quarantine {
    pub(crate) directory: QuarantineDir,
    pub(crate) audit: AuditLog,
}

impl Quarantine {
    /// The quarantine of the agent whose state directory is `state`.
    pub fn open(state: impl AsRef<Path>) -> Self {
        let given = state.as_ref();
        // No agent starts on a path that does not resolve, so nothing is held there.
        let state = &mirrornet_topology::path::resolve(given)
            .unwrap_or_else(|_| secret::redact(&given.to_string_lossy()).into());
        Self { directory: QuarantineDir::new(state), audit: AuditLog::new(state) }
    }

    /// What is held, or released and not yet acknowledged, the oldest first. A damaged file is
    /// logged and left out.
    pub fn list(&self) -> Result<Vec<Held>, QuarantineError> {
        let mut all = Vec::new();
        let held = self.directory.files_under("held")?;
        for path in held.into_iter().chain(self.directory.files_under("released")?) {
            match self.directory.read(&path) {
                Ok(file) => all.extend(file.map(|file| self.describe(&file, &path))),
                Err(error) => tracing::warn!("{error}"),
            }
        }
        all.sort_by(|a, b| (a.held_at, &a.id).cmp(&(b.held_at, &b.id)));
        Ok(all)
    }

    /// One message with its payload, which may be hostile.
    pub fn show(&self, id: impl Display) -> Result<(Held, Payload), QuarantineError> {
        let (id, path) = self.find(id)?;
        let file = self.directory.read(&path)?.ok_or_else(|| not_held(&id))?;
        Ok((self.describe(&file, &path), file.message.arrival().content().payload))
    }

    /// Lets a message go on to the consumer of its inbox, now or whenever there next is one. A
    /// reply goes to the agent's default inbox. Releasing it again changes nothing.
    pub fn release(&self, id: impl Display) -> Result<(), QuarantineError> {
        let (id, path) = self.find(id)?;
        let message = self.directory.read(&path)?.ok_or_else(|| not_held(&id))?.message;
        let released = self.directory.released_path(&id, &message.release_address());
        if path == released {
            return Ok(());
        }
        if !self.directory.rename(&path, &released)? {
            return Err(not_held(&id));
        }
        self.record("release", &message);
        Ok(())
    }

    /// Deletes a message. Its sender is not told. One that was released may have been handed to
    /// its consumer already.
    pub fn discard(&self, id: impl Display) -> Result<(), QuarantineError> {
        let (id, path) = self.find(id)?;
        let message = self.directory.read(&path).ok().flatten().map(|file| file.message);
        let expiry = message.as_ref().map(|message| message.arrival().header().expires_at.into());
        if !self.directory.settle(&id, &path, expiry.unwrap_or_else(SystemTime::now))? {
            return Err(not_held(&id));
        }
        match &message {
            Some(message) => self.record("discard", message),
            None => self.audit.write(AuditRecord::bare("discard", id.to_string())),
        }
        Ok(())
    }

    /// Makes a message durable here, unless its sender's share is full.
    pub(crate) fn hold(
        &self,
        message: Incoming,
        limits: &QuarantineRules,
    ) -> Result<(), QuarantineError> {
        let file = HeldFile { message, held_at: SystemTime::now().into() };
        self.directory.hold(&file, limits)?;
        self.record("hold", &file.message);
        self.directory.sweep_if_due(file.message.arrival.header().sent_at.into());
        Ok(())
    }

    fn record(&self, verdict: &'static str, message: &Incoming) {
        self.audit.write(AuditRecord::of(verdict, message).found(message.findings()));
    }

    fn find(&self, id: impl Display) -> Result<(MessageId, PathBuf), QuarantineError> {
        let Some(id) = parse_id(id.to_string().trim()) else { return Err(not_held(&id)) };
        let path = self.directory.find(&id)?.ok_or_else(|| not_held(&id))?;
        Ok((id, path))
    }

    fn describe(&self, HeldFile { message, held_at }: &HeldFile, path: &Path) -> Held {
        let arrival = message.arrival();
        let id = arrival.id();
        Held {
            released: path != self.directory.held_path(&id),
            id,
            to: arrival.to().clone(),
            tier: message.tier(),
            size: arrival.payload().bytes().len() as u64,
            headers: arrival.headers().clone(),
            idempotency_key: arrival.key().cloned(),
            held_at: (*held_at).into(),
            findings: message.findings().to_vec(),
        }
    }
}

/// What is known of a held message, besides its payload.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Held {
    /// It starts with the sender's name.
    pub id: MessageId,
    /// The address that it was sent to.
    pub to: Address,
    /// Its effective tier when it was held.
    pub tier: Tier,
    /// Its payload's length in bytes.
    pub size: u64,
    /// The headers that its sender gave it, which may be hostile.
    pub headers: Headers,
    /// The idempotency key that its sender gave it.
    pub idempotency_key: Option<IdempotencyKey>,
    /// When it was held, by this machine's clock.
    pub held_at: SystemTime,
    /// Why it was held, and any flags.
    pub findings: Vec<Finding>,
    /// Whether it waits for its consumer, rather than for a decision.
    pub released: bool,
}

fn parse_id(text: &str) -> Option<MessageId> {
    let (sender, rest) = text.split_once(':')?;
    let (lane, number) = rest.split_once(':')?;
    let id = LaneId(u128::from_str_radix(lane, 16).ok()?);
    Some(LaneKey { id, sender: sender.parse().ok()? }.message(number.parse().ok()?))
}

fn not_held(id: &impl Display) -> QuarantineError {
    QuarantineError::NotHeld(secret::excerpt(&id.to_string()))
}
