//! Where held messages lie. Each is one file, which moves from `held/SENDER/` to
//! `released/INBOX/` to `settled/` by renaming, so no process needs another's leave and a crash
//! leaves it in exactly one place.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use mirrornet_common::{Address, AddressExt, MessageId, Name, guard::QuarantineRules};

use super::{Entry, QuarantineError};

/// How long after a message's expiry its id is remembered: the most that `max_skew` can be.
const MEMORY: Duration = Duration::from_secs(24 * 60 * 60);

/// Every call blocks.
#[derive(Clone, Debug)]
pub struct Shelves(pub(super) PathBuf);

impl Shelves {
    /// Whether anything was ever held here.
    pub fn exist(&self) -> bool {
        self.0.exists()
    }

    /// Whether a message was held before. A crash before its acknowledgement brings it again.
    /// It looks in the order in which files move, so it misses none that moves meanwhile.
    pub fn know(&self, id: &MessageId, inbox: &Address) -> bool {
        [self.held(id), self.released(id, inbox), self.settled(id)].iter().any(|at| at.exists())
    }

    /// Makes a message durable, unless its sender's share is full. A sender with nothing held has
    /// room for any one message.
    pub fn hold(&self, entry: &Entry, limits: &QuarantineRules) -> Result<bool, QuarantineError> {
        self.try_hold(entry, limits).map_err(|error| self.failure(error))
    }

    /// How many messages wait for a decision. It opens none of them.
    pub fn count_held(&self) -> Result<usize, QuarantineError> {
        self.all("held").map(|files| files.len())
    }

    /// The released messages of one inbox, in the order in which they were held.
    pub fn released_to(&self, inbox: &Address) -> Result<Vec<PathBuf>, QuarantineError> {
        let dir = self.0.join("released").join(inbox.file_name());
        let mut files = files(&dir).map_err(|error| self.failure(error))?;
        files.sort_by_cached_key(|path| fs::metadata(path).and_then(|file| file.modified()).ok());
        Ok(files)
    }

    /// `None` if the file has moved on.
    pub fn read(&self, path: &Path) -> Result<Option<Entry>, QuarantineError> {
        let Some(bytes) = unless_gone(fs::read(path)).map_err(|error| self.failure(error))? else {
            return Ok(None);
        };
        Entry::decode(&bytes.into()).map(Some).map_err(|why| {
            QuarantineError::State(format!("the held message in {path:?} is unreadable: {why}"))
        })
    }

    /// Where a message lies once it is released to `inbox`.
    pub fn released(&self, id: &MessageId, inbox: &Address) -> PathBuf {
        self.0.join("released").join(inbox.file_name()).join(file_name(id))
    }

    /// Takes a release back.
    pub fn hold_again(&self, id: &MessageId, inbox: &Address) -> Result<bool, QuarantineError> {
        self.shift(&self.released(id, inbox), &self.held(id))
    }

    /// Drops the message in `path`, and remembers its id until it has expired. False if it has
    /// moved on.
    pub fn settle(
        &self,
        id: &MessageId,
        path: &Path,
        expiry: SystemTime,
    ) -> Result<bool, QuarantineError> {
        let marker = self.settled(id);
        if !self.shift(path, &marker)? {
            return Ok(false);
        }
        let emptied = unless_gone(File::options().write(true).truncate(true).open(marker));
        let dated = emptied.and_then(|file| file.map_or(Ok(()), |file| file.set_modified(expiry)));
        dated.map(|()| true).map_err(|error| self.failure(error))
    }

    /// Forgets the settled messages that can never come again. The relays have vouched for
    /// `sent_at`, the time of a new message, so a local clock that is ahead forgets none too soon.
    pub fn sweep(&self, sent_at: SystemTime) {
        let horizon = SystemTime::now().min(sent_at).checked_sub(MEMORY).unwrap_or(UNIX_EPOCH);
        for path in files(&self.0.join("settled")).unwrap_or_default() {
            if fs::metadata(&path).and_then(|file| file.modified()).is_ok_and(|at| at < horizon) {
                fs::remove_file(path).ok();
            }
        }
    }

    pub(super) fn held(&self, id: &MessageId) -> PathBuf {
        self.held_from(&id.lane.sender).join(file_name(id))
    }

    /// The files on the shelf `held` or `released`.
    pub(super) fn all(&self, shelf: &str) -> Result<Vec<PathBuf>, QuarantineError> {
        let mut all = Vec::new();
        let mut gather = || {
            let dirs = files(&self.0.join(shelf))?.into_iter().filter(|dir| dir.is_dir());
            dirs.into_iter().try_for_each(|dir| files(&dir).map(|found| all.extend(found)))
        };
        gather().map_err(|error| self.failure(error))?;
        Ok(all)
    }

    /// Where a message lies if it is held or released.
    pub(super) fn find(&self, id: &MessageId) -> Result<Option<PathBuf>, QuarantineError> {
        let held = self.held(id);
        if held.exists() {
            return Ok(Some(held));
        }
        Ok(self.all("released")?.into_iter().find(|path| path.ends_with(file_name(id))))
    }

    /// Moves a file for good. False if it has moved on.
    pub(super) fn shift(&self, from: &Path, to: &Path) -> Result<bool, QuarantineError> {
        unless_gone(rename(from, to)).map(|moved| moved.is_some()).map_err(|e| self.failure(e))
    }

    fn try_hold(&self, entry: &Entry, limits: &QuarantineRules) -> io::Result<bool> {
        let id = entry.arrival.id();
        let path = self.held(&entry.arrival.id());
        create_dir(&self.0)?;
        let lock = create(&self.0.join("lock"))?;
        lock.lock()?;
        let released = self.released(&id, &super::destination(entry));
        if path.exists() || (released.exists() && unless_gone(rename(&released, &path))?.is_some())
        {
            return Ok(true);
        }
        let others = files(&self.held_from(&id.lane.sender))?;
        let used: u64 = others.iter().flat_map(fs::metadata).map(|file| file.len()).sum();
        let size = entry.arrival.content.payload.bytes().len() as u64;
        let count = others.len() as u64;
        if count > 0 && (count >= limits.max_messages || used + size > limits.max_bytes) {
            return Ok(false);
        }
        let unfinished = self.0.join("unfinished");
        let mut file = create(&unfinished)?;
        file.write_all(&entry.encode())?;
        // The file system's own clock is too coarse to keep the order of two quick holds.
        file.set_modified(SystemTime::now())?;
        file.sync_all()?;
        rename(&unfinished, &path).map(|()| true)
    }

    fn held_from(&self, sender: &Name) -> PathBuf {
        self.0.join("held").join(sender.as_str())
    }

    fn settled(&self, id: &MessageId) -> PathBuf {
        self.0.join("settled").join(file_name(id))
    }

    fn failure(&self, error: io::Error) -> QuarantineError {
        QuarantineError::State(format!("the quarantine in {:?} cannot be used: {error}", self.0))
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
