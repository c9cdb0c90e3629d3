//! Works out one relay's state from what was seen of it, with the likely cause and what to do.

use std::time::Duration;

use mirrornet_common::{
    AddressExt, Limits, Name,
    frame::{
        Code, Reason,
        backlog::{self, Mailbox},
    },
};
use mirrornet_transport::{self as transport, LinkState, Outage, Via};

use crate::{
    plan::{CheckPlan, PlannedRelay},
    probe::Observation,
    report::{Cause, Finding, RelayState, format_duration},
};

/// A relay refuses an agent once its fullness and the agent's own part of that make 100%.
const NEARLY_FULL: u128 = 80;

const NO_ANSWER: &str = "Check that it runs, that its address in the topology is right, and that \
                         firewalls pass its port.";
const CLOCK: &str = "Compare its clock with this machine's, and run NTP on both.";
const DISK: &str = "Free space on its disk, or look at its log.";
const NATS_ADVICE: &str =
    "Look at its nodes' logs, and run `mirror nats setup` after adding agents.";
const FULL: &str = "Run the receivers that its mail waits for, or raise the topology's limits.";
const OTHER_TOPOLOGY: &str = "It runs on another topology than this agent: give both the same one.";
const NOT_HOME: &str = "One of the two topologies is from before a `move-agent`. Give the later \
                        file to whichever lacks it, and send that SIGHUP.";

/// A relay's state by this observation alone. The finding that explains the state comes first.
pub(super) fn diagnose(
    relay: &PlannedRelay,
    observed: &Observation,
    plan: &CheckPlan,
) -> (RelayState, Vec<Finding>) {
    let timeout = format_duration(plan.options.timeout);
    let trouble = lie(&relay.route.name, observed, &timeout)
        .or_else(|| link_failure(&observed.link, &timeout))
        .or_else(|| refusal(relay, observed).map(|finding| (RelayState::Refusing, finding)))
        .or_else(|| delay(observed, plan.options.slow, &timeout));
    let (state, finding) = trouble.unzip();
    let state = state.unwrap_or(RelayState::Healthy);
    let backlog = observed.result.backlog.as_ref().filter(|_| state.is_working());
    let filling = backlog.and_then(|backlog| nearly_full(backlog, &plan.limits));
    let full = backlog.and_then(|backlog| backlog.full_mailbox.as_ref()).map(full_mailbox);
    (state, finding.into_iter().chain(filling).chain(full).collect())
}

pub(super) fn advice_to_retire(relay: &Name) -> String {
    format!("Treat it as compromised: `mirror topology rotate --retire {relay}` replaces it.")
}

fn lie(relay: &Name, observed: &Observation, timeout: &str) -> Option<(RelayState, Finding)> {
    let result = &observed.result;
    let suspicion = result.withheld.or(result.claims_second_consumer.then_some(Cause::Invented));
    // A NATS cluster stores and delivers by separate paths, and one can stall without the other.
    let cause = result.lie.or(suspicion.filter(|_| !observed.is_via(Via::Nats)))?;
    let text = match cause {
        Cause::Altered => "gave back something other than the canary it was sent".into(),
        Cause::FalseReceipt => "passed on a receipt that this agent had not given".into(),
        Cause::NotForwarded => format!(
            "said that it had stored the canary, and did not forward it in {timeout} though it \
             went on answering"
        ),
        Cause::Withheld => format!(
            "voted for the canary, and did not give its body in {timeout} though it went on \
             answering"
        ),
        _ if result.lie.is_some() => "voted for a round that nobody sent".into(),
        _ => "reported a consumer that does not exist".into(),
    };
    Some((RelayState::Lying, Finding::new(cause, text, advice_to_retire(relay))))
}

fn link_failure(link: &LinkState, timeout: &str) -> Option<(RelayState, Finding)> {
    match link {
        LinkState::Up => None,
        LinkState::Connecting => {
            let text = format!("did not answer in {timeout}");
            Some((RelayState::Down, Finding::new(Cause::NoAnswer, text, NO_ANSWER)))
        }
        LinkState::Down(outage) => {
            let state =
                if outage.refusal.is_some() { RelayState::Refusing } else { RelayState::Down };
            let (cause, advice) = explain_outage(outage);
            Some((state, Finding::new(cause, outage.text.as_str(), advice)))
        }
    }
}

/// Why a connected relay takes no mail, if it refused the canary or says so itself.
fn refusal(relay: &PlannedRelay, observed: &Observation) -> Option<Finding> {
    if let Some(reason) = &observed.result.refusal {
        let (cause, advice) = if observed.is_via(Via::Nats) && reason.code == Code::DISK {
            (Cause::Refused, NATS_ADVICE)
        } else {
            explain_refusal(reason)
        };
        return Some(Finding::new(cause, format!("refused the canary: {reason}"), advice));
    }
    if observed.result.refused_subscription {
        let advice = "It has more inboxes open than its limits allow: look at its log.";
        return Some(Finding::new(Cause::Refused, "refused to open the canary's inbox", advice));
    }
    let claims = observed.result.backlog.as_ref()?;
    if claims.not_home && relay.is_home {
        // A relay of any set takes a canary, so only its word shows this.
        let text = "says that it is not in this agent's home set, so it refuses mail for it";
        Some(Finding::new(Cause::NotHome, text, NOT_HOME))
    } else if claims.failing_disk {
        Some(Finding::new(Cause::Disk, "says that a write to its disk has just failed", DISK))
    } else if claims.no_room {
        let text = "says that this agent has used up its share of the disk";
        Some(Finding::new(Cause::Full, text, FULL))
    } else {
        None
    }
}

