//! The files around the database: the lock, crash-safe creation, and space claimed ahead of need.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::error::StoreFault;

pub(crate) const DATABASE: &str = "store.db";
const LOG: &str = "store.db-wal";
const UNFINISHED: &str = "store.new";
const LOCK: &str = "store.lock";
const RESERVE: &str = "store.reserve";

/// Long enough for a process that was just killed to be gone.
const LOCK_WAIT: Duration = Duration::from_millis(500);
/// Disk space held back so that deletes can be logged on a full disk.
const RESERVE_BYTES: u64 = 2 << 20;
/// The smallest page, so no whole database is shorter.
const MIN_DATABASE_BYTES: u64 = 4096;

/// A locked store directory in which the database exists.
///
/// It must outlive every connection: closing any descriptor of the database drops the POSIX lock
/// that SQLite holds on it.
#[derive(Debug)]
pub(crate) struct Directory {
    path: PathBuf,
    database: File,
    lock: Lock,
    has_reserve: bool,
}

impl Directory {
    /// Locks `path`. If it holds no store, `create` fills an empty file that becomes the database.
    pub(crate) fn open(
        path: &Path,
        create: impl FnOnce(&Path) -> Result<(), StoreFault>,
    ) -> Result<Directory, StoreFault> {
        create_synced(path)?;
        let lock = Lock::acquire(open_private(&path.join(LOCK))?)?;
        if !path.join(DATABASE).try_exists()? {
            if read_commit_count(&lock.0)? > 0 || path.join(LOG).try_exists()? {
                return Err(StoreFault::damaged(format!("{DATABASE} is missing")));
            }
            let unfinished = open_private(&path.join(UNFINISHED))?;
            unfinished.set_len(0)?;
            create(&path.join(UNFINISHED))?;
            unfinished.sync_all()?;
            fs::rename(path.join(UNFINISHED), path.join(DATABASE))?;
            File::open(path)?.sync_all()?;
        }
        let database = File::options().read(true).write(true).open(path.join(DATABASE))?;
        let directory = Directory { path: path.to_owned(), database, lock, has_reserve: false };
        // SQLite would take an empty file for a new database, and delete its log.
        directory.check_length(MIN_DATABASE_BYTES)?;
        Ok(directory)
    }

    pub(crate) fn database(&self) -> PathBuf {
        self.path.join(DATABASE)
    }

    /// The size of the database and its log together.
    pub(crate) fn bytes(&self) -> io::Result<u64> {
        Ok(self.database.metadata()?.len() + fs::metadata(self.path.join(LOG))?.len())
    }

    /// Fails if the database file is shorter than `bytes`.
    pub(crate) fn check_length(&self, bytes: u64) -> Result<(), StoreFault> {
        let len = self.database.metadata()?.len();
        if len < bytes {
            return Err(StoreFault::damaged(format!("{DATABASE} is cut to {len} bytes")));
        }
        Ok(())
    }

    /// Durably extends the database file to `bytes`, ahead of the commit that needs them.
    ///
    /// A log that could not be copied into the database for lack of space could never be reused,
    /// and would leave no room to log the deletes that free space.
    pub(crate) fn grow(&self, bytes: u64) -> io::Result<()> {
        if self.database.metadata()?.len() >= bytes {
            return Ok(());
        }
        allocate(&self.database, bytes)?;
        self.database.sync_data()
    }

    /// A number of commits that the database is known to have held.
    pub(crate) fn commit_count(&self) -> io::Result<u64> {
        read_commit_count(&self.lock.0)
    }

    /// Notes a synced commit. The count needs no sync, since it may lag but never leads.
    pub(crate) fn note_commit_count(&self, commits: u64) -> io::Result<()> {
        let commits = commits.to_be_bytes();
        let checksum = crc32fast::hash(&commits).to_be_bytes();
        self.lock.0.write_all_at(&[&commits[..], &checksum].concat(), 0)
    }

    /// Sets the reserve aside, if it is not already and there is room.
    pub(crate) fn take_reserve(&mut self) {
        self.has_reserve = self.has_reserve
            || open_private(&self.path.join(RESERVE))
                .and_then(|file| allocate(&file, RESERVE_BYTES))
                .is_ok();
    }

