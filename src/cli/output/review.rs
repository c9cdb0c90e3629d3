//! Shows a held message or a dead letter to the person who decides on it.

use std::fmt::{Display, Write};

use crate::cli::escape;
use crate::{Headers, IdempotencyKey, Payload};

/// A line for each field, and then the payload.
#[derive(Default)]
pub(crate) struct ReviewPage(String);

impl ReviewPage {
    pub(crate) fn field(&mut self, name: &str, value: impl Display) {
        writeln!(self.0, "{name:<8} {}", escape::invisible(&value.to_string())).ok();
    }

    pub(crate) fn labels(&mut self, payload: &Payload) {
        payload.kind().inspect(|kind| self.field("kind", kind));
        payload.context().inspect(|context| self.field("context", context));
        payload.sources().iter().for_each(|source| self.field("source", source));
    }

    pub(crate) fn headers(&mut self, headers: &Headers, key: Option<&IdempotencyKey>) {
        key.inspect(|key| self.field("key", key.as_str()));
        for (name, value) in headers.iter() {
            self.field("header", format_args!("{name}={value}"));
        }
    }

    /// Each line of the payload is marked, so that none can pass for one of the lines above it.
    pub(crate) fn ending_with(mut self, payload: &Payload) -> String {
        let size = payload.bytes().len();
        self.field("payload", format_args!("{size} bytes, sent as {}", payload.format()));
        let mut page = self.0;
        for line in payload.bytes().split_inclusive(|&byte| byte == b'\n') {
            page += "| ";
            for chunk in line.strip_suffix(b"\n").unwrap_or(line).utf8_chunks() {
                page += &escape::invisible(chunk.valid());
                page += &chunk.invalid().escape_ascii().to_string();
            }
            page.push('\n');
        }
        page
    }
}
