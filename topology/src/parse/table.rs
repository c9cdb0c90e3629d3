//! Typed access to TOML that remembers where each value was written.

use std::{fmt::Display, ops::RangeInclusive, str::FromStr};

use mirrornet_common::Timestamp;
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{canonical, limits, policy};
use crate::{
    TopologyError,
    text::{nearest, quoted},
};

/// A kind of table, and the keys it may hold.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    /// Completes "it belongs ...".
    pub place: &'static str,
    pub keys: &'static [&'static str],
}

pub(super) const TOP: Shape = Shape {
    place: "at the top of the file, before any table",
    keys: &[
        "version",
        "network",
        "protection",
        "revision",
        "expires",
        "signature",
        "tolerate",
        "compression",
        "limits",
        "cloak",
        "previous",
        "relay",
        "set",
        "group",
        "agent",
    ],
};
pub(super) const TOLERATE: Shape = Shape { place: "in [tolerate]", keys: &["groups", "crashes"] };
pub(super) const LIMITS: Shape = Shape { place: "in [limits]", keys: limits::KEYS };
pub(super) const CLOAK: Shape =
    Shape { place: "in [cloak]", keys: &["padding", "jitter", "cover"] };
pub(super) const RELAY: Shape = Shape {
    place: "in a [[relay]]",
    keys: &["name", "kind", "address", "nodes", "key", "standby", "retired"],
};
pub(super) const PREVIOUS: Shape = Shape { place: "in [previous]", keys: &["relays", "until"] };
pub(super) const SET: Shape =
    Shape { place: "in a [[set]]", keys: &["name", "relays", "previous"] };
pub(super) const PREVIOUS_HOME: Shape =
    Shape { place: "in an agent's `previous_home`", keys: &["set", "until"] };
pub(super) const GROUP: Shape =
    Shape { place: "in a [[group]]", keys: &["name", "kind", "relays"] };
pub(super) const AGENT: Shape = Shape {
    place: "in an [[agent]]",
    keys: &[
        "name",
        "key",
        "previous_keys",
        "card",
        "home",
        "previous_home",
        "tier",
        "may_send_to",
        "may_receive_from",
        "holds",
        "may_hold",
        "min_tier",
        "max_size",
        "inbox",
        "contract",
        "quarantine",
    ],
};
pub(super) const PREVIOUS_KEY: Shape =
    Shape { place: "in an agent's `previous_keys`", keys: &["key", "connects_until", "until"] };
pub(super) const CARD: Shape = Shape {
    place: "in an agent's `card`",
    keys: &["version", "artifact", "capabilities", "expires"],
};

/// The text of a topology file.
pub(super) struct Source<'a> {
    text: &'a str,
    origin: &'a str,
    line_starts: Vec<usize>,
}

impl<'a> Source<'a> {
    pub fn new(text: &'a str, origin: &'a str) -> Self {
        let later_lines = text.match_indices('\n').map(|(at, _)| at + 1);
        Self { text, origin, line_starts: [0].into_iter().chain(later_lines).collect() }
    }

    pub fn parse(&self) -> Result<DeTable<'a>, TopologyError> {
        DeTable::parse(self.text).map(Spanned::into_inner).map_err(|error| {
            let problem = format!("this is not valid TOML: {}", error.message());
            self.error(error.span().map(|span| span.start), problem)
        })
    }

    fn line(&self, at: usize) -> usize {
        self.line_starts.partition_point(|&start| start <= at)
    }

    fn error(&self, at: Option<usize>, problem: impl AsRef<str>) -> TopologyError {
        let error = TopologyError::new(self.origin, problem);
        let Some(line) = at.map(|at| self.line(at)) else { return error };
        let rest = &self.text[self.line_starts[line - 1]..];
        error.quoting(line, rest.lines().next().unwrap_or_default())
    }
}

#[derive(Clone, Copy)]
pub(super) struct Table<'a> {
    source: &'a Source<'a>,
    entries: &'a DeTable<'a>,
    /// Where it starts. The top level has no line of its own.
    at: Option<usize>,
}

impl<'a> Table<'a> {
    pub fn top(source: &'a Source<'a>, entries: &'a DeTable<'a>) -> Self {
        Self { source, entries, at: None }
    }

    /// Refuses the first key that `shape` does not have.
    pub fn shaped(self, shape: Shape) -> Result<Self, TopologyError> {
        let unknown = self.entries.keys().filter(|key| !shape.keys.contains(&&**key.get_ref()));
        let Some(key) = unknown.min_by_key(|key| key.span().start) else { return Ok(self) };
        let name: &str = key.get_ref();
        let problem = format!("unknown key {} {}", quoted(name), hint(name, shape));
        Err(self.source.error(Some(key.span().start), problem))
    }

