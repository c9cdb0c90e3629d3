//! Shows a held message or a dead letter to the person who decides on it.

use std::fmt::{Display, Write};

use base64::{Engine, prelude::BASE64_STANDARD};
use mirrornet::Payload;
use serde::Serialize;

use crate::cli::{Failure, output};

/// A line for each field, and then the payload.
#[derive(Default)]
pub struct Page(String);

impl Page {
    pub fn field(&mut self, name: &str, value: impl Display) {
        writeln!(self.0, "{name:<8} {}", visible(&value.to_string())).ok();
    }

    pub fn labels(&mut self, payload: &Payload) {
        payload.kind().inspect(|kind| self.field("kind", kind));
        payload.context().inspect(|context| self.field("context", context));
        payload.sources().iter().for_each(|source| self.field("source", source));
    }

    /// Each line of the payload is marked, so that none can pass for one of the lines above it.
    pub fn ending_with(mut self, payload: &Payload) -> String {
        let size = payload.bytes().len();
        self.field("payload", format_args!("{size} bytes, sent as {}", payload.format()));
        let mut page = self.0;
        for line in payload.bytes().split_inclusive(|&byte| byte == b'\n') {
            page += "| ";
            for chunk in line.strip_suffix(b"\n").unwrap_or(line).utf8_chunks() {
                write!(page, "{}{}", visible(chunk.valid()), chunk.invalid().escape_ascii()).ok();
            }
            page.push('\n');
        }
        page
    }
}

/// Escapes what a terminal would act on, and what a model would read but a reviewer not see.
pub fn visible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            ' '..='~' => shown.push(c),
            // Hangul fillers and the empty Braille cell count as printable, and show nothing.
            '\u{115f}' | '\u{1160}' | '\u{3164}' | '\u{ffa0}' | '\u{2800}' => {
                shown.extend(c.escape_unicode());
            }
            _ => shown.extend(c.escape_debug()),
        }
    }
    shown
}

/// The fields of a JSON object that give the exact payload.
#[derive(Serialize)]
pub struct Contents<'a> {
    format: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    payload: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    payload_base64: Option<String>,
}

impl<'a> Contents<'a> {
    pub fn of(payload: &'a Payload) -> Self {
        let text = payload.as_str();
        Self {
            format: payload.format().to_string(),
            payload: text,
            payload_base64: text.is_none().then(|| BASE64_STANDARD.encode(payload.bytes())),
        }
    }
}

pub fn print_json(record: &impl Serialize) -> Result<(), Failure> {
    output::print(output::inert(&serde_json::to_string(record).map_err(Failure::other)?))
}
