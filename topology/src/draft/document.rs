//! A topology file's TOML, which is changed without disturbing its comments and layout.
//!
//! `[[relay]]`, `[[set]]`, `[[group]]` and `[[agent]]` entries are found, added and removed whether
//! the file writes them as tables or as a list.

use std::fmt;

use mirrornet_common::{Name, Timestamp};
use toml_edit::{
    Array, ArrayOfTables, Decor, DocumentMut, Item, RawString, Table, TableLike, TomlError, Value,
};

use crate::{
    error::TopologyError,
    wording::{nearest, quoted},
};

const BYTE_ORDER_MARK: char = '\u{feff}';

/// It displays as the text to save.
#[derive(Debug)]
pub(super) struct Document {
    /// What errors call it.
    origin: String,
    pub(super) toml: DocumentMut,
    has_byte_order_mark: bool,
    has_crlf: bool,
}

impl Document {
    pub(super) fn parse(text: &str, origin: String) -> Result<Self, TopologyError> {
        let toml =
            text.trim_start_matches(BYTE_ORDER_MARK).parse().map_err(|error: TomlError| {
                TopologyError::new(&origin, format!("this is not valid TOML: {}", error.message()))
            })?;
        let has_byte_order_mark = text.starts_with(BYTE_ORDER_MARK);
        Ok(Self { origin, toml, has_byte_order_mark, has_crlf: text.contains("\r\n") })
    }

    /// The `[[kind]]` entry with this name.
    pub(super) fn entry(
        &mut self,
        kind: &str,
        name: impl AsRef<str>,
    ) -> Result<&mut dyn TableLike, TopologyError> {
        let at = self.place(kind, name.as_ref())?;
        Ok(self.entry_at(kind, at))
    }

    /// The `[[kind]]` entry at this place among those of its kind.
    pub(super) fn entry_at(&mut self, kind: &str, at: usize) -> &mut dyn TableLike {
        self.toml[kind][at].as_table_like_mut().expect("an entry is a table")
    }

    /// Adds an entry after the others of its kind.
    pub(super) fn push(&mut self, kind: &str, entry: Table) {
        match self.toml.entry(kind).or_insert(Item::ArrayOfTables(ArrayOfTables::new())) {
            Item::ArrayOfTables(tables) => tables.push(entry),
            list => {
                let list = list.as_array_mut().expect("entries are tables or a list");
                let last = list.iter().last().map(|last| prefix(last.decor()));
                let indent = last.and_then(|last| Some(last[last.rfind('\n')?..].to_owned()));
                let entry = Value::from(entry.into_inline_table());
                list.push_formatted(entry.decorated(indent.as_deref().unwrap_or(" "), ""));
            }
        }
    }

    /// Removes an entry. The comments above it stay, since they may head a whole section.
    pub(super) fn remove(&mut self, kind: &str, name: &str) -> Result<(), TopologyError> {
        let at = self.place(kind, name)?;
        match &mut self.toml[kind] {
            Item::ArrayOfTables(tables) => {
                let gone = tables.remove(at);
                if prefix(gone.decor()).contains('#') {
                    leave_comments(&mut self.toml, &gone);
                }
            }
            list => remove_item(list.as_array_mut().expect("entries are tables or a list"), at),
        }
        Ok(())
    }

    /// Where the entry with this name is among those of its kind.
    pub(super) fn place(&self, kind: &str, name: &str) -> Result<usize, TopologyError> {
        let entries = self.toml.get(kind);
        let names = || (0..).map_while(|at| entries?.get(at)?.get("name")?.as_str());
        names().position(|listed| listed == name).ok_or_else(|| {
            let hint =
                nearest(name, names()).map(|near| format!("; the nearest is {}", quoted(near)));
            let hint = hint.unwrap_or_default();
            let problem = format!("there is no {kind} named {}{hint}", quoted(name));
            TopologyError::new(&self.origin, problem)
        })
    }
}

impl fmt::Display for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.has_byte_order_mark {
            BYTE_ORDER_MARK.fmt(f)?;
        }
        if self.has_crlf {
            return self.toml.to_string().replace("\r\n", "\n").replace('\n', "\r\n").fmt(f);
        }
        self.toml.fmt(f)
    }
}

/// A moment as a topology writes it, to the second.
pub(super) fn moment(at: Timestamp) -> Value {
    at.to_string().parse().expect("RFC 3339 is TOML")
}

/// Sets a key, keeping the comments around any value that it had.
pub(super) fn set(table: &mut dyn TableLike, key: &str, value: impl Into<Value>) {
    let mut value = value.into();
    match table.get_mut(key).and_then(Item::as_value_mut) {
        Some(old) => {
            *value.decor_mut() = old.decor().clone();
            *old = value;
        }
        None => drop(table.insert(key, Item::Value(value))),
    }
}

/// Sets a key, or with `None` removes it.
pub(super) fn set_or_remove(table: &mut dyn TableLike, key: &str, value: Option<impl Into<Value>>) {
    match value {
        Some(value) => set(table, key, value),
        None => drop(table.remove(key)),
    }
}

/// The `relays` of a group or a set.
pub(super) fn members(entry: &mut dyn TableLike) -> &mut Array {
    entry.get_mut("relays").and_then(Item::as_array_mut).expect("a group or set lists its relays")
}

pub(super) fn remove_member(members: &mut Array, name: &Name) {
    let place = |list: &Array| list.iter().position(|it| it.as_str() == Some(name.as_str()));
    while let Some(at) = place(members) {
        remove_item(members, at);
    }
}

/// Removes an item from a list, and keeps the comments before it.
fn remove_item(list: &mut Array, at: usize) {
    let gone = list.remove(at);
    let before = prefix(gone.decor());
    let kept = |after: &str| match before.contains('#') {
        true => format!("{}{}", before.trim_end(), on_a_new_line(after)),
        false if after.contains('#') => after.to_owned(),
        false => before.to_owned(),
    };
    match list.get_mut(at) {
        Some(next) => {
            let kept = kept(prefix(next.decor()));
            next.decor_mut().set_prefix(kept);
        }
        None if before.contains('#') => {
            list.set_trailing(kept(list.trailing().as_str().unwrap_or_default()));
        }
        None => {}
    }
}

fn on_a_new_line(text: &str) -> String {
    if text.starts_with(['\r', '\n']) { text.to_owned() } else { format!("\n{text}") }
}

/// Hands the comments above a removed table to whatever followed it.
fn leave_comments(document: &mut DocumentMut, gone: &Table) {
    let comments = prefix(gone.decor());
    let tables = document.iter_mut().flat_map(|(_, item)| match item {
        Item::Table(table) => vec![table],
        Item::ArrayOfTables(tables) => tables.iter_mut().collect(),
        _ => Vec::new(),
    });
    let later = tables.filter(|table| table.position() > gone.position());
    match later.min_by_key(|table| table.position()) {
        Some(next) => {
            let joined = format!("{comments}{}", prefix(next.decor()));
            next.decor_mut().set_prefix(joined);
        }
        None => {
            let rest = document.trailing().as_str().unwrap_or_default();
            document.set_trailing(format!("{comments}{rest}"));
        }
    }
}

fn prefix(decor: &Decor) -> &str {
    decor.prefix().and_then(RawString::as_str).unwrap_or_default()
}
