//! A served command's standard input.
//!
//! A command takes the end of its input for the end of the payload, so the pipe must not close
//! early. What fits is put in before the command starts, where even a SIGKILL of `serve` leaves it
//! whole. For a larger payload, the caller keeps the pipe until the command has ended.

use std::{io, process::Stdio};

use tokio::{io::AsyncWriteExt, net::unix::pipe};

pub(crate) struct ChildInput<'a> {
    pipe: Option<pipe::Sender>,
    unwritten: &'a [u8],
}

impl<'a> ChildInput<'a> {
    /// Also returns the command's end.
    pub(crate) fn new(payload: &'a [u8]) -> io::Result<(Self, Stdio)> {
        let (ours, theirs) = pipe::pipe()?;
        let written = rustix::io::write(&ours, payload)?;
        let input = Self { pipe: Some(ours), unwritten: &payload[written..] };
        Ok((input, theirs.into_blocking_fd()?.into()))
    }

    /// Writes the rest, and then closes the pipe.
    pub(crate) async fn feed(&mut self) {
        if let Some(pipe) = &mut self.pipe {
            // A command need not read its input.
            pipe.write_all(self.unwritten).await.ok();
        }
        self.pipe = None;
    }
}
