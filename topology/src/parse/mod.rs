//! From the text of a file to a [`Topology`], refusing whatever could mislead the check.

mod address;
mod budget;
mod canonical;
mod cloak;
mod limits;
mod nodes;
mod policy;
mod registry;
mod scopes;
mod sets;
mod table;

use std::{
    collections::{BTreeMap, HashMap},
    path::PathBuf,
};

use mirrornet_common::{Cloak, Limits, MAX_RELAYS, Name, PublicKey, SecretKey};

use self::{
    address::{Endpoint, Host},
    table::{AGENT, GROUP, LIMITS, RELAY, SET, Source, TOLERATE, TOP, Table, Value},
};
use crate::{
    AgentEntry, Group, Protection, Relay, Tolerate, Topology, TopologyError,
    model::MAX_FILE,
    text::{list, nearest, quoted},
    textfile::too_large,
};

/// The most relays that one set can draw on, standbys and spares included.
const MAX_POOL: usize = mirrornet_common::RelaySet::CAPACITY;
/// The most sets, and the most relays in all of them. A sender may link to every one.
const MAX_SETS: usize = 64;
const MAX_SHARDED_RELAYS: usize = 1000;
/// The most groups. The check's time grows with their number.
const MAX_GROUPS: usize = 1000;
/// The most agents. Each costs every process a few hundred bytes.
const MAX_AGENTS: usize = 100_000;
/// The most characters in a network's name, or a group's name or kind.
const MAX_LABEL: usize = 128;

pub(crate) use address::is_loopback;

pub(crate) fn topology(text: &str, origin: &str) -> Result<Topology, TopologyError> {
    if text.len() > MAX_FILE {
        return Err(TopologyError::new(origin, too_large(MAX_FILE)));
    }
    let text = text.trim_start_matches('\u{feff}');
    if text.parse::<SecretKey>().is_ok() {
        return Err(TopologyError::new(origin, "this holds a secret key, and not a topology"));
    }
    budget::check(text).map_err(|problem| TopologyError::new(origin, problem))?;
    let source = Source::new(text, origin);
    let document = source.parse()?;
    let top = Table::top(&source, &document);
    // The version comes first, since another version's keys are not misspellings.
    if let Some(version) = top.get("version").filter(|version| version.as_number() != Some(1)) {
        return Err(version.error("this release of mirror reads only `version = 1`"));
    }
    let top = top.shaped(TOP)?;
    let network = top.get("network").map(label).transpose()?;
    let protection = top.get("protection").map(protection).transpose()?;
    let tolerate = top.get("tolerate").map_or(Ok(Tolerate::default()), tolerate)?;
    let limits = match top.get("limits") {
        Some(value) => limits::parse(value.table(LIMITS)?)?,
        None => Limits::default(),
    };
    let cloak =
        top.get("cloak").map(|value| cloak::parse(value, protection.unwrap_or_default(), &limits));
    let cloak = cloak.transpose()?.unwrap_or_default();

    let mut roster = Roster::default();
    let sets = top.entries("set", SET, MAX_SETS)?;
    let max_relays = if sets.is_empty() { MAX_POOL } else { MAX_SHARDED_RELAYS };
    for entry in top.entries("relay", RELAY, max_relays)? {
        roster.add_relay(entry)?;
    }
    for entry in top.entries("group", GROUP, MAX_GROUPS)? {
        roster.add_group(entry)?;
    }
    let agents = top.entries("agent", AGENT, MAX_AGENTS)?;
    for &entry in &agents {
        roster.add_agent(entry)?;
    }
    roster.fit_clusters(&agents)?;
    let policy = policy::parse(&agents, &roster.agents)?;
    roster.group_by_host();
    let warnings: Vec<_> = (roster.warnings().into_iter())
        .chain(limits::warnings(&limits))
        .chain(cloak::warning(&cloak, &limits))
        .collect();
    let shards =
        roster.shards(top, &sets, &sets::Common { origin, tolerate, warnings: &warnings })?;
    roster.house(&agents, &shards)?;
    Ok(Topology {
        origin: origin.to_owned(),
        dir: PathBuf::new(),
        issue: registry::issue(top, network.as_deref())?,
        network,
        protection,
        tolerate,
        shards,
        warnings,
        limits,
        cloak,
        compress: top.get("compression").map_or(Ok(false), |value| compression(value, &cloak))?,
        relays: roster.relays,
        groups: roster.groups,
        policy: policy.into(),
        agents: roster.agents,
    })
}

