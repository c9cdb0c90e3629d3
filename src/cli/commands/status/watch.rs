//! `mirror status --watch`

use std::{
    io::{self, IsTerminal},
    num::NonZeroU64,
    path::PathBuf,
    time::Duration,
};

use console::Term;
use mirrornet_status::{
    Monitor, StatusReport,
    history::{self, Period, Recorder},
};
use tokio::{
    task::spawn_blocking,
    time::{MissedTickBehavior, interval},
};
use tokio_util::sync::CancellationToken;

use super::table;
use crate::cli::{
    failure::{Exit, Failure, Result},
    options::duration_at_least,
    output::{self, AsyncStdout},
    reload,
};

/// The least that `--interval` and `--timeout` can be, so that watching is no load on the relays.
pub(crate) const MIN_PERIOD: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub(crate) struct WatchOptions {
    /// Keep checking until stopped, and record a history for `mirror topology audit`
    #[arg(id = "watch", long = "watch")]
    pub is_enabled: bool,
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

pub(crate) async fn run(
    monitor: &mut Monitor,
    options: &WatchOptions,
    timeout: Duration,
    json: bool,
    stop: &CancellationToken,
) -> Result {
    let registry = monitor.registry().clone();
    let path = options.history.clone().unwrap_or_else(|| registry.state_dir().join(history::FILE));
    let mut history = HistoryFile::open((!options.no_history).then_some(path)).await?;
    let mut recorder = Recorder::new(options.interval, timeout);
    tokio::spawn(reload::on_request(&registry));
    tokio::spawn(registry.run());

    let watching = async {
        let stdout = AsyncStdout::new()?;
        let mut last = None;
        let mut checks = 0;
        let mut ticks = interval(options.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let report = monitor.check().await;
            history.append(recorder.note(&report)).await;
            let text = match (json, io::stdout().is_terminal()) {
                (true, _) => output::json_line(&report)?,
                (false, true) => screen(&report, history.problem.as_deref()),
                (false, false) => table::changes(last.as_ref(), &report),
            };
            if !stdout.write(text).await? {
                return if options.count.is_some() {
                    Exit::NoQuorum.unless(report.healthy)
                } else {
                    Ok(())
                };
            }
            checks += 1;
            if options.count.is_some_and(|count| count.get() == checks) {
                return Exit::NoQuorum.unless(report.healthy);
            }
            last = Some(report);
        }
    };
    let outcome = stop.run_until_cancelled(watching).await.unwrap_or_else(|| match options.count {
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
