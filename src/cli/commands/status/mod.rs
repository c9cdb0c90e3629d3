//! `mirror status`

mod table;
mod watch;

use std::{
    io::{self, IsTerminal, Write},
    num::NonZeroU64,
    path::PathBuf,
    time::Duration,
};

use mirrornet_registry::{Memory, Options};
use mirrornet_status::{Monitor, OpenError, Patience, Report};
use tokio_util::sync::CancellationToken;

use crate::cli::{
    Exit, Failure, Global, Identity, duration,
    output::{self, Stdout},
};

const EXAMPLES: &str = "\
Examples:
  mirror status --as alice
  mirror status --as alice --json
  mirror status --as alice --watch";

/// The least that `--interval` and `--timeout` can be, so that a watcher is no load on the relays.
const SHORTEST: Duration = Duration::from_millis(100);

/// Check each relay, and say how many more faults the network can take. Exits 3 without a majority
///
/// It sends small rounds to itself through each relay and compares what comes back. It can run
/// beside the agent whose name it uses.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    identity: Identity,
    /// Print one JSON object for each check, on one line
    #[arg(long)]
    json: bool,
    /// How long a relay has to answer. A check asks again if a relay seems to lack mail, or the
    /// topology changes
    #[arg(long, value_name = "DURATION", value_parser = period, default_value = "5s")]
    timeout: Duration,
    /// The round trip above which a relay is slow
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "500ms")]
    slow: Duration,
    /// Check until stopped, and keep a history for `mirror topology audit`. SIGHUP makes it read
    /// the topology again
    #[arg(long)]
    watch: bool,
    /// The time between checks
    #[arg(long, value_name = "DURATION", value_parser = period, requires = "watch")]
    #[arg(default_value = "10s")]
    interval: Duration,
    /// Stop after this many checks, and exit by the last
    #[arg(long, value_name = "N", requires = "watch")]
    count: Option<NonZeroU64>,
    /// Where to keep the history [default: status-history.jsonl in the state directory]
    #[arg(long, value_name = "FILE", requires = "watch")]
    history: Option<PathBuf>,
    /// Keep no history
    #[arg(long, requires = "watch", conflicts_with = "history")]
    no_history: bool,
}

pub async fn run(args: Args, global: &Global, stop: CancellationToken) -> Result<(), Failure> {
    let mut monitor = open(&args, global)?;
    let outcome = match args.watch {
        true => watch::run(&mut monitor, &args, &stop).await,
        false => once(&mut monitor, &args, &stop).await,
    };
    monitor.close().await;
    outcome
}

fn open(args: &Args, global: &Global) -> Result<Monitor, Failure> {
    let identity = &args.identity;
    let pins = global.pins();
    let file = global.load_topology()?;
    let state = identity.state_dir(&file);
    // Looking at an unsafe topology harms nothing. A node that pins keeps the revisions that it
    // takes, though, and an unsafe one would stop the agent that shares its state.
    let is_pinned = !pins.is_empty() || matches!(Memory::read(&state), Ok(Some(_)));
    let options = Options {
        file: global.topology.clone(),
        name: identity.name.clone(),
        state: Some(state),
        pins,
        allow_unsafe: global.allow_unsafe_topology || !is_pinned,
    };
    let patience = Patience { slow: args.slow, timeout: args.timeout };
    Monitor::open(file, options, identity.key.clone(), identity.claim()?, patience).map_err(
        |error| match error {
            OpenError::Topology(error) => error.into(),
            error => Failure::usage(error),
        },
    )
}

async fn once(monitor: &mut Monitor, args: &Args, stop: &CancellationToken) -> Result<(), Failure> {
    let check = async {
        let report = monitor.check().await;
        let text = match args.json {
            true => json(&report)? + "\n",
            false => table::whole(&report, io::stdout().is_terminal()),
        };
        Stdout::new()?.write(move |out| out.write_all(text.as_bytes())).await?;
        exit_by(&report)
    };
    let outcome = stop.run_until_cancelled(check).await;
    outcome.unwrap_or_else(|| Err(Failure::other("stopped before the check had ended")))
}

fn json(report: &Report) -> Result<String, Failure> {
    Ok(output::inert(&serde_json::to_string(report).map_err(Failure::other)?))
}

fn exit_by(report: &Report) -> Result<(), Failure> {
    report.healthy.then_some(()).ok_or(Failure::silent(Exit::NoQuorum))
}

fn period(text: &str) -> Result<Duration, String> {
    let period = duration(text)?;
    (period >= SHORTEST).then_some(period).ok_or_else(|| "it must be at least 100ms".into())
}
