//! Calls from Rust over long paths that lose or reorder packets, against the same paths when clean.
//!
//! Each agent reaches each of five relays through a proxy, which holds every UDP packet for 50 ms
//! in either direction. So a link's round trip is 100 ms, and a call, which crosses four links,
//! takes 200 ms at the least. Each packet is lost or held up independently, by a seeded draw. The
//! proxies refuse TCP, so the links stay on QUIC. The topology is as `mirror init` leaves it.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures_util::future::try_join_all;
use mirrornet::{Agent, Inbox, RequestOptions};
use mirrornet_harness::{Net, Proxy, ProxyOptions};

use crate::{
    Bench,
    payloads::Payloads,
    report::{Heading, Report, Target::AtMost, quantile},
    workload::on,
};

const K: usize = 5;
const DELAY: Duration = Duration::from_millis(50);
/// Pairs of agents call side by side, since one would take minutes to give a 99th percentile.
const PAIRS: usize = 8;
/// The calls that each pair makes for each second of the benchmark's span.
const CALLS_PER_SECOND_OF_SPAN: f64 = 100.0;
/// The most runs of `lossy-tail`, since they are long.
const TAIL_RUNS: u32 = 3;
const BULK_BYTES: usize = 1_000_000;
/// The echoes of a run of `lossy-bulk`. The first is timed on new links, and the last on warm ones.
const ECHOES: usize = 4;
const TIMEOUT: Duration = Duration::from_secs(60);

/// The shares of packets that are lost, and that are overtaken.
#[derive(Clone, Copy)]
struct Faults {
    loss: f64,
    reordering: f64,
}

const CLEAN: Faults = Faults { loss: 0.0, reordering: 0.0 };
const LOSSY: Faults = Faults { loss: 0.02, ..CLEAN };
const REORDERING: Faults = Faults { reordering: 0.005, ..CLEAN };

pub(crate) async fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    if bench.wants("lossy-tail") {
        tail(bench, report).await?;
    }
    if bench.wants("lossy-bulk") {
        bulk(bench, report).await?;
    }
    Ok(())
}

/// The 99th percentile of calls of 1 KiB, with one in flight for each pair.
async fn tail(bench: &Bench, report: &mut Report) -> Result<()> {
    eprintln!("lossy-tail");
    let calls = (bench.span.as_secs_f64() * CALLS_PER_SECOND_OF_SPAN) as usize;
    let mut clean = Vec::new();
    let mut lossy = Vec::new();
    for run in 0..bench.runs.min(TAIL_RUNS) {
        for (faults, samples) in [(CLEAN, &mut clean), (LOSSY, &mut lossy)] {
            let times = echo(bench, faults, run, PAIRS, Payloads::random(1024), calls).await?;
            samples.push(quantile(&times, 0.99));
        }
    }
    let heading = Heading { row: "lossy-tail", unit: "ms", against: "no loss" };
    report.add(heading, K, Some(AtMost(1.1)), &lossy, &clean);
    Ok(())
}

async fn bulk(bench: &Bench, report: &mut Report) -> Result<()> {
    eprintln!("lossy-bulk");
    let [clean_first, clean_last] = bulk_times(bench, CLEAN).await?;
    for (row, faults) in [("lossy-bulk", LOSSY), ("lossy-bulk-reordered", REORDERING)] {
        let [first, last] = bulk_times(bench, faults).await?;
        let heading = Heading { row, unit: "ms", against: "a clean path" };
        report.add(heading, K, Some(AtMost(2.0)), &first, &clean_first);
        let heading = Heading { row: &format!("{row}-warm"), ..heading };
        report.add(heading, K, Some(AtMost(2.0)), &last, &clean_last);
    }
    Ok(())
}

/// The times of each run's first echo, and of its last.
async fn bulk_times(bench: &Bench, faults: Faults) -> Result<[Vec<f64>; 2]> {
    let mut first = Vec::new();
    let mut last = Vec::new();
    for run in 0..bench.runs {
        let times = echo(bench, faults, run, 1, Payloads::random(BULK_BYTES), ECHOES).await?;
        first.push(times[0]);
        last.push(times[ECHOES - 1]);
    }
    Ok([first, last])
}

/// Starts a network in which each of `pairs` makes `calls` in turn. Returns their milliseconds.
async fn echo(
    bench: &Bench,
    faults: Faults,
    run: u32,
    pairs: usize,
    payloads: Payloads,
    calls: usize,
) -> Result<Vec<f64>> {
    let names: Vec<_> = (0..pairs).map(|pair| format!("caller{pair},server{pair}")).collect();
    let mut net = Net::init(&format!("--relays {K} --agents {}", names.join(",")));
    let Faults { loss, reordering } = faults;
    let mut seed = u64::from(run) * K as u64;
    let _proxies = net.start_behind(|relay| {
        seed += 1;
        let options = ProxyOptions { delay: DELAY, loss, reordering, seed, ..Default::default() };
        Proxy::start(relay, options)
    });
    let each = (0..pairs).map(|pair| {
        on(&bench.threads.producer, run_pair(net.topology(), pair, payloads.clone(), calls))
    });
    Ok(try_join_all(each).await?.concat())
}

async fn run_pair(
    topology: PathBuf,
    pair: usize,
    mut payloads: Payloads,
    calls: usize,
) -> Result<Vec<f64>> {
    let to = format!("server{pair}");
    let server = Agent::connect(&topology, &to).await?;
    let inbox = server.inbox().await?;
    let caller = Agent::connect(&topology, &format!("caller{pair}")).await?;
    let calling = async {
        // These open the lanes, and give the slowest links time to come up.
        for _ in 0..3 {
            call(&caller, &to, Bytes::from_static(b"hello")).await?;
        }
        let mut times = Vec::new();
        for _ in 0..calls {
            times.push(call(&caller, &to, payloads.next()).await?);
        }
        anyhow::Ok(times)
    };
    let serving = (0..2).map(|_| serve(&server, &inbox));
    let times = tokio::select! {
        times = calling => times?,
        Err(error) = try_join_all(serving) => return Err(error),
    };
    tokio::try_join!(caller.close(), server.close())?;
    Ok(times)
}

/// Echoes requests. A reply waits for the relays' answer, so a second of these takes the next one.
async fn serve(server: &Agent, inbox: &Inbox) -> Result<()> {
    loop {
        let request = inbox.recv().await?;
        server.reply(&request, request.payload().bytes().clone()).await?;
        inbox.ack(&request);
    }
}

async fn call(caller: &Agent, to: &str, payload: Bytes) -> Result<f64> {
    let options = RequestOptions::default().timeout(TIMEOUT);
    let start = Instant::now();
    let reply = caller.request_with(to, payload.clone(), options).await?;
    let elapsed = start.elapsed();
    ensure!(*reply.payload().bytes() == payload, "a reply was altered");
    Ok(elapsed.as_secs_f64() * 1e3)
}
