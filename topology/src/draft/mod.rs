//! The changes that an operator makes to a topology file: to agents, relays and route sets.

mod document;

use std::{
    fs,
    path::{Path, PathBuf},
};

use mirrornet_common::{Card, Name, PublicKey, SecretKey, Timestamp};
use toml_edit::{Array, InlineTable, Item, Table, value};

use self::document::{Document, members, moment, remove_member, set, set_or_remove};
use crate::{
    check::require_safe,
    disk,
    entries::{AgentEntry, PreviousKey, RelayEntry},
    error::{TopologyError, file_error},
    path::is_stream,
    rotation::Rotation,
    signature,
    topology::Topology,
};

/// A topology file that is being changed, with its comments and layout kept. Other drafts in its
/// directory wait until it is dropped, and nothing is written before [`save`](Self::save).
#[derive(Debug)]
pub struct Draft {
    /// The path as it was given.
    path: PathBuf,
    /// The same past any symbolic link, so that saving keeps the link.
    target: PathBuf,
    opened: Topology,
    document: Document,
    _lock: disk::Lock,
}

impl Draft {
    /// Waits for its turn, and reads the file, which must be a valid topology.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, TopologyError> {
        let path = path.as_ref();
        if is_stream(path) {
            let problem = "this command changes the topology, so it takes a file and not a pipe";
            return Err(file_error(path, problem));
        }
        let cannot_open = |error| TopologyError::cannot_open(path, &error);
        let target = fs::canonicalize(path).map_err(cannot_open)?;
        let lock = disk::lock(&target).map_err(cannot_open)?;
        let (opened, text) = Topology::load_with_text(path)?;
        let document = Document::parse(&text, path.display().to_string())?;
        Ok(Self { path: path.to_owned(), target, opened, document, _lock: lock })
    }

    /// The topology as it was opened.
    pub fn topology(&self) -> &Topology {
        &self.opened
    }

    /// Makes this the next revision, and signs it. Any later change breaks the signature.
    pub fn sign(&mut self, key: &SecretKey, expires: Timestamp) -> Result<(), TopologyError> {
        let last = self.parsed()?;
        // Nobody could run what this refuses. Safety is for `save` to judge.
        last.deploy(true)?;
        let number = i64::try_from(last.revision().unwrap_or(0) + 1)
            .map_err(|_| last.error("`revision` is as high as it can be"))?;
        set(self.document.toml.as_table_mut(), "revision", number);
        set(self.document.toml.as_table_mut(), "expires", moment(expires));
        let next = self.parsed()?;
        let revision = next.contents.signing.revision.as_ref();
        let mut manifest = revision.expect("it has a network, revision and expiry").manifest;
        manifest.sign(key);
        set(self.document.toml.as_table_mut(), "signature", signature::written(&manifest));
        Ok(())
    }

    /// Refuses a result that is not valid, could no longer be run, or is unsafe without
    /// `allow_unsafe`.
    pub fn validate(&self, allow_unsafe: bool) -> Result<Topology, TopologyError> {
        let changed = self.parsed()?;
        if self.opened.deploy(true).is_ok() {
            changed.deploy(allow_unsafe)?;
        } else if !allow_unsafe {
            require_safe(&changed.contents, &self.origin())?;
        }
        Ok(changed)
    }

    /// Replaces the file, if the result passes [`validate`](Self::validate).
    pub fn save(self, allow_unsafe: bool) -> Result<Topology, TopologyError> {
        let changed = self.validate(allow_unsafe)?;
        disk::replace(&self.target, &self.document.to_string())
            .map_err(|error| self.opened.error(format!("cannot write the topology: {error}")))?;
        Ok(changed.saved_as(&self.path))
    }

    /// Fails, and suggests the nearest name, unless the draft lists this agent.
    pub fn require_agent(&self, name: &Name) -> Result<(), TopologyError> {
        self.document.place("agent", name.as_str()).map(drop)
    }

    /// Lists an agent after the others. Saving fails if its name or key is in use.
    pub fn add_agent(&mut self, name: &Name, key: PublicKey) {
        let fields = [("name", value(name.as_str())), ("key", value(key.to_string()))];
        self.document.push("agent", Table::from_iter(fields));
    }

    /// Removes an agent's entry, and takes it out of the topics. A list that this leaves empty
    /// stays, since a missing one means everyone.
    pub fn remove_agent(&mut self, name: &Name) -> Result<(), TopologyError> {
        self.document.remove("agent", name.as_str())?;
        for at in 0..self.opened.policy().topics().len() {
            let topic = self.document.entry_at("topic", at);
            for key in ["publishers", "subscribers"] {
                if let Some(list) = topic.get_mut(key).and_then(Item::as_array_mut) {
                    remove_member(list, name);
                }
            }
        }
        Ok(())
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
        let entry = self.document.entry("agent", name)?;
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
        set_or_remove(entry, "previous_keys", Some(previous).filter(|keys| !keys.is_empty()));
        Ok(())
    }

    /// Sets an agent's card, or with `None` removes it.
    pub fn set_card(&mut self, name: &Name, card: Option<&Card>) -> Result<(), TopologyError> {
        let entry = self.document.entry("agent", name)?;
        let Some(card) = card else {
            entry.remove("card");
            return Ok(());
        };
        let table = entry.entry("card").or_insert(value(InlineTable::new()));
        let table = table.as_table_like_mut().expect("a card is a table");
        let capabilities: Array = card.capabilities.iter().collect();
        set_or_remove(table, "version", card.version.as_ref());
        set_or_remove(table, "artifact", card.artifact.as_ref());
        set_or_remove(table, "capabilities", Some(capabilities).filter(|all| !all.is_empty()));
        set_or_remove(table, "expires", card.expires.map(|at| moment(at.into())));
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
        self.document.push("relay", Table::from_iter(fields));
        for group in groups {
            match self.document.entry("group", group) {
                Ok(entry) => members(entry).push(name.as_str()),
                Err(_) => {
                    let relays = Array::from_iter([name.as_str()]);
                    self.document.push("group", relay_list(group, relays));
                }
            }
        }
    }

    /// Makes a relay that has just been added a NATS cluster, with a node at each of its addresses.
    pub fn make_nats(&mut self, name: &Name, addresses: &str) {
        if let Ok(entry) = self.document.entry("relay", name) {
            entry.remove("address");
            set(entry, "kind", "nats");
            set(entry, "nodes", Array::from_iter(addresses.split(',').map(str::trim)));
        }
    }

    /// Removes a relay from the pool, its set and its groups, and each group that it leaves empty.
    pub fn remove_relay(&mut self, name: &Name) -> Result<(), TopologyError> {
        self.document.remove("relay", name.as_str())?;
        let listed = self.opened.relays().iter().find(|relay| relay.name == *name);
        if let Some(set) = listed.and_then(|relay| relay.set.clone()) {
            remove_member(members(self.document.entry("set", &set)?), name);
        }
        let declared = self.opened.groups().iter().filter(|group| !group.is_implied);
        let groups = declared.filter(|group| group.relays.contains(name));
        for group in groups.map(|group| group.name.clone()).collect::<Vec<_>>() {
            let members = members(self.document.entry("group", &group)?);
            remove_member(members, name);
            if members.is_empty() {
                self.document.remove("group", &group)?;
            }
        }
        Ok(())
    }

    /// Makes the relays of a file with no sets into the set `name`, and that every agent's home.
    /// Standbys stay spares.
    pub fn name_only_set(&mut self, name: &Name) {
        let previous = self.opened.sets()[0].previous.map(|previous| previous.quorum.members());
        let relays = self.opened.relays().iter().enumerate();
        let own =
            relays.filter(|(at, it)| !it.standby || previous.is_some_and(|p| p.contains(*at)));
        let relays: Array = own.map(|(_, relay)| relay.name.as_str()).collect();
        let mut entry = relay_list(name.as_str(), relays);
        if let Some(previous) =
            self.document.toml.remove("previous").and_then(|it| it.into_value().ok())
        {
            entry.insert("previous", value(previous.decorated(" ", "")));
        }
        self.document.push("set", entry);
        for at in 0..self.opened.agents().len() {
            set(self.document.entry_at("agent", at), "home", name.as_str());
        }
    }

    /// Makes a new set of spares, which then vote.
    pub fn add_set(&mut self, name: &Name, relays: &[Name]) -> Result<(), TopologyError> {
        for relay in relays {
            self.document.entry("relay", relay)?.remove("standby");
            let is_spare = |it: &RelayEntry| it.name == *relay && it.standby && it.set.is_none();
            if !self.opened.relays().iter().any(is_spare) {
                return Err(self.opened.error(format!(
                    "{relay} is not a spare: a new set is made of standbys that are in no set, \
                     which `mirror topology add-relay` adds"
                )));
            }
        }
        let relays: Array = relays.iter().map(Name::as_str).collect();
        self.document.push("set", relay_list(name.as_str(), relays));
        Ok(())
    }

    /// Removes a set that no agent needs. Its voting relays become spares.
    pub fn remove_set(&mut self, name: &Name) -> Result<(), TopologyError> {
        let relays = self.opened.set(Some(name))?.relays.clone();
        if self.opened.sets().len() == 1 {
            return Err(self.opened.error(format!("{name} is the only set")));
        }
        for relay in relays.iter().filter(|relay| !relay.retired) {
            set(self.document.entry("relay", &relay.name)?, "standby", true);
        }
        self.document.remove("set", name.as_str())
    }

    /// Lists a relay in a set.
    pub fn join_set(&mut self, relay: &Name, set: &Name) -> Result<(), TopologyError> {
        members(self.document.entry("set", set)?).push(relay.as_str());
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
        let entry = self.document.entry("agent", agent)?;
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
        for (at, _) in self.opened.agents().iter().enumerate().filter(|(_, agent)| is_over(agent)) {
            self.document.entry_at("agent", at).remove("previous_home");
        }
    }

    /// Makes the change that a rotation describes. The route set that it replaces counts `until`
    /// then, or else not at all.
    pub fn rotate(
        &mut self,
        rotation: &Rotation,
        until: Option<Timestamp>,
    ) -> Result<(), TopologyError> {
        for name in &rotation.retired {
            let entry = self.document.entry("relay", name)?;
            entry.remove("standby");
            set(entry, "retired", true);
        }
        for name in &rotation.promoted {
            self.document.entry("relay", name)?.remove("standby");
            let is_spare = |relay: &RelayEntry| relay.name == *name && relay.set.is_none();
            if let Some(set) = &rotation.set
                && self.opened.relays().iter().any(is_spare)
            {
                self.join_set(name, set)?;
            }
        }
        let Some(until) = until else { return self.remove_previous_set(rotation.set.as_ref()) };
        let previous = match &rotation.set {
            Some(set) => {
                let entry = self.document.entry("set", set)?;
                entry.entry("previous").or_insert(value(InlineTable::new()))
            }
            None => self.document.toml.entry("previous").or_insert(Item::Table(Table::new())),
        };
        let previous = previous.as_table_like_mut().expect("[previous] is a table");
        set(previous, "relays", rotation.previous.iter().map(Name::as_str).collect::<Array>());
        set(previous, "until", moment(until));
        Ok(())
    }

    /// Removes the previous route set of `set`, or that of a file with no sets.
    pub fn remove_previous_set(&mut self, set: Option<&Name>) -> Result<(), TopologyError> {
        match set {
            Some(set) => self.document.entry("set", set)?.remove("previous"),
            None => self.document.toml.remove("previous"),
        };
        Ok(())
    }

    fn parsed(&self) -> Result<Topology, TopologyError> {
        Topology::parse(&self.document.to_string(), &self.origin())
    }

    /// What errors call the changed topology.
    fn origin(&self) -> String {
        format!("{} with this change (not saved)", self.path.display())
    }
}

/// The entry of a set or a group.
fn relay_list(name: &str, relays: Array) -> Table {
    Table::from_iter([("name", value(name)), ("relays", value(relays))])
}

fn previous_key_entry(old: PreviousKey) -> InlineTable {
    let mut entry = InlineTable::from_iter([("key", old.key.to_string())]);
    if old.connects_until < old.until {
        entry.insert("connects_until", moment(old.connects_until));
    }
    entry.insert("until", moment(old.until));
    entry
}
