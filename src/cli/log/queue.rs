//! Writes the log to standard error on a thread of its own, so that a reader who is slow, stuck or
//! gone costs log lines and never holds up the work.

use std::{
    collections::VecDeque,
    io::{self, Write},
    mem,
    os::fd::{AsRawFd, RawFd},
    sync::{Condvar, Mutex, MutexGuard, Once, PoisonError},
    thread,
    time::Duration,
};

use mirrornet_topology::wording;
use tracing::Level;

use super::json::{self, JsonLine};
use crate::cli::stdio::Stream;

/// With this many bytes waiting, further lines are dropped. Child processes may use half of it.
const CAPACITY: usize = 1 << 20;
/// What a waiting piece costs in memory besides its bytes.
const OVERHEAD: usize = 64;
/// How long the reader gets to catch up before it counts as stalled.
const STALL_TIMEOUT: Duration = Duration::from_secs(1);

static QUEUE: Mutex<LogQueue> =
    Mutex::new(LogQueue { pieces: VecDeque::new(), cost: 0, dropped_lines: 0, is_stalled: false });
static ADDED: Condvar = Condvar::new();
static EMPTIED: Condvar = Condvar::new();

struct LogQueue {
    pieces: VecDeque<Vec<u8>>,
    /// The memory that those pieces take, with the one that is being written.
    cost: usize,
    dropped_lines: u64,
    /// Nobody waits for a stalled reader again until it has caught up.
    is_stalled: bool,
}

/// Queues `bytes` to be written in one piece, or drops them. It never waits.
pub(crate) fn write(bytes: &[u8]) {
    lock().add(bytes, CAPACITY);
}

/// Like [`write`], for a child process, which can write faster than any reader reads. It waits for
/// the reader unless that has stalled.
pub(crate) fn write_for_child(bytes: &[u8]) {
    let mut queue = lock();
    if queue.cost >= CAPACITY / 2 {
        queue = wait_until_empty(queue);
    }
    let capacity = if queue.is_stalled { CAPACITY / 2 } else { CAPACITY };
    queue.add(bytes, capacity);
}

/// Waits until all has been written, unless the reader is stalled.
pub(crate) fn flush() {
    drop(wait_until_empty(lock()));
}

/// Standard error for libraries that want a writer. Each write is one piece.
#[derive(Debug)]
pub(crate) struct Stderr;

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        write(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl AsRawFd for Stderr {
    fn as_raw_fd(&self) -> RawFd {
        io::stderr().as_raw_fd()
    }
}

impl LogQueue {
    fn add(&mut self, bytes: &[u8], capacity: usize) {
        static WRITER: Once = Once::new();
        WRITER.call_once(|| drop(thread::Builder::new().spawn(write_out)));
        if self.cost >= capacity {
            self.dropped_lines += bytes.iter().filter(|&&byte| byte == b'\n').count() as u64;
            return;
        }
        self.cost += bytes.len() + OVERHEAD;
        self.pieces.push_back(bytes.into());
        ADDED.notify_one();
    }
}

fn write_out() {
    let Ok(stderr) = Stream::of(io::stderr()) else { return };
    let mut queue = lock();
    loop {
        let Some(piece) = queue.pieces.pop_front() else {
            queue.is_stalled = false;
            EMPTIED.notify_all();
            queue = ADDED.wait(queue).unwrap_or_else(PoisonError::into_inner);
            continue;
        };
        drop(queue);
        // There is nowhere to report that this failed.
        (&stderr).write_all(&piece).ok();
        queue = lock();
        queue.cost -= piece.len() + OVERHEAD;
        if queue.pieces.is_empty() && queue.dropped_lines > 0 {
            let notice = drop_notice(mem::take(&mut queue.dropped_lines));
            let line_break = if piece.ends_with(b"\n") { "" } else { "\n" };
            queue.add(format!("{line_break}{notice}\n").as_bytes(), CAPACITY);
        }
    }
}

fn drop_notice(lines: u64) -> String {
    let count = wording::count(lines, "line");
    let text = format!("dropped {count} of the log, since standard error was not read in time");
    if !json::is_enabled() {
        return format!("warning: {text}");
    }
    JsonLine::new(Level::WARN, text).with("event", "log_dropped").with("lines", lines).to_string()
}

fn wait_until_empty(queue: MutexGuard<'static, LogQueue>) -> MutexGuard<'static, LogQueue> {
    let waited =
        EMPTIED.wait_timeout_while(queue, STALL_TIMEOUT, |it| it.cost > 0 && !it.is_stalled);
    let (mut queue, wait) = waited.unwrap_or_else(PoisonError::into_inner);
    queue.is_stalled |= wait.timed_out();
    queue
}

fn lock() -> MutexGuard<'static, LogQueue> {
    QUEUE.lock().unwrap_or_else(PoisonError::into_inner)
}
