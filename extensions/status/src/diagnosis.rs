//! From what was seen of one relay to its state, the likely cause, and what to do.

use std::time::Duration;

use mirrornet_common::{
    AddressExt, Limits, Printable,
    frame::{
        Code, Reason,
        backlog::{self, Histogram, Mailbox},
    },
};
use mirrornet_transport::{self as transport, Contact, LinkState, Outage, Via};

use crate::{
    Cause, Finding, State,
    probe::{Offset, Seen},
    roster::Member,
};

/// A relay refuses an agent once its fullness and the agent's own part of that make 100%.
const NEARLY_FULL: u128 = 80;

/// All that a check saw of one relay.
#[derive(Clone, Debug)]
pub(crate) struct Observation {
    pub link: LinkState,
    pub contact: Option<Contact>,
    pub seen: Seen,
}

/// What a relay is held to.
pub(crate) struct Terms<'a> {
    pub slow: Duration,
    pub timeout: Duration,
    pub limits: &'a Limits,
}

impl Observation {
    /// The finding that explains the state comes first.
    pub fn diagnose(&self, member: &Member, terms: &Terms) -> (State, Vec<Finding>) {
        let (state, finding) = self.verdict(member, terms);
        let backlog = self.seen.backlog.as_ref().filter(|_| state.is_working());
        let filling = backlog.and_then(|backlog| nearly_full(backlog, terms.limits));
        let full = backlog.and_then(|backlog| backlog.full_mailbox.as_ref()).map(full_mailbox);
        (state, finding.into_iter().chain(filling).chain(full).collect())
    }

    /// What the relay says of when the mail on its disk was sent.
    pub fn histogram(&self) -> Option<&Histogram> {
        self.seen.backlog.as_ref()?.histogram.as_ref()
    }

    /// The latest reading of the relay's clock.
    pub fn clock(&self) -> Option<Offset> {
        let greeted = self.contact.as_ref().and_then(|contact| {
            Some(Offset { millis: contact.clock_offset_ms?, error: contact.round_trip / 2 })
        });
        let refused = match &self.link {
            LinkState::Down(Outage { cause: transport::Cause::Clock { offset_ms }, .. }) => {
                offset_ms.map(|millis| Offset { millis, error: Duration::ZERO })
            }
            _ => None,
        };
        // An answer that comes with no canary behind it may be a stale one.
        self.seen.clock.filter(|_| self.seen.round_trip.is_some()).or(greeted).or(refused)
    }

