//! `mirror status`

mod table;
mod watch;

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use mirrornet_registry::TrustRecord;
use mirrornet_status::{CheckOptions, Monitor, OpenError};
use tokio_util::sync::CancellationToken;

use self::watch::WatchOptions;
use crate::cli::{
    failure::{Exit, Failure, Result},
    options::{AgentOptions, GlobalOptions, duration, duration_at_least},
    output::{self, AsyncStdout},
};

const EXAMPLES: &str = "\
Examples:
  mirror status --as alice
  mirror status --as alice --watch";

/// Check each relay, and say how many more faults the network can take
///
/// It sends small test messages to itself through each relay, and compares what comes back. It can
/// run beside the agent whose name it uses. It exits 3 if no majority of the relays is working.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    agent: AgentOptions,
    /// Print a line of JSON for each check
    #[arg(long)]
    json: bool,
    /// How long a relay has to answer. It is asked again if it seems to lack mail, or if the
    /// topology changes
    #[arg(long, value_name = "DURATION", default_value = "5s")]
    #[arg(value_parser = duration_at_least(watch::MIN_PERIOD))]
    timeout: Duration,
    /// Report a relay as slow if a round trip takes longer than this
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "500ms")]
    slow: Duration,
    #[command(flatten)]
    watch: WatchOptions,
}

pub(crate) async fn run(args: Args, global: &GlobalOptions, stop: CancellationToken) -> Result {
    let mut monitor = open(&args, global)?;
    let outcome = match args.watch.is_enabled {
        true => watch::run(&mut monitor, &args.watch, args.timeout, args.json, &stop).await,
        false => check_once(&mut monitor, args.json, &stop).await,
    };
    monitor.close().await;
    outcome
}

fn open(args: &Args, global: &GlobalOptions) -> Result<Monitor> {
    let identity = &args.agent.identity;
    let file = global.load_topology()?;
    let mut options = identity.registry_options(global);
    let state = options.state.get_or_insert_with(|| file.state_dir(&identity.name));
    // Looking at an unsafe topology harms nothing. A node that pins keeps the revisions that it
    // takes, though, and an unsafe one would stop the agent that shares its state.
    let is_pinned = !options.pins.is_empty() || matches!(TrustRecord::read(state), Ok(Some(_)));
    options.allow_unsafe |= !is_pinned;
    let check_options = CheckOptions { slow: args.slow, timeout: args.timeout };
    Monitor::open(file, options, identity.key.clone(), args.agent.claim()?, check_options).map_err(
        |error| match error {
            OpenError::Topology(error) => error.into(),
            error => Failure::usage(error),
        },
    )
}

async fn check_once(monitor: &mut Monitor, json: bool, stop: &CancellationToken) -> Result {
    let check = async {
        let report = monitor.check().await;
        let text = match json {
            true => output::json_line(&report)?,
            false => table::whole(&report, io::stdout().is_terminal()),
        };
        AsyncStdout::new()?.write(text).await?;
        Exit::NoQuorum.unless(report.healthy)
    };
    let outcome = stop.run_until_cancelled(check).await;
    outcome.unwrap_or_else(|| Err(Failure::other("interrupted before the check had ended")))
}
