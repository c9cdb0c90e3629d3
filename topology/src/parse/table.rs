//! Typed access to TOML that remembers where each value was written.

use std::{fmt::Display, ops::RangeInclusive, str::FromStr};

use mirrornet_common::Timestamp;
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{
    canonical,
    shape::{Shape, hint},
};
use crate::{error::TopologyError, wording::quoted};

/// The most characters in a network's name, or a group's name or kind.
const MAX_LABEL: usize = 128;

/// The text of a topology file.
pub(super) struct TopologyText<'a> {
    text: &'a str,
    origin: &'a str,
    line_starts: Vec<usize>,
}

impl<'a> TopologyText<'a> {
    pub(super) fn new(text: &'a str, origin: &'a str) -> Self {
        let later_lines = text.match_indices('\n').map(|(at, _)| at + 1);
        Self { text, origin, line_starts: [0].into_iter().chain(later_lines).collect() }
    }

    pub(super) fn parse(&self) -> Result<DeTable<'a>, TopologyError> {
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

/// A table of the file, which can make errors that point at it.
#[derive(Clone, Copy)]
pub(super) struct Table<'a> {
    source: &'a TopologyText<'a>,
    entries: &'a DeTable<'a>,
    /// Where it starts. The top level has no line of its own.
    at: Option<usize>,
}

impl<'a> Table<'a> {
    pub(super) fn top(source: &'a TopologyText<'a>, entries: &'a DeTable<'a>) -> Self {
        Self { source, entries, at: None }
    }

    /// Refuses the first key that `shape` does not have.
    pub(super) fn shaped(self, shape: Shape) -> Result<Self, TopologyError> {
        let unknown = self.entries.keys().filter(|key| !shape.keys.contains(&&**key.get_ref()));
        let Some(key) = unknown.min_by_key(|key| key.span().start) else { return Ok(self) };
        let name: &str = key.get_ref();
        let problem = format!("unknown key {} {}", quoted(name), hint(name, shape));
        Err(self.source.error(Some(key.span().start), problem))
    }

    pub(super) fn get(self, key: &'static str) -> Option<Value<'a>> {
        self.entries.get(key).map(|value| Value { source: self.source, key, value })
    }

    pub(super) fn require(self, key: &'static str) -> Result<Value<'a>, TopologyError> {
        self.get(key).ok_or_else(|| self.error(format!("this entry needs `{key}`")))
    }

    /// The `[[key]]` entries, of which there may be `limit`.
    pub(super) fn entries(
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
    pub(super) fn canonical(self) -> String {
        canonical::document(self.entries)
    }

    pub(super) fn error(self, problem: impl AsRef<str>) -> TopologyError {
        self.source.error(self.at, problem)
    }
}

/// A value of the file, which can make errors that point at it.
#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    source: &'a TopologyText<'a>,
    pub(super) key: &'static str,
    value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Value<'a> {
    pub(super) fn table(self, shape: Shape) -> Result<Table<'a>, TopologyError> {
        let entries = self.value.get_ref().as_table().ok_or_else(|| self.must_be("a table"))?;
        Table { source: self.source, entries, at: Some(self.value.span().start) }.shaped(shape)
    }

    pub(super) fn list(self) -> Result<Vec<Self>, TopologyError> {
        let items = self.value.get_ref().as_array();
        let items = items.ok_or_else(|| self.must_be("a list in square brackets"))?;
        Ok(items.iter().map(|value| Self { value, ..self }).collect())
    }

    pub(super) fn as_text(self) -> Option<&'a str> {
        self.value.get_ref().as_str()
    }

    pub(super) fn text(self) -> Result<&'a str, TopologyError> {
        self.as_text().ok_or_else(|| self.must_be("text in quotes"))
    }

    /// Free text that names something, such as a network or a group.
    pub(super) fn label(self) -> Result<String, TopologyError> {
        let text = self.text()?;
        if text.trim().is_empty() || text.chars().count() > MAX_LABEL {
            return Err(self.must_be(&format!("1 to {MAX_LABEL} characters, and not blank")));
        }
        Ok(text.to_owned())
    }

    pub(super) fn parsed<T: FromStr<Err: Display>>(self) -> Result<T, TopologyError> {
        self.text()?.parse().map_err(|error: T::Err| self.error(error.to_string()))
    }

    pub(super) fn flag(self) -> Result<bool, TopologyError> {
        self.value.get_ref().as_bool().ok_or_else(|| self.must_be("true or false"))
    }

    pub(super) fn as_number(self) -> Option<u64> {
        let integer = self.value.get_ref().as_integer()?;
        u64::from_str_radix(integer.as_str(), integer.radix()).ok()
    }

    pub(super) fn number(self, range: RangeInclusive<u64>) -> Result<u64, TopologyError> {
        self.as_number().filter(|number| range.contains(number)).ok_or_else(|| {
            self.must_be(&format!("a whole number from {} to {}", range.start(), range.end()))
        })
    }

    /// A date, or a date and time with its offset, with or without quotes.
    pub(super) fn moment(self) -> Result<Timestamp, TopologyError> {
        let written = self.value.get_ref().as_datetime().copied();
        let written = written.or_else(|| self.as_text()?.parse().ok());
        written.as_ref().and_then(canonical::moment).ok_or_else(|| {
            self.must_be("a date such as 2030-06-01, or a time with its zone: 2030-06-01T12:00:00Z")
        })
    }

    pub(super) fn line(self) -> usize {
        self.source.line(self.value.span().start)
    }

    pub(super) fn must_be(self, expected: &str) -> TopologyError {
        self.error(format!("`{}` must be {expected}", self.key))
    }

    pub(super) fn error(self, problem: impl AsRef<str>) -> TopologyError {
        self.source.error(Some(self.value.span().start), problem)
    }
}
