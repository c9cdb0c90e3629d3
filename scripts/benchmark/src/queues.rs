//! How long `queues` takes on a large network, and what asking it costs delivery.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use mirrornet::{Agent, LaneOptions, Wait};
use mirrornet_harness::{Net, TIMEOUT};
use tokio::time::{MissedTickBehavior, interval};

use crate::{
    Bench,
    client::System,
    payloads::Payloads,
    relays::{self, peak_mib},
    report::{
        Heading, Report,
        Target::{AtLeast, AtMost},
    },
    workload::{Until, on},
};

const K: usize = 5;
/// How many messages wait for each agent.
const DEPTH: u64 = 100;
const OPERATOR: &str = "ops";

pub(crate) async fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    if !bench.wants("scale-queues") {
        return Ok(());
    }
    eprintln!("scale-queues");
    let agents = if bench.args.quick { 200 } else { 10_000 };
    let names: Vec<_> = (0..agents).map(|n| format!("a{n}")).collect();
    let network = relays::start_with_operator(K, &names, OPERATOR);
    fill(bench, &network, names).await?;
    let operator = Agent::builder(network.topology(), OPERATOR).timeout(TIMEOUT).connect().await?;

    let system = System::mirror(&network, false);
    let payloads = Payloads::random(1024);
    let deliver = async || {
        let until = Until::Time(5 * bench.span);
        anyhow::Ok(bench.threads.stream(&system, &payloads, bench.window(), until).await?.rate())
    };
    let [mut library, mut command, mut alone, mut asked] = [const { Vec::new() }; 4];
    for _ in 0..bench.runs {
        library.push(time_queues(&operator, agents).await?);
        let start = Instant::now();
        let printed = network.mirror("queues --json --as").arg(OPERATOR).exits(0);
        command.push(start.elapsed().as_secs_f64() * 1e3);
        ensure!(printed.json().len() >= agents, "the command left out queues");
        alone.push(deliver().await?);
        asked.push(tokio::select! {
            rate = deliver() => rate?,
            failed = ask_each_second(&operator, agents) => failed?,
        });
    }
    let heading = Heading { row: "scale-queues-time", unit: "ms", against: "a second" };
    report.add(heading, K, Some(AtMost(1.0)), &library, &[1e3]);
    report.add(
        Heading { row: "scale-queues-command", ..heading },
        K,
        Some(AtMost(1.0)),
        &command,
        &[1e3],
    );
    let heading = Heading { row: "scale-queues-delivery", unit: "msg/s", against: "nobody asking" };
    report.add(heading, K, Some(AtLeast(0.9)), &asked, &alone);
    report.notes.push(format!(
        "In `scale-queues`, {DEPTH} messages wait for each of {agents} agents, and a relay has at most {:.0} MiB.",
        peak_mib(&network)?
    ));
    Ok(operator.close().await?)
}

async fn fill(bench: &Bench, network: &Net, names: Vec<String>) -> Result<()> {
    let topology = network.topology();
    let producer = &bench.threads.producer;
    let connecting =
        async { Ok(Agent::builder(topology, "alice").timeout(TIMEOUT).connect().await?) };
    let mut alice = on(producer, connecting).await?;
    for names in names.chunks(100).map(<[String]>::to_vec) {
        let sending = async move {
            let mut pending = Vec::new();
            for name in &names {
                let lane =
                    alice.lane(name, LaneOptions::default().timeout(TIMEOUT).wait(Wait::All))?;
                for _ in 0..DEPTH {
                    pending.push(lane.submit("a message that nobody reads").await?);
                }
            }
            try_join_all(pending).await?;
            Ok(alice)
        };
        alice = on(producer, sending).await?;
    }
    on(producer, async move { Ok(alice.close().await?) }).await
}

/// In milliseconds. It fails unless every agent's queue has its true depth.
async fn time_queues(operator: &Agent, agents: usize) -> Result<f64> {
    let start = Instant::now();
    let queues = operator.queues(None).await?;
    let took = start.elapsed();
    let true_rows =
        queues.rows.iter().filter(|it| it.to.agent != "bob" && it.messages.value() == Some(DEPTH));
    ensure!(true_rows.count() == agents, "some queues are missing or wrong: {:?}", queues.relays);
    Ok(took.as_secs_f64() * 1e3)
}

/// It ends only by failing.
async fn ask_each_second(operator: &Agent, agents: usize) -> Result<f64> {
    let mut ticks = interval(Duration::from_secs(1));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        time_queues(operator, agents).await?;
    }
}
