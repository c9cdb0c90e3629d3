//! Reads small text files as people save them, and writes them so that a crash leaves none in part.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, Read, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt, fchown},
    path::Path,
};

use tempfile::NamedTempFile;

/// Reads at most `limit` bytes of UTF-8 into `buffer`. The error is for people.
pub(crate) fn read_text(
    file: impl Read,
    limit: usize,
    buffer: &mut Vec<u8>,
) -> Result<&str, String> {
    file.take(limit as u64 + 1)
        .read_to_end(buffer)
        .map_err(|error| format!("cannot read the file: {error}"))?;
    if buffer.len() > limit {
        return Err(too_large(limit));
    }
    // UTF-16 starts with its byte-order mark, or else has a zero byte in its first character.
    if let [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, 1..=127, ..] | [1..=127, 0, ..] = buffer[..] {
        return Err("the file looks like UTF-16, and it must be UTF-8: save it again".to_owned());
    }
    str::from_utf8(buffer).map_err(|error| {
        let line = 1 + buffer[..error.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count();
        format!("the file must be UTF-8, and line {line} is not")
    })
}

/// What is said of a file that is over its limit.
pub(crate) fn too_large(limit: usize) -> String {
    format!("the file is larger than the limit of {}", bytesize::ByteSize(limit as u64))
}

/// Writes and syncs a file that must not exist yet, and removes it again on failure.
pub(crate) fn write_new(path: &Path, mode: u32, text: &str) -> io::Result<()> {
    let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(path)?;
    file.write_all(text.as_bytes())
        .and_then(|()| file.sync_all())
        .and_then(|()| File::open(parent(path))?.sync_all())
        .inspect_err(|_| drop(fs::remove_file(path)))
}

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

/// The turn to replace files in one directory.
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
