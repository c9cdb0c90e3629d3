//! The changes that an operator makes to route sets and to agents' homes.

use mirrornet_common::{Name, Timestamp};
use toml_edit::{Array, InlineTable, Table, TableLike, value};

use super::{Draft, moment, roster::members, set};
use crate::{AgentEntry, TopologyError};

impl Draft {
    /// Makes the relays of a file with no sets into the set `name`, and that every agent's home.
    /// Standbys stay spares.
    pub fn name_only_set(&mut self, name: &Name) {
        let previous = self.opened.shards[0].previous.map(|previous| previous.quorum.members());
        let relays = self.opened.relays.iter().enumerate();
        let own =
            relays.filter(|(at, it)| !it.standby || previous.is_some_and(|p| p.contains(*at)));
        let relays: Array = own.map(|(_, relay)| relay.name.as_str()).collect();
        let mut entry =
            Table::from_iter([("name", value(name.as_str())), ("relays", value(relays))]);
        if let Some(previous) = self.document.remove("previous").and_then(|it| it.into_value().ok())
        {
            entry.insert("previous", value(previous.decorated(" ", "")));
        }
        self.push("set", entry);
        for at in 0..self.opened.agents.len() {
            set(self.agent_at(at), "home", name.as_str());
        }
    }

    /// Makes a new set of spares, which then vote.
    pub fn add_set(&mut self, name: &Name, relays: &[Name]) -> Result<(), TopologyError> {
        for relay in relays {
            self.entry("relay", relay)?.remove("standby");
            let is_spare = |it: &crate::Relay| it.name == *relay && it.standby && it.set.is_none();
            if !self.opened.relays.iter().any(is_spare) {
                return Err(self.opened.error(format!(
                    "{relay} is not a spare: a new set is made of standbys that are in no set, \
                     which `mirror topology add-relay` adds"
                )));
            }
        }
        let relays: Array = relays.iter().map(Name::as_str).collect();
        self.push(
            "set",
            Table::from_iter([("name", value(name.as_str())), ("relays", value(relays))]),
        );
        Ok(())
    }

    /// Removes a set that no agent needs. Its voting relays become spares.
    pub fn remove_set(&mut self, name: &Name) -> Result<(), TopologyError> {
        let relays = self.opened.shard(Some(name))?.relays.clone();
        if self.opened.shards.len() == 1 {
            return Err(self.opened.error(format!("{name} is the only set")));
        }
        for relay in relays.iter().filter(|relay| !relay.retired) {
            set(self.entry("relay", &relay.name)?, "standby", true);
        }
        self.remove("set", name.as_str())
    }

    /// Lists a relay in a set.
    pub fn join_set(&mut self, relay: &Name, set: &Name) -> Result<(), TopologyError> {
        members(self.entry("set", set)?).push(relay.as_str());
        Ok(())
    }

    /// Gives an agent a home. The one that it had counts `until` then, or else not at all.
    pub fn set_home(
        &mut self,
        agent: &Name,
        home: &Name,
        until: Option<Timestamp>,
    ) -> Result<(), TopologyError> {
        let left = self.opened.agent(agent).and_then(|agent| agent.home.clone());
        let entry = self.entry("agent", agent)?;
        set(entry, "home", home.as_str());
        entry.remove("previous_home");
        if let Some((left, until)) = left.zip(until) {
            let fields = [("set", left.as_str().into()), ("until", moment(until))];
            set(entry, "previous_home", InlineTable::from_iter(fields));
        }
        Ok(())
    }

    /// Drops the previous home of each agent whose move `is_over`.
    pub fn end_moves(&mut self, is_over: impl Fn(&AgentEntry) -> bool) {
        for at in 0..self.opened.agents.len() {
            if is_over(&self.opened.agents[at]) {
                self.agent_at(at).remove("previous_home");
            }
        }
    }

    /// The entry at an agent's place in the file as it was opened.
    fn agent_at(&mut self, at: usize) -> &mut dyn TableLike {
        self.document["agent"][at].as_table_like_mut().expect("an entry is a table")
    }
}