    fn verdict(&self, member: &Member, terms: &Terms) -> (State, Option<Finding>) {
        let seen = &self.seen;
        let waited = span(terms.timeout);
        // A broker stores and delivers by separate paths, and one can stall without the other.
        let is_broker = self.contact.as_ref().is_some_and(|contact| contact.via == Via::Broker);
        let company = (seen.claims_company && !is_broker).then_some(Cause::Invented);
        let found = |state, cause, text: &str, advice: &str| {
            (state, Some(Finding::new(cause, text, advice)))
        };
        if let Some(cause) = seen.lie.or(seen.kept.filter(|_| !is_broker)).or(company) {
            let text = match cause {
                Cause::Altered => "gave back something other than the canary it was sent".into(),
                Cause::FalseReceipt => "passed on a receipt that this agent had not given".into(),
                Cause::NotForwarded => format!(
                    "said that it had stored the canary, and did not forward it in {waited} though \
                     it went on answering"
                ),
                Cause::Withheld => format!(
                    "voted for the canary, and did not give its body in {waited} though it went \
                     on answering"
                ),
                _ if seen.lie.is_some() => "voted for a round that nobody sent".into(),
                _ => "reported a consumer that does not exist".into(),
            };
            return found(State::Lying, cause, &text, &retire(member.route.name.as_str()));
        }
        match &self.link {
            LinkState::Up => {}
            LinkState::Connecting => {
                let text = format!("did not answer in {waited}");
                return found(State::Down, Cause::NoAnswer, &text, NO_ANSWER);
            }
            LinkState::Down(outage) => {
                let state = if outage.refusal.is_some() { State::Refusing } else { State::Down };
                let (cause, advice) = explain(outage);
                return found(state, cause, &outage.text, advice);
            }
        }
        let claims = seen.backlog.clone().unwrap_or_default();
        if let Some(reason) = &seen.refusal {
            let (cause, advice) = match is_broker && reason.code == Code::DISK {
                true => (Cause::Refused, BROKER),
                false => explain_refusal(reason),
            };
            found(State::Refusing, cause, &format!("refused the canary: {reason}"), advice)
        } else if seen.refused_subscription {
            let advice = "It has more inboxes open than its limits allow: look at its log.";
            found(State::Refusing, Cause::Refused, "refused to open the canary's inbox", advice)
        } else if claims.not_home && member.is_home {
            // A relay of any set takes a canary, so only its word shows this.
            let text = "says that it is not in this agent's home set, so it refuses mail for it";
            found(State::Refusing, Cause::NotHome, text, NOT_HOME)
        } else if claims.failing_disk {
            found(
                State::Refusing,
                Cause::Disk,
                "says that a write to its disk has just failed",
                DISK,
            )
        } else if claims.no_room {
            let text = "says that this agent has used up its share of the disk";
            found(State::Refusing, Cause::Full, text, FULL)
        } else if let Some(took) = seen.round_trip {
            let text = format!("took {} to give the canary back", span(took));
            let advice = "It still votes. Look at its load and the path to it, or raise --slow.";
            match took > terms.slow {
                true => found(State::Slow, Cause::Slow, &text, advice),
                false => (State::Healthy, None),
            }
        } else {
            let text = match seen.stored {
                true => format!("took the canary, and had not given it back after {waited}"),
                false => format!("is connected, and did not answer the canary in {waited}"),
            };
            let advice = "Silence is no proof against it: it may be overloaded or stopping, or \
                          the path may have just failed.";
            found(State::Silent, Cause::Stalled, &text, advice)
        }
    }
}

const NO_ANSWER: &str = "Check that it runs, that its address in the topology is right, and that \
                         firewalls pass its port.";
const CLOCK: &str = "Compare its clock with this machine's, and run NTP on both.";
const DISK: &str = "Free space on its disk, or look at its log.";
const BROKER: &str = "Look at its nodes' logs, and run `mirror nats setup` after adding agents.";
const FULL: &str = "Run the receivers that its mail waits for, or raise the topology's limits.";
const OTHER_TOPOLOGY: &str = "It runs on another topology than this agent: give both the same one.";
const NOT_HOME: &str = "One of the two topologies is from before a `move-agent`. Give the later \
                        file to whichever lacks it, and send that SIGHUP.";

pub(crate) fn retire(name: &str) -> String {
    format!("Treat it as compromised: `mirror topology rotate --retire {name}` replaces it.")
}

fn explain(outage: &Outage) -> (Cause, &'static str) {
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

/// A relay's own text, on one line and no longer than a release's name need be.
pub(crate) fn release(software: &str) -> String {
    format!("\"{}\"", Printable(&software.chars().take(40).collect::<String>()))
}

/// `0.4 ms`, `212 ms`, `5.0 s`, `12 min` or `3 h`.
pub fn span(time: Duration) -> String {
    match time.as_secs_f64() {
        secs if secs < 0.01 => format!("{:.1} ms", secs * 1e3),
        secs if secs < 1.0 => format!("{:.0} ms", secs * 1e3),
        secs if secs < 120.0 => format!("{secs:.1} s"),
        secs if secs < 7200.0 => format!("{:.0} min", secs / 60.0),
        secs if secs < 172_800.0 => format!("{:.0} h", secs / 3600.0),
        secs => format!("{:.0} days", secs / 86_400.0),
    }
}
