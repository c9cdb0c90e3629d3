//! One lane, driven from Rust. Within a row, the systems take turns run by run.

use std::{process::Command, time::Instant};

use anyhow::{Result, ensure};
use mirrornet_harness::mirror_binary;

use crate::{
    Bench,
    client::System,
    cpu::CpuClock,
    nats::Baseline,
    payloads::{MIB, Payloads},
    relays::{self, Fault, QUORUM, SEALED},
    report::{
        Heading, Report,
        Target::{AtLeast, AtMost},
        Targets, quantile,
    },
    workload::Until,
};

/// The offered load for `loaded-latency`, in messages a second.
const OFFERED: u32 = 5000;
const LZ4: &str = "protection = \"sealed\"\ncompression = \"lz4\"";

/// One way of driving the systems, and a row for each of the figures that it gives.
#[derive(Clone, Copy)]
struct Case<'a> {
    rows: &'a [(&'static str, Option<Targets>)],
    measure: Measure,
    payloads: &'a Payloads,
    /// MIRROR's messages are volatile against core NATS.
    baseline: Baseline,
    settings: &'static str,
}

#[derive(Clone, Copy)]
enum Measure {
    /// The rate, and then the busiest server's processor time for each message.
    Rate,
    StoredRate,
    Latency,
    /// The median latency at a fixed load, and then the 99th percentile.
    Loaded,
}

impl Measure {
    fn units(self) -> &'static [&'static str] {
        match self {
            Self::Rate => &["msg/s", "µs/msg"],
            Self::StoredRate => &["msg/s"],
            Self::Latency => &["µs"],
            Self::Loaded => &["µs", "µs"],
        }
    }
}

pub(crate) async fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    let kib = Payloads::random(1024);
    let small = Payloads::random(256);
    let text = bench.args.data.as_deref().map_or_else(Payloads::generated_text, Payloads::text)?;
    if bench.args.data.is_none() && bench.wants("text-rate") {
        report.notes.push("`text-rate` ran on generated text, since --data was not given.".into());
    }
    let at_least = |three, five| Some(Targets(AtLeast(three), AtLeast(five)));
    let at_most = |three, five| Some(Targets(AtMost(three), AtMost(five)));
    let durable = Case {
        rows: &[("durable-rate", at_least(5.0, 3.0)), ("relay-cost", None)],
        measure: Measure::Rate,
        payloads: &kib,
        baseline: Baseline::JetStream,
        settings: SEALED,
    };
    let volatile = Case { baseline: Baseline::Core, ..durable };
    let loaded = [("loaded-latency-p50", None), ("loaded-latency-p99", None)];
    let cases = [
        durable,
        Case {
            rows: &[("durable-latency", at_most(0.25, 0.33))],
            measure: Measure::Latency,
            ..durable
        },
        Case {
            rows: &[("stored-rate", at_least(3.0, 2.0))],
            measure: Measure::StoredRate,
            ..durable
        },
        Case { rows: &loaded, measure: Measure::Loaded, ..durable },
        Case { rows: &[("small-rate", at_least(2.0, 1.2))], payloads: &small, ..volatile },
        Case { rows: &[("text-rate", at_least(1.0, 0.6))], payloads: &text, ..volatile },
        Case { rows: &[("text-rate-lz4", None)], payloads: &text, settings: LZ4, ..volatile },
        Case { rows: &[("latency", at_most(1.25, 1.8))], measure: Measure::Latency, ..volatile },
    ];
    for case in &cases {
        if case.rows.iter().any(|(row, _)| bench.wants(row)) {
            beside(bench, report, case).await?;
        }
    }
    if bench.wants("bulk") {
        bulk(bench, report).await?;
    }
    if bench.wants("fault-tail") {
        for k in bench.ks() {
            fault_tail(bench, report, k, &kib).await?;
        }
    }
    if bench.wants("sealed-rate") {
        for k in bench.ks() {
            sealed_rate(bench, report, k, &kib).await?;
        }
    }
    if bench.wants("one-shot") {
        one_shot(bench, report).await?;
    }
    Ok(())
}

