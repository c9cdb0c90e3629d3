//! `mirror topology audit`

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use mirrornet_status::{
    audit::{Audit, AuditVerdict, ENOUGH_OUTAGES, HiddenGroup, PairAudit, audit},
    format_duration,
    history::{self, History, Period},
};
use mirrornet_topology::{Topology, wording};
use mirrornet_transport::now;

use crate::cli::{
    failure::{Exit, Failure, Result},
    options::{GlobalOptions, duration},
    output,
};

const EXAMPLES: &str = "\
Examples:
  mirror topology audit
  mirror topology audit paris.jsonl tokyo.jsonl --since 90days";

/// The most pairs that are named for one verdict.
const MAX_NAMED: usize = 10;

/// Look for relays that fail together but share no declared failure group
///
/// It reads what `mirror status --watch` has recorded. It exits 4 if it finds such relays, and 3 if
/// there is too little data to tell.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// History files, or state directories that have one [default: all those in state/ beside the
    /// topology]
    #[arg(value_name = "HISTORY")]
    histories: Vec<PathBuf>,
    /// Ignore what is older than this
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    since: Option<Duration>,
    /// Print the result as a JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: &Args, global: &GlobalOptions) -> Result {
    let topology = global.load_topology()?;
    let audit = audit(&topology, &read_histories(args, &topology)?);
    if audit.coarse_lines > 0 {
        let lines = wording::count(audit.coarse_lines, "line");
        tracing::warn!("left out {lines} whose checks are further apart than most");
    }
    if args.json { output::print_json(&audit) } else { output::print(describe(&audit)) }?;
    match audit.verdict {
        AuditVerdict::NothingFound => Ok(()),
        AuditVerdict::TooLittleData => Err(Failure::silent(Exit::NoQuorum)),
        AuditVerdict::FailTogether => Err(Failure::silent(Exit::Unsafe)),
    }
}

/// A history that was asked for by name must be usable. Of those that were only found, one must be.
fn read_histories(args: &Args, topology: &Topology) -> Result<Vec<Period>> {
    let within = |dir: PathBuf| if dir.is_dir() { dir.join(history::FILE) } else { dir };
    let beside =
        topology.agents().iter().map(|it| topology.state_dir(&it.name).join(history::FILE));
    let are_named = !args.histories.is_empty();
    let paths: Vec<_> = match are_named {
        true => args.histories.iter().cloned().map(within).collect(),
        false => beside.filter(|path| path.exists()).collect(),
    };
    let mut lines = History::default();
    let mut usable = 0;
    for path in &paths {
        let before = lines.periods.len();
        match read_history(path, topology, &mut lines) {
            Ok(()) => usable += 1,
            Err(why) if are_named => {
                return Err(Failure::usage(format!("cannot use the history {path:?}: {why}")));
            }
            Err(why) => {
                lines.periods.truncate(before);
                tracing::warn!("left out the history {path:?}: {why}");
            }
        }
    }
    if usable == 0 {
        let history = if paths.is_empty() { "history" } else { "usable history" };
        return Err(Failure::usage(format!("there is no {history} in state/ beside the topology"))
            .note("`mirror status --as NAME --watch` records one."));
    }
    let oldest = args.since.map_or(0, |age| now().wall.0.saturating_sub(age.as_millis() as u64));
    lines.periods.retain(|period| is_same_network(topology, period) && oldest <= period.from);
    Ok(lines.periods)
}

/// Adds one history to `lines`, or says why it is of no use.
fn read_history(path: &Path, topology: &Topology, lines: &mut History) -> Result<(), String> {
    let periods_before = lines.periods.len();
    let History { damaged: damaged_before, newer: newer_before, .. } = *lines;
    history::read(path, lines).map_err(|error| error.to_string())?;
    let read = &lines.periods[periods_before..];
    let damaged = lines.damaged - damaged_before;
    let newer = lines.newer - newer_before;
    let foreign = read.iter().filter(|it| !is_same_network(topology, it)).count() as u64;
    for (count, why) in [
        (newer, "a later release of mirror wrote"),
        (foreign, "are of another network"),
        (damaged, "are damaged, or are no history"),
    ] {
        if count > 0 && foreign == read.len() as u64 {
            return Err(format!("it has only lines that {why}"));
        } else if count > 0 {
            tracing::warn!("left out the lines of {path:?} that {why}: {count}");
        }
    }
    Ok(())
}

fn is_same_network(topology: &Topology, period: &Period) -> bool {
    topology.network().is_none_or(|network| network == period.network)
}

