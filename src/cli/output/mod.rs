//! Writes to standard output. A reader that has gone away is never a failure.

pub(crate) mod json;
pub(crate) mod message;
pub(crate) mod review;
pub(crate) mod table;

use std::{
    fmt::Display,
    io::{self, BufWriter, Write},
    sync::Arc,
};

use serde::Serialize;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::cli::{
    escape,
    failure::{Failure, Result},
    log,
    stdio::{Stream, is_reader_gone},
};

/// Writes `text` and a newline.
pub(crate) fn print(text: impl Display) -> Result {
    let text = format!("{}\n", text.to_string().trim_end_matches('\n'));
    // Where both streams are shown together, what was logged before this should come first.
    log::flush();
    let stdout = Stream::of(io::stdout()).map_err(cannot_write)?;
    has_reader((&stdout).write_all(text.as_bytes())).map(drop)
}

pub(crate) fn print_json(value: &impl Serialize) -> Result {
    print(json_line(value)?)
}

/// One line of JSON that is safe for a terminal, with its newline.
pub(crate) fn json_line(value: &impl Serialize) -> Result<String> {
    Ok(escape::json(&serde_json::to_string(value).map_err(Failure::other)?) + "\n")
}

/// Standard output for a command that must carry on while a write blocks.
pub(crate) struct AsyncStdout(Arc<Stream>);

impl AsyncStdout {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self(Arc::new(Stream::of(io::stdout()).map_err(cannot_write)?)))
    }

    /// Writes on another thread, and returns false if the reader has gone.
    pub(crate) async fn write(&self, bytes: impl AsRef<[u8]> + Send + 'static) -> Result<bool> {
        self.write_with(move |out| out.write_all(bytes.as_ref())).await
    }

    pub(crate) fn has_lost_reader(&self) -> bool {
        self.0.has_lost_reader()
    }

    /// Starts a thread that ends once the reader has gone, even if nothing is being written.
    pub(crate) fn watch_reader(&self) -> JoinHandle<()> {
        let stream = self.0.clone();
        spawn_blocking(move || stream.wait_until_reader_is_lost())
    }

    /// Like [`write`](Self::write), for output that is too large to format in advance.
    pub(crate) async fn write_with(
        &self,
        write: impl FnOnce(&mut BufWriter<&Stream>) -> io::Result<()> + Send + 'static,
    ) -> Result<bool> {
        let stream = self.0.clone();
        let written = spawn_blocking(move || {
            let mut out = BufWriter::with_capacity(64 << 10, &*stream);
            write(&mut out).and_then(|()| out.flush())
        });
        has_reader(written.await.map_err(Failure::other)?)
    }
}

pub(crate) fn cannot_write(error: io::Error) -> Failure {
    Failure::other(format!("cannot write to standard output: {error}"))
}

fn has_reader(written: io::Result<()>) -> Result<bool> {
    match written {
        Ok(()) => Ok(true),
        Err(error) if is_reader_gone(&error) => Ok(false),
        Err(error) => Err(cannot_write(error)),
    }
}
