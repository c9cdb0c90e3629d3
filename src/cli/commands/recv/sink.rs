//! Standard output as the place where messages end, and how to tell that one has got there.

use std::{
    fs::File,
    io::{self, IsTerminal},
    os::{
        fd::{AsFd, AsRawFd},
        unix::{fs::FileTypeExt, net::UnixStream},
    },
    thread,
    time::{Duration, Instant},
};

use rustix::{event::PollFlags, io::ioctl_fionread};
use tokio_util::sync::CancellationToken;

use crate::cli::{
    failure::{Failure, Result},
    output::cannot_write,
    stdio::{self, Stream},
};

/// The longest pause between checks for unread bytes, where no event says that they have been read.
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

pub(crate) struct Sink {
    pub stream: Stream,
    kind: SinkKind,
    #[cfg(target_os = "linux")]
    _shrunk: Option<ShrunkPipe>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum SinkKind {
    File,
    Pipe,
    /// Some runtimes and supervisors give a process one of these in place of a pipe.
    LocalSocket,
    /// A write to it confirms only that the other machine has the bytes.
    NetworkSocket,
    Terminal,
    /// A device such as `/dev/null` confirms nothing beyond the success of a write.
    Device,
}

/// What became of the bytes that were written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WriteOutcome {
    Taken,
    ReaderGone,
    /// The wait for the reader was given up.
    Unconfirmed,
}

impl Sink {
    pub(crate) fn stdout() -> Result<Self> {
        if stdio::was_closed(io::stdout()) {
            return Err(Failure::usage("standard output is closed, so messages would be lost")
                .note("To discard them, redirect it to /dev/null."));
        }
        let stream = Stream::of(io::stdout()).map_err(cannot_write)?;
        let kind = SinkKind::of(&stream.file).map_err(cannot_write)?;
        Ok(Self {
            stream,
            kind,
            #[cfg(target_os = "linux")]
            _shrunk: ShrunkPipe::of_stdout(),
        })
    }

    pub(crate) fn is_terminal(&self) -> bool {
        self.kind == SinkKind::Terminal
    }

    pub(crate) fn is_file(&self) -> bool {
        self.kind == SinkKind::File
    }

    /// Whether it must be given one message at a time. A reader takes all that there is into a
    /// buffer of its own, though it may want no more than the first.
    pub(crate) fn takes_one_at_a_time(&self) -> bool {
        matches!(self.kind, SinkKind::Pipe | SinkKind::LocalSocket)
    }

    pub(crate) fn has_lost_reader(&self) -> bool {
        self.takes_one_at_a_time() && self.stream.has_lost_reader()
    }

    /// Waits until all that was written is on disk or has been read, or until `give_up`.
    pub(crate) fn confirm(&self, give_up: &CancellationToken) -> io::Result<WriteOutcome> {
        match self.kind {
            SinkKind::File => self.stream.file.sync_data().map(|()| WriteOutcome::Taken),
            SinkKind::Pipe | SinkKind::LocalSocket | SinkKind::NetworkSocket => {
                self.await_reader(give_up)
            }
            SinkKind::Terminal | SinkKind::Device => Ok(WriteOutcome::Taken),
        }
    }

    fn await_reader(&self, give_up: &CancellationToken) -> io::Result<WriteOutcome> {
        let began = Instant::now();
        let mut has_hung_up = false;
        while self.has_unread()? {
            if has_hung_up {
                return Ok(WriteOutcome::ReaderGone);
            }
            if give_up.is_cancelled() {
                return Ok(WriteOutcome::Unconfirmed);
            }
            let events = self.stream.poll(PollFlags::OUT, Some(LONGEST_PAUSE))?;
            has_hung_up = !(events - PollFlags::OUT).is_empty();
            if events == PollFlags::OUT && self.has_unread()? {
                thread::sleep(LONGEST_PAUSE.min(began.elapsed() / 8));
            }
        }
        let was_discarded = match self.kind {
            // On macOS a pipe without a reader looks empty, whether or not it was read.
            SinkKind::Pipe => cfg!(target_vendor = "apple") && self.stream.has_lost_reader(),
            // A socket's queue empties when its reader closes it, but that leaves an error behind.
            _ => self.stream.faults()?.contains(PollFlags::ERR),
        };
        Ok(if was_discarded { WriteOutcome::ReaderGone } else { WriteOutcome::Taken })
    }

    fn has_unread(&self) -> io::Result<bool> {
        match self.kind {
            // On macOS, FIONREAD counts only what can be read from this end, which is nothing.
            SinkKind::Pipe if cfg!(target_vendor = "apple") => {
                Ok(self.stream.file.metadata()?.len() > 0)
            }
            SinkKind::Pipe => Ok(ioctl_fionread(&self.stream.file)? > 0),
            _ => Ok(send_queue(&self.stream.file) > 0),
        }
    }
}

impl SinkKind {
    fn of(file: &File) -> io::Result<Self> {
        let kind = file.metadata()?.file_type();
        Ok(if kind.is_file() || kind.is_block_device() {
            Self::File
        } else if kind.is_fifo() {
            Self::Pipe
        } else if kind.is_socket() {
            // Only a socket of the Unix family has an address of that family.
            let socket = UnixStream::from(file.as_fd().try_clone_to_owned()?);
            if socket.local_addr().is_ok() { Self::LocalSocket } else { Self::NetworkSocket }
        } else if file.is_terminal() {
            Self::Terminal
        } else {
            Self::Device
        })
    }
}

/// A pipe of one page has room only when it is empty, so its reader wakes us the moment that it has
/// taken a message. This holds the size to give back to it.
#[cfg(target_os = "linux")]
struct ShrunkPipe(usize);

#[cfg(target_os = "linux")]
impl ShrunkPipe {
    fn of_stdout() -> Option<Self> {
        let size = rustix::pipe::fcntl_getpipe_size(io::stdout()).ok()?;
        rustix::pipe::fcntl_setpipe_size(io::stdout(), 1).ok().map(|_| Self(size))
    }
}

#[cfg(target_os = "linux")]
impl Drop for ShrunkPipe {
    fn drop(&mut self) {
        rustix::pipe::fcntl_setpipe_size(io::stdout(), self.0).ok();
    }
}

/// How much of what was written to a socket its peer has yet to take, or 0 where the system does not
/// say. Neither the standard library nor rustix has a safe form of this call.
#[allow(unsafe_code)]
fn send_queue(socket: &File) -> libc::c_int {
    let mut queued: libc::c_int = 0;
    // SAFETY: the descriptor is open, and this request writes one `int` through the pointer.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut queued) };
    queued
}
