//! Puts a report into words: either all of it, or the lines that say what has changed.

use std::time::Duration;

use console::Style;
use mirrornet_common::Printable;
use mirrornet_status::{
    Finding, RelayReport, RelayRole, RelayState, SetReport, StatusReport, format_duration,
};
use mirrornet_topology::wording;

use crate::cli::output::table;

const HEADINGS: [&str; 11] =
    ["RELAY", "STATE", "VIA", "TRIP", "VERSION", "CLOCK", "REV", "IN", "OUT", "FULL", "DISSENT"];
/// The most characters of a relay's release that are shown.
const VERSION_WIDTH: usize = 24;

/// A table of the relays, what each route set can still take, and every finding with its advice.
pub(crate) fn whole(report: &StatusReport, is_terminal: bool) -> String {
    let rows = report.relays.iter().map(|relay| cells(relay, is_terminal));
    let mut text = table::of(HEADINGS, rows) + "\n";
    text.extend(report.sets.iter().map(|set| margin(set) + "\n"));

    // Relays that have the same advice share one line of it.
    let mut advised: Vec<(&str, Vec<String>)> = Vec::new();
    let own = report.findings.iter().map(|finding| (sentence(&finding.text), finding));
    let theirs = report.relays.iter().flat_map(|relay| {
        relay.findings.iter().map(|finding| (format!("{} {}.", relay.name, finding.text), finding))
    });
    for (line, Finding { advice, .. }) in own.chain(theirs) {
        match advised.iter_mut().find(|(given, _)| given == advice) {
            Some((_, lines)) => lines.push(line),
            None => advised.push((advice, vec![line])),
        }
    }
    for (advice, lines) in advised {
        text += &format!("\n{}\n  {advice}\n", lines.join("\n"));
    }
    text
}

/// A line, with the time, for each thing that is not as it was `before`.
pub(crate) fn changes(before: Option<&StatusReport>, report: &StatusReport) -> String {
    let causes = |findings: &[Finding]| findings.iter().map(|it| it.cause).collect::<Vec<_>>();
    let gist = |relay: &RelayReport| {
        (relay.name.clone(), relay.role, relay.state, relay.revision, causes(&relay.findings))
    };
    let relays = before.map_or(&[][..], |before| &before.relays);
    let sets = before.map_or(&[][..], |before| &before.sets);
    let findings = before.map_or(Vec::new(), |before| causes(&before.findings));
    let known: Vec<_> = relays.iter().map(gist).collect();
    let margins: Vec<_> = sets.iter().map(margin).collect();
    let mut lines = Vec::new();
    for relay in report.relays.iter().filter(|relay| !known.contains(&gist(relay))) {
        let revision = relay.revision.map(|it| format!(" on revision {it}")).unwrap_or_default();
        let why = relay.findings.chunk_by(|a, b| a.advice == b.advice).map(|alike| {
            let texts: String = alike.iter().map(|it| format!(" It {}.", it.text)).collect();
            format!("{texts} {}", alike[0].advice)
        });
        let why: String = why.collect();
        lines.push(format!("{} is {}{revision}.{why}", label(relay), relay.state));
    }
    let gone = relays.iter().filter(|was| report.relays.iter().all(|is| is.name != was.name));
    lines.extend(gone.map(|relay| format!("{} is no longer checked.", relay.name)));
    let new = report.findings.iter().filter(|finding| !findings.contains(&finding.cause));
    lines.extend(new.map(|finding| format!("{} {}", sentence(&finding.text), finding.advice)));
    lines.extend(report.sets.iter().map(margin).filter(|line| !margins.contains(line)));
    lines.iter().map(|line| format!("{} {line}\n", report.at)).collect()
}

