//! A pool of Python workers that drains a backlog. `python/workers.py` is each of its processes.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Deserialize;
use tokio::time::sleep;

use crate::{
    Bench,
    agents::nats_clients,
    nats::Baseline,
    python::{Clients, End, Python},
    relays,
    report::{Heading, Report, Target::AtLeast, quantile},
};

const WORKERS: usize = 8;
/// The backlog, for each second that a run is asked to last.
const TASKS_A_SECOND: u128 = 5000;
/// How often the workers are asked whether they have finished. They keep the time themselves.
const COUNT_POLL: Duration = Duration::from_millis(100);

/// What the worker that starts first does. In MIRROR it leads, so its tasks cross no link.
#[derive(Clone, Copy, PartialEq)]
enum First {
    Works,
    /// It is one more than `WORKERS`, and is busy with a single task throughout.
    IsBusy,
}

/// What one worker did. Times are in seconds.
#[derive(Deserialize)]
struct Work {
    done: Vec<usize>,
    began_at: f64,
    ended_at: f64,
}

/// One system's runs.
#[derive(Default)]
struct Runs {
    rates: Vec<f64>,
    /// The percentages of the tasks that the busiest worker did, and the idlest.
    most: Vec<f64>,
    least: Vec<f64>,
}

pub(crate) async fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    let rows = [
        ("pool-rate", First::Works, Some(AtLeast(1.0))),
        ("pool-rate-members", First::IsBusy, None),
    ];
    let rows: Vec<_> = rows.into_iter().filter(|(row, ..)| bench.wants(row)).collect();
    if rows.is_empty() {
        return Ok(());
    }
    eprintln!("pool-rate");
    let python = Python::find(bench.args.python.as_deref())?;
    let tasks = if bench.args.quick { 100 } else { TASKS_A_SECOND * bench.span.as_millis() / 1000 };
    let tasks = tasks as usize;
    let nats = bench.start_nats(Baseline::JetStreamPool).await?;
    let mut theirs = Runs::default();
    let mut ours: Vec<_> =
        rows.iter().flat_map(|row| bench.ks().map(move |k| (row, k, Runs::default()))).collect();
    for _ in 0..bench.runs {
        if let Some(nats) = &nats {
            let clients = nats_clients(nats).await?;
            theirs.add(&run(&python, &clients, tasks, First::Works).await?);
        }
        for ((_, first, _), k, runs) in &mut ours {
            let network = relays::start(*k);
            runs.add(&run(&python, &Clients::mirror(&network), tasks, *first).await?);
        }
    }
    let against = Baseline::JetStreamPool.name();
    for (&(row, _, target), k, runs) in ours.iter().map(|(row, k, runs)| (*row, *k, runs)) {
        report.add(
            Heading { row, unit: "tasks/s", against },
            k,
            target,
            &runs.rates,
            &theirs.rates,
        );
        report.notes.push(format!("In `{row}` at k = {k}, {}.", runs.spread()));
    }
    if nats.is_some() {
        report.notes.push(format!("On JetStream, {}.", theirs.spread()));
    }
    Ok(())
}

/// Stores the tasks, and lets the workers go once each holds one. Returns what `WORKERS` of them did.
async fn run(python: &Python, clients: &Clients, tasks: usize, first: First) -> Result<Vec<Work>> {
    let mut producer =
        python.start_script(&format!("workers.py producer {tasks}"), &clients.caller);
    producer.read_line()?;
    producer.wait()?;
    let start = || python.start_script(&format!("workers.py worker {tasks}"), &clients.server);
    let busy = usize::from(first == First::IsBusy);
    let mut workers = vec![start()];
    workers[0].read_line()?;
    workers.extend((1..WORKERS + busy).map(|_| start()));
    for worker in &mut workers[1..] {
        worker.read_line()?;
    }
    drain(&mut workers[busy..], tasks - busy).await?;
    drain(&mut workers[..busy], busy).await?;

    let mut work = Vec::new();
    for mut worker in workers.into_iter().rev() {
        worker.write("stop\n");
        work.push(serde_json::from_str::<Work>(&worker.read_line()?)?);
        worker.wait()?;
    }
    let mut done: Vec<_> = work.iter().flat_map(|it| it.done.iter().copied()).collect();
    done.sort_unstable();
    ensure!(done.into_iter().eq(0..tasks), "a task was lost, or done twice");
    work.truncate(WORKERS);
    Ok(work)
}

/// Lets the workers go, and waits until they have done so many tasks.
async fn drain(workers: &mut [End], tasks: usize) -> Result<()> {
    for worker in workers.iter_mut() {
        worker.write("go\n");
    }
    loop {
        sleep(COUNT_POLL).await;
        let mut done = 0;
        for worker in workers.iter_mut() {
            worker.write("count\n");
            done += worker.read_line()?.trim().parse::<usize>()?;
        }
        if done >= tasks {
            return Ok(());
        }
    }
}

impl Runs {
    fn add(&mut self, work: &[Work]) {
        let counts: Vec<_> = work.iter().map(|it| it.done.len() as f64).collect();
        let tasks: f64 = counts.iter().sum();
        let began_at = work.iter().map(|it| it.began_at).fold(f64::INFINITY, f64::min);
        let ended_at = work.iter().map(|it| it.ended_at).fold(0.0, f64::max);
        self.rates.push(tasks / (ended_at - began_at));
        self.most.push(100.0 * quantile(&counts, 1.0) / tasks);
        self.least.push(100.0 * quantile(&counts, 0.0) / tasks);
    }

    fn spread(&self) -> String {
        let most = quantile(&self.most, 0.5);
        let least = quantile(&self.least, 0.5);
        format!("the busiest worker did {most:.0}% of the tasks and the idlest {least:.1}%")
    }
}
