//! What shows only when relays are compared: whose clock is wrong, who blocks UDP, who is behind,
//! and whether the trouble is the agent's own.

use std::{collections::BTreeMap, time::Duration};

use mirrornet_common::{Printable, frame::Hello};
use mirrornet_transport::Via;

use crate::{
    probe::{Observation, machine::ClockOffset},
    report::{Cause, Finding, RelayReport, RelayRole, RelayState, format_duration},
};

/// Clocks further apart than this shorten or stretch a request's timeout enough to notice.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(2);

/// Adds to each relay's findings, and returns those about the agent. `observed` goes with `relays`.
pub(super) fn compare(
    relays: &mut [RelayReport],
    observed: &[Observation],
    revision: Option<u64>,
) -> Vec<Finding> {
    releases(relays, observed);
    let cut_off = cut_off(relays);
    let keys = keys(relays);
    let clocks = clocks(relays, observed);
    let udp = udp(relays, observed);
    let revisions = revisions(relays, observed, revision);
    [cut_off, keys, clocks, udp, revisions].into_iter().flatten().collect()
}

/// The right time is the one that most voting relays keep, and otherwise the agent's.
fn clocks(relays: &mut [RelayReport], observed: &[Observation]) -> Option<Finding> {
    let is_near = |clock: ClockOffset, millis: i64| {
        Duration::from_millis(clock.millis.abs_diff(millis)) <= CLOCK_TOLERANCE + clock.error
    };
    let clocks = relays.iter().zip(observed).filter(|(relay, _)| relay.role == RelayRole::Voting);
    let mut clocks: Vec<_> = clocks.filter_map(|(_, observed)| observed.clock()).collect();
    clocks.sort_by_key(|clock| clock.millis);
    let agreeing = |with: i64| clocks.iter().filter(|&&clock| is_near(clock, with)).count();
    let is_shared = |with: i64| agreeing(with) > 1 && agreeing(with) > clocks.len() / 2;
    let median = clocks.get(clocks.len() / 2).map(|clock| clock.millis);
    let theirs = median.filter(|&median| is_shared(median) && !is_shared(0));
    let is_known = theirs.is_some() || is_shared(0);

    for (relay, observed) in relays.iter_mut().zip(observed) {
        let Some(clock) = observed.clock() else { continue };
        let refusal = relay.findings.iter_mut().find(|finding| finding.cause == Cause::Clock);
        let reference = theirs.unwrap_or(0);
        let is_right = is_near(clock, reference);
        let gap = clock.millis.saturating_sub(reference);
        let advice = match (is_right, is_known) {
            (true, _) => SET_OWN_CLOCK,
            (false, true) => {
                "The other relays agree on the time: set its clock, and run NTP there."
            }
            (false, false) => "Too few relays agree to say which is right: run NTP on both.",
        };
        match refusal {
            Some(refusal) if is_right && theirs.is_some() => {
                refusal.cause = Cause::OwnClock;
                refusal.advice = advice.into();
            }
            Some(refusal) if !is_right => refusal.advice = advice.into(),
            None if !is_right => {
                let whose = if theirs.is_some() { "the other relays'" } else { "this machine's" };
                let text = format!("has a clock that is {} {whose}", describe_offset(gap));
                relay.findings.push(Finding::new(Cause::Clock, text, advice));
            }
            _ => {}
        }
    }
    let offset = describe_offset(theirs?.saturating_neg());
    let text = format!("this machine's clock is {offset} most relays'");
    Some(Finding::new(Cause::OwnClock, text, SET_OWN_CLOCK))
}

const SET_OWN_CLOCK: &str = "Set this machine's clock, and run NTP here.";

fn describe_offset(millis: i64) -> String {
    let gap = format_duration(Duration::from_millis(millis.unsigned_abs()));
    format!("{gap} {}", if millis > 0 { "ahead of" } else { "behind" })
}

fn udp(relays: &mut [RelayReport], observed: &[Observation]) -> Option<Finding> {
    let over = |via| observed.iter().filter(|it| it.is_via(via)).count();
    let tcp = over(Via::Tcp);
    let quic = over(Via::Quic);
    let is_ours = tcp > 1 && quic == 0;
    let advice = match (is_ours, quic) {
        (true, _) => {
            "Mail still flows. Let UDP out of this machine's network, to the relays' ports."
        }
        (false, 0) => "Mail still flows. Let UDP through to its port, here and there.",
        (false, _) => "Mail still flows. UDP reaches other relays, so open its port for UDP there.",
    };
    for (relay, observed) in relays.iter_mut().zip(observed) {
        if observed.is_via(Via::Tcp) {
            let text = "is reached over TCP only";
            relay.findings.push(Finding::new(Cause::UdpBlocked, text, advice));
        }
    }
    is_ours.then(|| Finding::new(Cause::UdpBlocked, "no relay is reached over UDP", advice))
}