/// Every case has fresh servers.
async fn beside(bench: &Bench, report: &mut Report, case: &Case<'_>) -> Result<()> {
    eprintln!("{}", case.rows[0].0);
    let nats = bench.start_nats(case.baseline).await?;
    let mut theirs = Vec::new();
    let start = |k| (k, relays::start_under(k, case.settings), Vec::new());
    let mut ours: Vec<_> = bench.ks().map(start).collect();
    for _ in 0..bench.runs {
        if let Some(nats) = &nats {
            let system = System::nats(nats).await?;
            theirs.push(run(bench, case, &system, CpuClock::start(nats.processes())?).await?);
        }
        for (_, network, runs) in &mut ours {
            let system = System::mirror(network, case.baseline == Baseline::Core);
            runs.push(run(bench, case, &system, CpuClock::start(network.processes())?).await?);
        }
    }
    for (at, &(row, targets)) in case.rows.iter().enumerate() {
        let column = |runs: &[Vec<f64>]| runs.iter().map(|run| run[at]).collect::<Vec<_>>();
        let heading =
            Heading { row, unit: case.measure.units()[at], against: case.baseline.name() };
        for (k, _, runs) in &ours {
            let target = targets.and_then(|targets| targets.at(*k));
            report.add(heading, *k, target, &column(runs), &column(&theirs));
        }
    }
    Ok(())
}

/// The figures of one run.
async fn run(
    bench: &Bench,
    case: &Case<'_>,
    system: &System,
    servers: CpuClock,
) -> Result<Vec<f64>> {
    let threads = &bench.threads;
    let payloads = case.payloads;
    let until = Until::Time(bench.span);
    Ok(match case.measure {
        Measure::Rate => {
            let flow = threads.stream(system, payloads, bench.window(), until).await?;
            vec![flow.rate(), servers.busiest()? / flow.messages as f64]
        }
        Measure::StoredRate => {
            let (stored, _) = threads.backlog(system, payloads, bench.window(), until).await?;
            vec![stored.rate()]
        }
        Measure::Latency => {
            vec![quantile(&threads.one_by_one(system, payloads, bench.span).await?, 0.5)]
        }
        Measure::Loaded => {
            let latencies = threads.paced(system, payloads, OFFERED, bench.span).await?;
            vec![quantile(&latencies, 0.5), quantile(&latencies, 0.99)]
        }
    })
}

/// Megabytes a second, in 1 MiB messages with 16 in flight.
async fn megabytes(bench: &Bench, system: &System) -> Result<f64> {
    let payloads = Payloads::random(MIB);
    let until = Until::Time(bench.span);
    Ok(bench.threads.stream(system, &payloads, 16, until).await?.rate() * MIB as f64 / 1e6)
}

async fn bulk(bench: &Bench, report: &mut Report) -> Result<()> {
    eprintln!("bulk");
    let mut networks = Vec::new();
    for k in [1].into_iter().chain(bench.ks()) {
        networks.push((k, relays::start(k), Vec::new()));
    }
    for _ in 0..bench.runs {
        for (_, network, samples) in &mut networks {
            samples.push(megabytes(bench, &System::mirror(network, false)).await?);
        }
    }
    for (k, _, samples) in &networks[1..] {
        let share: Vec<_> = networks[0].2.iter().map(|rate| rate / (k / 2 + 1) as f64).collect();
        let heading = Heading { row: "bulk", unit: "MB/s", against: "our k = 1, over t+1" };
        report.add(heading, *k, Some(AtLeast(1.3)), samples, &share);
    }
    Ok(())
}

