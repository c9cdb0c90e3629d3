//! The standard streams as the process was handed them: closed, non-blocking, or with a reader that
//! is slow or gone.

use std::{
    fs::File,
    io::{self, ErrorKind, Read, Write},
    mem,
    os::fd::{AsFd, AsRawFd},
    sync::atomic::{AtomicBool, AtomicU64, Ordering},
    thread,
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{Mode, OFlags, open},
    io::retry_on_intr,
};
use tokio::sync::mpsc;

use crate::cli::failure::{Failure, Result};

/// The most bytes in one write, so that a slow reader's progress shows.
const MAX_WRITE: usize = 64 << 10;
const MAX_READ: usize = 64 << 10;

/// How often to look whether the reader is still there, while there is nothing to write.
pub(crate) const READER_CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// Which of the three descriptors were closed when the process began.
static WAS_CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

/// Notes which standard streams are closed, and opens `/dev/null` in their place so that no other
/// file takes it.
///
/// [`run`](crate::cli::run) calls this itself. A Rust program must also call it before `main`, as
/// `mirror` does, because Rust's runtime hides a closed stream. It makes only system calls.
pub extern "C" fn note_closed_streams() {
    // A new descriptor always has the lowest free number.
    while let Ok(null) = open(c"/dev/null", OFlags::RDWR, Mode::empty())
        && let Some(was_closed) = WAS_CLOSED.get(null.as_raw_fd() as usize)
    {
        was_closed.store(true, Ordering::Relaxed);
        mem::forget(null);
    }
}

pub(crate) fn was_closed(stream: impl AsRawFd) -> bool {
    WAS_CLOSED[stream.as_raw_fd() as usize].load(Ordering::Relaxed)
}

/// An unbuffered stream that waits when it is not ready, even if it is non-blocking. That mode is
/// shared with other processes, so it is not ours to change.
pub(crate) struct Stream {
    pub file: File,
    written: AtomicU64,
}

impl Stream {
    pub(crate) fn of(standard: impl AsFd) -> io::Result<Self> {
        Ok(Self { file: standard.as_fd().try_clone_to_owned()?.into(), written: 0.into() })
    }

    /// How many bytes have been written so far.
    pub(crate) fn written(&self) -> u64 {
        self.written.load(Ordering::Relaxed)
    }

    /// Waits for one of `events`, an error or a hang-up, and returns those that hold.
    pub(crate) fn poll(
        &self,
        events: PollFlags,
        timeout: Option<Duration>,
    ) -> io::Result<PollFlags> {
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        let mut watched = [PollFd::new(&self.file, events)];
        retry_on_intr(|| poll(&mut watched, timeout.as_ref()))?;
        Ok(watched[0].revents())
    }

    /// The error or the hang-up that the stream has, if any.
    pub(crate) fn faults(&self) -> io::Result<PollFlags> {
        // macOS reports them only with an event that was asked for.
        let events = self.poll(PollFlags::OUT, Some(Duration::ZERO))?;
        Ok(events & (PollFlags::ERR | PollFlags::HUP))
    }

    pub(crate) fn has_lost_reader(&self) -> bool {
        self.faults().is_ok_and(|events| !events.is_empty())
    }

    /// Blocks until the reader has gone. Linux ends the wait at once, and macOS at the next check.
    pub(crate) fn wait_until_reader_is_lost(&self) {
        while !self.has_lost_reader() {
            if self.poll(PollFlags::empty(), Some(READER_CHECK_INTERVAL)).is_err() {
                return;
            }
        }
    }

    fn when_ready(
        &self,
        event: PollFlags,
        mut attempt: impl FnMut(&File) -> io::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            match attempt(&self.file) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.poll(event, None)?,
                result => return result,
            };
        }
    }
}

impl Write for &Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let bytes = &bytes[..bytes.len().min(MAX_WRITE)];
        let written = self.when_ready(PollFlags::OUT, |mut file| file.write(bytes))?;
        self.written.fetch_add(written as u64, Ordering::Relaxed);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.when_ready(PollFlags::IN, |mut file| file.read(buffer))
    }
}

/// Standard input as it comes. A thread reads it, at most two blocks ahead.
pub(crate) struct AsyncStdin(mpsc::Receiver<io::Result<Vec<u8>>>);

impl AsyncStdin {
    pub(crate) fn new() -> Result<Self> {
        let mut stdin = Stream::of(io::stdin()).map_err(cannot_read)?;
        let (blocks, receiver) = mpsc::channel(1);
        let mut buffer = vec![0; MAX_READ];
        let read = move || {
            loop {
                let block = match stdin.read(&mut buffer) {
                    Ok(0) => return,
                    Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                    read => read.map(|length| buffer[..length].to_vec()),
                };
                if blocks.blocking_send(block).is_err() {
                    return;
                }
            }
        };
        thread::Builder::new().spawn(read).map_err(cannot_read)?;
        Ok(Self(receiver))
    }

    /// The next bytes, or `None` at the end. Cancelling the wait loses none.
    pub(crate) async fn read(&mut self) -> Result<Option<Vec<u8>>> {
        self.0.recv().await.transpose().map_err(cannot_read)
    }
}

fn cannot_read(error: io::Error) -> Failure {
    Failure::other(format!("cannot read standard input: {error}"))
}

/// Whether a write failed because nobody is left to read it.
pub(crate) fn is_reader_gone(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset)
}
