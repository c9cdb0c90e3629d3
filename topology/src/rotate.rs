//! Choosing the standbys that take the places of retired relays, and writing the change down.

use std::cmp::Reverse;

use mirrornet_common::{Name, Quorum, RelayIndex, RelaySet, Timestamp};
use toml_edit::{Array, InlineTable, Item, Table, value};

use crate::{
    Draft, Relay, Report, Shard, Topology, TopologyError, draft,
    text::{count, list, nearest, quoted},
};

/// The most choices of standbys that are checked. Only many retirements at once come near it.
const MAX_CHOICES: usize = 2000;

/// A change of the route set.
#[derive(Clone, Debug)]
pub struct Rotation {
    /// The `[[set]]` that changes, if the file has any.
    pub set: Option<Name>,
    pub retired: Vec<Name>,
    pub promoted: Vec<Name>,
    /// The voting relays before it.
    pub previous: Vec<Name>,
    /// The check of the voting relays after it.
    pub report: Report,
}

impl Rotation {
    /// Replaces the relays in `retire` by standbys that share no group with any of them, and that
    /// `objection` has nothing against. Of those it picks the ones that do best in the check, which
    /// may still be unsafe.
    pub fn choose(
        topology: &Topology,
        retire: &[Name],
        objection: impl Fn(&Relay) -> Option<String>,
    ) -> Result<Self, TopologyError> {
        let shard = shard_of(topology, retire)?;
        let leaving: RelaySet =
            retire.iter().map(|name| voter(shard, name)).collect::<Result<_, _>>()?;
        let mut fit = Vec::new();
        let mut unfit = Vec::new();
        for (at, relay) in shard.relays.iter().enumerate().filter(|(_, relay)| relay.standby) {
            match unfitness(shard, at, leaving).or_else(|| objection(relay)) {
                Some(why) => unfit.push(format!("{} {why}", relay.name)),
                None => fit.push(at),
            }
        }
        let staying = shard.quorum.members() - leaving;
        let Some((joining, report)) = best(shard, staying, &fit, leaving.len()) else {
            let lack = format!(
                "retiring {} takes {}, and the topology has {}",
                list(shard.names(leaving)),
                count(leaving.len(), "fit standby"),
                fit.len()
            );
            let advice = "add a [[relay]] with `standby = true`, an address and a key";
            let problem = [lack].into_iter().chain(unfit).chain([advice.to_owned()]);
            return Err(TopologyError::new(&shard.origin, problem.collect::<Vec<_>>().join("; ")));
        };
        Ok(Self::of(shard, leaving, joining, report))
    }

    /// Takes the relays in `retire` out of their set, and puts none in their place.
    pub fn shrink(topology: &Topology, retire: &[Name]) -> Result<Self, TopologyError> {
        let shard = shard_of(topology, retire)?;
        let leaving: RelaySet =
            retire.iter().map(|name| voter(shard, name)).collect::<Result<_, _>>()?;
        let staying = shard.quorum.members() - leaving;
        let quorum = Quorum::new(staying).ok_or_else(|| {
            let left = count(staying.len(), "relay");
            topology.error(format!("that would leave {left} to vote, and the number must be odd"))
        })?;
        Ok(Self::of(shard, leaving, RelaySet::EMPTY, shard.assess(quorum)))
    }

    fn of(shard: &Shard, leaving: RelaySet, joining: RelaySet, report: Report) -> Self {
        let names = |set: RelaySet| set.iter().map(|at| shard.relays[at].name.clone()).collect();
        Self {
            set: shard.name.clone(),
            retired: names(leaving),
            promoted: names(joining),
            previous: names(shard.quorum.members()),
            report,
        }
    }

