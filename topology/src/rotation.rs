//! Chooses the standbys that take the places of retired relays.

use std::cmp::Reverse;

use mirrornet_common::{Name, Quorum, RelayIndex, RelaySet};

use crate::{
    check::CheckReport,
    entries::{RelayEntry, SetEntry},
    error::TopologyError,
    topology::Topology,
    wording::{count, list, nearest, quoted},
};

/// The most choices of standbys that are checked. Only many retirements at once come near it.
const MAX_CHOICES: usize = 2000;

/// A change of one route set, which a draft's `rotate` writes to the file.
#[derive(Clone, Debug)]
pub struct Rotation {
    /// The `[[set]]` that changes, if the file has any.
    pub set: Option<Name>,
    /// The relays that stop voting.
    pub retired: Vec<Name>,
    /// The standbys that take their places.
    pub promoted: Vec<Name>,
    /// The voting relays before it.
    pub previous: Vec<Name>,
    /// The check of the voting relays after it.
    pub report: CheckReport,
}

impl Rotation {
    /// Replaces the relays in `retire` by standbys that share no group with any of them, and that
    /// `objection` has nothing against. Of those it picks the ones that do best in the check, which
    /// may still be unsafe.
    pub fn choose(
        topology: &Topology,
        retire: &[Name],
        objection: impl Fn(&RelayEntry) -> Option<String>,
    ) -> Result<Self, TopologyError> {
        let (set, leaving) = voting_relays(topology, retire)?;
        let mut fit = Vec::new();
        let mut unfit = Vec::new();
        for (at, relay) in set.relays.iter().enumerate().filter(|(_, relay)| relay.standby) {
            match why_unfit(set, at, leaving).or_else(|| objection(relay)) {
                Some(why) => unfit.push(format!("{} {why}", relay.name)),
                None => fit.push(at),
            }
        }
        let staying = set.quorum.members() - leaving;
        let Some((joining, report)) = best(set, staying, &fit, leaving.len()) else {
            let lack = format!(
                "retiring {} takes {}, and the topology has {}",
                list(set.names(leaving)),
                count(leaving.len(), "fit standby"),
                fit.len()
            );
            let advice = "add a [[relay]] with `standby = true`, an address and a key";
            let problem = [lack].into_iter().chain(unfit).chain([advice.to_owned()]);
            return Err(topology.error(problem.collect::<Vec<_>>().join("; ")));
        };
        Ok(Self::new(topology, set, leaving, joining, report))
    }

    /// Takes the relays in `retire` out of their set, and puts none in their place.
    pub fn shrink(topology: &Topology, retire: &[Name]) -> Result<Self, TopologyError> {
        let (set, leaving) = voting_relays(topology, retire)?;
        let staying = set.quorum.members() - leaving;
        let quorum = Quorum::new(staying).ok_or_else(|| {
            let left = count(staying.len(), "relay");
            topology.error(format!("that would leave {left} to vote, and the number must be odd"))
        })?;
        Ok(Self::new(topology, set, leaving, RelaySet::EMPTY, CheckReport::of_choice(set, quorum)))
    }

    fn new(
        topology: &Topology,
        set: &SetEntry,
        leaving: RelaySet,
        joining: RelaySet,
        report: CheckReport,
    ) -> Self {
        let names =
            |relays: RelaySet| relays.iter().map(|at| set.relays[at].name.clone()).collect();
        Self {
            set: set.name.clone(),
            retired: names(leaving),
            promoted: names(joining),
            previous: names(set.quorum.members()),
            report: CheckReport { warnings: topology.warnings().to_vec(), ..report },
        }
    }
}

/// The set that some relays vote in, and their places there.
fn voting_relays<'a>(
    topology: &'a Topology,
    names: &[Name],
) -> Result<(&'a SetEntry, RelaySet), TopologyError> {
    let set = set_of(topology, names)?;
    let place = |name: &Name| {
        let problem = match set.relays.iter().position(|relay| relay.name == *name) {
            Some(at) if set.quorum.members().contains(at) => return Ok(at),
            Some(at) if set.relays[at].retired => format!("{name} is retired already"),
            _ => format!("{name} is a standby, so it has no place to give up"),
        };
        Err(topology.error(problem))
    };
    Ok((set, names.iter().map(place).collect::<Result<_, _>>()?))
}

/// The one set that relays which are to be retired are in.
fn set_of<'a>(topology: &'a Topology, retire: &[Name]) -> Result<&'a SetEntry, TopologyError> {
    let mut sets = Vec::new();
    for name in retire {
        let Some(relay) = topology.relays().iter().find(|relay| relay.name == *name) else {
            let names = topology.relays().iter().map(|relay| relay.name.as_str());
            let meant = nearest(name.as_str(), names).unwrap_or_default();
            let problem = format!("there is no relay named {name}; the nearest name is {meant}");
            return Err(topology.error(problem));
        };
        sets.extend(relay.set.as_ref().filter(|set| !sets.contains(set)));
    }
    match sets[..] {
        [] => Ok(&topology.sets()[0]),
        [set] => topology.set(Some(set)),
        _ => {
            let problem = format!("those relays are in {}: rotate one set at a time", list(sets));
            Err(topology.error(problem))
        }
    }
}

/// Why a standby cannot take the place of those `leaving`, in words that follow its name.
fn why_unfit(set: &SetEntry, standby: RelayIndex, leaving: RelaySet) -> Option<String> {
    let relay = &set.relays[standby];
    if relay.address.is_empty() || relay.key.is_none() {
        return Some("lacks an address or a key".to_owned());
    }
    // Whatever took the retired relay may hold its whole group.
    let mut groups = set.groups.iter().zip(set.group_members());
    let (group, members) = groups
        .find(|(_, members)| members.contains(standby) && !(*members & leaving).is_empty())?;
    let shared = list(set.names(members & leaving));
    Some(format!("shares the group {} with {shared}", quoted(&group.name)))
}

/// The `need` of `fit` that do best beside `staying`. Of equals, the first in the file wins.
fn best(
    set: &SetEntry,
    staying: RelaySet,
    fit: &[RelayIndex],
    need: usize,
) -> Option<(RelaySet, CheckReport)> {
    let mut choices = Vec::new();
    gather(fit, need, RelaySet::EMPTY, &mut choices);
    let reports = choices.into_iter().filter_map(|joining| {
        Some((joining, CheckReport::of_choice(set, Quorum::new(staying | joining)?)))
    });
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
