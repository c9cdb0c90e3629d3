//! `mirror status`

mod table;

use std::{
    io::{self, IsTerminal},
    num::NonZeroU64,
    path::PathBuf,
    time::Duration,
};

use console::Term;
use mirrornet_agent::{AgentBuilderExt, AgentIdentity};
use mirrornet_registry::TrustRecord;
use mirrornet_status::{
    CheckOptions, Monitor, OpenError, StatusReport,
    history::{self, Period, Recorder},
};
use tokio::{
    task::spawn_blocking,
    time::{MissedTickBehavior, interval},
};
use tokio_util::sync::CancellationToken;

use crate::cli::{
    agent,
    failure::{Exit, Failure, Result},
    options::{AgentOptions, GlobalOptions, duration, duration_at_least},
    output::{self, AsyncStdout},
    signals,
};

const EXAMPLES: &str = "\
Examples:
  mirror status --as alice
  mirror status --as alice --watch";

/// The least that `--interval` and `--timeout` can be, so that watching is no load on the relays.
const MIN_PERIOD: Duration = Duration::from_millis(100);

/// Check each relay, and say how many more faults the network can take
///
/// It sends small test messages to itself through each relay, and compares what comes back. It can
/// run beside the agent whose name it uses. It exits 3 if no majority of the relays is working.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    agent: AgentOptions,
    /// Print a line of JSON for each check
    #[arg(long)]
    json: bool,
    /// How long a relay has to answer. It is asked again if it seems to lack mail, or if the
    /// topology changes
    #[arg(long, value_name = "DURATION", default_value = "5s")]
    #[arg(value_parser = duration_at_least(MIN_PERIOD))]
    timeout: Duration,
    /// Report a relay as slow if a round trip takes longer than this
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "500ms")]
    slow: Duration,
    /// Keep checking until stopped, and record a history for `mirror topology audit`
    #[arg(long)]
    watch: bool,
    /// The time between checks
    #[arg(long, value_name = "DURATION", requires = "watch", default_value = "10s")]
    #[arg(value_parser = duration_at_least(MIN_PERIOD))]
    interval: Duration,
    /// Stop after this many checks, with the exit code of the last
    #[arg(long, value_name = "N", requires = "watch")]
    count: Option<NonZeroU64>,
    /// Record the history in this file [default: status-history.jsonl in the state directory]
    #[arg(long, value_name = "FILE", requires = "watch")]
    history: Option<PathBuf>,
    /// Record no history
    #[arg(long, requires = "watch", conflicts_with = "history")]
    no_history: bool,
}

pub(crate) async fn run(args: Args, global: &GlobalOptions, stop: CancellationToken) -> Result {
    let builder = args.agent.builder(global).timeout(args.timeout);
    agent::fetch_topology(&builder, &stop).await?;
    let mut monitor = open(&args, builder.identity()?)?;
    let outcome = match args.watch {
        true => watch(&mut monitor, &args, &stop).await,
        false => check_once(&mut monitor, args.json, &stop).await,
    };
    monitor.close().await;
    outcome
}

fn open(args: &Args, AgentIdentity { mut options, key }: AgentIdentity) -> Result<Monitor> {
    let file = options.load_topology()?;
    let default_state = file.state_dir(&options.name);
    let state = options.state.get_or_insert(default_state);
    // Looking at an unsafe topology harms nothing. A node that pins keeps the revisions that it
    // takes, though, and an unsafe one would stop the agent that shares its state.
    let is_pinned = !options.pins.is_empty() || matches!(TrustRecord::read(state), Ok(Some(_)));
    options.allow_unsafe |= !is_pinned;
    let check_options = CheckOptions { slow: args.slow, timeout: args.timeout };
    match Monitor::open(file, options, key, args.agent.claim()?, check_options) {
        Err(OpenError::Topology(error)) => Err(error.into()),
        opened => opened.map_err(Failure::usage),
    }
}

