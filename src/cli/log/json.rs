//! The log as lines of JSON.

use std::{
    fmt::{self, Display},
    sync::atomic::{AtomicBool, Ordering},
    time::SystemTime,
};

use serde::Serialize;
use serde_json::{Map, Value};
use tracing::{
    Event, Level,
    field::{Field, Visit},
};

use super::node;
use crate::cli::escape;

static IS_ENABLED: AtomicBool = AtomicBool::new(false);

pub(crate) fn enable() {
    IS_ENABLED.store(true, Ordering::Relaxed);
}

/// Whether standard error is for lines of JSON alone.
pub(crate) fn is_enabled() -> bool {
    IS_ENABLED.load(Ordering::Relaxed)
}

#[derive(Serialize)]
pub(crate) struct JsonLine {
    time: String,
    level: &'static str,
    node: Option<String>,
    message: String,
    #[serde(flatten)]
    fields: Map<String, Value>,
}

impl JsonLine {
    pub(crate) fn new(level: Level, message: impl Display) -> Self {
        Self {
            time: humantime::format_rfc3339_micros(SystemTime::now()).to_string(),
            level: match level {
                Level::ERROR => "error",
                Level::WARN => "warning",
                Level::INFO => "info",
                _ => "debug",
            },
            node: node::of_thread_or_process().map(|name| name.to_string()),
            message: message.to_string(),
            fields: Map::new(),
        }
    }

    pub(crate) fn of(event: &Event<'_>) -> Self {
        let mut line = Self::new(*event.metadata().level(), "");
        event.record(&mut line);
        line
    }

    pub(crate) fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.set(name, value.into());
        self
    }

    fn set(&mut self, name: &str, value: Value) {
        match (name, value) {
            ("message", Value::String(text)) => self.message = text,
            ("node", Value::String(text)) => self.node = Some(text),
            // Other libraries' events can have any names, and no key may come twice.
            ("time" | "level" | "node" | "message", value) => self.set(&format!("_{name}"), value),
            (_, value) => drop(self.fields.insert(name.into(), value)),
        }
    }
}

impl Visit for JsonLine {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.set(field.name(), format!("{value:?}").into());
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field.name(), value.into());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field.name(), value.into());
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.set(field.name(), value.into());
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.set(field.name(), value.into());
    }
}

impl Display for JsonLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&escape::json(&serde_json::to_string(self).map_err(|_| fmt::Error)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hostile_text_stays_in_its_string_and_reads_back_whole() {
        let hostile = "é\"}\n{\"level\":\"error\"}\r\x1b[2J\x7f\u{85}\u{9b}\u{2028}\u{202e}\\";
        let line = JsonLine::new(Level::INFO, hostile).with("level", hostile).to_string();
        assert!(line.chars().all(|c| c == 'é' || (' '..='~').contains(&c)), "{line}");
        let read: Value = serde_json::from_str(&line).unwrap();
        assert_eq!((&read["message"], &read["_level"]), (&hostile.into(), &hostile.into()));
        assert_eq!(read["level"], "info");
    }
}
