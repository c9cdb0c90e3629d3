//! Measures MIRROR beside NATS on loopback. `docs/reference/performance.md` gives the method.

mod agents;
mod client;
mod cpu;
mod lossy;
mod nats;
mod one_lane;
mod payloads;
mod plot;
mod pool;
mod python;
mod queues;
mod relays;
mod report;
mod scale;
mod tunnel;
mod workload;

use std::{
    env, fs,
    net::SocketAddr,
    path::{self, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use clap::{
    Parser,
    builder::{PossibleValuesParser, TypedValueParser},
};
use mirrornet_harness::{mirror_binary, set_mirror_binary};

use crate::{
    nats::{Baseline, Nats},
    report::Report,
    workload::Threads,
};

/// The names by which `--rows` picks a whole table, and how the names of its rows start.
const TABLES: [(&str, &[&str]); 2] = [
    ("agents", &["call", "send", "stream", "pool", "failover", "lossy"]),
    ("one-lane", &["durable", "relay-cost", "stored", "small", "text", "latency", "bulk", "fault"]),
];
const EXAMPLES: &str = "\
Examples:
  scripts/bench --quick --json out.json
  scripts/bench --rows agents,one-lane --nats-server ./nats-server
  scripts/bench --rows call-rate --k 3 --alone --runs 1";

/// Measures MIRROR beside NATS, with every server on loopback. It fails if a payload arrives
/// altered, out of order or not at all, and never because something was slow.
#[derive(Debug, Parser)]
#[command(name = "scripts/bench", after_help = EXAMPLES)]
struct Args {
    /// One short run of each row, and no scale or lossy rows unless they are asked for
    #[arg(long)]
    quick: bool,
    /// How many times to run each row [default: 5, or 1 with --quick]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    runs: Option<u32>,
    /// Only the rows whose names start with one of these, such as `call,scale`, or the tables
    /// `agents` and `one-lane`
    #[arg(long, value_delimiter = ',')]
    rows: Vec<String>,
    /// How long each run lasts [default: 1000, or 300 with --quick]
    #[arg(long, value_name = "MS", value_parser = clap::value_parser!(u64).range(100..=30_000))]
    millis: Option<u64>,
    /// The numbers of relays. `one-shot` and the scale and lossy rows have their own
    #[arg(long, value_delimiter = ',', default_value = "3,5")]
    #[arg(value_parser = PossibleValuesParser::new(["1", "3", "5", "7"]).try_map(|k| k.parse::<usize>()))]
    k: Vec<usize>,
    /// Measure MIRROR alone, and start no NATS server
    #[arg(long)]
    alone: bool,
    /// How many messages are in flight when one lane's rate is measured, on both sides
    #[arg(long, value_name = "N", default_value_t = 4096, value_parser = clap::value_parser!(u16).range(8..=4096))]
    in_flight: u16,
    /// A folder with message-sizes.txt and the benchmark tasks, for `text-rate` on real text
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Where to write the figures
    #[arg(long, value_name = "FILE", default_value = "results/bench.json")]
    json: PathBuf,
    /// Where to write the plot [default: beside the figures]
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// The `mirror` binary [default: the one beside this program]
    #[arg(long, value_name = "PATH")]
    mirror: Option<PathBuf>,
    /// The NATS server [default: the `nats-server` on the PATH]
    #[arg(long, value_name = "PATH")]
    nats_server: Option<PathBuf>,
    /// A Python that has nats-py, and the `mirrornet` to measure [default: the checkout's]
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
    /// Be the one-shot JetStream publisher, to the server at this address with this certificate
    #[arg(long, hide = true, requires = "certificate")]
    publish_once: Option<SocketAddr>,
    #[arg(long, hide = true)]
    certificate: Option<PathBuf>,
}

/// What every row is run with.
struct Bench {
    args: Args,
    threads: Threads,
    /// The NATS server, unless MIRROR runs alone.
    nats_server: Option<PathBuf>,
    /// How long one run sends for.
    span: Duration,
    runs: u32,
}

impl Bench {
    fn window(&self) -> usize {
        self.args.in_flight.into()
    }

    fn ks(&self) -> impl Iterator<Item = usize> {
        self.args.k.iter().copied()
    }

    fn wants(&self, row: &str) -> bool {
        let picks = |wanted: &String| match TABLES.iter().find(|(table, _)| table == wanted) {
            Some((_, starts)) => starts.iter().any(|start| row.starts_with(start)),
            None => row.starts_with(wanted),
        };
        let is_long = row.starts_with("scale") || row.starts_with("lossy");
        match &self.args.rows[..] {
            [] => !(self.args.quick && is_long),
            rows => rows.iter().any(picks),
        }
    }

    /// Fresh servers, unless MIRROR runs alone.
    async fn start_nats(&self, baseline: Baseline) -> Result<Option<Nats>> {
        match &self.nats_server {
            Some(program) => Nats::start(program, baseline).await.map(Some),
            None => Ok(None),
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = Args::parse();
    anyhow::ensure!(env::consts::OS == "linux", "the benchmark reads /proc, and so needs Linux");
    if let Some((address, certificate)) = args.publish_once.zip(args.certificate.clone()) {
        let endpoint = nats::Endpoint { address, certificate };
        let system = client::System::JetStream { stream: endpoint.clone(), consumer: endpoint };
        return system.producer().await?.submit("hello".into()).await?.wait().await;
    }
    if let Some(mirror) = &args.mirror {
        set_mirror_binary(path::absolute(mirror)?);
    }
    anyhow::ensure!(mirror_binary().is_file(), "there is no binary at {:?}", mirror_binary());
    let nats_server = args.nats_server.as_ref().map_or(Ok("nats-server".into()), path::absolute)?;
    let bench = Bench {
        nats_server: (!args.alone).then_some(nats_server),
        threads: Threads::start()?,
        span: Duration::from_millis(args.millis.unwrap_or(if args.quick { 300 } else { 1000 })),
        runs: args.runs.unwrap_or(if args.quick { 1 } else { 5 }),
        args,
    };
    let mut report = Report::new(bench.nats_server.as_deref().map(nats::version).transpose()?);
    let measure = async {
        agents::measure(&bench, &mut report).await?;
        pool::measure(&bench, &mut report).await?;
        lossy::measure(&bench, &mut report).await?;
        one_lane::measure(&bench, &mut report).await?;
        tunnel::measure(&bench, &mut report).await?;
        queues::measure(&bench, &mut report).await?;
        scale::measure(&bench, &mut report).await
    };
    // Dropping the measurement ends its servers and removes their files.
    tokio::select! {
        measured = measure => measured?,
        _ = tokio::signal::ctrl_c() => anyhow::bail!("interrupted"),
    }
    anyhow::ensure!(!report.rows.is_empty(), "no row's name starts with what --rows gives");
    println!("{report}");
    let json = &bench.args.json;
    let plot = bench.args.plot.clone().unwrap_or_else(|| json.with_extension("svg"));
    for (path, text) in
        [(json, serde_json::to_string_pretty(&report)?), (&plot, plot::svg(&report))]
    {
        let write = || {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::write(path, &text)
        };
        write().with_context(|| format!("cannot write {path:?}"))?;
        eprintln!("wrote {}", path.display());
    }
    Ok(())
}
