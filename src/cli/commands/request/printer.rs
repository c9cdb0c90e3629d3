//! Writes a reply, or each chunk of one, to standard output.

use std::io::{self, IsTerminal, Write};

use mirrornet_topology::wording;

use crate::cli::{
    escape::Escaped,
    failure::Result,
    output::{AsyncStdout, message::OutputFormat},
};
use crate::{Format, Message};

pub(super) struct Printer {
    pub stdout: AsyncStdout,
    json: bool,
    is_streamed: bool,
    is_terminal: bool,
    /// Whether a terminal has been left in the middle of a line.
    is_in_line: bool,
    has_warned: bool,
}

impl Printer {
    pub(super) fn new(json: bool, is_streamed: bool) -> Result<Self> {
        Ok(Self {
            stdout: AsyncStdout::new()?,
            json,
            is_streamed,
            is_terminal: io::stdout().is_terminal(),
            is_in_line: false,
            has_warned: false,
        })
    }

    /// Returns once all of it is written, or with false if the reader has gone.
    pub(super) async fn print(&mut self, reply: Message) -> Result<bool> {
        if !self.has_warned && !reply.dissented().is_empty() {
            tracing::warn!("{} dissented on the reply", wording::list(reply.dissented()));
            self.has_warned = true;
        }
        let format = match reply.payload().format() {
            _ if self.json => OutputFormat::Json,
            // Values that ran together could not be told apart.
            Format::Json if self.is_streamed => OutputFormat::Lines,
            _ => OutputFormat::Raw,
        };
        let is_terminal = self.is_terminal;
        if !(is_terminal && matches!(format, OutputFormat::Raw)) {
            return self.stdout.write_with(move |out| format.write(out, &reply, is_terminal)).await;
        }
        let bytes = reply.payload().bytes().clone();
        self.is_in_line = bytes.last().map_or(self.is_in_line, |&last| last != b'\n');
        self.stdout.write_with(move |out| write_escaped(out, &bytes)).await
    }

    /// Ends a terminal's last line.
    pub(super) async fn finish(self) -> Result {
        if self.is_in_line {
            self.stdout.write("\n").await?;
        }
        Ok(())
    }
}

/// Escapes every control character but the newline.
fn write_escaped(out: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    bytes.split_inclusive(|&byte| byte == b'\n').try_for_each(|line| {
        match line.strip_suffix(b"\n") {
            Some(whole) => writeln!(out, "{}", Escaped(whole)),
            None => write!(out, "{}", Escaped(line)),
        }
    })
}