/// What sealing costs: the rate under `sealed`, beside that under `quorum`.
async fn sealed_rate(
    bench: &Bench,
    report: &mut Report,
    k: usize,
    payloads: &Payloads,
) -> Result<()> {
    eprintln!("sealed-rate, k = {k}");
    let networks = [SEALED, QUORUM].map(|settings| relays::start_under(k, settings));
    let mut samples = [const { Vec::new() }; 2];
    for _ in 0..bench.runs {
        for (network, samples) in networks.iter().zip(&mut samples) {
            let system = System::mirror(network, false);
            let until = Until::Time(bench.span);
            samples
                .push(bench.threads.stream(&system, payloads, bench.window(), until).await?.rate());
        }
    }
    let heading = Heading { row: "sealed-rate", unit: "msg/s", against: "ours under quorum" };
    report.add(heading, k, Some(AtLeast(0.8)), &samples[0], &samples[1]);
    Ok(())
}

/// The p99 latency under each fault. The row with the target is that of the worst.
async fn fault_tail(
    bench: &Bench,
    report: &mut Report,
    k: usize,
    payloads: &Payloads,
) -> Result<()> {
    eprintln!("fault-tail, k = {k}");
    let mut cases = [
        ("none", relays::start(k)),
        ("dead", relays::start_faulty(k, Fault::Dead)),
        ("stall", relays::start_faulty(k, Fault::Attack("stall"))),
        ("tamper", relays::start_faulty(k, Fault::Attack("tamper"))),
    ]
    .map(|(name, network)| (name, network, Vec::new()));
    for _ in 0..bench.runs {
        for (_, network, samples) in &mut cases {
            let latencies = bench
                .threads
                .one_by_one(&System::mirror(network, false), payloads, bench.span)
                .await?;
            samples.push(quantile(&latencies, 0.99));
        }
    }
    let healthy = &cases[0].2;
    let faulty = &cases[1..];
    let heading = Heading { row: "fault-tail", unit: "µs", against: "ours with no fault" };
    let worst = faulty
        .iter()
        .map(|case| &case.2)
        .max_by(|a, b| quantile(a, 0.5).total_cmp(&quantile(b, 0.5)));
    report.add(heading, k, Some(AtMost(1.2)), worst.unwrap_or(healthy), healthy);
    for (name, _, samples) in faulty {
        report.add(
            Heading { row: &format!("fault-tail-{name}"), ..heading },
            k,
            None,
            samples,
            healthy,
        );
    }
    Ok(())
}

/// A process that starts, sends one message to a receiver that is away, and exits.
async fn one_shot(bench: &Bench, report: &mut Report) -> Result<()> {
    eprintln!("one-shot");
    let nats = bench.start_nats(Baseline::JetStream).await?;
    let network = relays::start(5);
    let mut ours = Command::new(mirror_binary());
    ours.env("MIRROR_TOPOLOGY", network.topology());
    ours.args(["send", "--as", "alice", "--to", "bob", "hello"]);
    let mut commands = vec![ours];
    if let Some(nats) = &nats {
        let (endpoint, _) = nats.leaders().await?;
        let mut theirs = Command::new(std::env::current_exe()?);
        theirs.args(["--publish-once", &endpoint.address.to_string()]);
        theirs.arg("--certificate").arg(endpoint.certificate);
        commands.push(theirs);
    }
    let mut samples = [const { Vec::new() }; 2];
    for _ in 0..5 * bench.runs {
        for (command, samples) in commands.iter_mut().zip(&mut samples) {
            let start = Instant::now();
            let output = command.output()?;
            samples.push(start.elapsed().as_secs_f64() * 1e3);
            ensure!(
                output.status.success(),
                "{command:?}: {}",
                String::from_utf8_lossy(&output.stderr)
            );
        }
    }
    let heading = Heading { row: "one-shot", unit: "ms", against: Baseline::JetStream.name() };
    report.add(heading, 5, Some(AtMost(5.0)), &samples[0], &samples[1]);
    Ok(())
}
