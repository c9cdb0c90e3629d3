//! The route sets: `[[set]]` entries, what rotations replaced, and agents' homes.

use std::collections::BTreeSet;

use mirrornet_common::{MAX_RELAYS, Name, PreviousSet, Quorum, RelaySet};

use super::{
    MAX_POOL, Names, Roster,
    table::{PREVIOUS, PREVIOUS_HOME, Table, Value},
};
use crate::{
    Group, PreviousHome, Relay, Shard, Tolerate, TopologyError,
    text::{nearest, quoted},
};

/// The most different pairs of sets that agents are moving between. A sender may link to each pair.
const MAX_MOVES: usize = 64;

/// What every set of a file has in common.
pub(super) struct Common<'a> {
    pub origin: &'a str,
    pub tolerate: Tolerate,
    pub warnings: &'a [String],
}

impl Roster {
    /// The sets that `entries` describe, or if there are none, the one that the file is.
    pub(super) fn shards(
        &mut self,
        top: Table<'_>,
        entries: &[Table<'_>],
        common: &Common<'_>,
    ) -> Result<Vec<Shard>, TopologyError> {
        if entries.is_empty() {
            return Ok(vec![self.shard(top, None, common)?]);
        }
        if let Some(previous) = top.get("previous") {
            let problem = "with [[set]] entries, `previous` belongs in the set that was rotated";
            return Err(previous.error(problem));
        }
        let mut names = Names::default();
        let claimed = entries.iter().map(|&entry| self.claim_relays(entry, &mut names));
        let names = claimed.collect::<Result<Vec<_>, _>>()?;
        if let Some(at) = self.relays.iter().position(|relay| votes(relay) && relay.set.is_none()) {
            let problem = format!(
                "relay {} is in no set: list it in one, or make it a spare with `standby = true`",
                self.relays[at].name
            );
            return Err(top.error(problem).on_line(self.relay_lines[at]));
        }
        entries.iter().zip(names).map(|(&set, name)| self.shard(set, Some(name), common)).collect()
    }

    /// Gives each agent the homes that its entry names.
    pub(super) fn house(
        &mut self,
        entries: &[Table<'_>],
        shards: &[Shard],
    ) -> Result<(), TopologyError> {
        let mut moves = BTreeSet::new();
        for (agent, &entry) in self.agents.iter_mut().zip(entries) {
            let name = &agent.name;
            let Some(home) = entry.get("home").map(|home| set(home, shards)).transpose()? else {
                let problem = match (shards[0].name(), entry.get("previous_home")) {
                    (None, None) => continue,
                    (None, Some(_)) => "`previous_home` needs [[set]] entries and a `home`".into(),
                    (Some(first), _) => {
                        format!(
                            "agent {name} needs a set to receive over: add `home = \"{first}\"`"
                        )
                    }
                };
                return Err(entry.error(problem));
            };
            agent.home = home.name.clone();
            let Some(value) = entry.get("previous_home") else { continue };
            let table = value.table(PREVIOUS_HOME)?;
            let left = set(table.require("set")?, shards)?;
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

    fn claim_relays(&mut self, entry: Table<'_>, names: &mut Names) -> Result<Name, TopologyError> {
        let name: Name = entry.require("name")?.parsed()?;
        names.claim(entry.require("name")?)?;
        for member in entry.require("relays")?.list()? {
            let relay = self.member(member)?.clone();
            let listed = self.relays.iter_mut().find(|listed| listed.name == relay);
            let problem = match listed.and_then(|listed| listed.set.replace(name.clone())) {
                None => continue,
                Some(first) if first == name => format!("set {name} lists {relay} twice"),
                Some(first) => format!(
                    "{relay} is in set {first} too, and sets share no relay: to use one machine \
                     for both, run two relays on it and put them in one group"
                ),
            };
            return Err(member.error(problem));
        }
        Ok(name)
    }

    fn shard(
        &self,
        table: Table<'_>,
        name: Option<Name>,
        common: &Common<'_>,
    ) -> Result<Shard, TopologyError> {
        let listed = self.relays.iter().cloned().zip(self.relay_lines.iter().copied());
        let (relays, relay_lines): (Vec<_>, Vec<_>) =
            listed.filter(|(relay, _)| relay.set.is_none() || relay.set == name).unzip();
        let refuse = |problem: String| match &name {
            Some(name) => table.error(format!("in set {name}, {problem}")),
            None => table.error(problem),
        };
        if relays.len() > MAX_POOL {
            let count = relays.len();
            return Err(refuse(format!("{count} relays, spares included, are over {MAX_POOL}")));
        }
        let within = |group: &Group| {
            let members = group.relays.iter().filter(|&it| relays.iter().any(|r| r.name == *it));
            let group = Group { relays: members.cloned().collect(), ..group.clone() };
            (name.is_none() || !group.relays.is_empty()).then_some(group)
        };
        let previous = |value| self.previous(value, name.as_ref(), &relays);
        Ok(Shard {
            quorum: quorum(&relays).map_err(refuse)?,
            previous: table.get("previous").map(previous).transpose()?,
            groups: self.groups.iter().filter_map(within).collect(),
            origin: common.origin.to_owned(),
            tolerate: common.tolerate,
            warnings: common.warnings.to_vec(),
            name,
            relays,
            relay_lines,
        })
    }

    /// The route set that a rotation replaced, and its deadline.
    fn previous(
        &self,
        value: Value<'_>,
        set: Option<&Name>,
        relays: &[Relay],
    ) -> Result<PreviousSet, TopologyError> {
        let table = value.table(PREVIOUS)?;
        let listed = table.require("relays")?;
        let mut members = RelaySet::EMPTY;
        for member in listed.list()? {
            let name = self.member(member).map_err(|error| {
                error.noting("A relay in [previous] keeps its entry until `mirror topology rotate --finish`.")
            })?;
            let at = relays.iter().position(|it| it.name == *name && it.set.as_ref() == set);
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
}

/// The set that a value names.
fn set<'a>(value: Value<'_>, shards: &'a [Shard]) -> Result<&'a Shard, TopologyError> {
    let text = value.text()?;
    shards.iter().find(|shard| shard.name().is_some_and(|name| *name == text)).ok_or_else(|| {
        let hint = match nearest(text, shards.iter().filter_map(Shard::name).map(Name::as_str)) {
            Some(name) => format!("the nearest name is \"{name}\""),
            None => "the file has no [[set]]".to_owned(),
        };
        value.error(format!("unknown set {}; {hint}", quoted(text)))
    })
}

fn votes(relay: &Relay) -> bool {
    !relay.standby && !relay.retired
}

fn quorum(relays: &[Relay]) -> Result<Quorum, String> {
    let voters: RelaySet = (0..relays.len()).filter(|&at| votes(&relays[at])).collect();
    Quorum::new(voters).ok_or_else(|| match voters.len() {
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
