//! Copies what child processes write to standard error into the log, so that they neither break a
//! JSON log nor wait for a reader that is stuck.

use std::{
    io::{self, BufRead, BufReader, PipeReader, Read},
    process::Stdio,
    sync::LazyLock,
    thread,
    time::{Duration, Instant},
};

use tokio_util::task::TaskTracker;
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

/// It has a token for each child whose lines are being copied.
static COPIERS: LazyLock<TaskTracker> = LazyLock::new(TaskTracker::new);

/// The standard error for one child.
pub(crate) fn stderr() -> io::Result<Stdio> {
    let (reader, writer) = io::pipe()?;
    let copying = COPIERS.token();
    thread::Builder::new().spawn(move || {
        let _copying = copying;
        if json::is_enabled() { copy_as_json(reader) } else { copy_unchanged(reader) }
    })?;
    Ok(writer.into())
}

/// Waits for the lines of children that have ended.
pub(crate) fn wait_for_last_lines() {
    let deadline = Instant::now() + EXIT_TIMEOUT;
    while !COPIERS.is_empty() && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(2));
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
