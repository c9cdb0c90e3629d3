//! The rows that set MIRROR beside NATS. Within a row, the systems take turns run by run.

use std::{process::Command, time::Instant};

use anyhow::{Result, ensure};
use mirrornet_harness::mirror_binary;

use crate::{
    Bench,
    client::System,
    nats::Nats,
    payloads::Payloads,
    relays::{self, Fault, QUORUM},
    report::{
        Heading, Report,
        Target::{self, AtLeast, AtMost},
        quantile,
    },
    workload::Until,
};

/// The sizes of route set that have targets.
pub(crate) const KS: [usize; 2] = [3, 5];
/// The offered load for `loaded-latency`, in messages a second.
const OFFERED: u32 = 5000;
const SEALED: &str = "protection = \"sealed\"";
const LZ4: &str = "protection = \"quorum\"\ncompression = \"lz4\"";
pub(crate) const MIB: usize = 1 << 20;

#[derive(Clone, Copy)]
enum Measure {
    Rate,
    StoredRate,
    Latency,
    /// This quantile of the latency at a fixed load.
    Loaded(f64),
}

#[derive(Clone, Copy, PartialEq)]
enum Baseline {
    JetStream,
    /// MIRROR's messages are volatile against this one.
    Core,
}

pub(crate) async fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    let kib = Payloads::random(1024);
    let small = Payloads::random(256);
    let text = bench.args.data.as_deref().map_or_else(Payloads::generated_text, Payloads::text)?;
    if bench.args.data.is_none() && bench.wants("text-rate") {
        report.notes.push("`text-rate` ran on generated text, since --data was not given.".into());
    }
    let js = Baseline::JetStream;
    let core = Baseline::Core;
    let rows = [
        ("durable-rate", Measure::Rate, &kib, js, Some([AtLeast(5.0), AtLeast(3.0)])),
        ("durable-latency", Measure::Latency, &kib, js, Some([AtMost(0.25), AtMost(0.33)])),
        ("stored-rate", Measure::StoredRate, &kib, js, Some([AtLeast(2.0), AtLeast(1.2)])),
        ("loaded-latency-p50", Measure::Loaded(0.5), &kib, js, None),
        ("loaded-latency-p99", Measure::Loaded(0.99), &kib, js, None),
        ("small-rate", Measure::Rate, &small, core, Some([AtLeast(2.0), AtLeast(1.2)])),
        ("text-rate", Measure::Rate, &text, core, Some([AtLeast(1.0), AtLeast(0.6)])),
        ("latency", Measure::Latency, &kib, core, Some([AtMost(1.25), AtMost(1.8)])),
    ];
    let variants = [
        (LZ4, ("text-rate-lz4", Measure::Rate, &text, core, None)),
        (SEALED, ("durable-rate-sealed", Measure::Rate, &kib, js, None)),
        (SEALED, ("durable-latency-sealed", Measure::Latency, &kib, js, None)),
    ];
    let rows = rows.into_iter().map(|row| (QUORUM, row)).chain(variants);
    for (settings, (row, measure, payloads, baseline, targets)) in rows {
        if bench.wants(row) {
            let [theirs, ours @ ..] =
                beside(bench, row, measure, payloads, baseline, settings).await?;
            let unit = if matches!(measure, Measure::Rate | Measure::StoredRate) {
                "msg/s"
            } else {
                "µs"
            };
            let against = if baseline == js { "JetStream R3" } else { "core NATS" };
            for at in 0..KS.len() {
                let target = targets.map(|targets: [Target; 2]| targets[at]);
                report.add(Heading { row, unit, against }, KS[at], target, &ours[at], &theirs);
            }
        }
    }
    if bench.wants("bulk") {
        bulk(bench, report).await?;
    }
    for (row, payloads, window, (unit, each)) in [
        ("sealed-rate", kib.clone(), bench.window(), ("msg/s", 1.0)),
        ("sealed-bulk", Payloads::random(MIB), 16, ("MB/s", MIB as f64 / 1e6)),
    ] {
        for k in KS.into_iter().filter(|_| bench.wants(row)) {
            let samples = sealed_and_plain(bench, row, k, &payloads, window).await?;
            let [sealed, plain] =
                samples.map(|runs| runs.iter().map(|r| r * each).collect::<Vec<_>>());
            let heading = Heading { row, unit, against: "ours under quorum" };
            report.add(heading, k, Some(AtLeast(0.8)), &sealed, &plain);
        }
    }
    if bench.wants("fault-tail") {
        for k in KS {
            fault_tail(bench, report, k, &kib).await?;
        }
    }
    if bench.wants("one-shot") {
        one_shot(bench, report).await?;
    }
    Ok(())
}