fn label(value: Value<'_>) -> Result<String, TopologyError> {
    let text = value.text()?;
    if text.trim().is_empty() || text.chars().count() > MAX_LABEL {
        return Err(value.must_be(&format!("1 to {MAX_LABEL} characters, and not blank")));
    }
    Ok(text.to_owned())
}

fn protection(value: Value<'_>) -> Result<Protection, TopologyError> {
    match value.as_text() {
        Some("quorum") => Ok(Protection::Quorum),
        Some("signed") => Ok(Protection::Signed),
        Some("sealed") => Ok(Protection::Sealed),
        _ => Err(value.must_be(r#""quorum", "signed" or "sealed""#)),
    }
}

fn compression(value: Value<'_>, cloak: &Cloak) -> Result<bool, TopologyError> {
    match value.as_text() {
        Some("none") => Ok(false),
        Some("lz4") if cloak.padding == 0 => Ok(true),
        Some("lz4") => Err(value.error(
            "`compression` would show relays what `padding` is there to hide: use one or the other",
        )),
        _ => Err(value.must_be(r#""none" or "lz4""#)),
    }
}

fn tolerate(value: Value<'_>) -> Result<Tolerate, TopologyError> {
    let table = value.table(TOLERATE)?;
    let number = |key, default| match table.get(key) {
        Some(value) => value.number(0..=MAX_RELAYS as u64).map(|number| number as usize),
        None => Ok(default),
    };
    let default = Tolerate::default();
    Ok(Tolerate {
        groups: number("groups", default.groups)?,
        crashes: number("crashes", default.crashes)?,
    })
}

/// The entries read so far, and what they have used up.
#[derive(Default)]
struct Roster {
    relays: Vec<Relay>,
    relay_lines: Vec<usize>,
    groups: Vec<Group>,
    agents: Vec<AgentEntry>,
    endpoints: Vec<(Endpoint, Name)>,
    /// Relays and agents share these, as they share the `keys` and `state` directories.
    names: Names,
    group_names: Names,
    keys: HashMap<PublicKey, (Name, usize)>,
}

impl Roster {
    fn add_relay(&mut self, entry: Table<'_>) -> Result<(), TopologyError> {
        let (name, key) = self.identity(entry)?;
        let (kind, address) = self.whereabouts(entry, &name)?;
        let standby = entry.get("standby").map_or(Ok(false), Value::flag)?;
        let retired = entry.get("retired").map_or(Ok(false), Value::flag)?;
        if standby && retired {
            let problem = format!("{name} cannot be both a standby and retired: remove one");
            return Err(entry.require("retired")?.error(problem));
        }
        self.relay_lines.push(entry.require("name")?.line());
        self.relays.push(Relay {
            name,
            kind,
            address: address.unwrap_or_default(),
            key,
            standby,
            retired,
            set: None,
        });
        Ok(())
    }

    fn add_group(&mut self, entry: Table<'_>) -> Result<(), TopologyError> {
        let name = label(entry.require("name")?)?;
        self.group_names.claim(entry.require("name")?)?;
        let mut relays = Vec::new();
        for member in entry.require("relays")?.list()? {
            let relay = self.member(member)?;
            if relays.contains(relay) {
                return Err(member.error(format!("group {} lists {relay} twice", quoted(&name))));
            }
            relays.push(relay.clone());
        }
        let kind = entry.get("kind").map(label).transpose()?;
        self.groups.push(Group { name, kind, relays, is_implied: false });
        Ok(())
    }

    /// Makes a group of each host's relays, unless the file has one that holds them all. Loopback
    /// is left out, so that a development network runs.
    fn group_by_host(&mut self) {
        let mut hosts: BTreeMap<&Host, Vec<Name>> = BTreeMap::new();
        for (endpoint, name) in self.endpoints.iter().filter(|(at, _)| !at.host.is_loopback()) {
            let relays = hosts.entry(&endpoint.host).or_default();
            if !relays.contains(name) {
                relays.push(name.clone());
            }
        }
        for (host, relays) in hosts {
            let holds_all = |group: &Group| relays.iter().all(|name| group.relays.contains(name));
            if relays.len() > 1 && !self.groups.iter().any(holds_all) {
                let kind = Some("host".to_owned());
                self.groups.push(Group { name: host.to_string(), kind, relays, is_implied: true });
            }
        }
    }

    fn add_agent(&mut self, entry: Table<'_>) -> Result<(), TopologyError> {
        let (name, key) = self.identity(entry)?;
        let previous_keys = registry::previous_keys(entry, |value| self.key(value, &name))?;
        let card = entry.get("card").map(registry::card).transpose()?;
        self.agents.push(AgentEntry {
            name,
            key,
            previous_keys,
            card,
            home: None,
            previous_home: None,
        });
        Ok(())
    }

    fn identity(&mut self, entry: Table<'_>) -> Result<(Name, Option<PublicKey>), TopologyError> {
        let name: Name = entry.require("name")?.parsed()?;
        self.names.claim(entry.require("name")?)?;
        let key = entry.get("key").map(|value| self.key(value, &name)).transpose()?;
        Ok((name, key))
    }

    fn key(&mut self, value: Value<'_>, name: &Name) -> Result<PublicKey, TopologyError> {
        let key = value.parsed()?;
        if let Some((owner, line)) = self.keys.insert(key, (name.clone(), value.line())) {
            return Err(value.error(format!(
                "{name} has the same key as {owner} on line {line}, so either could act as the \
                 other; `mirror keygen {name}` makes a new one"
            )));
        }
        Ok(key)
    }

    fn address(&mut self, value: Value<'_>, name: &Name) -> Result<String, TopologyError> {
        let endpoint: Endpoint = value.parsed()?;
        if let Some((_, owner)) = self.endpoints.iter().find(|(used, _)| used.overlaps(&endpoint)) {
            let problem = format!("{name} has the same address as {owner}; each needs its own");
            return Err(value.error(problem));
        }
        self.endpoints.push((endpoint, name.clone()));
        Ok(value.text()?.to_owned())
    }

    fn member(&self, value: Value<'_>) -> Result<&Name, TopologyError> {
        let text = value.as_text().ok_or_else(|| value.must_be("a list of names in quotes"))?;
        let names = || self.relays.iter().map(|relay| &relay.name);
        names().find(|name| **name == text).ok_or_else(|| {
            let hint = match nearest(text, names().map(Name::as_str)) {
                Some(name) => format!("the nearest name is \"{name}\""),
                None => "the file has no [[relay]]".to_owned(),
            };
            value.error(format!("unknown relay {}; {hint}", quoted(text)))
        })
    }

    fn warnings(&self) -> Vec<String> {
        let is_grouped = |name: &Name| self.groups.iter().any(|group| group.relays.contains(name));
        let mut warnings = Vec::new();
        let names = self.relays.iter().map(|relay| &relay.name);
        let alone: Vec<&Name> = names.filter(|name| !is_grouped(name)).collect();
        if !alone.is_empty() {
            warnings.push(format!(
                "{} {} in no group, so the check assumes no shared provider, region or operator",
                list(&alone),
                if alone.len() == 1 { "is" } else { "are" }
            ));
        }
        for Group { name, relays, .. } in self.groups.iter().filter(|group| group.is_implied) {
            warnings.push(format!(
                "{} are on one host, {name}, so the check takes them as one group",
                list(relays)
            ));
        }
        for group in self.groups.iter().filter(|group| group.relays.is_empty()) {
            warnings.push(format!("group {} has no relays", quoted(&group.name)));
        }
        warnings
    }
}

/// Names in use, with their spelling and line. Those that differ only in letter case or spacing
/// are one name: a group split over two spellings would pass the check falsely.
#[derive(Default)]
struct Names(HashMap<String, (String, usize)>);

impl Names {
    fn claim(&mut self, value: Value<'_>) -> Result<(), TopologyError> {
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
