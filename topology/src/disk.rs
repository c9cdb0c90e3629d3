//! Replacing a small file so that a crash leaves either the old one or the new.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{MetadataExt, fchown},
    path::Path,
};

use tempfile::NamedTempFile;

/// Replaces or creates a file durably. One that exists keeps its mode, and a new one has 0600.
pub fn replace(path: &Path, text: &str) -> io::Result<()> {
    let mut file = NamedTempFile::new_in(parent(path))?;
    if let Ok(old) = fs::metadata(path) {
        // Only root can give a file away. Anyone else becomes its owner, as with any editor.
        fchown(&file, Some(old.uid()), Some(old.gid())).ok();
        file.as_file().set_permissions(old.permissions())?;
    }
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(parent(path))?.sync_all()
}

/// Waits for the turn to replace `path`, which lasts until the result is dropped. The lock is on
/// the directory, since the file itself does not outlive a replacement.
pub fn lock(path: &Path) -> io::Result<Lock> {
    let dir = File::open(parent(path))?;
    dir.lock()?;
    Ok(Lock(dir))
}

#[derive(Debug)]
pub struct Lock(File);

/// Closing is not enough, since a child that was forked meanwhile would keep the lock.
impl Drop for Lock {
    fn drop(&mut self) {
        self.0.unlock().ok();
    }
}

pub(crate) fn parent(path: &Path) -> &Path {
    path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
