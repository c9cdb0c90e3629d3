//! How Python learns that something is worth polling again: through a descriptor.

use std::{
    io::{self, Read, Write},
    mem,
    os::{fd::AsRawFd, unix::net::UnixStream},
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
};

use antidote::Mutex;
use pyo3::prelude::*;

/// The waker of one call or stream, which passes each wake on to those that watch it.
#[derive(Default)]
pub(crate) struct TaskWaker(Mutex<Watchers>);

#[derive(Default)]
struct Watchers {
    /// Whether the task was pending when it was last polled, and has not been woken since.
    is_idle: bool,
    wakeups: Vec<(Wakeup, u64)>,
}

impl TaskWaker {
    /// Polls the task unless it is idle. Any others that wait for it hear when it is ready.
    pub(crate) fn poll<T>(
        self: &Arc<Self>,
        mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        // A task that only yields is polled again here, so that it keeps its place among others.
        for _ in 0..2 {
            if mem::replace(&mut self.0.lock().is_idle, true) {
                break;
            }
            let polled = poll(&mut Context::from_waker(&Waker::from(self.clone())));
            if polled.is_ready() {
                self.wake_by_ref();
                return polled;
            }
        }
        Poll::Pending
    }

    /// Has `wakeup` woken with `token`, once, when the task is worth polling again.
    pub(crate) fn watch(&self, wakeup: &Wakeup, token: u64) {
        let mut watchers = self.0.lock();
        if watchers.is_idle {
            watchers.wakeups.push((wakeup.clone(), token));
        } else {
            wakeup.wake(token);
        }
    }
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let mut watchers = self.0.lock();
        watchers.is_idle = false;
        watchers.wakeups.drain(..).for_each(|(wakeup, token)| wakeup.wake(token));
    }
}

/// A descriptor that is readable while some calls are worth polling. However many there are, it
/// wakes its thread or event loop once.
#[pyclass(frozen, module = "mirrornet._native")]
#[derive(Clone)]
pub(crate) struct Wakeup(Arc<TokenQueue>);

struct TokenQueue {
    tokens: Mutex<Vec<u64>>,
    reader: UnixStream,
    writer: UnixStream,
}

#[pymethods]
impl Wakeup {
    #[new]
    fn new() -> io::Result<Self> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        writer.set_nonblocking(true)?;
        Ok(Self(Arc::new(TokenQueue { tokens: Mutex::default(), reader, writer })))
    }

    fn fileno(&self) -> i32 {
        self.0.reader.as_raw_fd()
    }

    /// The tokens that it has been woken with since the last call.
    fn take(&self) -> Vec<u64> {
        // Reading first means that a token which this call misses leaves a byte behind it.
        (&self.0.reader).read_exact(&mut [0]).ok();
        mem::take(&mut self.0.tokens.lock())
    }
}

impl Wakeup {
    fn wake(&self, token: u64) {
        let mut tokens = self.0.tokens.lock();
        tokens.push(token);
        let is_first = tokens.len() == 1;
        drop(tokens);
        if is_first {
            // It fails only when the socket is full, and so readable already.
            (&self.0.writer).write_all(&[0]).ok();
        }
    }
}
