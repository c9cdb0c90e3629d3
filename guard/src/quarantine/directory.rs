//! The layout of a quarantine on disk.
//!
//! Each message is one file, which moves from `held/SENDER/` to `released/INBOX/` to `settled/` by
//! renaming. So a crash leaves it in exactly one place. Consumers that share the directory take turns
//! at an inbox's released messages, by a lock.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use mirrornet_common::{Address, AddressExt, MessageId, Name, policy::QuarantineRules};

use super::file::HeldFile;

/// How long after a message's expiry its id is remembered: the most that `max_skew` can be.
const REMEMBER_FOR: Duration = Duration::from_secs(24 * 60 * 60);
/// The markers of settled messages are swept at a process's first hold, and after each this many.
const SWEEP_EVERY: u64 = 1000;

/// Why a quarantine could not do what was asked.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum QuarantineError {
    /// The id is unknown, or its message has been discarded or dealt with.
    #[error("no message with the id {0:?} is in quarantine")]
    NotHeld(String),
    /// The sender has as much held as `max_messages` or `max_bytes` allows.
    #[error("its sender's share of the quarantine is full; release or discard something of it")]
    Full,
    /// The directory is damaged, full or unreadable.
    #[error("{0}")]
    State(String),
}

/// The directory `quarantine` in an agent's state. Every call blocks.
#[derive(Clone, Debug)]
pub(crate) struct QuarantineDir {
    root: PathBuf,
    /// How many messages this process has held.
    holds: Arc<AtomicU64>,
}

impl QuarantineDir {
    pub(super) fn new(state: &Path) -> Self {
        Self { root: state.join("quarantine"), holds: Arc::default() }
    }

    /// Whether anything was ever held here.
    pub(crate) fn exists(&self) -> bool {
        self.root.exists()
    }

    /// Whether a message was held before. It looks in the order in which files move, so it misses
    /// none that moves meanwhile.
    pub(crate) fn knows(&self, id: &MessageId, inbox: &Address) -> bool {
        let places = [self.held_path(id), self.released_path(id, inbox), self.settled_path(id)];
        places.iter().any(|path| path.exists())
    }

    pub(crate) fn held_path(&self, id: &MessageId) -> PathBuf {
        self.held_from(&id.lane.sender).join(file_name(id))
    }

    pub(crate) fn released_path(&self, id: &MessageId, inbox: &Address) -> PathBuf {
        self.released_for(inbox).join(file_name(id))
    }

    /// Moves a file durably, and says whether it was still there.
    pub(crate) fn rename(&self, from: &Path, to: &Path) -> Result<bool, QuarantineError> {
        let moved = unless_gone(rename(from, to)).map_err(|error| self.failure(error))?;
        Ok(moved.is_some())
    }

    /// Makes a message durable, unless its sender's share is full. A sender with nothing held has
    /// room for any one message.
    pub(super) fn hold(
        &self,
        file: &HeldFile,
        limits: &QuarantineRules,
    ) -> Result<(), QuarantineError> {
        let is_held = self.try_hold(file, limits).map_err(|error| self.failure(error))?;
        is_held.then_some(()).ok_or(QuarantineError::Full)
    }

    /// The released messages of one inbox, in the order in which they were held.
    pub(super) fn released_to(&self, inbox: &Address) -> Result<Vec<PathBuf>, QuarantineError> {
        let mut files = files(&self.released_for(inbox)).map_err(|error| self.failure(error))?;
        files.sort_by_cached_key(|path| fs::metadata(path).and_then(|file| file.modified()).ok());
        Ok(files)
    }

    /// Locks the released messages of one inbox, unless another consumer has.
    pub(super) fn lock_released(&self, inbox: &Address) -> Result<Option<Lock>, QuarantineError> {
        let file = create(&self.released_for(inbox).join(".lock"));
        let file = file.map_err(|error| self.failure(error))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Lock(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(self.failure(error)),
        }
    }

    /// A message's file, if it is held or released.
    pub(super) fn find(&self, id: &MessageId) -> Result<Option<PathBuf>, QuarantineError> {
        let held = self.held_path(id);
        if held.exists() {
            return Ok(Some(held));
        }
        Ok(self.files_under("released")?.into_iter().find(|path| path.ends_with(file_name(id))))
    }

    /// Reads a file, unless it has moved on.
    pub(super) fn read(&self, path: &Path) -> Result<Option<HeldFile>, QuarantineError> {
        let Some(bytes) = unless_gone(fs::read(path)).map_err(|error| self.failure(error))? else {
            return Ok(None);
        };
        HeldFile::decode(&bytes.into()).map(Some).map_err(|why| {
            QuarantineError::State(format!("the held message in {path:?} is unreadable: {why}"))
        })
    }

