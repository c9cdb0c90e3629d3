//! Refuses a name or a key that an earlier entry has.

use std::collections::HashMap;

use mirrornet_common::{Name, PublicKey};

use super::table::{Table, Value};
use crate::{error::TopologyError, wording::quoted};

/// The names and keys of the relays and agents that have been read. The two kinds share them, as
/// they share the `keys` and `state` directories.
#[derive(Default)]
pub(super) struct Identities {
    names: Names,
    /// Each key's owner and line.
    keys: HashMap<PublicKey, (Name, usize)>,
}

impl Identities {
    /// Reads an entry's `name` and `key`.
    pub(super) fn add(
        &mut self,
        entry: Table<'_>,
    ) -> Result<(Name, Option<PublicKey>), TopologyError> {
        let name: Name = entry.require("name")?.parsed()?;
        self.names.add(entry.require("name")?)?;
        let key = entry.get("key").map(|value| self.add_key(value, &name)).transpose()?;
        Ok((name, key))
    }

    /// Reads one more key of `name`'s.
    pub(super) fn add_key(
        &mut self,
        value: Value<'_>,
        name: &Name,
    ) -> Result<PublicKey, TopologyError> {
        let key = value.parsed()?;
        if let Some((owner, line)) = self.keys.insert(key, (name.clone(), value.line())) {
            return Err(value.error(format!(
                "{name} has the same key as {owner} on line {line}, so either could act as the \
                 other; `mirror keygen {name}` makes a new one"
            )));
        }
        Ok(key)
    }
}

/// Names in use, with their spelling and line. Those that differ only in letter case or spacing
/// are one name: a group split over two spellings would pass the check falsely.
#[derive(Default)]
pub(super) struct Names(HashMap<String, (String, usize)>);

impl Names {
    pub(super) fn add(&mut self, value: Value<'_>) -> Result<(), TopologyError> {
        let name = value.text()?;
        let folded = name.to_uppercase().to_lowercase().split_whitespace().collect();
        let Some((first, line)) = self.0.insert(folded, (name.to_owned(), value.line())) else {
            return Ok(());
        };
        let clash = if first == name {
            "is already used".to_owned()
        } else {
            format!("differs only in letter case or spacing from {}", quoted(&first))
        };
        Err(value.error(format!(
            "the name {} {clash} on line {line}: merge the two entries, or rename one",
            quoted(name)
        )))
    }
}
