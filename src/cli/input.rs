//! Turns an argument, a file or standard input into payloads.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, Cursor, IsTerminal, Read},
    mem,
    os::unix::ffi::OsStringExt,
    path::PathBuf,
    thread,
};

use bytes::Bytes;
use tokio::sync::mpsc;

use crate::cli::{
    failure::{Failure, Result},
    stdio::{self, Stream},
};
use crate::{Format, Payload};

/// The most bytes in one read. Its lines take up to 48 bytes each, so at most 6 MiB.
const READ_SIZE: usize = 128 << 10;

/// The options of `send` and `request` that give the message.
#[derive(clap::Args)]
pub(crate) struct InputOptions {
    /// The message [default: standard input]
    text: Option<OsString>,
    /// Read the message from this file
    #[arg(long, value_name = "FILE", conflicts_with = "text")]
    file: Option<PathBuf>,
    /// How to treat the input
    #[arg(long, value_enum, default_value = "bytes")]
    pub format: FormatArg,
}

impl InputOptions {
    /// The argument or the file if there is one, and otherwise standard input.
    pub(crate) fn source(&self) -> InputSource {
        let given =
            self.text.clone().map(InputSource::Text).or(self.file.clone().map(InputSource::File));
        if given.is_none() && io::stdin().is_terminal() {
            tracing::info!("reading from the terminal; Ctrl-D ends the input");
        }
        given.unwrap_or(InputSource::Stdin)
    }
}