    /// Makes the change in a draft of the topology. The set that it replaces counts `until` then,
    /// or else not at all.
    pub fn write(&self, draft: &mut Draft, until: Option<Timestamp>) -> Result<(), TopologyError> {
        for name in &self.retired {
            let entry = draft.entry("relay", name)?;
            entry.remove("standby");
            draft::set(entry, "retired", true);
        }
        for name in &self.promoted {
            draft.entry("relay", name)?.remove("standby");
            let is_spare = |relay: &Relay| relay.name == *name && relay.set.is_none();
            if let Some(set) = &self.set
                && draft.topology().relays.iter().any(is_spare)
            {
                draft.join_set(name, set)?;
            }
        }
        let Some(until) = until else { return forget_previous(draft, self.set.as_ref()) };
        let previous = match &self.set {
            Some(set) => {
                draft.entry("set", set)?.entry("previous").or_insert(value(InlineTable::new()))
            }
            None => draft.document().entry("previous").or_insert(Item::Table(Table::new())),
        };
        let previous = previous.as_table_like_mut().expect("[previous] is a table");
        draft::set(previous, "relays", self.previous.iter().map(Name::as_str).collect::<Array>());
        draft::set(previous, "until", draft::moment(until));
        Ok(())
    }
}

/// Takes the previous route set of `set` out of a draft, or that of a file with no sets.
pub fn forget_previous(draft: &mut Draft, set: Option<&Name>) -> Result<(), TopologyError> {
    match set {
        Some(set) => draft.entry("set", set)?.remove("previous"),
        None => draft.document().remove("previous"),
    };
    Ok(())
}

/// The one set that relays which are to be retired are in.
fn shard_of<'a>(topology: &'a Topology, retire: &[Name]) -> Result<&'a Shard, TopologyError> {
    let mut sets = Vec::new();
    for name in retire {
        let relay = topology.relays.iter().find(|relay| relay.name == *name).ok_or_else(|| {
            let names = topology.relays.iter().map(|relay| relay.name.as_str());
            let meant = nearest(name.as_str(), names).unwrap_or_default();
            topology.error(format!("there is no relay named {name}; the nearest name is {meant}"))
        })?;
        sets.extend(relay.set.as_ref().filter(|set| !sets.contains(set)));
    }
    match sets[..] {
        [] => Ok(&topology.shards[0]),
        [set] => topology.shard(Some(set)),
        _ => {
            Err(topology
                .error(format!("those relays are in {}: rotate one set at a time", list(sets))))
        }
    }
}

/// The place of a relay that is to be retired.
fn voter(shard: &Shard, name: &Name) -> Result<RelayIndex, TopologyError> {
    let problem = match shard.relays.iter().position(|relay| relay.name == *name) {
        Some(at) if shard.quorum.members().contains(at) => return Ok(at),
        Some(at) if shard.relays[at].retired => format!("{name} is retired already"),
        _ => format!("{name} is a standby, so it has no place to give up"),
    };
    Err(TopologyError::new(&shard.origin, problem))
}

/// Why a standby cannot take the place of those `leaving`, in words that follow its name.
fn unfitness(shard: &Shard, standby: RelayIndex, leaving: RelaySet) -> Option<String> {
    let relay = &shard.relays[standby];
    if relay.address.is_empty() || relay.key.is_none() {
        return Some("lacks an address or a key".to_owned());
    }
    // Whatever took the retired relay may hold its whole group.
    let mut groups = shard.groups.iter().zip(shard.group_sets());
    let (group, members) = groups
        .find(|(_, members)| members.contains(standby) && !(*members & leaving).is_empty())?;
    let fellows = list(shard.names(members & leaving));
    Some(format!("shares the group {} with {fellows}", quoted(&group.name)))
}

/// The `need` of `fit` that do best beside `staying`. Of equals, the first in the file wins.
fn best(
    shard: &Shard,
    staying: RelaySet,
    fit: &[RelayIndex],
    need: usize,
) -> Option<(RelaySet, Report)> {
    let mut choices = Vec::new();
    gather(fit, need, RelaySet::EMPTY, &mut choices);
    let reports = choices
        .into_iter()
        .filter_map(|joining| Some((joining, shard.assess(Quorum::new(staying | joining)?))));
    reports.min_by_key(|(_, r)| (!r.safe, Reverse(r.groups_to_break), r.worst_case))
}

/// Adds each way of extending `chosen` by `need` of `rest`, up to the limit.
fn gather(rest: &[RelayIndex], need: usize, chosen: RelaySet, choices: &mut Vec<RelaySet>) {
    match rest.split_first() {
        _ if choices.len() == MAX_CHOICES || rest.len() < need => {}
        Some((&next, rest)) if need > 0 => {
            gather(rest, need - 1, chosen | RelaySet::only(next), choices);
            gather(rest, need, chosen, choices);
        }
        _ => choices.push(chosen),
    }
}