/// The baseline's runs, then ours at each k. Every row has fresh servers.
async fn beside(
    bench: &Bench,
    row: &str,
    measure: Measure,
    payloads: &Payloads,
    baseline: Baseline,
    settings: &str,
) -> Result<[Vec<f64>; 3]> {
    eprintln!("{row}");
    let nats = if baseline == Baseline::Core { Nats::core()? } else { Nats::jetstream().await? };
    let networks = KS.map(|k| relays::start_under(k, settings));
    let mut samples = [const { Vec::new() }; 3];
    for _ in 0..bench.runs {
        let theirs = match baseline {
            Baseline::Core => System::Core(nats.endpoint(0)),
            Baseline::JetStream => {
                let (stream, consumer) = nats.leaders().await?;
                System::JetStream { stream, consumer }
            }
        };
        let ours =
            networks.iter().map(|network| System::mirror(network, baseline == Baseline::Core));
        for (system, samples) in [theirs].into_iter().chain(ours).zip(&mut samples) {
            let threads = &bench.threads;
            let span = bench.span;
            let until = Until::Time(bench.span);
            samples.push(match measure {
                Measure::Rate => {
                    threads.stream(&system, payloads, bench.window(), until).await?.rate()
                }
                Measure::StoredRate => {
                    threads.backlog(&system, payloads, bench.window(), until).await?.0.rate()
                }
                Measure::Latency => {
                    quantile(&threads.one_by_one(&system, payloads, span).await?, 0.5)
                }
                Measure::Loaded(q) => {
                    quantile(&threads.paced(&system, payloads, OFFERED, span).await?, q)
                }
            });
        }
    }
    Ok(samples)
}

/// Megabytes a second, in 1 MiB messages with 16 in flight.
pub(crate) async fn megabytes(bench: &Bench, system: &System) -> Result<f64> {
    let payloads = Payloads::random(MIB);
    let until = Until::Time(bench.span);
    Ok(bench.threads.stream(system, &payloads, 16, until).await?.rate() * MIB as f64 / 1e6)
}

async fn bulk(bench: &Bench, report: &mut Report) -> Result<()> {
    eprintln!("bulk");
    let mut networks = Vec::new();
    for k in [1, KS[0], KS[1]] {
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
        report.add(heading, *k, Some(AtLeast(0.9)), samples, &share);
    }
    Ok(())
}

/// Messages a second under `sealed`, and under `quorum`.
async fn sealed_and_plain(
    bench: &Bench,
    row: &str,
    k: usize,
    payloads: &Payloads,
    window: usize,
) -> Result<[Vec<f64>; 2]> {
    eprintln!("{row}, k = {k}");
    let networks = [SEALED, QUORUM].map(|settings| relays::start_under(k, settings));
    let mut samples = [const { Vec::new() }; 2];
    for _ in 0..bench.runs {
        for (network, samples) in networks.iter().zip(&mut samples) {
            let system = System::mirror(network, false);
            let until = Until::Time(bench.span);
            samples.push(bench.threads.stream(&system, payloads, window, until).await?.rate());
        }
    }
    Ok(samples)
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
    let nats = Nats::jetstream().await?;
    let network = relays::start(5);
    let (endpoint, _) = nats.leaders().await?;
    let mut ours = Command::new(mirror_binary());
    ours.env("MIRROR_TOPOLOGY", network.topology());
    let mut theirs = Command::new(std::env::current_exe()?);
    ours.args(["send", "--as", "alice", "--to", "bob", "hello"]);
    theirs
        .args(["--publish-once", &endpoint.address.to_string()])
        .arg("--certificate")
        .arg(endpoint.certificate);
    let mut samples = [const { Vec::new() }; 2];
    for _ in 0..5 * bench.runs {
        for (command, samples) in [&mut ours, &mut theirs].into_iter().zip(&mut samples) {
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
    let heading = Heading { row: "one-shot", unit: "ms", against: "JetStream R3" };
    report.add(heading, 5, Some(AtMost(5.0)), &samples[0], &samples[1]);
    Ok(())
}
