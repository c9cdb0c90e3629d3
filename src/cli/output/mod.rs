//! Standard output, and the forms that a received message takes on it.

pub mod json;
pub mod review;

use std::{
    fmt::Display,
    io::{self, BufWriter, Write},
    sync::Arc,
};

use base64::{display::Base64Display, prelude::BASE64_STANDARD};
use mirrornet::{Message, Name};
use mirrornet_common::Printable;
use serde::{Serialize, Serializer};

use crate::cli::{
    Failure, log,
    output::json::Marks,
    stdio::{Stream, is_reader_gone},
};

/// Writes `text` and a newline. A reader that has gone is no failure.
pub fn print(text: impl Display) -> Result<(), Failure> {
    let text = format!("{}\n", text.to_string().trim_end_matches('\n'));
    // Where both streams are shown together, what was logged before this should come first.
    log::flush();
    let stdout = Stream::of(io::stdout()).map_err(unwritable)?;
    is_open((&stdout).write_all(text.as_bytes())).map(drop)
}

pub fn print_json(value: &impl Serialize) -> Result<(), Failure> {
    print(serde_json::to_string(value).map_err(Failure::other)?)
}

/// Standard output for a command that must carry on while a write blocks.
pub struct Stdout(Arc<Stream>);

impl Stdout {
    pub fn new() -> Result<Self, Failure> {
        Ok(Self(Arc::new(Stream::of(io::stdout()).map_err(unwritable)?)))
    }

    /// Runs `write` on another thread, and flushes. False means that the reader has gone.
    pub async fn write(
        &self,
        write: impl FnOnce(&mut BufWriter<&Stream>) -> io::Result<()> + Send + 'static,
    ) -> Result<bool, Failure> {
        let stream = self.0.clone();
        let written = tokio::task::spawn_blocking(move || {
            let mut out = BufWriter::with_capacity(64 << 10, &*stream);
            write(&mut out).and_then(|()| out.flush())
        });
        is_open(written.await.map_err(Failure::other)?)
    }
}

fn is_open(written: io::Result<()>) -> Result<bool, Failure> {
    match written {
        Ok(()) => Ok(true),
        Err(error) if is_reader_gone(&error) => Ok(false),
        Err(error) => Err(unwritable(error)),
    }
}

pub fn unwritable(error: io::Error) -> Failure {
    Failure::other(format!("cannot write to standard output: {error}"))
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Form {
    /// Each payload and a newline, with control characters escaped on a terminal
    Lines,
    /// The payloads alone
    Raw,
    /// One object a line, with the id, the sender and the votes
    Json,
}

impl Form {
    pub fn write(self, out: &mut impl Write, message: &Message, terminal: bool) -> io::Result<()> {
        let payload = message.payload().bytes();
        match self {
            Self::Raw => return out.write_all(payload),
            Self::Lines if terminal => write!(out, "{}", Escaped(payload))?,
            Self::Lines => out.write_all(payload)?,
            Self::Json if terminal => {
                out.write_all(inert(&serde_json::to_string(&Record::of(message))?).as_bytes())?;
            }
            Self::Json => serde_json::to_writer(&mut *out, &Record::of(message))?,
        }
        out.write_all(b"\n")
    }
}

/// Shows any bytes on one line, with nothing left in them that a terminal would act on.
pub struct Escaped<'a>(pub &'a [u8]);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.utf8_chunks().try_for_each(|chunk| {
            write!(f, "{}{}", Printable(chunk.valid()), chunk.invalid().escape_ascii())
        })
    }
}

/// The same JSON, with `\u` escapes for the characters that JSON allows and a terminal acts on.
pub fn inert(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        match c {
            '\u{7f}'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                escaped += &format!("\\u{:04x}", u32::from(c));
            }
            c => escaped.push(c),
        }
    }
    escaped
}

/// Serializes as the string that it displays as.
pub struct Shown<T>(pub T);

impl<T: Display> Serialize for Shown<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

#[derive(Serialize)]
struct Record<'a> {
    id: Shown<mirrornet::MessageId>,
    from: &'a str,
    to: Shown<&'a mirrornet::Address>,
    sent_at: Shown<humantime::Rfc3339Timestamp>,
    format: Shown<mirrornet::Format>,
    digest: Shown<mirrornet::Digest>,
    agreed: Vec<&'a str>,
    dissented: Vec<&'a str>,
    late: bool,
    attempt: u32,
    #[serde(flatten)]
    marks: Marks<'a>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    was_held: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    reply_to: Option<Shown<&'a mirrornet::Address>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    in_reply_to: Option<Shown<&'a mirrornet::MessageId>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    error: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    payload: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    payload_base64: Option<Shown<Base64Display<'a, 'static, base64::engine::GeneralPurpose>>>,
}

impl<'a> Record<'a> {
    fn of(message: &'a Message) -> Self {
        let payload = message.payload();
        let text = payload.as_str();
        let tier = (!payload.sources().is_empty()).then(|| message.tier());
        let base64 = || Shown(Base64Display::new(payload.bytes(), &BASE64_STANDARD));
        Self {
            id: Shown(message.id()),
            from: message.sender().as_str(),
            to: Shown(message.to()),
            sent_at: Shown(rfc3339(message.sent_at())),
            format: Shown(payload.format()),
            digest: Shown(message.digest()),
            agreed: message.agreed().iter().map(Name::as_str).collect(),
            dissented: message.dissented().iter().map(Name::as_str).collect(),
            late: message.is_late(),
            attempt: message.attempt(),
            marks: Marks::new(tier, Some(payload), message.flags()),
            was_held: message.was_held(),
            reply_to: message.reply_to().map(Shown),
            in_reply_to: message.in_reply_to().map(Shown),
            error: message.is_error(),
            payload: text,
            payload_base64: text.is_none().then(base64),
        }
    }
}

/// RFC 3339 ends with the year 9999, and a sender's clock need not.
fn rfc3339(time: std::time::SystemTime) -> humantime::Rfc3339Timestamp {
    let last = std::time::UNIX_EPOCH + std::time::Duration::from_secs(253_402_300_799);
    humantime::format_rfc3339_millis(time.min(last))
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    #[test]
    fn a_payload_cannot_act_on_a_terminal() {
        let shown = Escaped(b"caf\xc3\xa9 \x1b[2J\r\n\0\xff\x9b\xc2\x9b").to_string();
        assert_eq!(shown, r"café \u{1b}[2J\r\n\u{0}\xff\x9b\u{9b}");
    }

    #[test]
    fn json_for_a_terminal_means_the_same() {
        let text = "é\u{1b}\u{7f}\u{9b}\u{202e}";
        let json = inert(&serde_json::to_string(text).unwrap());
        assert_eq!(json, r#""é\u001b\u007f\u009b\u202e""#);
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
    }

    #[test]
    fn any_time_can_be_written() {
        let at = |millis| rfc3339(UNIX_EPOCH + Duration::from_millis(millis)).to_string();
        assert_eq!(at(1_500), "1970-01-01T00:00:01.500Z");
        assert_eq!(at(u64::MAX), "9999-12-31T23:59:59.000Z");
    }
}
