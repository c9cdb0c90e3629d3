//! Looks in watchers' histories for relays that fail together and share no declared group.

mod coincidence;
mod time_set;
mod timeline;

use std::collections::BTreeSet;

use mirrornet_common::{Name, Timestamp};
use mirrornet_topology::Topology;
use serde::Serialize;

use self::{
    coincidence::{Coincidences, MIN_TOGETHER, SCALES},
    time_set::length,
    timeline::{RelayTimeline, Timeline},
};
use crate::history::Period;

/// The most often that one audit of independent relays may flag any of them.
pub const FALSE_ALARMS: f64 = 0.01;
/// The outages that each of two relays must have had before finding nothing means anything.
pub const ENOUGH_OUTAGES: usize = 5;

/// How many of a group's outages are given by their time.
const MAX_LISTED_OUTAGES: usize = 5;

/// What an audit found. It serializes as the object that `--json` prints.
#[derive(Clone, Debug, Serialize)]
pub struct Audit {
    /// The version of this object's layout.
    pub version: u32,
    /// The worst of the pairs' verdicts.
    pub verdict: AuditVerdict,
    /// How many runs of a watcher the histories come from.
    pub watchers: usize,
    /// For how long any of them watched.
    pub watched_seconds: u64,
    /// The part of that in which no watcher could tell the relays' outages from its own.
    pub cut_off_seconds: u64,
    /// The longest time between two checks.
    pub step_ms: u64,
    /// Lines that were left out, because their checks were further apart than that.
    pub coarse_lines: u64,
    /// Each relay that is not retired.
    pub relays: Vec<RelayAudit>,
    /// The pairs of one route set that share no declared group.
    pub pairs: Vec<PairAudit>,
    /// The failure groups that the outages point to.
    pub groups: Vec<HiddenGroup>,
    /// Whether the topology passes its check with all of `groups` declared.
    pub safe: bool,
}

/// What the histories say of a pair of relays, or of all pairs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum AuditVerdict {
    /// They share far more outages than chance allows.
    FailTogether,
    /// The data shows no shared failure, which is no proof of independence.
    NothingFound,
    /// There are too few outages, or too many in doubt, to say either.
    TooLittleData,
}

/// What the histories hold on one relay.
#[derive(Clone, Debug, Serialize)]
pub struct RelayAudit {
    /// Its name in the topology.
    pub name: String,
    /// For how long its state is known.
    pub watched_seconds: u64,
    /// How many of its outages were seen to begin.
    pub outages: usize,
    /// For how long it was out in all.
    pub out_seconds: u64,
}

/// How the outages of two relays compare.
#[derive(Clone, Debug, Serialize)]
pub struct PairAudit {
    /// Their names in the topology.
    pub relays: [String; 2],
    /// Whether they fail together.
    pub verdict: AuditVerdict,
    /// How many outages each had while both were watched.
    pub outages: [usize; 2],
    /// How many outages they shared.
    pub together: usize,
    /// Further shared outages, which could as well have been a watcher's own. One is enough to keep
    /// the pair from being cleared.
    pub in_doubt: usize,
    /// How many they would share by chance.
    pub expected: f64,
    /// The chance of as many together if they are independent, times the number of tests that were made.
    pub p_value: f64,
}

/// Audits the topology's relays, retired ones aside. The periods must be of its network.
pub fn audit(topology: &Topology, periods: &[Period]) -> Audit {
    let timeline = Timeline::of(periods);
    let unwatched = RelayTimeline::default();
    let entries: Vec<_> = topology.relays().iter().filter(|relay| !relay.retired).collect();
    let relays: Vec<(&Name, &RelayTimeline)> = entries
        .iter()
        .map(|relay| (&relay.name, timeline.relays.get(relay.name.as_str()).unwrap_or(&unwatched)))
        .collect();
    let share_a_group = |a: &Name, b: &Name| {
        topology.groups().iter().any(|group| group.relays.contains(a) && group.relays.contains(b))
    };
    // Relays of two route sets never vote together. A spare may join any.
    let can_meet = |a: usize, b: usize| {
        entries[a].set.as_ref().zip(entries[b].set.as_ref()).is_none_or(|(a, b)| a == b)
    };
    let undeclared: Vec<(usize, usize)> = (0..relays.len())
        .flat_map(|a| (a + 1..relays.len()).map(move |b| (a, b)))
        .filter(|&(a, b)| can_meet(a, b) && !share_a_group(relays[a].0, relays[b].0))
        .collect();

    // Bonferroni's correction, which holds however the tests depend on each other.
    let tests = (undeclared.len() * SCALES.len()) as f64;
    let mut pairs = Vec::new();
    let mut found = Vec::new();
    for (a, b) in undeclared {
        let pair = Coincidences::of(relays[a].1, relays[b].1, timeline.step);
        let p_value = (pair.chance * tests).min(1.0);
        let has_enough = pair.outages.iter().all(|&outages| outages >= ENOUGH_OUTAGES)
            && pair.least_chance * tests <= FALSE_ALARMS;
        let in_doubt = relays[a].1.doubts_with(relays[b].1, timeline.step);
        let is_suspect = in_doubt > 0
            || pair.is_large_excess()
            || (pair.together.len() < MIN_TOGETHER && p_value <= FALSE_ALARMS);
        let verdict = if pair.is_large_excess() && p_value <= FALSE_ALARMS {
            found.push(extend_pair(&relays, [a, b], &pair));
            AuditVerdict::FailTogether
        } else if has_enough && !is_suspect {
            AuditVerdict::NothingFound
        } else {
            AuditVerdict::TooLittleData
        };
        pairs.push(PairAudit {
            relays: [a, b].map(|relay| relays[relay].0.to_string()),
            verdict,
            outages: pair.outages,
            together: pair.together.len(),
            in_doubt,
            expected: pair.expected,
            p_value,
        });
    }
    let (groups, safe) = name_groups(topology, &relays, found);
    let any = |verdict| pairs.iter().any(|pair| pair.verdict == verdict);
    let verdict =
        [AuditVerdict::FailTogether, AuditVerdict::TooLittleData].into_iter().find(|&it| any(it));
    let watchers: BTreeSet<_> = periods.iter().map(|it| (&it.agent, &it.watcher)).collect();
    let record = |(name, relay): &(&Name, &RelayTimeline)| RelayAudit {
        name: name.to_string(),
        watched_seconds: length(&relay.known) / 1000,
        outages: relay.outages.len(),
        out_seconds: length(&relay.out) / 1000,
    };
    Audit {
        version: 1,
        verdict: verdict.unwrap_or(AuditVerdict::NothingFound),
        watchers: watchers.len(),
        watched_seconds: length(&timeline.watched) / 1000,
        cut_off_seconds: length(&timeline.cut_off) / 1000,
        step_ms: timeline.step,
        coarse_lines: timeline.too_coarse,
        relays: relays.iter().map(record).collect(),
        pairs,
        groups,
        safe,
    }
}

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
struct SharedOutages {
    members: BTreeSet<usize>,
    times: Vec<u64>,
}

/// A pair, with every relay that took part in most of its shared outages. Three pairs that each
/// fail for a reason of their own are not made into one group of three.
fn extend_pair(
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
fn name_groups(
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
        let latest = &times[times.len().saturating_sub(MAX_LISTED_OUTAGES)..];
        groups.push(HiddenGroup {
            safe: topology.with_group(&name, &members).check().safe,
            relays: members.iter().map(Name::to_string).collect(),
            latest: latest.iter().map(|&at| Timestamp(at).to_string()).collect(),
            name,
        });
    }
    (groups, with_all.check().safe)
}