    pub fn get(self, key: &'static str) -> Option<Value<'a>> {
        self.entries.get(key).map(|value| Value { source: self.source, key, value })
    }

    pub fn require(self, key: &'static str) -> Result<Value<'a>, TopologyError> {
        self.get(key).ok_or_else(|| self.error(format!("this entry needs `{key}`")))
    }

    /// The `[[key]]` entries, of which there may be `limit`.
    pub fn entries(
        self,
        key: &'static str,
        shape: Shape,
        limit: usize,
    ) -> Result<Vec<Self>, TopologyError> {
        let Some(value) = self.get(key) else { return Ok(Vec::new()) };
        if !value.value.get_ref().is_array() {
            return Err(value.error(format!("start each {key} with [[{key}]], in double brackets")));
        }
        let items = value.list()?;
        if let Some(extra) = items.get(limit) {
            return Err(extra.error(format!("a topology can list at most {limit} {key}s")));
        }
        items.into_iter().map(|item| item.table(shape)).collect()
    }

    /// The form in which the whole file is signed.
    pub fn canonical(self) -> String {
        canonical::document(self.entries)
    }

    pub fn error(self, problem: impl AsRef<str>) -> TopologyError {
        self.source.error(self.at, problem)
    }
}

/// Says where a key belongs, or else what it may be a misspelling of.
fn hint(key: &str, shape: Shape) -> String {
    if key == "set" {
        return "here; a [[set]] lists its relays, and an agent names its `home`".to_owned();
    }
    let meant = nearest(key, shape.keys.iter().copied()).unwrap_or_default();
    let shapes = [
        LIMITS,
        TOLERATE,
        TOP,
        RELAY,
        GROUP,
        AGENT,
        CARD,
        PREVIOUS,
        CLOAK,
        policy::QUARANTINE,
        policy::CONTRACT,
    ];
    let Some(home) = shapes.iter().find(|other| other.keys.contains(&key)) else {
        return format!("here; the nearest valid one is `{meant}`");
    };
    // `[[groups]]` and `relay = [...]` are slips of one letter, though both keys exist elsewhere.
    if strsim::osa_distance(key, meant) == 1 {
        return format!("here; it belongs {}, or did you mean `{meant}`?", home.place);
    }
    format!("here; it belongs {}", home.place)
}

#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    source: &'a Source<'a>,
    pub key: &'static str,
    value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Value<'a> {
    pub fn table(self, shape: Shape) -> Result<Table<'a>, TopologyError> {
        let entries = self.value.get_ref().as_table().ok_or_else(|| self.must_be("a table"))?;
        Table { source: self.source, entries, at: Some(self.value.span().start) }.shaped(shape)
    }

    pub fn list(self) -> Result<Vec<Self>, TopologyError> {
        let items = self.value.get_ref().as_array();
        let items = items.ok_or_else(|| self.must_be("a list in square brackets"))?;
        Ok(items.iter().map(|value| Self { value, ..self }).collect())
    }

    pub fn as_text(self) -> Option<&'a str> {
        self.value.get_ref().as_str()
    }

    pub fn text(self) -> Result<&'a str, TopologyError> {
        self.as_text().ok_or_else(|| self.must_be("text in quotes"))
    }

    pub fn parsed<T: FromStr<Err: Display>>(self) -> Result<T, TopologyError> {
        self.text()?.parse().map_err(|error: T::Err| self.error(error.to_string()))
    }

    pub fn flag(self) -> Result<bool, TopologyError> {
        self.value.get_ref().as_bool().ok_or_else(|| self.must_be("true or false"))
    }

    pub fn as_number(self) -> Option<u64> {
        let integer = self.value.get_ref().as_integer()?;
        u64::from_str_radix(integer.as_str(), integer.radix()).ok()
    }

    pub fn number(self, range: RangeInclusive<u64>) -> Result<u64, TopologyError> {
        self.as_number().filter(|number| range.contains(number)).ok_or_else(|| {
            self.must_be(&format!("a whole number from {} to {}", range.start(), range.end()))
        })
    }

    /// A date, or a date and time with its offset, with or without quotes.
    pub fn moment(self) -> Result<Timestamp, TopologyError> {
        let written = self.value.get_ref().as_datetime().copied();
        let written = written.or_else(|| self.as_text()?.parse().ok());
        written.as_ref().and_then(canonical::moment).ok_or_else(|| {
            self.must_be("a date such as 2030-06-01, or a time with its zone: 2030-06-01T12:00:00Z")
        })
    }

    pub fn line(self) -> usize {
        self.source.line(self.value.span().start)
    }

    pub fn must_be(self, expected: &str) -> TopologyError {
        self.error(format!("`{}` must be {expected}", self.key))
    }

    pub fn error(self, problem: impl AsRef<str>) -> TopologyError {
        self.source.error(Some(self.value.span().start), problem)
    }
}