fn describe(audit: &Audit) -> String {
    if audit.watchers == 0 && !audit.pairs.is_empty() {
        return "Too little data: nothing is on record for that time. A watcher writes its first line \
                within 5 min, and the audit needs weeks of them.\n"
            .into();
    }
    let time = |seconds| {
        if seconds == 0 { "0 s".into() } else { format_duration(Duration::from_secs(seconds)) }
    };
    let mut text = format!(
        "Watched for {} in {}, of which {} is discounted as the watchers' own outages.\n\n",
        time(audit.watched_seconds),
        wording::count(audit.watchers, "run"),
        time(audit.cut_off_seconds),
    );
    let width = audit.relays.iter().map(|relay| relay.name.len()).max().unwrap_or(0).max(5);
    text += &format!("{:width$}  {:9}  {:7}  OUT FOR\n", "RELAY", "WATCHED", "OUTAGES");
    for relay in &audit.relays {
        let watched = time(relay.watched_seconds);
        let out = time(relay.out_seconds);
        text += &format!("{:width$}  {watched:9}  {:<7}  {out}\n", relay.name, relay.outages);
    }
    text.extend(audit.groups.iter().map(|group| describe_group(group, &audit.pairs)));
    if audit.groups.len() > 1 {
        text += &format!("\nWith all of these declared, the topology is {}\n", safety(audit.safe));
    }
    let judged =
        |verdict| audit.pairs.iter().filter(|it| it.verdict == verdict).collect::<Vec<_>>();
    let clear = judged(AuditVerdict::NothingFound);
    let unknown = judged(AuditVerdict::TooLittleData);
    let of_all = |pairs: &[_]| {
        let all = wording::count(audit.pairs.len(), "pair");
        format!("{} of the {all} with no declared group in common", pairs.len())
    };
    if audit.pairs.is_empty() {
        text += "\nNo two relays of a set are without a declared group in common.\n";
    }
    if !clear.is_empty() {
        text += &format!(
            "\nNothing found for {}. That is no proof of independence: a cause that has not struck \
             yet leaves no trace.\n",
            of_all(&clear)
        );
    }
    let is_in_doubt = unknown.iter().any(|pair| pair.in_doubt > 0);
    let doubts = |pair: &PairAudit| match pair.in_doubt {
        0 => String::new(),
        more => format!(", and {more} more in doubt"),
    };
    if !unknown.is_empty() {
        text += &format!(
            "\nToo little data for {}. Finding nothing takes {ENOUGH_OUTAGES} outages of each relay, \
             and none together that chance cannot explain:\n{}",
            of_all(&unknown),
            pair_lines(unknown, doubts),
        );
    }
    if is_in_doubt {
        text += "An outage is in doubt when a watcher lost those relays at once and kept another: the \
                 fault may have been theirs or its own. Watch from a second place as well, and leave \
                 out the time before with --since.\n";
    }
    text
}

fn describe_group(group: &HiddenGroup, pairs: &[PairAudit]) -> String {
    let within = pairs.iter().filter(|pair| {
        pair.verdict == AuditVerdict::FailTogether
            && pair.relays.iter().all(|it| group.relays.contains(it))
    });
    let odds = |pair: &PairAudit| {
        format!(" where chance gives {:.2} (p = {:.0e})", pair.expected, pair.p_value)
    };
    let quoted: Vec<_> = group.relays.iter().map(|relay| format!("\"{relay}\"")).collect();
    let latest = match group.latest.is_empty() {
        true => String::new(),
        false => format!("  The latest began at {}.\n", wording::list(&group.latest)),
    };
    format!(
        "\n{} fail together:\n{}{latest}Find what they share, and declare it:\n\n\
         [[group]]\nname = \"{}\"\nrelays = [{}]\n\nWith that group the topology is {}\n",
        wording::list(&group.relays),
        pair_lines(within.collect(), odds),
        group.name,
        quoted.join(", "),
        safety(group.safe),
    )
}

/// A line for each of the pairs that shared most.
fn pair_lines(mut pairs: Vec<&PairAudit>, odds: impl Fn(&PairAudit) -> String) -> String {
    pairs.sort_by_key(|pair| std::cmp::Reverse(pair.together + pair.in_doubt));
    let line = |pair: &&PairAudit| {
        let PairAudit { relays: [a, b], outages: [of_a, of_b], together, .. } = pair;
        format!("  {a} and {b}: {of_a} and {of_b} outages, {together} together{}\n", odds(pair))
    };
    let mut lines: String = pairs.iter().take(MAX_NAMED).map(line).collect();
    if pairs.len() > MAX_NAMED {
        lines += &format!("  and {} more\n", pairs.len() - MAX_NAMED);
    }
    lines
}

fn safety(is_safe: bool) -> &'static str {
    match is_safe {
        true => "still safe.",
        false => "unsafe: move a relay, or add some. `mirror topology check` then says how many.",
    }
}
