//! `mirror status --watch`

use std::{
    io::{self, IsTerminal, Write},
    path::PathBuf,
};

use console::Term;
use mirrornet_status::{
    Monitor, Report,
    history::{self, Recorder, Stretch},
};
use tokio::{
    task::spawn_blocking,
    time::{MissedTickBehavior, interval},
};
use tokio_util::sync::CancellationToken;

use super::{Args, exit_by, json, table};
use crate::cli::{Failure, output::Stdout, reload};

pub async fn run(
    monitor: &mut Monitor,
    args: &Args,
    stop: &CancellationToken,
) -> Result<(), Failure> {
    let registry = monitor.registry().clone();
    let path = args.history.clone().unwrap_or_else(|| registry.state_dir().join(history::FILE));
    let mut history = History::open((!args.no_history).then_some(path)).await?;
    let mut recorder = Recorder::new(args.interval, args.timeout);
    tokio::spawn(reload::on_request(&registry));
    tokio::spawn(registry.run());

    let watching = async {
        let stdout = Stdout::new()?;
        let mut last = None;
        let mut checks = 0;
        let mut ticks = interval(args.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let report = monitor.check().await;
            history.keep(recorder.note(&report)).await;
            let text = match (args.json, io::stdout().is_terminal()) {
                (true, _) => json(&report)? + "\n",
                (false, true) => screen(&report, history.problem.as_deref()),
                (false, false) => table::changes(last.as_ref(), &report),
            };
            if !stdout.write(move |out| out.write_all(text.as_bytes())).await? {
                return if args.count.is_some() { exit_by(&report) } else { Ok(()) };
            }
            checks += 1;
            if args.count.is_some_and(|count| count.get() == checks) {
                return exit_by(&report);
            }
            last = Some(report);
        }
    };
    let outcome = stop.run_until_cancelled(watching).await.unwrap_or_else(|| match args.count {
        Some(_) => Err(Failure::other("stopped before the last check had ended")),
        None => Ok(()),
    });
    history.keep(recorder.finish()).await;
    outcome
}

/// Draws over the last report from the top of the screen. One that does not fit is cut, since it
/// would scroll. A history's `problem` is part of it, since what was logged is drawn over.
fn screen(report: &Report, problem: Option<&str>) -> String {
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
        (screen, left) = (screen + line + "\x1b[K\n", rest);
    }
    screen + "\x1b[J"
}

struct History {
    path: Option<PathBuf>,
    /// Why the last line could not be added.
    problem: Option<String>,
}

impl History {
    async fn open(path: Option<PathBuf>) -> Result<Self, Failure> {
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
    async fn keep(&mut self, stretch: Option<Stretch>) {
        let (Some(path), Some(stretch)) = (&self.path, stretch) else { return };
        let file = path.clone();
        let written = spawn_blocking(move || history::append(&file, &stretch)).await;
        let error = written.expect("appending does not panic").err();
        let problem = error.map(|error| format!("cannot add to the history in {path:?}: {error}"));
        if let (Some(problem), None) = (&problem, &self.problem) {
            tracing::error!("{problem}");
        }
        self.problem = problem;
    }
}
