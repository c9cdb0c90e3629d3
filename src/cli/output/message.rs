//! The forms that a received message takes on standard output.

use std::{
    io::{self, Write},
    ops::Not,
};

use humantime::Rfc3339Timestamp;
use serde::Serialize;

use super::json::{self, AsString, GuardFields, HeaderFields, PayloadField};
use crate::cli::escape::{self, Escaped};
use crate::{Address, Digest, Format, Message, MessageId, Name};

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum OutputFormat {
    /// Write each payload and a newline. On a terminal, control characters are escaped
    Lines,
    /// Write the payloads alone, never escaped
    Raw,
    /// Write one object a line, with the id, the sender and the votes
    Json,
}

impl OutputFormat {
    pub(crate) fn write(
        self,
        out: &mut impl Write,
        message: &Message,
        is_terminal: bool,
    ) -> io::Result<()> {
        let payload = message.payload().bytes();
        match self {
            Self::Raw => return out.write_all(payload),
            Self::Lines if is_terminal => write!(out, "{}", Escaped(payload))?,
            Self::Lines => out.write_all(payload)?,
            Self::Json if is_terminal => {
                let line = serde_json::to_string(&MessageJson::of(message))?;
                out.write_all(escape::json(&line).as_bytes())?;
            }
            Self::Json => serde_json::to_writer(&mut *out, &MessageJson::of(message))?,
        }
        out.write_all(b"\n")
    }
}

#[derive(Serialize)]
struct MessageJson<'a> {
    id: AsString<MessageId>,
    from: &'a str,
    to: AsString<&'a Address>,
    sent_at: AsString<Rfc3339Timestamp>,
    format: AsString<Format>,
    digest: AsString<Digest>,
    agreed: Vec<&'a str>,
    dissented: Vec<&'a str>,
    late: bool,
    attempt: u32,
    #[serde(flatten)]
    headers: HeaderFields<'a>,
    #[serde(flatten)]
    guard: GuardFields<'a>,
    #[serde(skip_serializing_if = "Not::not")]
    was_held: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    reply_to: Option<AsString<&'a Address>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    in_reply_to: Option<AsString<&'a MessageId>>,
    #[serde(skip_serializing_if = "Not::not")]
    error: bool,
    #[serde(flatten)]
    payload: PayloadField<'a>,
}

impl<'a> MessageJson<'a> {
    fn of(message: &'a Message) -> Self {
        let payload = message.payload();
        let tier = (!payload.sources().is_empty()).then(|| message.tier());
        Self {
            id: AsString(message.id()),
            from: message.sender().as_str(),
            to: AsString(message.to()),
            sent_at: json::time(message.sent_at()),
            format: AsString(payload.format()),
            digest: AsString(message.digest()),
            agreed: message.agreed().iter().map(Name::as_str).collect(),
            dissented: message.dissented().iter().map(Name::as_str).collect(),
            late: message.is_late(),
            attempt: message.attempt(),
            headers: HeaderFields::new(message.headers(), message.idempotency_key()),
            guard: GuardFields::new(tier, Some(payload), message.flags()),
            was_held: message.was_held(),
            reply_to: message.reply_to().map(AsString),
            in_reply_to: message.in_reply_to().map(AsString),
            error: message.is_error(),
            payload: PayloadField::of(payload),
        }
    }
}
