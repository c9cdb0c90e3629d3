//! Turns pairs of relays that fail together into failure groups that the topology could declare.

use std::collections::BTreeSet;

use mirrornet_common::{Name, Timestamp};
use mirrornet_topology::Topology;
use serde::Serialize;

use super::{
    coincidence::{Coincidences, MIN_TOGETHER},
    timeline::RelayTimeline,
};

/// How many of a group's outages are given by their time.
const LISTED: usize = 5;

/// Relays that fail together, though the topology declares no failure group for them.
#[derive(Clone, Debug, Serialize)]
pub struct HiddenGroup {
    /// A name that no declared group has.
    pub name: String,
    /// The names of its relays.
    pub relays: Vec<String>,
    /// When the latest of the outages that they all shared began, in RFC 3339.
    pub latest: Vec<String>,
    /// Whether the topology passes its check with this group declared.
    pub safe: bool,
}

/// Relays by their place in the audit's list, and when their shared outages began.
pub(super) struct SharedOutages {
    members: BTreeSet<usize>,
    times: Vec<u64>,
}

/// A pair, with every relay that took part in most of its shared outages. Three pairs that each
/// fail for a reason of their own are not made into one group of three.
pub(super) fn extend_pair(
    relays: &[(&Name, &RelayTimeline)],
    pair: [usize; 2],
    shared: &Coincidences,
) -> SharedOutages {
    let falls_near = |relay: usize, at: u64| {
        let outages = &relays[relay].1.outages;
        let next = outages.partition_point(|outage| outage.start + shared.window < at);
        outages.get(next).is_some_and(|outage| outage.start <= at + shared.window)
    };
    let takes_part = |&relay: &usize| {
        let times = shared.together.iter().filter(|&&at| falls_near(relay, at)).count();
        times >= MIN_TOGETHER && 2 * times > shared.together.len()
    };
    let members: BTreeSet<_> = (0..relays.len()).filter(takes_part).chain(pair).collect();
    let of_all = |at: &u64| members.iter().all(|&relay| falls_near(relay, *at));
    let times = shared.together.iter().copied().filter(of_all).collect();
    SharedOutages { members, times }
}

/// Names the groups that no other contains, and checks the topology with each and with all.
pub(super) fn name_groups(
    topology: &Topology,
    relays: &[(&Name, &RelayTimeline)],
    mut found: Vec<SharedOutages>,
) -> (Vec<HiddenGroup>, bool) {
    found.sort_by_key(|it| std::cmp::Reverse((it.members.len(), it.times.len())));
    let is_free = |name: &String| {
        let groups = topology.groups().iter().map(|group| group.name.as_str());
        let relays = topology.relays().iter().map(|relay| relay.name.as_str());
        !groups.chain(relays).any(|taken| taken.eq_ignore_ascii_case(name))
    };
    let mut names = (1..).map(|number| format!("hidden-{number}")).filter(is_free);
    let mut groups = Vec::new();
    let mut with_all = topology.clone();
    for (at, SharedOutages { members, times }) in found.iter().enumerate() {
        if found[..at].iter().any(|larger| members.is_subset(&larger.members)) {
            continue;
        }
        let name = names.next().expect("the numbers do not run out");
        let members: Vec<Name> = members.iter().map(|&relay| relays[relay].0.clone()).collect();
        with_all = with_all.with_group(&name, &members);
        let latest = &times[times.len().saturating_sub(LISTED)..];
        groups.push(HiddenGroup {
            safe: topology.with_group(&name, &members).check().safe,
            relays: members.iter().map(Name::to_string).collect(),
            latest: latest.iter().map(|&at| Timestamp(at).to_string()).collect(),
            name,
        });
    }
    (groups, with_all.check().safe)
}