/// Whether the canary came back late, or not at all.
fn delay(observed: &Observation, slow: Duration, timeout: &str) -> Option<(RelayState, Finding)> {
    if let Some(took) = observed.result.round_trip {
        let text = format!("took {} to give the canary back", format_duration(took));
        let advice = "It still votes. Look at its load and the path to it, or raise --slow.";
        return (took > slow).then(|| (RelayState::Slow, Finding::new(Cause::Slow, text, advice)));
    }
    let text = if observed.result.stored {
        format!("took the canary, and had not given it back after {timeout}")
    } else {
        format!("is connected, and did not answer the canary in {timeout}")
    };
    let advice = "Silence is no proof against it: it may be overloaded or stopping, or the path \
                  may have just failed.";
    Some((RelayState::Silent, Finding::new(Cause::Stalled, text, advice)))
}

fn explain_outage(outage: &Outage) -> (Cause, &'static str) {
    use transport::Cause as Why;
    match outage.cause {
        Why::Lookup => {
            (Cause::NameLookup, "Check the name in the topology, and this machine's resolver.")
        }
        Why::Unreachable => (Cause::NoAnswer, NO_ANSWER),
        Why::PortClosed => {
            (Cause::NotRunning, "Its machine answers and nothing listens there: start the relay.")
        }
        Why::WrongKey => (
            Cause::RelayKey,
            "It was started with another key, or something else has its address, or this \
             topology is out of date. Take a new key only from its operator.",
        ),
        Why::Unlisted => (
            Cause::AgentKey,
            "Its topology does not list this agent's key: give it the one that does, and reload it.",
        ),
        Why::Clock { .. } => (Cause::Clock, CLOCK),
        Why::Version => (Cause::Version, "Upgrade whichever of the two is older."),
        Why::Network => (
            Cause::Network,
            "It serves another network: check its address, and `network` in both topologies.",
        ),
        Why::Expired => (Cause::TopologyExpired, "`mirror topology sign` makes the next revision."),
        Why::Card => (
            Cause::Card,
            "Present what the agent's card lists, with --card-version and --card-artifact, or \
             renew it with `mirror topology card`.",
        ),
        Why::Full => (
            Cause::Connections,
            "Close some connections, or raise `connections` or `agent_connections` in [limits].",
        ),
        Why::Shutdown => (Cause::ShutDown, "Start it again, unless it is being restarted."),
        Why::Protocol => (
            Cause::Protocol,
            "It is broken or compromised. Compare its release with the others', and read its log.",
        ),
        _ if outage.refusal.is_some() => (Cause::Refused, "Look at its log."),
        Why::Lost => (Cause::Lost, "It may have crashed, or the path may have failed."),
        _ => (Cause::Other, "Look at its log."),
    }
}

fn explain_refusal(reason: &Reason) -> (Cause, &'static str) {
    match reason.code {
        Code::MAILBOX_FULL | Code::RELAY_FULL | Code::RATE => (Cause::Full, FULL),
        Code::DISK => (Cause::Disk, DISK),
        Code::CLOCK | Code::EXPIRY => (Cause::Clock, CLOCK),
        Code::PROTECTION | Code::NOT_ALLOWED | Code::UNKNOWN_AGENT => {
            (Cause::Refused, OTHER_TOPOLOGY)
        }
        _ => (Cause::Refused, "Look at its log. A refusal cannot be checked, and may be false."),
    }
}

fn nearly_full(backlog: &backlog::Backlog, limits: &Limits) -> Option<Finding> {
    let full = backlog.full_percent?;
    let own = backlog.from.unwrap_or_default();
    let percent = |held: u64, limit: u64| u128::from(held) * 100 / u128::from(limit.max(1));
    let own = percent(own.rounds, limits.relay_rounds).max(percent(own.bytes, limits.relay_bytes));
    let text = format!("says that it is {full}% full, and will soon refuse this agent's mail");
    (u128::from(full) + own.min(full.into()) >= NEARLY_FULL)
        .then(|| Finding::new(Cause::Full, text, FULL))
}

fn full_mailbox(Mailbox { from, to }: &Mailbox) -> Finding {
    let text = format!("says that the mailbox from {from} to {to} is full");
    let advice = match *from == to.agent && to.is_dead_letters() {
        true => "Retry or discard some dead letters with `mirror dead`.",
        false => FULL,
    };
    Finding::new(Cause::Full, text, advice)
}