    /// Hands the reserve back to the file system.
    pub(crate) fn release_reserve(&mut self) -> io::Result<()> {
        self.has_reserve = false;
        open_private(&self.path.join(RESERVE))?.set_len(0)
    }
}

/// Creates `path` and its missing ancestors, each synced into its parent.
fn create_synced(path: &Path) -> io::Result<()> {
    let missing = path.ancestors().take_while(|dir| !dir.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    path.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())
}

/// Whether a store in `dir` is open, in this process or another. It creates nothing.
pub(crate) fn is_locked(dir: &Path) -> bool {
    let Ok(lock) = File::open(dir.join(LOCK)).map(Lock) else { return false };
    matches!(lock.0.try_lock_shared(), Err(TryLockError::WouldBlock))
}

/// Syncs whatever an earlier process wrote to the log in `dir`.
pub(crate) fn sync_log(dir: &Path) -> io::Result<()> {
    match File::open(dir.join(LOG)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        log => log?.sync_data(),
    }
}

pub(crate) fn open_private(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

#[derive(Debug)]
struct Lock(File);

impl Lock {
    fn acquire(file: File) -> Result<Self, StoreFault> {
        let deadline = Instant::now() + LOCK_WAIT;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Self(file)),
                Err(TryLockError::Error(error)) => return Err(error.into()),
                Err(TryLockError::WouldBlock) if Instant::now() > deadline => {
                    return Err(StoreFault::Locked);
                }
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(5)),
            }
        }
    }
}

/// Closing the file is not enough: a forked child has a copy of it, which would keep the lock.
impl Drop for Lock {
    fn drop(&mut self) {
        self.0.unlock().ok();
    }
}

/// A count that is absent, or torn by a power cut, proves nothing and reads as zero.
fn read_commit_count(lock: &File) -> io::Result<u64> {
    let mut count = [0; 12];
    let whole = lock.read_at(&mut count, 0)? == count.len();
    let [commits @ .., a, b, c, d] = count;
    let valid = whole && crc32fast::hash(&commits).to_be_bytes() == [a, b, c, d];
    Ok(if valid { u64::from_be_bytes(commits) } else { 0 })
}

/// Extends `file` to `bytes` with real blocks, or leaves it as it was.
fn allocate(file: &File, bytes: u64) -> io::Result<()> {
    let len = file.metadata()?.len();
    if len >= bytes {
        return Ok(());
    }
    claim_blocks(file, len..bytes).or_else(|error| file.set_len(len).and(Err(error)))
}

#[cfg(target_os = "linux")]
fn claim_blocks(file: &File, range: Range<u64>) -> io::Result<()> {
    use rustix::fs::{FallocateFlags, fallocate};

    match fallocate(file, FallocateFlags::empty(), range.start, range.end - range.start) {
        Err(rustix::io::Errno::OPNOTSUPP) => write_zeros(file, range),
        claimed => Ok(claimed?),
    }
}

/// On macOS, rustix's `fallocate` claims the file's whole new length again, after the blocks that
/// it has. A store that grows in small steps would then take the square of its size.
#[cfg(not(target_os = "linux"))]
fn claim_blocks(file: &File, range: Range<u64>) -> io::Result<()> {
    write_zeros(file, range)
}

fn write_zeros(file: &File, range: Range<u64>) -> io::Result<()> {
    static ZEROS: [u8; 64 << 10] = [0; 64 << 10];
    range.clone().step_by(ZEROS.len()).try_for_each(|offset| {
        let len = (range.end - offset).min(ZEROS.len() as u64);
        file.write_all_at(&ZEROS[..len as usize], offset)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zeros_extend_a_file_to_the_byte_and_keep_what_it_holds() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join(DATABASE);
        fs::write(&path, "pages").unwrap();
        write_zeros(&open_private(&path).unwrap(), 5..200_001).unwrap();
        assert!(fs::read(&path).unwrap() == [&b"pages"[..], &[0; 199_996]].concat());
    }
}
