//! A history on disk: JSON lines that are only ever appended, in two files of bounded size. They
//! can still be read after a crash, an editor or `cat` has been at them.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, BufRead, BufReader, Read, Write},
    os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use mirrornet_common::Timestamp;

use super::period::{Period, VERSION};

/// The file's name in an agent's state directory.
pub const FILE: &str = "status-history.jsonl";

/// A file that has reached this size takes the place of the one before it.
const MAX_FILE: u64 = 16 << 20;
/// More than a line with a thousand relays of the longest names.
const MAX_LINE: u64 = 256 << 10;
/// The most that is read of one file, which may be a pipe or several histories joined.
const MAX_READ: u64 = 1 << 30;
/// The most periods that are read, at some 700 bytes each with five relays.
const MAX_PERIODS: usize = 2_000_000;

/// How a watcher begins each line, up to the number.
const OPENING: &[u8] = br#"{"version":"#;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Adds a line. Any number of processes may do so at once. It blocks.
pub fn append(path: &Path, period: &Period) -> io::Result<()> {
    append_within(path, period, MAX_FILE)
}

/// Makes sure that lines can be added, and creates the file if there is none. It blocks.
pub fn prepare(path: &Path) -> io::Result<()> {
    open(path, MAX_FILE).map(drop)
}

pub(super) fn append_within(path: &Path, period: &Period, limit: u64) -> io::Result<()> {
    let mut line = serde_json::to_vec(period)?;
    line.push(b'\n');
    let mut file = open(path, limit)?;
    let mut last = [b'\n'];
    if let Some(end) = file.metadata()?.len().checked_sub(1) {
        file.read_exact_at(&mut last, end)?;
    }
    if last != [b'\n'] {
        line.insert(0, b'\n');
    }
    file.write_all(&line)
}

/// The file, locked, and shorter than `limit`. One that is no history is left as it is.
fn open(path: &Path, limit: u64) -> io::Result<File> {
    if let Some(dir) = path.parent() {
        DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    }
    loop {
        let file = File::options().read(true).append(true).create(true).mode(0o600).open(path)?;
        file.lock()?;
        let opened = file.metadata()?;
        // Another watcher may have moved the file aside while this one waited for the lock.
        let is_same = |now: fs::Metadata| now.dev() == opened.dev() && now.ino() == opened.ino();
        if !fs::metadata(path).is_ok_and(is_same) {
            continue;
        }
        let mut head = vec![0; opened.len().min(MAX_LINE) as usize];
        file.read_exact_at(&mut head, 0)?;
        if !begins_a_history(&head) {
            return Err(io::Error::other("it holds something other than a history"));
        }
        if opened.len() < limit {
            return Ok(file);
        }
        fs::rename(path, earlier(path))?;
    }
}

/// What has been read of some histories.
#[derive(Debug, Default)]
pub struct History {
    /// The lines that could be used, in the order that they were read.
    pub periods: Vec<Period>,
    /// Lines that were torn or are not a history's.
    pub damaged: u64,
    /// Lines that a later release wrote.
    pub newer: u64,
}

/// Adds the file at `path` to `history`, with the earlier file beside it if there is one.
pub fn read(path: &Path, history: &mut History) -> io::Result<()> {
    let current = File::open(path)?;
    match File::open(earlier(path)) {
        Ok(file) => read_file(file, history)?,
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        Err(error) => return Err(error),
    }
    read_file(current, history)
}

fn read_file(file: File, history: &mut History) -> io::Result<()> {
    let mut file = BufReader::new(file.take(MAX_READ));
    let mut line = Vec::new();
    while file.by_ref().take(MAX_LINE).read_until(b'\n', &mut line)? > 0 {
        for entry in parse_line(&line) {
            match entry {
                ParsedLine::Valid(_) if history.periods.len() == MAX_PERIODS => {
                    return Err(io::Error::other("the histories have more than 2,000,000 lines"));
                }
                ParsedLine::Valid(period) => history.periods.push(period),
                ParsedLine::Newer => history.newer += 1,
                ParsedLine::Damaged => history.damaged += 1,
            }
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

enum ParsedLine {
    Valid(Period),
    /// A later release wrote it.
    Newer,
    Damaged,
}

/// What one line holds. That is several entries where a file with no last newline was joined to
/// another.
fn parse_line(line: &[u8]) -> Vec<ParsedLine> {
    match parse_one(line) {
        Some(ParsedLine::Damaged) => {
            // A relay may be called "version", but its state is no number.
            let opens = |&at: &usize| {
                let rest = line[at..].strip_prefix(OPENING);
                rest.and_then(<[u8]>::first).is_some_and(u8::is_ascii_digit)
            };
            let cuts = [0].into_iter().chain((1..line.len()).filter(opens)).chain([line.len()]);
            let cuts: Vec<_> = cuts.collect();
            cuts.windows(2).filter_map(|cut| parse_one(&line[cut[0]..cut[1]])).collect()
        }
        whole => whole.into_iter().collect(),
    }
}

/// Whether a file that begins so is a history, or holds nothing.
fn begins_a_history(head: &[u8]) -> bool {
    let lines = || head.split(|&byte| byte == b'\n');
    // A power cut can leave zeros where a line was.
    let mut pieces = lines().flat_map(|line| line.split(|&byte| byte == 0)).map(trim);
    pieces.all(|piece| piece.starts_with(OPENING) || OPENING.starts_with(piece))
        || lines().flat_map(parse_line).any(|entry| matches!(entry, ParsedLine::Valid(_)))
}

/// `None` if the text is blank.
fn parse_one(text: &[u8]) -> Option<ParsedLine> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: u32,
    }

    let text = Some(trim(text)).filter(|text| !text.is_empty())?;
    let is_valid = |it: &Period| {
        let times = it.from <= it.to && it.to <= Timestamp::LATEST.0;
        it.version == VERSION && times && (1..=Timestamp::LATEST.0).contains(&it.step)
    };
    Some(match serde_json::from_slice(text).ok().filter(is_valid) {
        Some(period) => ParsedLine::Valid(period),
        None => match serde_json::from_slice(text) {
            Ok(Versioned { version }) if version > VERSION => ParsedLine::Newer,
            _ => ParsedLine::Damaged,
        },
    })
}

fn trim(text: &[u8]) -> &[u8] {
    let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
    text.strip_suffix(BYTE_ORDER_MARK).unwrap_or(text).trim_ascii()
}