async fn check_once(monitor: &mut Monitor, json: bool, stop: &CancellationToken) -> Result {
    let check = async {
        let report = monitor.check().await;
        let text = match json {
            true => output::json_line(&report)?,
            false => table::whole(&report, io::stdout().is_terminal()),
        };
        AsyncStdout::new()?.write(text).await?;
        Exit::NoQuorum.unless(report.healthy)
    };
    let outcome = stop.run_until_cancelled(check).await;
    outcome.unwrap_or_else(|| Err(Failure::other("interrupted before the check had ended")))
}

async fn watch(monitor: &mut Monitor, args: &Args, stop: &CancellationToken) -> Result {
    let registry = monitor.registry().clone();
    let path = args.history.clone().unwrap_or_else(|| registry.state_dir().join(history::FILE));
    let mut history = HistoryFile::open((!args.no_history).then_some(path)).await?;
    let mut recorder = Recorder::new(args.interval, args.timeout);
    tokio::spawn(signals::reload_on_hangup(&registry));
    tokio::spawn(registry.run());

    let watching = async {
        let stdout = AsyncStdout::new()?;
        let mut last = None;
        let mut checks = 0;
        let mut ticks = interval(args.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let report = monitor.check().await;
            history.append(recorder.note(&report)).await;
            let text = match (args.json, io::stdout().is_terminal()) {
                (true, _) => output::json_line(&report)?,
                (false, true) => screen(&report, history.problem.as_deref()),
                (false, false) => table::changes(last.as_ref(), &report),
            };
            if !stdout.write(text).await? {
                return Exit::NoQuorum.unless(report.healthy || args.count.is_none());
            }
            checks += 1;
            if args.count.is_some_and(|count| count.get() == checks) {
                return Exit::NoQuorum.unless(report.healthy);
            }
            last = Some(report);
        }
    };
    let outcome = stop.run_until_cancelled(watching).await.unwrap_or_else(|| match args.count {
        Some(_) => Err(Failure::other("interrupted before the last check had ended")),
        None => Ok(()),
    });
    history.append(recorder.finish()).await;
    outcome
}

/// Draws over the last report from the top of the screen. One that does not fit is cut, since it
/// would scroll. A history's `problem` is part of it, since what was logged is drawn over.
fn screen(report: &StatusReport, problem: Option<&str>) -> String {
    let (rows, columns) = Term::stdout().size();
    let problem = problem.map(|problem| format!("error: {problem}\n")).unwrap_or_default();
    let whole = format!("{}\n{problem}{}", report.at, table::whole(report, true));
    let mut screen = "\x1b[H".to_owned();
    let mut left = usize::from(rows).saturating_sub(2);
    for line in whole.lines() {
        let height = console::measure_text_width(line).div_ceil(usize::from(columns).max(1)).max(1);
        let Some(rest) = left.checked_sub(height) else {
            screen += "(more: run it without --watch)\x1b[K\n";
            break;
        };
        screen = screen + line + "\x1b[K\n";
        left = rest;
    }
    screen + "\x1b[J"
}

struct HistoryFile {
    path: Option<PathBuf>,
    /// Why the last line could not be added.
    problem: Option<String>,
}

impl HistoryFile {
    async fn open(path: Option<PathBuf>) -> Result<Self> {
        if let Some(path) = &path {
            let file = path.clone();
            let prepared = spawn_blocking(move || history::prepare(&file)).await;
            prepared.expect("opening does not panic").map_err(|error| {
                Failure::usage(format!("cannot keep a history in {path:?}: {error}"))
                    .note("Name another file with --history, or pass --no-history.")
            })?;
        }
        Ok(Self { path, problem: None })
    }

    /// A history that fails after the start does not end the watch, and is logged once.
    async fn append(&mut self, period: Option<Period>) {
        let (Some(path), Some(period)) = (&self.path, period) else { return };
        let file = path.clone();
        let written = spawn_blocking(move || history::append(&file, &period)).await;
        let error = written.expect("appending does not panic").err();
        let problem = error.map(|error| format!("cannot add to the history in {path:?}: {error}"));
        if let (Some(problem), None) = (&problem, &self.problem) {
            tracing::error!("{problem}");
        }
        self.problem = problem;
    }
}
