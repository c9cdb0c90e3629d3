//! Finds, adds and removes `[[relay]]`, `[[set]]`, `[[group]]` and `[[agent]]` entries, whether the
//! file writes them as tables or as a list.

use toml_edit::{ArrayOfTables, Decor, DocumentMut, Item, RawString, Table, TableLike, Value};

use super::Draft;
use crate::{
    TopologyError,
    text::{nearest, quoted},
};

impl Draft {
    /// The `[[kind]]` entry with this name.
    pub fn entry(
        &mut self,
        kind: &str,
        name: impl AsRef<str>,
    ) -> Result<&mut dyn TableLike, TopologyError> {
        let at = self.place(kind, name.as_ref())?;
        Ok(self.document[kind][at].as_table_like_mut().expect("an entry is a table"))
    }

    /// Adds an entry after the others of its kind.
    pub(super) fn push(&mut self, kind: &str, entry: Table) {
        match self.document.entry(kind).or_insert(Item::ArrayOfTables(ArrayOfTables::new())) {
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
        match &mut self.document[kind] {
            Item::ArrayOfTables(tables) => {
                let gone = tables.remove(at);
                if prefix(gone.decor()).contains('#') {
                    leave_comments(&mut self.document, &gone);
                }
            }
            list => remove_item(list.as_array_mut().expect("entries are tables or a list"), at),
        }
        Ok(())
    }

    fn place(&self, kind: &str, name: &str) -> Result<usize, TopologyError> {
        let entries = self.document.get(kind);
        let names = || (0..).map_while(|at| entries?.get(at)?.get("name")?.as_str());
        names().position(|listed| listed == name).ok_or_else(|| {
            let hint =
                nearest(name, names()).map(|near| format!("; the nearest is {}", quoted(near)));
            let hint = hint.unwrap_or_default();
            self.opened.error(format!("there is no {kind} named {}{hint}", quoted(name)))
        })
    }
}

/// Removes an item from a list, and keeps the comments before it.
pub(super) fn remove_item(list: &mut toml_edit::Array, at: usize) {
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