fn cells(relay: &RelayReport, is_terminal: bool) -> [String; HEADINGS.len()] {
    let style = match relay.state {
        _ if !is_terminal => Style::new(),
        RelayState::Healthy => Style::new().green(),
        RelayState::Slow => Style::new().yellow(),
        RelayState::Incomplete | RelayState::Down | RelayState::Silent | RelayState::Refusing => {
            Style::new().red()
        }
        RelayState::Lying => Style::new().red().reverse(),
    };
    let version = relay.software.as_ref().map(|software| {
        let software = software.strip_prefix("mirror ").unwrap_or(software);
        Printable(&software.chars().take(VERSION_WIDTH).collect::<String>()).to_string()
    });
    let clock = relay.clock_offset_ms.map(|millis| match millis.unsigned_abs() {
        0..1000 => format!("{millis:+} ms"),
        far => {
            let sign = if millis < 0 { '-' } else { '+' };
            format!("{sign}{}", format_duration(Duration::from_millis(far)))
        }
    });
    // A relay that answers and does not say is not the same as one that is out of reach.
    let claimed = |count: Option<String>| count.or(relay.via.map(|_| "unknown".into()));
    let backlog = relay.backlog.as_ref();
    [
        Some(label(relay)),
        Some(style.apply_to(relay.state).to_string()),
        relay.via.map(String::from),
        relay.round_trip_ms.map(|ms| format_duration(Duration::from_secs_f64(ms / 1e3))),
        version,
        clock,
        relay.revision.map(|revision| revision.to_string()),
        claimed(backlog.and_then(|it| amount(it.to_messages, it.to_rounds))),
        claimed(backlog.and_then(|it| amount(it.from_messages, it.from_rounds))),
        claimed(backlog.and_then(|it| it.full_percent).map(|full| format!("{full}%"))),
        Some(relay.dissent.as_ref().map_or(0, |dissent| dissent.rounds).to_string()),
    ]
    .map(|cell| cell.unwrap_or_else(|| "-".into()))
}

/// A number of messages, or of rounds from a relay that counts only those.
fn amount(messages: Option<u64>, rounds: Option<u64>) -> Option<String> {
    let messages = messages.or(rounds.filter(|&rounds| rounds == 0)).map(|it| it.to_string());
    messages.or(rounds.map(|rounds| wording::count(rounds, "round")))
}

fn label(relay: &RelayReport) -> String {
    match relay.role {
        RelayRole::Voting => relay.name.to_string(),
        RelayRole::Standby => format!("{} (standby)", relay.name),
        RelayRole::Previous => format!("{} (previous)", relay.name),
    }
}

/// How many more faults a set can take, and which groups it could not lose.
fn margin(set: &SetReport) -> String {
    let SetReport { working, k, majority, .. } = set;
    let subject = match (&set.name, set.previous) {
        (None, false) => "the network".into(),
        (None, true) => "the previous set".into(),
        (Some(name), false) => format!("set {name}"),
        (Some(name), true) => format!("the previous set of {name}"),
    };
    let members = match set.name.is_some() || set.previous {
        true => format!(" ({})", set.relays.join(", ")),
        false => String::new(),
    };
    let outlook = match set.faults_left {
        None => format!("has no majority, which takes {majority}"),
        Some(0) => "can take no more faults".into(),
        Some(left) => format!("can take {}", wording::count(left, "more fault")),
    };
    let groups = set.breaking_groups.iter().map(|name| format!("\"{}\"", Printable(name)));
    let groups = match set.breaking_groups.len() {
        // With no fault left, that goes for any relay.
        _ if set.faults_left == Some(0) => String::new(),
        0 => String::new(),
        1 => format!(" Losing {} would take its majority.", wording::list(groups)),
        _ => format!(" Losing any of {} would take its majority.", wording::list(groups)),
    };
    format!("{working} of {k} relays{members} are working: {subject} {outlook}.{groups}")
}

fn sentence(text: &str) -> String {
    let mut rest = text.chars();
    format!("{}{}.", rest.next().unwrap_or_default().to_ascii_uppercase(), rest.as_str())
}
