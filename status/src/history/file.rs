//! A history on disk: JSON lines that are only ever appended, in two files of bounded size.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, BufRead, BufReader, Read, Write},
    os::unix::fs::{DirBuilderExt, FileExt, MetadataExt},
    path::{Path, PathBuf},
};

use mirrornet_common::Timestamp;

use super::{Stretch, VERSION};

/// The file's name in an agent's state directory.
pub const FILE: &str = "status-history.jsonl";

/// A file that has reached this size takes the place of the one before it.
const MAX_FILE: u64 = 16 << 20;
/// More than a line with a thousand relays of the longest names.
const MAX_LINE: u64 = 256 << 10;
/// The most that is read of one file, which may be a pipe or several histories joined.
const MAX_READ: u64 = 1 << 30;
/// The most stretches that are read, at some 700 bytes each with five relays.
const MAX_STRETCHES: usize = 2_000_000;

/// Adds a line. Any number of processes may do so at once. It blocks.
pub fn append(path: &Path, stretch: &Stretch) -> io::Result<()> {
    append_within(path, stretch, MAX_FILE)
}

pub(super) fn append_within(path: &Path, stretch: &Stretch, limit: u64) -> io::Result<()> {
    if let Some(dir) = path.parent() {
        DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    }
    let mut line = serde_json::to_vec(stretch)?;
    line.push(b'\n');
    loop {
        let mut file = File::options().read(true).append(true).create(true).open(path)?;
        file.lock()?;
        let held = file.metadata()?;
        // Another watcher may have moved the file aside while this one waited for the lock.
        if !fs::metadata(path).is_ok_and(|now| (now.dev(), now.ino()) == (held.dev(), held.ino())) {
            continue;
        }
        let (mut first, mut last) = ([b'{'], [b'\n']);
        if let Some(end) = held.len().checked_sub(1) {
            file.read_exact_at(&mut first, 0)?;
            file.read_exact_at(&mut last, end)?;
        }
        // A power cut can leave zeros where the first line was.
        if !matches!(first, [b'{' | 0]) {
            return Err(io::Error::other("it holds something other than a history"));
        }
        if held.len() >= limit {
            fs::rename(path, earlier(path))?;
            continue;
        }
        if last != [b'\n'] {
            line.insert(0, b'\n');
        }
        return file.write_all(&line);
    }
}

/// What has been read of some histories.
#[derive(Debug, Default)]
pub struct Lines {
    pub stretches: Vec<Stretch>,
    /// Lines that were torn or are not a history's.
    pub damaged: u64,
    /// Lines that a later release wrote.
    pub newer: u64,
}

/// Adds the history at `path` to `lines`, with the earlier file beside it if there is one.
pub fn read(path: &Path, lines: &mut Lines) -> io::Result<()> {
    let current = File::open(path)?;
    match File::open(earlier(path)) {
        Ok(file) => read_file(file, lines)?,
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        Err(error) => return Err(error),
    }
    read_file(current, lines)
}

fn read_file(file: File, lines: &mut Lines) -> io::Result<()> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: u32,
    }

    let (mut file, mut line) = (BufReader::new(file.take(MAX_READ)), Vec::new());
    while file.by_ref().take(MAX_LINE).read_until(b'\n', &mut line)? > 0 {
        let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
        let is_sound = |it: &Stretch| {
            let times = it.from <= it.to && it.to <= Timestamp::LATEST.0;
            it.version == VERSION && times && (1..=Timestamp::LATEST.0).contains(&it.step)
        };
        match serde_json::from_slice(text).ok().filter(is_sound) {
            Some(_) if lines.stretches.len() == MAX_STRETCHES => {
                return Err(io::Error::other("the histories have more than 2,000,000 lines"));
            }
            Some(stretch) => lines.stretches.push(stretch),
            None if text.trim_ascii().is_empty() => {}
            None => match serde_json::from_slice::<Versioned>(text) {
                Ok(Versioned { version }) if version > VERSION => lines.newer += 1,
                _ => lines.damaged += 1,
            },
        }
        line.clear();
    }
    match file.into_inner().limit() {
        0 => Err(io::Error::other("it is larger than 1 GiB")),
        _ => Ok(()),
    }
}

fn earlier(path: &Path) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(".1");
    name.into()
}
