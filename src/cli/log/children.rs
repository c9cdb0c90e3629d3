//! Copies what child processes write to standard error into the log, so that they neither break a
//! JSON log nor wait for a reader that is stuck.

use std::{
    io::{self, BufRead, BufReader, PipeReader, Read},
    process::Stdio,
    sync::atomic::{AtomicUsize, Ordering},
    thread,
    time::{Duration, Instant},
};

use tracing::Level;

use super::{
    json::{self, JsonLine},
    queue,
};

/// A longer line is logged in pieces of this many bytes.
const MAX_LINE: u64 = 16 << 10;
const PIPE_SIZE: usize = 64 << 10;
/// How long an exit waits for the children's last lines. What a child left running may never end.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);

/// How many children's lines are being copied.
static COPIERS: AtomicUsize = AtomicUsize::new(0);

/// The standard error for one child.
pub(crate) fn stderr() -> io::Result<Stdio> {
    let (reader, writer) = io::pipe()?;
    let copier = Copier::begin();
    thread::Builder::new().spawn(move || copier.copy(reader))?;
    Ok(writer.into())
}

/// Waits for the lines of children that have ended.
pub(crate) fn wait_for_last_lines() {
    let deadline = Instant::now() + EXIT_TIMEOUT;
    while COPIERS.load(Ordering::Acquire) > 0 && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(2));
    }
}

struct Copier(());

impl Copier {
    fn begin() -> Self {
        COPIERS.fetch_add(1, Ordering::Relaxed);
        Self(())
    }

    fn copy(self, pipe: PipeReader) {
        if json::is_enabled() { copy_as_json(pipe) } else { copy_unchanged(pipe) }
    }
}

impl Drop for Copier {
    fn drop(&mut self) {
        COPIERS.fetch_sub(1, Ordering::Release);
    }
}

/// A read takes all that a pipe holds, so a line that was written in one piece stays in one.
fn copy_unchanged(mut pipe: PipeReader) {
    let mut buffer = vec![0; PIPE_SIZE];
    while let Ok(length @ 1..) = pipe.read(&mut buffer) {
        queue::write_for_child(&buffer[..length]);
    }
}

fn copy_as_json(pipe: PipeReader) {
    let mut pipe = BufReader::new(pipe);
    let mut bytes = Vec::new();
    while let Ok(1..) = (&mut pipe).take(MAX_LINE).read_until(b'\n', &mut bytes) {
        let text = String::from_utf8_lossy(&bytes);
        let line = JsonLine::new(Level::INFO, text.trim_end_matches(['\r', '\n']));
        queue::write_for_child(format!("{}\n", line.with("event", "stderr")).as_bytes());
        bytes.clear();
    }
}