    /// Turns the file at `path` into an empty marker that is dated at the message's expiry, and
    /// says whether it was still there.
    pub(super) fn settle(
        &self,
        id: &MessageId,
        path: &Path,
        expiry: SystemTime,
    ) -> Result<bool, QuarantineError> {
        let marker = self.settled_path(id);
        if !self.rename(path, &marker)? {
            return Ok(false);
        }
        let emptied = unless_gone(File::options().write(true).truncate(true).open(marker));
        let dated = emptied.and_then(|file| file.map_or(Ok(()), |file| file.set_modified(expiry)));
        dated.map(|()| true).map_err(|error| self.failure(error))
    }

    /// Counts a hold, and now and then forgets the settled messages that can never come again. The
    /// relays have vouched for `sent_at`, so a local clock that is ahead forgets none too soon.
    pub(super) fn sweep_if_due(&self, sent_at: SystemTime) {
        if !self.holds.fetch_add(1, Ordering::Relaxed).is_multiple_of(SWEEP_EVERY) {
            return;
        }
        let horizon = SystemTime::now().min(sent_at).checked_sub(REMEMBER_FOR);
        let horizon = horizon.unwrap_or(UNIX_EPOCH);
        for path in files(&self.root.join("settled")).unwrap_or_default() {
            if fs::metadata(&path).and_then(|file| file.modified()).is_ok_and(|at| at < horizon) {
                fs::remove_file(path).ok();
            }
        }
    }

    fn try_hold(&self, file: &HeldFile, limits: &QuarantineRules) -> io::Result<bool> {
        let arrival = file.message.arrival();
        let id = arrival.id();
        let path = self.held_path(&id);
        create_dir(&self.root)?;
        let lock = create(&self.root.join("lock"))?;
        lock.lock()?;
        let released = self.released_path(&id, &file.message.release_address());
        if path.exists() || (released.exists() && unless_gone(rename(&released, &path))?.is_some())
        {
            return Ok(true);
        }
        let others = files(&self.held_from(&id.lane.sender))?;
        let used: u64 = others.iter().flat_map(fs::metadata).map(|other| other.len()).sum();
        let size = arrival.payload().bytes().len() as u64;
        let count = others.len() as u64;
        if count > 0 && (count >= limits.max_messages || used + size > limits.max_bytes) {
            return Ok(false);
        }
        let unfinished = self.root.join("unfinished");
        let mut out = create(&unfinished)?;
        out.write_all(&file.encode())?;
        // The file system's own clock is too coarse to keep the order of two quick holds.
        out.set_modified(SystemTime::now())?;
        out.sync_all()?;
        rename(&unfinished, &path).map(|()| true)
    }

    /// The files in each folder under `held` or `released`.
    pub(crate) fn files_under(&self, stage: &str) -> Result<Vec<PathBuf>, QuarantineError> {
        let list = |dir: &Path| files(dir).map_err(|error| self.failure(error));
        let mut all = Vec::new();
        for dir in list(&self.root.join(stage))?.iter().filter(|dir| dir.is_dir()) {
            all.extend(list(dir)?);
        }
        Ok(all)
    }

    fn held_from(&self, sender: &Name) -> PathBuf {
        self.root.join("held").join(sender.as_str())
    }

    fn released_for(&self, inbox: &Address) -> PathBuf {
        self.root.join("released").join(inbox.file_name())
    }

    fn settled_path(&self, id: &MessageId) -> PathBuf {
        self.root.join("settled").join(file_name(id))
    }

    fn failure(&self, error: io::Error) -> QuarantineError {
        QuarantineError::State(format!("the quarantine in {:?} cannot be used: {error}", self.root))
    }
}

/// A locked file. Closing it would not unlock it while a forked child has it open.
#[derive(Debug)]
pub(super) struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        self.0.unlock().ok();
    }
}

fn file_name(id: &MessageId) -> String {
    id.to_string().replace(':', "@")
}

/// What a directory holds, besides the hidden files that a file manager leaves.
fn files(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = unless_gone(fs::read_dir(dir))?.into_iter().flatten();
    let shown = entries.filter(|entry| {
        !entry.as_ref().is_ok_and(|entry| entry.file_name().as_encoded_bytes().starts_with(b"."))
    });
    shown.map(|entry| entry.map(|entry| entry.path())).collect()
}

fn rename(from: &Path, to: &Path) -> io::Result<()> {
    to.parent().map_or(Ok(()), create_dir)?;
    fs::rename(from, to)?;
    [to, from].into_iter().flat_map(Path::parent).try_for_each(sync_dir)
}

fn create(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path)
}

/// Creates `dir` and its missing ancestors, each synced into its parent.
fn create_dir(dir: &Path) -> io::Result<()> {
    let dir = std::path::absolute(dir)?;
    let missing = dir.ancestors().take_while(|dir| !dir.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
    dir.ancestors().skip(1).take(missing).try_for_each(sync_dir)
}

fn sync_dir(dir: &Path) -> io::Result<()> {
    File::open(dir)?.sync_all()
}

fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