fn revisions(
    relays: &mut [RelayReport],
    observed: &[Observation],
    ours: Option<u64>,
) -> Option<Finding> {
    let ours = ours.unwrap_or(0);
    let mut ahead = 0;
    let named = |revision| match revision {
        0 => "an unsigned topology".to_owned(),
        revision => format!("revision {revision}"),
    };
    let fetch = "Fetch the topology from its operator, or pin the operator's key with --pin.";
    for (relay, observed) in relays.iter_mut().zip(observed) {
        let theirs = observed.connection.as_ref().and_then(|connection| connection.revision);
        let Some(theirs) = theirs.filter(|&theirs| theirs != ours) else { continue };
        let text = format!("has {}, and this agent has {}", named(theirs), named(ours));
        ahead += usize::from(theirs > ours);
        relay.findings.push(match theirs < ours {
            true => {
                Finding::new(Cause::RevisionBehind, text, "Give it the file, and send it SIGHUP.")
            }
            false => Finding::new(Cause::RevisionAhead, text, fetch),
        });
    }
    let text =
        "most relays have a later topology than this agent, so this report may be out of date";
    (ahead > relays.len() / 2).then(|| Finding::new(Cause::RevisionAhead, text, fetch))
}

/// Marks each relay that is too old for this release's agents, or whose release is not the commonest.
/// NATS servers have releases of their own.
fn releases(relays: &mut [RelayReport], observed: &[Observation]) {
    let connection = |observed: &Observation| {
        observed.connection.clone().filter(|it| matches!(it.via, Via::Quic | Via::Tcp))
    };
    let mut counts = BTreeMap::<_, usize>::new();
    observed
        .iter()
        .filter_map(connection)
        .for_each(|it| *counts.entry(it.software).or_default() += 1);
    let Some((usual, _)) = counts.into_iter().max_by_key(|(_, count)| *count) else { return };
    for (relay, observed) in relays.iter_mut().zip(observed) {
        let Some(own) = connection(observed) else { continue };
        if own.capabilities & Hello::KEEPS_SHARES == 0 {
            let text = "runs an earlier release, which agents of this one count as failed";
            let advice = "Upgrade it before you upgrade any agent.";
            relay.findings.push(Finding::new(Cause::Version, text, advice));
        } else if own.software != usual {
            let own = quote_release(&own.software);
            let text = format!("runs {own}, and others run {}", quote_release(&usual));
            let advice = "They work together. Finish the upgrade, unless they are meant to differ.";
            relay.findings.push(Finding::new(Cause::Version, text, advice));
        }
    }
}

/// A relay's own text, on one line and no longer than a release's name need be.
fn quote_release(software: &str) -> String {
    format!("\"{}\"", Printable(&software.chars().take(40).collect::<String>()))
}

fn cut_off(relays: &[RelayReport]) -> Option<Finding> {
    let is_lost = |relay: &RelayReport| {
        let answered = [Cause::NotRunning, Cause::RelayKey, Cause::ShutDown, Cause::Protocol];
        matches!(relay.observed_state, RelayState::Down | RelayState::Silent)
            && !has(relay, &answered)
    };
    let advice = match relays.iter().all(|relay| has(relay, &[Cause::NameLookup])) {
        true => "No name can be looked up: check this machine's resolver and its network.",
        false => "Check this machine's network before the relays, and that they have been started.",
    };
    let text = "no relay answers, so this machine may be cut off";
    relays.iter().all(is_lost).then(|| Finding::new(Cause::CutOff, text, advice))
}

fn keys(relays: &[RelayReport]) -> Option<Finding> {
    let most = |cause| {
        let count = relays.iter().filter(|relay| has(relay, &[cause])).count();
        count > 1 && count > relays.len() / 2
    };
    let (cause, text) = [
        (Cause::AgentKey, "most relays do not list this agent's key"),
        (Cause::RelayKey, "most relays have other keys than this topology lists"),
    ]
    .into_iter()
    .find(|(cause, _)| most(*cause))?;
    let advice = "This agent's topology is probably not the one that the relays run on.";
    Some(Finding::new(cause, text, advice))
}

fn has(relay: &RelayReport, causes: &[Cause]) -> bool {
    relay.findings.iter().any(|finding| causes.contains(&finding.cause))
}
