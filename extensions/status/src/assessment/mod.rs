//! Puts what a check saw of each relay together into a report, with no I/O.

mod compare;
mod diagnosis;
pub(crate) mod liars;
pub(crate) mod missing;

use mirrornet_common::{Name, Timestamp};

use self::{compare::compare, diagnosis::diagnose, liars::KnownLiars};
use crate::{
    plan::{CheckPlan, PlannedRelay, PlannedSet},
    probe::Observation,
    report::{
        BacklogReport, Cause, DissentReport, Finding, RelayReport, RelayState, SetReport,
        StatusReport,
    },
};

const MISSING: &str = "lacks mail that waits at the other relays, and counts as failed for it";
const AWAIT_MAIL: &str = "It was emptied, restored, replaced or away. It counts again once that mail \
                          is read or has expired: run its receivers before you stop another relay.";

/// What one check learnt of each relay, in the plan's order.
pub(crate) struct CheckResults {
    pub at: Timestamp,
    pub observed: Vec<Observation>,
    pub lacks_mail: Vec<bool>,
    pub dissent: Vec<Option<DissentReport>>,
}

pub(crate) fn assess(
    plan: &CheckPlan,
    results: CheckResults,
    liars: &mut KnownLiars,
) -> StatusReport {
    let CheckResults { at, observed, lacks_mail, dissent } = results;
    let mut relays = Vec::new();
    for ((relay, observed), dissent) in plan.relays.iter().zip(&observed).zip(dissent) {
        let mut report = RelayReport { dissent, ..report_relay(relay, observed, plan) };
        liars.weigh_canary(at, relay.route.key, &mut report);
        relays.push(report);
    }
    let mut findings = compare(&mut relays, &observed, plan.revision);
    findings.extend(liars.weigh_dissent(&mut relays, plan));
    for (relay, lacks_mail) in relays.iter_mut().zip(lacks_mail) {
        if lacks_mail && relay.state.is_working() {
            relay.state = RelayState::Incomplete;
            relay.findings.insert(0, Finding::new(Cause::MissingMail, MISSING, AWAIT_MAIL));
        }
    }

    let sets: Vec<_> = plan.sets.iter().map(|set| report_set(set, plan, &relays)).collect();
    if sets.iter().any(|set| !set.safe) {
        let text = "the topology fails its shared-failure check";
        let advice = "`mirror topology check` says how to mend it.";
        findings.push(Finding::new(Cause::Unsafe, text, advice));
    }
    let current = sets.iter().filter(|set| !set.previous);
    let faults_left = current.map(|set| set.faults_left).min().flatten();
    StatusReport {
        version: 1,
        at,
        network: plan.network.clone(),
        agent: plan.agent.clone(),
        revision: plan.revision,
        healthy: faults_left.is_some(),
        faults_left,
        sets,
        relays,
        findings,
    }
}

fn report_relay(relay: &PlannedRelay, observed: &Observation, plan: &CheckPlan) -> RelayReport {
    let connection = observed.connection.as_ref();
    let (state, findings) = diagnose(relay, observed, plan);
    RelayReport {
        name: relay.route.name.clone(),
        address: relay.route.address.clone(),
        role: relay.role,
        state,
        observed_state: state,
        via: connection.map(|connection| connection.via.label()),
        round_trip_ms: observed.result.round_trip.map(|took| took.as_micros() as f64 / 1e3),
        software: connection.map(|connection| connection.software.clone()),
        clock_offset_ms: observed.clock().map(|clock| clock.millis),
        revision: connection.and_then(|connection| connection.revision).filter(|&it| it > 0),
        backlog: observed.result.backlog.as_ref().map(|it| BacklogReport {
            to_rounds: it.to.map(|stored| stored.rounds),
            to_bytes: it.to.map(|stored| stored.bytes),
            from_rounds: it.from.map(|stored| stored.rounds),
            from_bytes: it.from.map(|stored| stored.bytes),
            to_messages: it.messages.map(|(to, _)| to),
            from_messages: it.messages.map(|(_, from)| from),
            full_percent: it.full_percent,
        }),
        dissent: None,
        findings,
    }
}

fn report_set(set: &PlannedSet, plan: &CheckPlan, relays: &[RelayReport]) -> SetReport {
    let working = relays.iter().filter(|it| it.state.is_working() && set.relays.contains(&it.name));
    let working: Vec<_> = working.map(|relay| &relay.name).collect();
    let faults_left = working.len().checked_sub(set.quorum.majority());
    let breaking = plan.groups.iter().filter(|group| {
        let taken = working.iter().filter(|relay| group.relays.contains(relay)).count();
        faults_left.is_some_and(|left| taken > left)
    });
    SetReport {
        name: set.name.as_ref().map(Name::to_string),
        previous: set.is_previous,
        k: set.quorum.k(),
        majority: set.quorum.majority(),
        working: working.len(),
        healthy: faults_left.is_some(),
        faults_left,
        safe: set.is_safe,
        relays: set.relays.iter().map(Name::to_string).collect(),
        breaking_groups: breaking.map(|group| group.name.clone()).collect(),
    }
}

#[cfg(test)]
mod tests;
