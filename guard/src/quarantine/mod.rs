//! Held messages, and what a person does with them.

mod file;
mod shelves;

use std::{
    fmt::Display,
    path::{Path, PathBuf},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use mirrornet_common::{
    Address, LaneId, LaneKey, MessageId, Payload, Timestamp,
    guard::{Finding, Tier},
    secret,
};

pub use self::{file::Entry, shelves::Shelves};
use crate::{
    Candidate,
    audit::{Audit, Record},
};

/// One agent's held messages. It needs no key and no relay, and works while the agent runs.
/// Every call blocks on the disk. An `id` is a [`MessageId`] or its text.
#[derive(Clone, Debug)]
pub struct Quarantine {
    pub(crate) shelves: Shelves,
    pub(crate) audit: Audit,
}

impl Quarantine {
    /// The quarantine of the agent whose state directory is `state`.
    pub fn open(state: impl AsRef<Path>) -> Self {
        let given = state.as_ref();
        // No agent starts on a path that does not resolve, so nothing is held there.
        let state = &mirrornet_topology::path::resolve(given)
            .unwrap_or_else(|_| secret::redact(&given.to_string_lossy()).into());
        Self { shelves: Shelves(state.join("quarantine")), audit: Audit::new(state) }
    }

    /// What is held, or released and not yet acknowledged, the oldest first. A damaged file is
    /// logged and left out.
    pub fn list(&self) -> Result<Vec<Held>, QuarantineError> {
        let mut all = Vec::new();
        for path in [self.shelves.all("held")?, self.shelves.all("released")?].concat() {
            match self.shelves.read(&path) {
                Ok(entry) => all.extend(entry.map(|entry| self.describe(&entry, &path))),
                Err(error) => tracing::warn!("{error}"),
            }
        }
        all.sort_by(|a, b| (a.held_at, &a.id).cmp(&(b.held_at, &b.id)));
        Ok(all)
    }

    /// One message with its payload, which may be hostile.
    pub fn show(&self, id: impl Display) -> Result<(Held, Payload), QuarantineError> {
        let (id, path) = self.find(id)?;
        let entry = self.shelves.read(&path)?.ok_or_else(|| not_held(&id))?;
        Ok((self.describe(&entry, &path), entry.arrival.content.payload))
    }

    /// Lets a message go on to the consumer of its inbox, now or whenever there next is one. A
    /// reply goes to the agent's default inbox. Releasing it again changes nothing.
    pub fn release(&self, id: impl Display) -> Result<(), QuarantineError> {
        let (id, path) = self.find(id)?;
        let entry = self.shelves.read(&path)?.ok_or_else(|| not_held(&id))?;
        let released = self.shelves.released(&id, &destination(&entry));
        if path == released {
            return Ok(());
        }
        self.shelves.shift(&path, &released)?.then_some(()).ok_or_else(|| not_held(&id))?;
        self.audit.write(Record::of("release", &candidate(&entry)).found(&entry.findings));
        Ok(())
    }

    /// Deletes a message. Its sender is not told. One that was released may have been handed to
    /// its consumer already.
    pub fn discard(&self, id: impl Display) -> Result<(), QuarantineError> {
        let (id, path) = self.find(id)?;
        let entry = self.shelves.read(&path).ok().flatten();
        let expiry = entry.as_ref().map(|entry| time(entry.arrival.header.expires_at));
        if !self.shelves.settle(&id, &path, expiry.unwrap_or_else(SystemTime::now))? {
            return Err(not_held(&id));
        }
        self.audit.write(match &entry {
            Some(entry) => Record::of("discard", &candidate(entry)).found(&entry.findings),
            None => Record::bare("discard", id.to_string()),
        });
        Ok(())
    }

    fn find(&self, id: impl Display) -> Result<(MessageId, PathBuf), QuarantineError> {
        let Some(id) = parse_id(id.to_string().trim()) else { return Err(not_held(&id)) };
        let path = self.shelves.find(&id)?.ok_or_else(|| not_held(&id))?;
        Ok((id, path))
    }

    fn describe(&self, entry: &Entry, path: &Path) -> Held {
        let id = entry.arrival.id();
        Held {
            released: path != self.shelves.held(&id),
            id,
            to: entry.arrival.header.to.clone(),
            tier: entry.tier,
            size: entry.arrival.content.payload.bytes().len() as u64,
            held_at: time(entry.held_at),
            findings: entry.findings.clone(),
        }
    }
}

/// What is known of a held message, besides its payload.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Held {
    /// It starts with the sender's name.
    pub id: MessageId,
    pub to: Address,
    /// Its effective tier when it was held.
    pub tier: Tier,
    /// Its payload's length in bytes.
    pub size: u64,
    pub held_at: SystemTime,
    /// Why it was held, and any flags.
    pub findings: Vec<Finding>,
    /// Whether it waits for its consumer, rather than for a decision.
    pub released: bool,
}

/// Why a quarantine could not do what was asked.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum QuarantineError {
    #[error("no message with the id {0:?} is in quarantine")]
    NotHeld(String),
    /// The sender has as much held as `max_messages` or `max_bytes` allows.
    #[error("its sender's share of the quarantine is full; release or discard something of it")]
    Full,
    /// The directory is damaged, full or unreadable.
    #[error("{0}")]
    State(String),
}

/// The inbox that a message is released to. A reply's own lasts only as long as its process.
fn destination(entry: &Entry) -> Address {
    let to = &entry.arrival.header.to;
    if entry.asked { to.agent.clone().into() } else { to.clone() }
}

pub(crate) fn candidate(Entry { arrival, tier, .. }: &Entry) -> Candidate {
    Candidate::new(arrival.id(), arrival.header.to.clone(), arrival.content.payload.clone(), *tier)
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

fn time(at: Timestamp) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(at.0)
}
