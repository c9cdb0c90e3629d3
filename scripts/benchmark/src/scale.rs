//! Whether cost grows faster than the work. Each ratio is of MIRROR to itself, or to a bound.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use mirrornet::{Agent, InboxOptions, LaneOptions};
use mirrornet_harness::{Proxy, TIMEOUT};

use crate::{
    Bench,
    client::System,
    payloads::{MIB, Payloads},
    relays::{self, peak_mib},
    report::{Heading, Report, Target::AtMost, quantile},
    workload::{Until, on},
};

const K: usize = 3;
/// The most runs of each, since they are long.
const RUNS: u32 = 3;

pub(crate) async fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    if bench.wants("scale-agents") {
        let figures = [("send", "ms"), ("memory", "MiB")];
        tenfold(bench, report, "agents", figures, "100 agents", async |times| {
            agents(bench, 100 * times).await
        })
        .await?;
    }
    if bench.wants("scale-subscribers") {
        let figures = [("time", "ms"), ("traffic", "MB")];
        let run = async |times| subscribers(bench, 10 * times).await;
        tenfold(bench, report, "subscribers", figures, "10 subscribers", run).await?;
    }
    if bench.wants("scale-backlog") {
        let figures = [("store", "ms"), ("drain", "ms"), ("memory", "MiB")];
        let run = async |times| backlog(bench, 100_000 * times as u64).await;
        tenfold(bench, report, "backlog", figures, "100,000 messages", run).await?;
    }
    if bench.wants("scale-size") {
        let figures = [("time", "ms"), ("memory", "MiB")];
        tenfold(bench, report, "size", figures, "6 MiB", async |times| {
            size(bench, 6 * MIB * times).await
        })
        .await?;
    }
    if bench.wants("scale-stored-size") {
        let run = async |times| stored_size(bench, 6 * MIB * times).await;
        tenfold(bench, report, "stored-size", [("store", "ms"), ("drain", "ms")], "6 MiB", run)
            .await?;
    }
    if bench.wants("scale-k") {
        route_sets(bench, report).await?;
    }
    if bench.wants("scale-overtake") {
        overtake(bench, report).await?;
    }
    if bench.wants("scale-long-path") {
        long_path(bench, report).await?;
    }
    Ok(())
}

