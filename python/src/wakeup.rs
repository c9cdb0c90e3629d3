//! A descriptor that tells a Python thread or event loop which calls to poll again.

use std::{
    io::{self, Read, Write},
    mem,
    os::{fd::AsRawFd, unix::net::UnixStream},
    sync::Arc,
};

use parking_lot::Mutex;
use pyo3::prelude::*;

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
    pub(crate) fn wake(&self, token: u64) {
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
