//! The route sets: `[[set]]` entries, what rotations replaced, and agents' homes.

use std::collections::BTreeSet;

use mirrornet_common::{MAX_RELAYS, Name, PreviousSet, Quorum, RelaySet};

use super::{
    relays::Relays,
    shape::{PREVIOUS, PREVIOUS_HOME},
    table::{Table, Value},
    unique::Names,
};
use crate::{
    entries::{AgentEntry, FailureGroup, PreviousHome, RelayEntry, SetEntry, Tolerate},
    error::TopologyError,
    wording::{nearest, quoted},
};

/// The most relays that one set can draw on, standbys and spares included.
pub(super) const MAX_POOL: usize = RelaySet::CAPACITY;
/// The most sets. A sender may link to every one.
pub(super) const MAX_SETS: usize = 64;
/// The most relays in a file that has sets, for the same reason.
pub(super) const MAX_RELAYS_IN_SETS: usize = 1000;
/// The most different pairs of sets that agents are moving between. A sender may link to each pair.
const MAX_MOVES: usize = 64;

/// The sets that `entries` describe, or if there are none, the one that the file is.
pub(super) fn parse(
    top: Table<'_>,
    entries: &[Table<'_>],
    relays: &mut Relays,
    groups: &[FailureGroup],
    tolerate: Tolerate,
) -> Result<Vec<SetEntry>, TopologyError> {
    if entries.is_empty() {
        return Ok(vec![set_entry(top, None, relays, groups, tolerate)?]);
    }
    if let Some(previous) = top.get("previous") {
        let problem = "with [[set]] entries, `previous` belongs in the set that was rotated";
        return Err(previous.error(problem));
    }
    let mut names = Names::default();
    let assigned = entries.iter().map(|&entry| assign_relays(entry, relays, &mut names));
    let names = assigned.collect::<Result<Vec<_>, _>>()?;
    if let Some(at) = relays.entries.iter().position(|it| it.votes() && it.set.is_none()) {
        let problem = format!(
            "relay {} is in no set: list it in one, or make it a spare with `standby = true`",
            relays.entries[at].name
        );
        return Err(top.error(problem).on_line(relays.lines[at]));
    }
    let named = entries.iter().zip(names);
    named.map(|(&entry, name)| set_entry(entry, Some(name), relays, groups, tolerate)).collect()
}

/// Gives each agent the homes that its entry names.
pub(super) fn parse_homes(
    entries: &[Table<'_>],
    agents: &mut [AgentEntry],
    sets: &[SetEntry],
) -> Result<(), TopologyError> {
    let mut moves = BTreeSet::new();
    for (agent, &entry) in agents.iter_mut().zip(entries) {
        let name = &agent.name;
        let Some(home) = entry.get("home").map(|home| named_set(home, sets)).transpose()? else {
            let problem = match (sets[0].name(), entry.get("previous_home")) {
                (None, None) => continue,
                (None, Some(_)) => "`previous_home` needs [[set]] entries and a `home`".into(),
                (Some(first), _) => {
                    format!("agent {name} needs a set to receive over: add `home = \"{first}\"`")
                }
            };
            return Err(entry.error(problem));
        };
        agent.home = home.name.clone();
        let Some(value) = entry.get("previous_home") else { continue };
        let table = value.table(PREVIOUS_HOME)?;
        let left = named_set(table.require("set")?, sets)?;
        let [to, from] = [home, left].map(|it| it.name.clone().expect("it was found by name"));
        if to == from {
            return Err(value.error(format!("{name}'s previous home is its home: remove it")));
        }
        // A receiver counts two sets at most.
        if let Some(set) = [home, left].iter().find_map(|it| it.previous.and(it.name())) {
            return Err(value.error(format!(
                "{name} is moving from {from} to {to} while {set} is being rotated, and there \
                 is room for one overlap: wait for the first to end, or end it with --finish"
            )));
        }
        if moves.insert((to, from.clone())) && moves.len() > MAX_MOVES {
            let problem = format!("agents can move between at most {MAX_MOVES} pairs of sets");
            return Err(value.error(problem));
        }
        let until = table.require("until")?.moment()?;
        agent.previous_home = Some(PreviousHome { set: from, until });
    }
    Ok(())
}

/// Puts the relays that an entry lists in its set, and returns the set's name.
fn assign_relays(
    entry: Table<'_>,
    relays: &mut Relays,
    names: &mut Names,
) -> Result<Name, TopologyError> {
    let name: Name = entry.require("name")?.parsed()?;
    names.add(entry.require("name")?)?;
    for member in entry.require("relays")?.list()? {
        let at = relays.find(member)?;
        let Some(first) = relays.entries[at].set.replace(name.clone()) else { continue };
        let relay = &relays.entries[at].name;
        return Err(member.error(if first == name {
            format!("set {name} lists {relay} twice")
        } else {
            format!(
                "{relay} is in set {first} too, and sets share no relay: to use one machine for \
                 both, run two relays on it and put them in one group"
            )
        }));
    }
    Ok(name)
}

fn set_entry(
    table: Table<'_>,
    name: Option<Name>,
    relays: &Relays,
    groups: &[FailureGroup],
    tolerate: Tolerate,
) -> Result<SetEntry, TopologyError> {
    let pool = relays.entries.iter().filter(|relay| relay.set.is_none() || relay.set == name);
    let pool: Vec<_> = pool.cloned().collect();
    let refuse = |problem: String| match &name {
        Some(name) => table.error(format!("in set {name}, {problem}")),
        None => table.error(problem),
    };
    if pool.len() > MAX_POOL {
        let count = pool.len();
        return Err(refuse(format!("{count} relays, spares included, are over {MAX_POOL}")));
    }
    let within = |group: &FailureGroup| {
        let members = group.relays.iter().filter(|&it| pool.iter().any(|relay| relay.name == *it));
        let group = FailureGroup { relays: members.cloned().collect(), ..group.clone() };
        (name.is_none() || !group.relays.is_empty()).then_some(group)
    };
    let previous = |value| previous(value, name.as_ref(), &pool, relays);
    Ok(SetEntry {
        quorum: quorum(&pool).map_err(refuse)?,
        previous: table.get("previous").map(previous).transpose()?,
        groups: groups.iter().filter_map(within).collect(),
        name,
        tolerate,
        relays: pool,
    })
}

/// The route set that a rotation replaced, and its deadline.
fn previous(
    value: Value<'_>,
    set: Option<&Name>,
    pool: &[RelayEntry],
    relays: &Relays,
) -> Result<PreviousSet, TopologyError> {
    let table = value.table(PREVIOUS)?;
    let listed = table.require("relays")?;
    let mut members = RelaySet::EMPTY;
    for member in listed.list()? {
        let relay = relays.find(member).map_err(|error| {
            error.noting(
                "A relay in [previous] keeps its entry until `mirror topology rotate --finish`.",
            )
        })?;
        let name = &relays.entries[relay].name;
        let at = pool.iter().position(|it| it.name == *name && it.set.as_ref() == set);
        let at = at.ok_or_else(|| {
            member.error(format!("{name} is in this set's `previous`, but not in its `relays`"))
        })?;
        if !members.insert(at) {
            return Err(member.error(format!("[previous] lists {name} twice")));
        }
    }
    let quorum = Quorum::new(members).ok_or_else(|| {
        listed.error(format!(
            "[previous] lists {} relays, but a route set is an odd number up to {MAX_RELAYS}: \
             list exactly those that voted before the change",
            members.len()
        ))
    })?;
    Ok(PreviousSet { quorum, until: table.require("until")?.moment()? })
}

/// The set that a value names.
fn named_set<'a>(value: Value<'_>, sets: &'a [SetEntry]) -> Result<&'a SetEntry, TopologyError> {
    let text = value.text()?;
    sets.iter().find(|set| set.name().is_some_and(|name| *name == text)).ok_or_else(|| {
        let hint = match nearest(text, sets.iter().filter_map(SetEntry::name).map(Name::as_str)) {
            Some(name) => format!("the nearest name is \"{name}\""),
            None => "the file has no [[set]]".to_owned(),
        };
        value.error(format!("unknown set {}; {hint}", quoted(text)))
    })
}

fn quorum(relays: &[RelayEntry]) -> Result<Quorum, String> {
    let voting: RelaySet = (0..relays.len()).filter(|&at| relays[at].votes()).collect();
    Quorum::new(voting).ok_or_else(|| match voting.len() {
        0 => "no relay votes: add a [[relay]] that is not a standby".to_owned(),
        k if k > MAX_RELAYS => {
            format!("{k} relays vote, and at most {MAX_RELAYS} can: mark the rest `standby = true`")
        }
        k => format!(
            "{k} relays vote, and the number must be odd, since {k} tolerate no more faults \
             than {}: mark one `standby = true`, or add one",
            k - 1
        ),
    })
}
