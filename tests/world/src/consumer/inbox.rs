//! One of a consumer's inboxes: its receiver, its commits, its state directory and its closing.

use std::{cell::Cell, mem, rc::Rc, sync::Arc, time::Duration};

use mirrornet_common::{Address, Frame, Network, Now, PublicKey, Tick};
use mirrornet_receiver::Receiver;

use crate::{LedgerDisk, Process, ReceiverProcess, Rows};

/// How long a commit takes.
const COMMIT_TIME: Duration = Duration::from_millis(5);

/// A state directory, which one consumer at a time can lock. A clone is the same directory.
#[derive(Clone, Debug)]
pub struct StateDir {
    id: u128,
    disk: LedgerDisk,
    is_locked: Rc<Cell<bool>>,
}

impl StateDir {
    /// An empty directory, by whose `id` the relays know its holder.
    pub fn new(id: u128) -> Self {
        Self { id, disk: LedgerDisk::new(id), is_locked: Rc::default() }
    }

    pub(super) fn is_free(&self) -> bool {
        !self.is_locked.get()
    }
}

pub(super) struct OpenInbox {
    pub process: ReceiverProcess,
    /// Whether a relay has answered it, or a commit has ended, since this was last cleared.
    pub has_heard: bool,
    /// The directory that it has locked.
    dir: Option<StateDir>,
    commit_end: Option<Tick>,
    is_stopping: bool,
    is_closed: bool,
    /// The relays that it has sent its last frame to.
    unsubscribed: Vec<PublicKey>,
}

impl OpenInbox {
    pub(super) fn new(network: Arc<Network>, address: Address, run: u128) -> Self {
        Self {
            process: ReceiverProcess::new(network, address, run, None, no_disk()),
            has_heard: false,
            dir: None,
            commit_end: None,
            is_stopping: false,
            is_closed: false,
            unsubscribed: Vec::new(),
        }
    }

    pub(super) fn receiver(&mut self) -> &mut Receiver {
        &mut self.process.receiver
    }

    /// The id of the directory that it has locked.
    pub(super) fn lock_id(&self) -> Option<u128> {
        self.dir.as_ref().map(|dir| dir.id)
    }

    /// Locks and reads a directory, unless a consumer has it.
    pub(super) fn lock(&mut self, dir: &StateDir) {
        if !dir.is_locked.replace(true) {
            self.replace_dir(Some(dir.clone()));
        }
    }

    /// Writes and unlocks its directory.
    pub(super) fn unlock(&mut self) {
        self.replace_dir(None);
    }

    /// Lets go of the lock and writes nothing, as the end of a process does.
    pub(super) fn drop_lock(&self) {
        if let Some(dir) = self.dir.as_ref().filter(|_| !self.is_closed) {
            dir.is_locked.set(false);
        }
    }

    /// It closes after its next commit.
    pub(super) fn stop(&mut self) {
        self.is_stopping = true;
        self.receiver().release_receipts();
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.is_stopping
    }

    /// Whether it has closed, and has sent its last frame to each of the relays that are `up`.
    pub(super) fn is_finished(&self, up: &[PublicKey]) -> bool {
        self.is_closed && up.iter().all(|relay| self.unsubscribed.contains(relay))
    }

    /// Ends a commit that is due and begins the next. Says whether it has just closed.
    pub(super) fn commit(&mut self, now: Tick) -> bool {
        if self.commit_end.is_some_and(|end| end <= now) {
            self.finish_commit();
        }
        if self.is_closed || self.commit_end.is_some() {
            return false;
        }
        if self.process.start_commit() {
            self.commit_end = Some(now + COMMIT_TIME);
        } else if self.is_stopping {
            self.drop_lock();
            self.is_closed = true;
        }
        self.is_closed
    }

    pub(super) fn handle_up(&mut self, now: Now, relay: PublicKey) {
        match self.is_stopping {
            true => self.unsubscribed.push(relay),
            false => self.process.handle_up(now, relay),
        }
    }

    pub(super) fn poll_frame(&mut self, now: Now, relay: PublicKey) -> Option<Frame> {
        if self.unsubscribed.contains(&relay) {
            return None;
        }
        let frame = self.process.poll_frame(now, relay);
        if frame.is_some() || !self.is_closed {
            return frame;
        }
        self.unsubscribed.push(relay);
        Some(Frame::Unsubscribe { inbox: self.process.address.inbox.clone() })
    }

    pub(super) fn handle_timeout(&mut self, now: Now) {
        if !self.is_closed && self.process.poll_timeout().is_some_and(|at| at <= now.tick) {
            self.process.handle_timeout(now);
        }
    }

    pub(super) fn poll_timeout(&self) -> Option<Tick> {
        let own = self.process.poll_timeout().filter(|_| !self.is_closed);
        own.into_iter().chain(self.commit_end).min()
    }

    fn finish_commit(&mut self) {
        self.commit_end = None;
        if self.process.write_commit().is_some() {
            self.receiver().handle_commit();
            self.has_heard = true;
        }
    }

    fn replace_dir(&mut self, dir: Option<StateDir>) {
        self.finish_commit();
        self.process.start_commit();
        self.finish_commit();
        self.drop_lock();
        let disk = dir.as_ref().map_or_else(no_disk, |dir| dir.disk.clone());
        let network = Arc::new(self.receiver().network().clone());
        let mut loaded = ReceiverProcess::new(network, self.process.address.clone(), 0, None, disk);
        self.dir = dir;
        let id = self.lock_id();
        self.receiver().set_consumer(id);
        self.receiver().replace_ledger(&mut loaded.receiver);
        mem::swap(&mut self.process.disk, &mut loaded.disk);
    }
}

/// Rows that nobody will read.
fn no_disk() -> LedgerDisk {
    LedgerDisk::with_rows(Rows::new())
}