pub(crate) enum InputSource {
    Text(OsString),
    File(PathBuf),
    Stdin,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum FormatArg {
    /// Send any bytes unchanged
    Bytes,
    /// Require UTF-8
    Text,
    /// Require JSON, and send it in canonical form
    Json,
}

impl From<FormatArg> for Format {
    fn from(format: FormatArg) -> Self {
        match format {
            FormatArg::Bytes => Self::Bytes,
            FormatArg::Text => Self::Text,
            FormatArg::Json => Self::Json,
        }
    }
}

/// How to make messages of the input.
#[derive(Clone, Copy)]
pub(crate) struct Framing {
    /// Whether each line is a message, rather than all of it.
    pub lines: bool,
    pub format: Format,
    pub max_message: u64,
}

/// The number of the line that a message starts on, and its payload.
pub(crate) type InputMessage = (u64, Payload);

/// The messages that each read completes. A failure is the last thing that it gives.
pub(crate) type Input = mpsc::Receiver<Result<Vec<InputMessage>>>;

/// Reads on a thread that nobody waits for, since a read may never return. It stays at most two
/// reads or messages ahead of the receiver.
pub(crate) fn read(source: InputSource, framing: Framing) -> Input {
    let (sender, receiver) = mpsc::channel(1);
    thread::spawn(move || {
        let give = |messages| sender.blocking_send(Ok(messages)).is_ok();
        if let Err(failure) = source.read(framing, give) {
            sender.blocking_send(Err(failure)).ok();
        }
    });
    receiver
}

/// Reads all of `source` as one message.
pub(crate) async fn read_one(
    source: InputSource,
    format: Format,
    max_message: u64,
) -> Result<Payload> {
    let mut input = read(source, Framing { lines: false, format, max_message });
    let message = input.recv().await.transpose()?.and_then(|mut messages| messages.pop());
    let (_, payload) = message.ok_or_else(|| Failure::other("the input could not be read"))?;
    Ok(payload)
}

impl InputSource {
    /// Calls `give` with what each read completes, until it returns false.
    fn read(self, framing: Framing, give: impl FnMut(Vec<InputMessage>) -> bool) -> Result {
        let what = match &self {
            Self::File(path) => format!("{path:?}"),
            _ => "the input".into(),
        };
        let unreadable = |error| Failure::usage(format!("cannot read {what}: {error}"));
        let reader: Box<dyn Read> = match self {
            Self::Text(text) => Box::new(Cursor::new(text.into_vec())),
            Self::Stdin if stdio::was_closed(io::stdin()) => {
                return Err(Failure::usage("there is nothing to send: standard input is closed"));
            }
            Self::Stdin => Box::new(Stream::of(io::stdin()).map_err(unreadable)?),
            Self::File(path) => {
                let file = File::open(path).map_err(unreadable)?;
                let size = file.metadata().map_err(unreadable)?.len();
                if !framing.lines && size > framing.max_message {
                    return Err(framing.too_large().at(&what));
                }
                Box::new(file)
            }
        };
        match framing.lines {
            true => read_lines(reader, framing, give, unreadable),
            false => read_whole(reader, framing, give, unreadable),
        }
    }
}

fn read_whole(
    reader: impl Read,
    framing: Framing,
    mut give: impl FnMut(Vec<InputMessage>) -> bool,
    unreadable: impl Fn(io::Error) -> Failure,
) -> Result {
    let mut bytes = Vec::new();
    reader.take(framing.max_message + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    give(vec![(1, framing.payload(bytes.into())?)]);
    Ok(())
}

fn read_lines(
    mut reader: impl Read,
    framing: Framing,
    mut give: impl FnMut(Vec<InputMessage>) -> bool,
    unreadable: impl Fn(io::Error) -> Failure,
) -> Result {
    let mut lines = LineSplitter { framing, partial: Vec::new(), done: 0 };
    let mut chunk = vec![0; READ_SIZE];
    loop {
        let mut messages = Vec::new();
        let (result, ended) = match reader.read(&mut chunk) {
            Ok(0) => (lines.finish(&mut messages), true),
            Ok(length) => (lines.push(&chunk[..length], &mut messages), false),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(error) => return Err(unreadable(error)),
        };
        let unwanted = !messages.is_empty() && !give(messages);
        if ended || unwanted || result.is_err() {
            return result.map_err(|failure| failure.at(format_args!("line {}", lines.done + 1)));
        }
    }
}

/// Splits at LF and CRLF, wherever the reads happen to end.
struct LineSplitter {
    framing: Framing,
    /// The start of a line whose end has not been read yet.
    partial: Vec<u8>,
    /// How many lines have been finished.
    done: u64,
}

impl LineSplitter {
    fn push(&mut self, chunk: &[u8], messages: &mut Vec<InputMessage>) -> Result {
        let end = chunk.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        let (whole, rest) = chunk.split_at(end);
        if !whole.is_empty() {
            self.partial.extend_from_slice(whole);
            let text = Bytes::from(mem::take(&mut self.partial));
            for line in text[..text.len() - 1].split(|&byte| byte == b'\n') {
                self.take(text.slice_ref(line.strip_suffix(b"\r").unwrap_or(line)), messages)?;
            }
        }
        self.partial.extend_from_slice(rest);
        // The one byte more may be the CR of a CRLF.
        if self.partial.len() as u64 > self.framing.max_message + 1 {
            return Err(self.framing.too_large());
        }
        Ok(())
    }

    fn finish(&mut self, messages: &mut Vec<InputMessage>) -> Result {
        let last = mem::take(&mut self.partial);
        if last.is_empty() { Ok(()) } else { self.take(last.into(), messages) }
    }

    fn take(&mut self, line: Bytes, messages: &mut Vec<InputMessage>) -> Result {
        // A blank line is a message of bytes or text, but no JSON value.
        if self.framing.format != Format::Json || !line.trim_ascii().is_empty() {
            // The JSON parser sees one line, so only its column means anything.
            let payload = self.framing.payload(line).map_err(|failure| {
                Failure::usage(failure.message.replacen("at line 1, column", "at column", 1))
            })?;
            messages.push((self.done + 1, payload));
        }
        self.done += 1;
        Ok(())
    }
}

impl Framing {
    fn payload(self, bytes: Bytes) -> Result<Payload> {
        if bytes.len() as u64 > self.max_message {
            return Err(self.too_large());
        }
        Payload::new(self.format, bytes).map_err(Failure::usage)
    }

    fn too_large(self) -> Failure {
        let limit = self.max_message;
        Failure::usage(format!(
            "the message is larger than the topology's max_message of {limit} bytes"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives at most `.1` bytes in each read.
    struct Trickle<R>(R, u64);

    impl<R: Read> Read for Trickle<R> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.by_ref().take(self.1).read(buffer)
        }
    }

    fn split(input: impl Read, format: Format) -> (Vec<String>, Option<String>) {
        let framing = Framing { lines: true, format, max_message: 8 };
        let mut lines = Vec::new();
        let give = |messages: Vec<InputMessage>| {
            let show =
                |(at, payload): &InputMessage| format!("{at}:{}", payload.bytes().escape_ascii());
            lines.extend(messages.iter().map(show));
            true
        };
        let result = read_lines(input, framing, give, Failure::usage);
        (lines, result.err().map(|failure| failure.message))
    }

    #[test]
    fn lines_are_the_same_wherever_the_reads_end() {
        let cases: [(&str, &[&str]); 7] = [
            ("", &[]),
            ("\n", &["1:"]),
            ("a\nb", &["1:a", "2:b"]),
            ("a\r\nb\r\n", &["1:a", "2:b"]),
            ("a\n\n\0\n", &["1:a", "2:", "3:\\x00"]),
            ("a\rb\r\r\nc\r", &["1:a\\rb\\r", "2:c\\r"]),
            ("12345678\r\n12345678", &["1:12345678", "2:12345678"]),
        ];
        for (input, expected) in cases {
            for step in 1..=20 {
                let (lines, error) = split(Trickle(input.as_bytes(), step), Format::Bytes);
                assert_eq!(lines, expected, "{input:?} in reads of {step}");
                assert_eq!(error, None);
            }
        }
    }

    #[test]
    fn a_bad_line_is_named_and_those_before_it_are_kept() {
        let (lines, error) = split(&b"ok\nab\xff\nnever\n"[..], Format::Text);
        assert_eq!(lines, ["1:ok"]);
        assert!(error.is_some_and(|e| e.starts_with("line 2: ") && e.contains("offset 2")));
    }

    #[test]
    fn blank_lines_between_json_values_are_skipped_but_counted() {
        let (lines, error) = split(&b"[ 1 ]\n \r\n2\n[,]\n"[..], Format::Json);
        assert_eq!(lines, ["1:[1]", "3:2"]);
        assert!(error.unwrap().starts_with("line 4: invalid JSON at column 2"));
    }

    #[test]
    fn input_over_the_limit_is_refused_before_it_ends() {
        let (lines, error) = split(b"ok\n".chain(io::repeat(b'x')), Format::Bytes);
        assert_eq!(lines, ["1:ok"]);
        assert!(error.is_some_and(|e| e.starts_with("line 2: ") && e.contains("max_message")));
        assert!(split(&b"123456789\n"[..], Format::Bytes).1.is_some());

        let framing = Framing { lines: false, format: Format::Bytes, max_message: 8 };
        let result = read_whole(io::repeat(0), framing, |_| true, Failure::usage);
        assert_eq!(result, Err(framing.too_large()));
    }
}
