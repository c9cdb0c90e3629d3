//! The changes that an operator makes to agents and relays.

use mirrornet_common::{Card, Name, PublicKey, Timestamp};
use toml_edit::{Array, InlineTable, Item, Table, TableLike, value};

use super::{Draft, entries::remove_item, moment, set};
use crate::{PreviousKey, TopologyError};

impl Draft {
    pub fn add_agent(&mut self, name: &Name, key: PublicKey) {
        let fields = [("name", value(name.as_str())), ("key", value(key.to_string()))];
        self.push("agent", Table::from_iter(fields));
    }

    pub fn remove_agent(&mut self, name: &Name) -> Result<(), TopologyError> {
        self.remove("agent", name.as_str())
    }

    /// Gives an agent a new key. The one that it had connects until `connects_until`, and what it
    /// signed counts until `until`. No earlier key does either for longer, and those whose time is
    /// over at `now` are dropped.
    pub fn replace_key(
        &mut self,
        name: &Name,
        key: PublicKey,
        now: Timestamp,
        connects_until: Timestamp,
        until: Timestamp,
    ) -> Result<(), TopologyError> {
        let agent = self.opened.agent(name).cloned();
        if agent.as_ref().is_some_and(|agent| agent.key == Some(key)) {
            return Err(self.opened.error(format!("{name} has that key already")));
        }
        let entry = self.entry("agent", name)?;
        let earlier = agent.iter().flat_map(|agent| {
            let latest = agent.key.map(|key| PreviousKey { key, connects_until, until });
            latest.into_iter().chain(agent.previous_keys.iter().copied())
        });
        let shortened = earlier.map(|old| PreviousKey {
            connects_until: old.connects_until.min(connects_until),
            until: old.until.min(until),
            ..old
        });
        let previous: Array = (shortened.filter(|old| old.until > now && old.key != key))
            .map(previous_key_entry)
            .collect();
        set(entry, "key", key.to_string());
        put(entry, "previous_keys", Some(previous).filter(|keys| !keys.is_empty()));
        Ok(())
    }

    /// Sets an agent's card, or with `None` removes it.
    pub fn set_card(&mut self, name: &Name, card: Option<&Card>) -> Result<(), TopologyError> {
        let entry = self.entry("agent", name)?;
        let Some(card) = card else {
            entry.remove("card");
            return Ok(());
        };
        let table = entry.entry("card").or_insert(value(InlineTable::new()));
        let table = table.as_table_like_mut().expect("a card is a table");
        let capabilities: Array = card.capabilities.iter().collect();
        put(table, "version", card.version.as_ref());
        put(table, "artifact", card.artifact.as_ref());
        put(table, "capabilities", Some(capabilities).filter(|listed| !listed.is_empty()));
        put(table, "expires", card.expires.map(|at| moment(at.into())));
        entry.get_mut("card").and_then(Item::as_inline_table_mut).map(InlineTable::fmt);
        Ok(())
    }

    /// Adds a standby relay to the pool and to `groups`, making those that do not exist.
    pub fn add_relay(&mut self, name: &Name, address: &str, key: PublicKey, groups: &[String]) {
        let fields = [
            ("name", value(name.as_str())),
            ("address", value(address)),
            ("key", value(key.to_string())),
            ("standby", value(true)),
        ];
        self.push("relay", Table::from_iter(fields));
        for group in groups {
            match self.entry("group", group) {
                Ok(entry) => members(entry).push(name.as_str()),
                Err(_) => {
                    let relays = Array::from_iter([name.as_str()]);
                    let fields = [("name", value(group)), ("relays", value(relays))];
                    self.push("group", Table::from_iter(fields));
                }
            }
        }
    }

    /// Makes a relay that has just been added a NATS cluster, with a node at each of its addresses.
    pub fn make_nats(&mut self, name: &Name, addresses: &str) {
        if let Ok(entry) = self.entry("relay", name) {
            entry.remove("address");
            set(entry, "kind", "nats");
            set(entry, "nodes", Array::from_iter(addresses.split(',').map(str::trim)));
        }
    }

    /// Removes a relay from the pool, its set and its groups, and each group that it leaves empty.
    pub fn remove_relay(&mut self, name: &Name) -> Result<(), TopologyError> {
        self.remove("relay", name.as_str())?;
        let listed = self.opened.relays.iter().find(|relay| relay.name == *name);
        if let Some(set) = listed.and_then(|relay| relay.set.clone()) {
            leave(members(self.entry("set", &set)?), name);
        }
        let declared = self.opened.groups.iter().filter(|group| !group.is_implied);
        let groups = declared.filter(|group| group.relays.contains(name));
        for group in groups.map(|group| group.name.clone()).collect::<Vec<_>>() {
            let members = members(self.entry("group", &group)?);
            leave(members, name);
            if members.is_empty() {
                self.remove("group", &group)?;
            }
        }
        Ok(())
    }
}

fn previous_key_entry(old: PreviousKey) -> InlineTable {
    let mut entry = InlineTable::from_iter([("key", old.key.to_string())]);
    if old.connects_until < old.until {
        entry.insert("connects_until", moment(old.connects_until));
    }
    entry.insert("until", moment(old.until));
    entry
}

pub(super) fn members(group: &mut dyn TableLike) -> &mut Array {
    group.get_mut("relays").and_then(Item::as_array_mut).expect("a group or set lists its relays")
}

fn leave(members: &mut Array, name: &Name) {
    let at = members.iter().position(|member| member.as_str() == Some(name.as_str()));
    at.into_iter().for_each(|at| remove_item(members, at));
}

/// Sets a key, or with `None` removes it.
fn put(table: &mut dyn TableLike, key: &str, value: Option<impl Into<toml_edit::Value>>) {
    match value {
        Some(value) => set(table, key, value),
        None => drop(table.remove(key)),
    }
}
