//! Choosing the standbys that take the places of retired relays, and writing the change down.

use std::cmp::Reverse;

use mirrornet_common::{Name, Quorum, RelayIndex, RelaySet, Timestamp};
use toml_edit::{Array, Item, Table};

use crate::{
    Draft, Relay, Report, Topology, TopologyError, draft,
    text::{count, list, nearest, quoted},
};

/// The most choices of standbys that are checked. Only many retirements at once come near it.
const MAX_CHOICES: usize = 2000;

/// A change of the route set.
#[derive(Clone, Debug)]
pub struct Rotation {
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
        let leaving: RelaySet =
            retire.iter().map(|name| voter(topology, name)).collect::<Result<_, _>>()?;
        let (mut fit, mut unfit) = (Vec::new(), Vec::new());
        for (at, relay) in topology.relays.iter().enumerate().filter(|(_, relay)| relay.standby) {
            match unfitness(topology, at, leaving).or_else(|| objection(relay)) {
                Some(why) => unfit.push(format!("{} {why}", relay.name)),
                None => fit.push(at),
            }
        }
        let staying = topology.quorum.members() - leaving;
        let Some((joining, report)) = best(topology, staying, &fit, leaving.len()) else {
            let lack = format!(
                "retiring {} takes {}, and the topology has {}",
                list(topology.names(leaving)),
                count(leaving.len(), "fit standby"),
                fit.len()
            );
            let advice = "add a [[relay]] with `standby = true`, an address and a key";
            let problem = [lack].into_iter().chain(unfit).chain([advice.to_owned()]);
            return Err(TopologyError::new(
                &topology.origin,
                problem.collect::<Vec<_>>().join("; "),
            ));
        };
        let names = |set: RelaySet| set.iter().map(|at| topology.relays[at].name.clone()).collect();
        Ok(Self {
            retired: names(leaving),
            promoted: names(joining),
            previous: names(topology.quorum.members()),
            report,
        })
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
        }
        let Some(until) = until else {
            forget_previous(draft);
            return Ok(());
        };
        let previous = draft.document().entry("previous").or_insert(Item::Table(Table::new()));
        let previous = previous.as_table_like_mut().expect("[previous] is a table");
        draft::set(previous, "relays", self.previous.iter().map(Name::as_str).collect::<Array>());
        draft::set(previous, "until", draft::moment(until));
        Ok(())
    }
}

/// Takes the previous route set out of a draft.
pub fn forget_previous(draft: &mut Draft) {
    draft.document().remove("previous");
}

/// When a topology's previous route set stops counting, if it has one.
pub fn deadline(topology: &Topology) -> Option<Timestamp> {
    topology.previous.map(|previous| previous.until)
}

/// The place of a relay that is to be retired.
fn voter(topology: &Topology, name: &Name) -> Result<RelayIndex, TopologyError> {
    let problem = match topology.relays.iter().position(|relay| relay.name == *name) {
        Some(at) if topology.quorum.members().contains(at) => return Ok(at),
        Some(at) if topology.relays[at].retired => format!("{name} is retired already"),
        Some(_) => format!("{name} is a standby, so it has no place to give up"),
        None => {
            let names = topology.relays.iter().map(|relay| relay.name.as_str());
            let meant = nearest(name.as_str(), names).unwrap_or_default();
            format!("there is no relay named {name}; the nearest name is {meant}")
        }
    };
    Err(TopologyError::new(&topology.origin, problem))
}

/// Why a standby cannot take the place of those `leaving`, in words that follow its name.
fn unfitness(topology: &Topology, standby: RelayIndex, leaving: RelaySet) -> Option<String> {
    let relay = &topology.relays[standby];
    if relay.address.is_empty() || relay.key.is_none() {
        return Some("lacks an address or a key".to_owned());
    }
    // Whatever took the retired relay may hold its whole group.
    let mut groups = topology.groups.iter().zip(topology.group_sets());
    let (group, members) = groups
        .find(|(_, members)| members.contains(standby) && !(*members & leaving).is_empty())?;
    let fellows = list(topology.names(members & leaving));
    Some(format!("shares the group {} with {fellows}", quoted(&group.name)))
}

/// The `need` of `fit` that do best beside `staying`. Of equals, the first in the file wins.
fn best(
    topology: &Topology,
    staying: RelaySet,
    fit: &[RelayIndex],
    need: usize,
) -> Option<(RelaySet, Report)> {
    let mut choices = Vec::new();
    gather(fit, need, RelaySet::EMPTY, &mut choices);
    let reports = choices
        .into_iter()
        .filter_map(|joining| Some((joining, topology.assess(Quorum::new(staying | joining)?))));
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
