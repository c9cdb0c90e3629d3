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
    Failure,
    output::unwritable,
    stdio::{self, Stream},
};

/// Where no event tells that all has been read, that is looked for after pauses that grow to this.
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

pub struct Sink {
    stream: Stream,
    kind: Kind,
    #[cfg(target_os = "linux")]
    _narrowed: Option<NarrowedPipe>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    File,
    Pipe,
    /// What some runtimes and supervisors give a process in place of a pipe.
    LocalSocket,
    /// It tells only that the other machine has the bytes.
    NetworkSocket,
    Terminal,
    /// Such as `/dev/null`, which has nothing to add to a write's success.
    Device,
}

/// What became of the bytes that were written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Taken,
    ReaderGone,
    /// The wait for the reader was given up.
    Unknown,
}

impl Sink {
    pub fn stdout() -> Result<Self, Failure> {
        if stdio::was_closed(io::stdout()) {
            return Err(Failure::usage("standard output is closed, so messages would be lost")
                .note("To discard them, redirect it to /dev/null."));
        }
        let stream = Stream::of(io::stdout()).map_err(unwritable)?;
        let kind = Kind::of(stream.file()).map_err(unwritable)?;
        Ok(Self {
            stream,
            kind,
            #[cfg(target_os = "linux")]
            _narrowed: NarrowedPipe::of_stdout(),
        })
    }

    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    pub fn is_terminal(&self) -> bool {
        self.kind == Kind::Terminal
    }

    pub fn is_file(&self) -> bool {
        self.kind == Kind::File
    }

    /// Whether it must be given one message at a time. A reader takes all that there is into a
    /// buffer of its own, though it may want no more than the first.
    pub fn is_paced(&self) -> bool {
        matches!(self.kind, Kind::Pipe | Kind::LocalSocket)
    }

    pub fn has_lost_reader(&self) -> bool {
        self.is_paced() && self.stream.has_lost_reader()
    }

    /// Waits until all that was written is on disk or has been read, or until `give_up`.
    pub fn confirm(&self, give_up: &CancellationToken) -> io::Result<Fate> {
        match self.kind {
            Kind::File => self.stream.file().sync_data().map(|()| Fate::Taken),
            Kind::Pipe | Kind::LocalSocket | Kind::NetworkSocket => self.await_reader(give_up),
            Kind::Terminal | Kind::Device => Ok(Fate::Taken),
        }
    }

    fn await_reader(&self, give_up: &CancellationToken) -> io::Result<Fate> {
        let began = Instant::now();
        let mut has_hung_up = false;
        while self.has_unread()? {
            if has_hung_up {
                return Ok(Fate::ReaderGone);
            }
            if give_up.is_cancelled() {
                return Ok(Fate::Unknown);
            }
            let events = self.stream.poll(PollFlags::OUT, Some(LONGEST_PAUSE))?;
            has_hung_up = !(events - PollFlags::OUT).is_empty();
            if events == PollFlags::OUT && self.has_unread()? {
                thread::sleep(LONGEST_PAUSE.min(began.elapsed() / 8));
            }
        }
        // A socket's queue also empties when its reader closes it, but that leaves an error behind.
        let was_discarded =
            self.kind != Kind::Pipe && self.stream.faults()?.contains(PollFlags::ERR);
        Ok(if was_discarded { Fate::ReaderGone } else { Fate::Taken })
    }

    fn has_unread(&self) -> io::Result<bool> {
        match self.kind {
            Kind::Pipe => Ok(ioctl_fionread(&self.stream)? > 0),
            _ => Ok(send_queue(&self.stream) > 0),
        }
    }
}

impl Kind {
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
struct NarrowedPipe(usize);

#[cfg(target_os = "linux")]
impl NarrowedPipe {
    fn of_stdout() -> Option<Self> {
        let size = rustix::pipe::fcntl_getpipe_size(io::stdout()).ok()?;
        rustix::pipe::fcntl_setpipe_size(io::stdout(), 1).ok().map(|_| Self(size))
    }
}

#[cfg(target_os = "linux")]
impl Drop for NarrowedPipe {
    fn drop(&mut self) {
        rustix::pipe::fcntl_setpipe_size(io::stdout(), self.0).ok();
    }
}

/// How much of what was written to a socket its peer has yet to take, or 0 where the system does not
/// say. Neither the standard library nor rustix has a safe form of this call.
#[allow(unsafe_code)]
fn send_queue(socket: &Stream) -> libc::c_int {
    let mut queued: libc::c_int = 0;
    // SAFETY: the descriptor is open, and this request writes one `int` through the pointer.
    unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), libc::TIOCOUTQ, &raw mut queued) };
    queued
}
