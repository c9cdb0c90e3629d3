//! Keeps what child processes write to standard error from breaking a JSON log.

use std::{
    io::{self, BufRead, BufReader, PipeReader, Read},
    process::Stdio,
    sync::atomic::{AtomicUsize, Ordering},
    thread,
    time::{Duration, Instant},
};

use tracing::Level;

use super::json::Line;

/// A longer line is logged in pieces of this many bytes.
const MAX_LINE: u64 = 16 << 10;
/// How long an exit waits for the children's last lines. What a child left running may never end.
const LAST_LINES: Duration = Duration::from_secs(1);

/// How many children's lines are being copied.
static COPYING: AtomicUsize = AtomicUsize::new(0);

/// The standard error for one child.
pub fn stderr() -> io::Result<Stdio> {
    if !super::is_json() {
        return Ok(Stdio::inherit());
    }
    let (reader, writer) = io::pipe()?;
    let copying = Copying::begin();
    thread::Builder::new().spawn(move || copying.copy(reader))?;
    Ok(writer.into())
}

/// Waits for the lines of children that have ended.
pub fn finish() {
    let deadline = Instant::now() + LAST_LINES;
    while COPYING.load(Ordering::Acquire) > 0 && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(2));
    }
}

struct Copying(());

impl Copying {
    fn begin() -> Self {
        COPYING.fetch_add(1, Ordering::Relaxed);
        Self(())
    }

    fn copy(self, pipe: PipeReader) {
        let (mut pipe, mut line) = (BufReader::new(pipe), Vec::new());
        while let Ok(1..) = (&mut pipe).take(MAX_LINE).read_until(b'\n', &mut line) {
            let text = String::from_utf8_lossy(&line);
            let text = text.trim_end_matches(['\r', '\n']);
            Line::new(Level::INFO, text).with("event", "stderr").write();
            line.clear();
        }
    }
}

impl Drop for Copying {
    fn drop(&mut self) {
        COPYING.fetch_sub(1, Ordering::Release);
    }
}
