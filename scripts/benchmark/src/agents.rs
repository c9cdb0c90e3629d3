//! What agents do: calls, sends and streams from Python. The systems take turns run by run.

use anyhow::Result;
use mirrornet_harness::Process;
use tokio::time::sleep;

use crate::{
    Bench,
    cpu::CpuClock,
    nats::{Baseline, Nats},
    python::{Clients, Figures, Python, Work},
    relays,
    report::{
        Cpu, Heading, Report,
        Target::{AtLeast, AtMost},
        Targets,
    },
};

const ONE_CALL: Work = Work { verb: "call", in_flight: 1, chunks: 1 };
/// The most runs of `failover`, since each waits for an election.
const FAILOVER_RUNS: u32 = 3;

/// A row's name, what it is set beside, and its targets.
type Row = (&'static str, Baseline, Targets);

#[derive(Clone, Copy)]
enum Measure {
    /// Chunks a second in this unit. A plain reply is one chunk.
    Rate(&'static str),
    Latency,
}

/// One system's runs.
#[derive(Default)]
struct Runs {
    figures: Vec<f64>,
    cpu: Vec<Cpu>,
}

pub(crate) async fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    let js = Baseline::JetStream;
    let core = Baseline::Core;
    let chunks = if bench.args.quick { 50 } else { 2000 };
    let cases: [(Work, Measure, &[Row]); 4] = [
        (
            Work { in_flight: 64, ..ONE_CALL },
            Measure::Rate("calls/s"),
            &[
                ("call-rate", js, Targets(AtLeast(3.0), AtLeast(2.5))),
                ("call-rate-core", core, Targets(AtLeast(1.2), AtLeast(1.0))),
            ],
        ),
        (ONE_CALL, Measure::Latency, &[("call-latency", js, Targets(AtMost(0.6), AtMost(0.75)))]),
        (
            Work { verb: "send", ..ONE_CALL },
            Measure::Latency,
            &[("send-latency", js, Targets(AtMost(1.0), AtMost(1.0)))],
        ),
        (
            Work { verb: "stream", in_flight: 100, chunks },
            Measure::Rate("chunks/s"),
            &[("stream-rate", core, Targets(AtLeast(1.0), AtLeast(1.0)))],
        ),
    ];
    for (work, measure, rows) in cases {
        let rows: Vec<_> = rows.iter().copied().filter(|(row, ..)| bench.wants(row)).collect();
        if !rows.is_empty() {
            beside(bench, report, work, measure, &rows).await?;
        }
    }
    if bench.wants("failover") {
        failover(bench, report).await?;
    }
    Ok(())
}

/// Does one kind of work on fresh servers. The `rows` share MIRROR's runs.
async fn beside(
    bench: &Bench,
    report: &mut Report,
    work: Work,
    measure: Measure,
    rows: &[Row],
) -> Result<()> {
    eprintln!("{}", rows[0].0);
    let python = Python::find(bench.args.python.as_deref())?;
    let mut theirs = Vec::new();
    for (_, baseline, _) in rows {
        theirs.push((bench.start_nats(*baseline).await?, Runs::default()));
    }
    let mut ours: Vec<_> = bench.ks().map(|k| (k, relays::start(k), Runs::default())).collect();
    let take_turn =
        async |clients: Clients, servers: Vec<&Process>, runs: &mut Runs| -> Result<()> {
            let (figures, cpu) = run(bench, &python, work, &clients, servers).await?;
            runs.cpu.push(cpu);
            runs.figures.push(match measure {
                Measure::Rate(_) => figures.timed * work.chunks as f64 / figures.seconds,
                Measure::Latency => figures.median * 1e6,
            });
            Ok(())
        };
    for _ in 0..bench.runs {
        for (nats, runs) in &mut theirs {
            if let Some(nats) = nats {
                take_turn(nats_clients(nats).await?, nats.processes().collect(), runs).await?;
            }
        }
        for (_, network, runs) in &mut ours {
            take_turn(Clients::mirror(network), network.processes().collect(), runs).await?;
        }
    }
    let unit = match measure {
        Measure::Rate(unit) => unit,
        Measure::Latency => "µs",
    };
    for (&(row, baseline, targets), (_, theirs)) in rows.iter().zip(&theirs) {
        let heading = Heading { row, unit, against: baseline.name() };
        for (k, _, ours) in &ours {
            report.add(heading, *k, targets.at(*k), &ours.figures, &theirs.figures);
            report.add_cpu(&ours.cpu, &theirs.cpu);
        }
    }
    Ok(())
}

/// Each of JetStream's clients is connected to the leader that it needs.
pub(crate) async fn nats_clients(nats: &Nats) -> Result<Clients> {
    Ok(match nats.baseline() {
        Baseline::Core => Clients::nats("core", &nats.endpoint(0), &nats.endpoint(0)),
        Baseline::JetStream | Baseline::JetStreamPool => {
            let (stream, consumer) = nats.leaders().await?;
            Clients::nats("jetstream", &stream, &consumer)
        }
    })
}

/// One run, with the processor time for each chunk.
async fn run(
    bench: &Bench,
    python: &Python,
    work: Work,
    clients: &Clients,
    servers: Vec<&Process>,
) -> Result<(Figures, Cpu)> {
    let mut ends = python.start(work, clients)?;
    let [caller, server] = ends.cpu_clocks()?;
    let relays = CpuClock::start(servers)?;
    sleep(bench.span).await;
    let figures = ends.stop()?;
    let chunks = figures.timed * work.chunks as f64;
    let cpu = Cpu {
        caller: caller.busiest()? / chunks,
        server: server.busiest()? / chunks,
        relay: relays.busiest()? / chunks,
    };
    ends.close(&figures)?;
    Ok((figures, cpu))
}

/// The longest call, of those made one after another while servers get SIGKILL.
async fn failover(bench: &Bench, report: &mut Report) -> Result<()> {
    eprintln!("failover");
    let python = Python::find(bench.args.python.as_deref())?;
    let longest_call = async |clients: Clients, kill: &mut dyn FnMut()| -> Result<f64> {
        let mut ends = python.start(ONE_CALL, &clients)?;
        sleep(bench.span / 2).await;
        kill();
        sleep(2 * bench.span).await;
        let figures = ends.stop()?;
        ends.close(&figures)?;
        Ok(figures.longest * 1e3)
    };
    let mut theirs = Vec::new();
    let mut ours: Vec<_> = bench.ks().map(|k| (k, Vec::new())).collect();
    for _ in 0..bench.runs.min(FAILOVER_RUNS) {
        if let Some(mut nats) = bench.start_nats(Baseline::JetStream).await? {
            let (leader, _) = nats.leaders().await?;
            // The clients are on a server that survives, so they lose no time in reconnecting.
            let survivor = nats.other_than(&leader);
            let clients = Clients::nats("retrying-jetstream", &survivor, &survivor);
            theirs.push(longest_call(clients, &mut || nats.kill(&leader)).await?);
        }
        for (k, samples) in &mut ours {
            let mut network = relays::start(*k);
            let t = *k as u16 / 2;
            let clients = Clients::mirror(&network);
            samples.push(longest_call(clients, &mut || network.kill(1..=t)).await?);
        }
    }
    let heading = Heading { row: "failover", unit: "ms", against: Baseline::JetStream.name() };
    for (k, samples) in &ours {
        report.add(heading, *k, Some(AtMost(0.01)), samples, &theirs);
    }
    Ok(())
}
