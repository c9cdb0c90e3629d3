//! The messages that a person has released to one inbox, on their way to its consumer.

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
    time::SystemTime,
};

use antidote::Mutex;
use mirrornet_common::{Address, MessageId};

use super::directory::{Lock, QuarantineDir, QuarantineError};
use crate::{blocking::run_blocking, incoming::Incoming};

/// Gives one consumer each released message once. A file stays on disk until it is settled.
#[derive(Debug)]
pub struct Releases {
    directory: QuarantineDir,
    inbox: Address,
    taken: Mutex<Taken>,
}

#[derive(Debug, Default)]
struct Taken {
    /// The messages that are queued or with the application, and when each expires.
    expiries: HashMap<MessageId, SystemTime>,
    /// Their files, and any that cannot be read.
    files: HashSet<PathBuf>,
    /// It is kept while any of them is unsettled, so that no other consumer takes them too.
    lock: Option<Lock>,
    is_closed: bool,
}

impl Releases {
    pub(crate) fn new(directory: QuarantineDir, inbox: Address) -> Self {
        Self { directory, inbox, taken: Mutex::default() }
    }

    /// The files that have not been taken yet, in the order in which they were held. There are
    /// none while another consumer is dealing with some.
    pub async fn list(&self) -> Result<Vec<PathBuf>, QuarantineError> {
        let directory = self.directory.clone();
        let inbox = self.inbox.clone();
        let mut files = run_blocking(move || directory.released_to(&inbox)).await?;
        let mut taken = self.taken.lock();
        files.retain(|file| !taken.files.contains(file));
        if !files.is_empty() && taken.lock.is_none() && !taken.is_closed {
            taken.lock = self.directory.lock_released(&self.inbox)?;
        }
        Ok(if taken.lock.is_some() { files } else { Vec::new() })
    }

    /// Lets other consumers have their turn, if this one has no message to settle.
    pub fn unlock_if_idle(&self) {
        let mut taken = self.taken.lock();
        if taken.expiries.is_empty() {
            taken.lock = None;
        }
    }

    /// Leaves the unsettled messages to another consumer, and lists no more.
    pub fn close(&self) {
        let mut taken = self.taken.lock();
        taken.is_closed = true;
        taken.lock = None;
    }

    /// Reads a listed file, unless it has gone. One that is damaged is not listed again.
    pub async fn take(&self, file: PathBuf) -> Result<Option<Incoming>, QuarantineError> {
        let directory = self.directory.clone();
        let path = file.clone();
        let Some(read) = run_blocking(move || directory.read(&path)).await.transpose() else {
            return Ok(None);
        };
        let mut taken = self.taken.lock();
        taken.files.insert(file);
        let message = read?.message;
        let arrival = message.arrival();
        taken.expiries.insert(arrival.id(), arrival.header().expires_at.into());
        Ok(Some(message))
    }

    /// Whether a released message belongs to this inbox.
    pub fn is_for_this_inbox(&self, message: &Incoming) -> bool {
        message.release_address() == self.inbox
    }

    /// Whether a message has been taken, and is not settled yet.
    pub fn is_unsettled(&self, id: &MessageId) -> bool {
        self.taken.lock().expiries.contains_key(id)
    }

    /// Deletes a message that has been dealt with, and says whether it was still there. It blocks
    /// for one sync.
    pub fn settle(&self, id: &MessageId) -> Result<bool, QuarantineError> {
        let Some(expiry) = self.taken.lock().expiries.get(id).copied() else { return Ok(false) };
        let file = self.directory.released_path(id, &self.inbox);
        let was_there = self.directory.settle(id, &file, expiry)?;
        self.forget(id);
        Ok(was_there)
    }

    /// Forgets a message whose file has gone, so that it is taken again if it is released again.
    pub fn forget(&self, id: &MessageId) {
        let mut taken = self.taken.lock();
        taken.expiries.remove(id);
        taken.files.remove(&self.directory.released_path(id, &self.inbox));
    }
}
