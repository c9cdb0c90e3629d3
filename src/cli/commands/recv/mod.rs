//! `mirror recv`

mod copy;
mod sink;

use std::{sync::Arc, time::Duration};

use futures_util::FutureExt;
use mirrornet_topology::wording;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use self::{
    copy::{MessageWriter, StopReason, copy},
    sink::Sink,
};
use crate::cli::{
    agent, connectivity,
    failure::{Exit, Failure, Result},
    options::{
        AgentOptions, GlobalOptions, MetricsOptions, duration,
        guard::{CheckOptions, IncomingOptions},
    },
    output::message::OutputFormat,
};
use crate::{Agent, InboxOptions, Name};

const EXAMPLES: &str = "\
Examples:
  mirror recv --as bob
  mirror recv --as bob --inbox reviews --count 1 --output raw > change.diff";

/// Receive messages, and write them to standard output
///
/// It runs until stopped, and keeps waiting while relays are down. It exits 5 if a majority of them
/// refuses the connection. If its reader leaves, it exits 0, or 1 with --count.
///
/// A message is acknowledged only once a pipe or socket has been read (macOS reports that only for
/// unnamed pipes), a file has been synced, or a terminal has been given it. So
/// `mirror recv | head -1` takes one message and leaves the rest. Whatever was not acknowledged
/// comes again: after SIGKILL, that is at most 2,000 written messages. To acknowledge a message
/// only after a program has finished with it, use `mirror serve`.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    agent: AgentOptions,
    /// Receive what was sent to AGENT/NAME, instead of to the agent's own address
    #[arg(long, value_name = "NAME")]
    inbox: Option<Name>,
    /// Be one of a pool of workers, which share the messages in no order. Without it, one consumer
    /// of the address gets them all, and any others stand by
    #[arg(long)]
    shared: bool,
    /// Exit after this many messages, and leave the rest
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Exit after this long. The exit code is 3 if --count was not reached or no majority of the
    /// relays is connected
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
    /// Treat a message older than this as expired
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    max_age: Option<Duration>,
    /// How to write each message
    #[arg(long, value_enum, default_value = "lines")]
    output: OutputFormat,
    #[command(flatten)]
    metrics: MetricsOptions,
    #[command(flatten)]
    incoming: IncomingOptions,
    #[command(flatten)]
    checks: CheckOptions,
}

pub(crate) async fn run(args: Args, global: &GlobalOptions, stop: CancellationToken) -> Result {
    let sink = Sink::stdout()?;
    let builder = args.metrics.add_to(args.agent.builder(global));
    let builder = builder.timeout(args.timeout.unwrap_or(Duration::MAX));
    let agent = agent::start(args.checks.add_to(builder), &stop).await?;
    let options = args.inbox.clone().into_iter().fold(InboxOptions::default(), InboxOptions::name);
    let options = args.max_age.into_iter().fold(options, InboxOptions::max_age);
    let options = if args.shared { options.shared() } else { options };
    let inbox = agent.inbox_with(args.incoming.add_to(options)).await?;
    if args.count.is_none() && sink.is_terminal() {
        tracing::info!("receiving at {}; Ctrl-C stops", inbox.address());
    }
    let writer = Arc::new(MessageWriter::new(inbox, sink, args.output));
    let interruption = async {
        tokio::select! {
            () = stop.cancelled() => Ok(StopReason::Interrupted),
            () = sleep(args.timeout.unwrap_or(Duration::MAX)) => Ok(StopReason::TimedOut),
            refusal = connectivity::watch_until_refused(&agent) => Err(refusal),
        }
    };
    let reason = copy(&writer, args.count.unwrap_or(u64::MAX), interruption, &stop).await;
    let result = reason.and_then(|reason| outcome(reason, writer.count(), args.count, &agent));
    let result = agent::close(&agent, result).await;
    agent::log_dissent(&writer.inbox);
    result
}

/// Whether a run that stopped for `reason`, after `written` messages, did what it was asked to.
fn outcome(reason: StopReason, written: u64, count: Option<u64>, agent: &Agent) -> Result {
    let timed_out = |how: &str| {
        let failure = Failure::new(Exit::NoQuorum, format_args!("timed out {how}"));
        Err(failure.notes(connectivity::outages(agent)))
    };
    let Some(count) = count else {
        let is_connected = matches!(agent.connected().now_or_never(), Some(Ok(())));
        return match reason {
            StopReason::TimedOut if !is_connected => {
                timed_out("with no majority of the relays connected, so mail may be waiting")
            }
            _ => Ok(()),
        };
    };
    let progress = format!("after {written} of {}", wording::count(count, "message"));
    match reason {
        StopReason::CountReached => Ok(()),
        StopReason::TimedOut => timed_out(&progress),
        StopReason::Interrupted => Err(Failure::other(format_args!("interrupted {progress}"))),
        StopReason::ReaderGone => Err(Failure::silent(Exit::Other)),
    }
}
