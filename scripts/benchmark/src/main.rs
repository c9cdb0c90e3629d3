//! Measures MIRROR beside NATS on loopback. `docs/reference/performance.md` gives the method.

mod client;
mod nats;
mod payloads;
mod plot;
mod python;
mod relays;
mod report;
mod scale;
mod targets;
mod tunnel;
mod workload;

use std::{
    fs,
    net::SocketAddr,
    path::{self, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use clap::Parser;
use mirrornet_harness::{mirror_binary, set_mirror_binary};

use crate::{report::Report, workload::Threads};

/// Measures MIRROR beside NATS, with every server on loopback. It fails if a payload arrives
/// altered, out of order or not at all, and never because something was slow.
#[derive(Debug, Parser)]
#[command(name = "scripts/bench", after_help = "Example:\n  scripts/bench --quick --json out.json")]
struct Args {
    /// One short run of each row, and no scale rows unless they are asked for
    #[arg(long)]
    quick: bool,
    /// How many times to run each row [default: 5, or 1 with --quick]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    runs: Option<u32>,
    /// Only the rows whose names start with one of these, such as `durable,scale`
    #[arg(long, value_delimiter = ',')]
    rows: Vec<String>,
    /// How many messages are in flight when a rate is measured, on both sides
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
    /// How long one run sends for.
    span: Duration,
    runs: u32,
}

impl Bench {
    fn window(&self) -> usize {
        self.args.in_flight.into()
    }

    fn wants(&self, row: &str) -> bool {
        match &self.args.rows[..] {
            [] => !(self.args.quick && row.starts_with("scale")),
            rows => rows.iter().any(|wanted| row.starts_with(wanted)),
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = Args::parse();
    if let Some((address, certificate)) = args.publish_once.zip(args.certificate.clone()) {
        let endpoint = nats::Endpoint { address, certificate };
        let system = client::System::JetStream { stream: endpoint.clone(), consumer: endpoint };
        return system.producer().await?.submit("hello".into()).await?.wait().await;
    }
    if let Some(mirror) = &args.mirror {
        set_mirror_binary(path::absolute(mirror)?);
    }
    anyhow::ensure!(mirror_binary().is_file(), "there is no binary at {:?}", mirror_binary());
    let bench = Bench {
        threads: Threads::start()?,
        span: Duration::from_millis(if args.quick { 300 } else { 1000 }),
        runs: args.runs.unwrap_or(if args.quick { 1 } else { 5 }),
        args,
    };
    let mut report = Report::new(nats::version()?);
    let measure = async {
        targets::measure(&bench, &mut report).await?;
        python::measure(&bench, &mut report).await?;
        tunnel::measure(&bench, &mut report).await?;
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