/// Runs something at its base size and at ten times that. No figure may grow more than tenfold.
async fn tenfold<const N: usize>(
    bench: &Bench,
    report: &mut Report,
    what: &str,
    figures: [(&str, &'static str); N],
    against: &str,
    run: impl AsyncFn(usize) -> Result<[f64; N]>,
) -> Result<()> {
    eprintln!("scale-{what}");
    let mut small = Vec::new();
    let mut large = Vec::new();
    for _ in 0..bench.runs.min(RUNS) {
        small.push(run(1).await?);
        large.push(run(10).await?);
    }
    for (at, (figure, unit)) in figures.into_iter().enumerate() {
        let column = |runs: &[[f64; N]]| runs.iter().map(|run| run[at]).collect::<Vec<_>>();
        let heading = Heading { row: &format!("scale-{what}-{figure}"), unit, against };
        report.add(heading, K, Some(AtMost(10.0)), &column(&large), &column(&small));
    }
    Ok(())
}

/// The time for `count` agents to send ten messages each, and a relay's memory while they idle.
async fn agents(bench: &Bench, count: usize) -> Result<[f64; 2]> {
    let names: Vec<_> = (0..count).map(|n| format!("agent{n}")).collect();
    let network = relays::start_for(K, &names);
    let topology = network.topology();
    let system = System::mirror(&network, false);
    let connecting = on(&bench.threads.producer, async move {
        let mut agents = Vec::new();
        for names in names.chunks(20) {
            agents.extend(
                try_join_all(names.iter().map(|name| Agent::connect(&topology, name))).await?,
            );
        }
        Ok(agents)
    });
    let mut consumer = on(&bench.threads.consumer, async move { system.consumer().await }).await?;
    let agents = connecting.await?;
    let idle = peak_mib(&network)?;
    let start = Instant::now();
    let payload = Payloads::random(1024).next();
    let expected = payload.clone();
    let receiving = on(&bench.threads.consumer, async move {
        for _ in 0..10 * count {
            ensure!(consumer.next(|got| got == expected).await?, "a message was altered");
        }
        Ok((start.elapsed(), consumer))
    });
    let sending = on(&bench.threads.producer, async move {
        let each = agents
            .iter()
            .map(|agent| try_join_all((0..10).map(|_| agent.send("bob", payload.clone()))));
        try_join_all(each).await?;
        Ok(agents)
    });
    let ((elapsed, consumer), agents) = tokio::try_join!(receiving, sending)?;
    on(&bench.threads.consumer, consumer.close()).await?;
    on(
        &bench.threads.producer,
        async move { Ok(try_join_all(agents.iter().map(Agent::close)).await?) },
    )
    .await?;
    Ok([millis(elapsed), idle])
}

/// The time and the traffic for 100 messages, published one at a time, to reach `count` subscribers.
async fn subscribers(bench: &Bench, count: usize) -> Result<[f64; 2]> {
    const MESSAGES: usize = 100;
    let names: Vec<_> = (0..count).map(|n| format!("agent{n}")).collect();
    let (network, proxies) = relays::start_with_topic(K, &names);
    let traffic = || proxies.iter().map(Proxy::udp_bytes).sum::<u64>();
    let topology = network.topology();
    let subscribers = on(&bench.threads.consumer, async move {
        let mut subscribers = Vec::new();
        for name in names {
            let agent = Agent::connect(&topology, &name).await?;
            let inbox = agent.inbox_with(InboxOptions::default().name("events".parse()?)).await?;
            subscribers.push((agent, inbox));
        }
        Ok(subscribers)
    });
    let subscribers = subscribers.await?;
    let topology = network.topology();
    let alice = on(&bench.threads.producer, async { Ok(Agent::connect(topology, "alice").await?) });
    let alice = alice.await?;
    let payload = Payloads::random(1024).next();
    let expected = payload.clone();
    let before = traffic();
    let start = Instant::now();
    let receiving = on(&bench.threads.consumer, async move {
        let each = subscribers.iter().map(|(_, inbox)| async {
            for _ in 0..MESSAGES {
                let message = tokio::time::timeout(TIMEOUT, inbox.recv()).await??;
                ensure!(*message.payload().bytes() == expected, "a message was altered");
                inbox.ack(&message);
            }
            Ok(())
        });
        try_join_all(each).await?;
        let elapsed = start.elapsed();
        try_join_all(subscribers.iter().map(|(agent, _)| agent.close())).await?;
        Ok(elapsed)
    });
    let publishing = on(&bench.threads.producer, async move {
        for _ in 0..MESSAGES {
            let published = alice.publish("events", payload.clone()).await?;
            ensure!(published.sent.len() == count, "copies failed: {:?}", published.failed);
        }
        Ok(alice)
    });
    let (elapsed, alice) = tokio::try_join!(receiving, publishing)?;
    on(&bench.threads.producer, async move { Ok(alice.close().await?) }).await?;
    Ok([millis(elapsed), (traffic() - before) as f64 / 1e6])
}

async fn backlog(bench: &Bench, count: u64) -> Result<[f64; 3]> {
    let network = relays::start(K);
    let system = System::mirror(&network, false);
    let payloads = Payloads::random(1024);
    let (stored, drained) =
        bench.threads.backlog(&system, &payloads, bench.window(), Until::Count(count)).await?;
    Ok([stored.seconds * 1e3, drained.seconds * 1e3, peak_mib(&network)?])
}

async fn size(bench: &Bench, size: usize) -> Result<[f64; 2]> {
    let network = relays::start(K);
    let flow = bench
        .threads
        .stream(&System::mirror(&network, false), &Payloads::random(size), 8, Until::Count(1))
        .await?;
    Ok([flow.seconds * 1e3, peak_mib(&network)?])
}

/// Like `size`, to a receiver that is away, so that a message of either size goes through the disk.
async fn stored_size(bench: &Bench, size: usize) -> Result<[f64; 2]> {
    let network = relays::start(K);
    let system = System::mirror(&network, false);
    let payloads = Payloads::random(size);
    let (stored, drained) = bench.threads.backlog(&system, &payloads, 8, Until::Count(1)).await?;
    Ok([stored.seconds * 1e3, drained.seconds * 1e3])
}

/// The time for a message as k grows, against that at k = 3 times the growth in copies.
async fn route_sets(bench: &Bench, report: &mut Report) -> Result<()> {
    eprintln!("scale-k");
    let payloads = Payloads::random(1024);
    let mut cases = Vec::new();
    for k in [K, 5, 7, 15] {
        cases.push((k, relays::start(k), Vec::new()));
    }
    for _ in 0..bench.runs.min(RUNS) {
        for (_, network, samples) in &mut cases {
            let system = System::mirror(network, false);
            let flow = bench
                .threads
                .stream(&system, &payloads, bench.window(), Until::Time(bench.span))
                .await?;
            samples.push(1e6 / flow.rate());
        }
    }
    for (k, _, samples) in &cases[1..] {
        let linear: Vec<_> = cases[0].2.iter().map(|cost| cost * *k as f64 / K as f64).collect();
        let heading = Heading { row: "scale-k", unit: "µs/msg", against: "k = 3, times k/3" };
        report.add(heading, *k, Some(AtMost(1.0)), samples, &linear);
    }
    Ok(())
}

/// The slowest of the small messages sent beside one of 64 MiB, against the time that one takes.
async fn overtake(bench: &Bench, report: &mut Report) -> Result<()> {
    eprintln!("scale-overtake");
    let network = relays::start(K);
    let [mut medians, mut slowest, mut larges] = [const { Vec::new() }; 3];
    for _ in 0..bench.runs.min(RUNS) {
        let ours = network.topology();
        let theirs = network.topology();
        let alice = on(&bench.threads.producer, async { Ok(Agent::connect(ours, "alice").await?) });
        let bob = on(&bench.threads.consumer, async {
            let bob = Agent::connect(theirs, "bob").await?;
            let inbox = bob.inbox().await?;
            Ok((bob, inbox))
        });
        let (alice, (bob, inbox)) = tokio::try_join!(alice, bob)?;
        let large = Payloads::random(64 * MIB).next();
        let small = Payloads::random(1024).next();
        let lanes = [
            alice.lane("bob", LaneOptions::default())?,
            alice.lane("bob", LaneOptions::default())?,
        ];
        let start = Instant::now();
        let mut waits = Vec::new();
        let mut took = None;
        let pending = lanes[0].submit(large.clone()).await?;
        let mut confirmations = Vec::new();
        while took.is_none() {
            let sent = Instant::now();
            let confirmation = lanes[1].submit(small.clone()).await?;
            loop {
                let message = tokio::time::timeout(Duration::from_secs(60), inbox.recv()).await??;
                inbox.ack(&message);
                if *message.payload().bytes() == small {
                    break waits.push(millis(sent.elapsed()));
                }
                took = Some(start.elapsed());
                ensure!(*message.payload().bytes() == large, "a message was altered");
            }
            confirmations.push(confirmation);
        }
        try_join_all(confirmations).await?;
        pending.await?;
        tokio::try_join!(alice.close(), bob.close())?;
        medians.push(quantile(&waits, 0.5));
        slowest.push(quantile(&waits, 1.0));
        larges.extend(took.map(millis));
    }
    let heading = Heading { row: "scale-overtake", unit: "ms", against: "the 64 MiB message" };
    report.add(heading, K, None, &medians, &larges);
    report.add(Heading { row: "scale-overtake-slowest", ..heading }, K, None, &slowest, &larges);
    Ok(())
}

/// One lane over paths with a 100 ms round trip, against what QUIC's default window would allow.
async fn long_path(bench: &Bench, report: &mut Report) -> Result<()> {
    /// quinn's default stream window of 1.25 MB, each 100 ms, on each of k links, for t+1 copies.
    const DEFAULT_WINDOW_RATE: f64 = 12.5 * K as f64 / (K / 2 + 1) as f64;
    eprintln!("scale-long-path");
    let (network, _proxies) = relays::start_far(K, Duration::from_millis(50));
    let system = System::mirror(&network, false);
    let payloads = Payloads::random(MIB);
    let mut samples = Vec::new();
    for _ in 0..bench.runs.min(RUNS) {
        let flow =
            bench.threads.stream(&system, &payloads, 32, Until::Time(6 * bench.span)).await?;
        samples.push(flow.rate() * MIB as f64 / 1e6);
    }
    let heading =
        Heading { row: "scale-long-path", unit: "MB/s", against: "default windows, calculated" };
    report.add(heading, K, None, &samples, &[DEFAULT_WINDOW_RATE]);
    Ok(())
}

fn millis(span: Duration) -> f64 {
    span.as_secs_f64() * 1e3
}
