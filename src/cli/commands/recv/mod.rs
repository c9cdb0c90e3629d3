//! `mirror recv`

mod sink;
mod writer;

use std::{future, pin::pin, sync::Arc, time::Duration};

use futures_util::FutureExt;
use mirrornet::{Agent, InboxOptions, Name};
use mirrornet_topology::Topology;
use tokio::{task::spawn_blocking, time::sleep};
use tokio_util::sync::CancellationToken;

use self::{
    sink::{Fate, Sink},
    writer::Writer,
};
use crate::cli::{
    Exit, Failure, Global, Identity, Metrics,
    connectivity::{outages, refusal, report},
    duration,
    options::guard::{Checks, Door},
    output::Form,
    words,
};

/// How long a write that is under way gets after a signal, and how long its reader may take nothing
/// once the time is up.
const LAST_WRITE: Duration = Duration::from_secs(1);
/// How often acknowledgements leave during a batch. One at a time, each would cost a signed receipt.
const ACK_INTERVAL: Duration = Duration::from_millis(20);
/// How often `recv` looks whether its reader is still there, while it has nothing to write.
const READER_CHECK: Duration = Duration::from_millis(200);

const EXAMPLES: &str = "\
Examples:
  mirror recv --as bob
  mirror recv --as bob --inbox reviews --count 1 --timeout 1m --output raw > change.diff
  mirror recv --as bob --output json | jq .from";

/// Receive messages, acknowledging each once a pipe has read it or a file has it on disk
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    identity: Identity,
    /// Receive what was sent to AGENT/NAME
    #[arg(long, value_name = "NAME")]
    inbox: Option<Name>,
    /// Exit after this many messages, and leave the rest
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Exit after this long: with 3 if --count has not been reached or no majority of the relays
    /// is connected, and otherwise with 0
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
    /// Treat a message older than this as expired
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    max_age: Option<Duration>,
    /// How to write a message
    #[arg(long, value_enum, default_value = "lines")]
    output: Form,
    #[command(flatten)]
    metrics: Metrics,
    #[command(flatten)]
    door: Door,
    #[command(flatten)]
    checks: Checks,
}

enum End {
    Counted,
    TimedOut,
    Interrupted,
    ReaderGone,
}

pub async fn run(args: Args, global: &Global, stop: CancellationToken) -> Result<(), Failure> {
    let sink = Sink::stdout()?;
    let topology = args.identity.load_topology(global)?;
    let agent = args.identity.start_with(global, &topology, args.checks.all(), &args.metrics)?;
    let options = args.inbox.clone().into_iter().fold(InboxOptions::default(), InboxOptions::name);
    let options = args.door.add_to(options);
    let inbox = agent.inbox_with(args.max_age.into_iter().fold(options, InboxOptions::max_age));
    let inbox = inbox.await?;
    if args.count.is_none() && sink.is_terminal() {
        tracing::info!("receiving at {}; Ctrl-C stops", inbox.address());
    }
    let writer = Arc::new(Writer::new(inbox, sink, args.output));
    let interruption = async {
        tokio::select! {
            () = stop.cancelled() => Ok(End::Interrupted),
            () = sleep(args.timeout.unwrap_or(Duration::MAX)) => Ok(End::TimedOut),
            refusal = refusal(&agent, &topology) => Err(refusal),
        }
    };
    let end = copy(&writer, args.count.unwrap_or(u64::MAX), interruption, &stop).await;
    let result = end.and_then(|end| judge(end, writer.count(), &args, &agent, &topology));
    // Votes keep coming until the links are closed, and a late one can be a dissent.
    let closed = agent.close().await;
    report(&writer.inbox.dissent());
    result.and(closed.map_err(Failure::from))
}

/// Whether a run that ended so, after `written` messages, has done what it was asked to.
fn judge(
    end: End,
    written: u64,
    args: &Args,
    agent: &Agent,
    topology: &Topology,
) -> Result<(), Failure> {
    let timed_out = |how: &str| {
        let failure = Failure::new(Exit::NoQuorum, format_args!("timed out {how}"));
        Err(outages(agent, topology).into_iter().fold(failure, Failure::note))
    };
    let Some(count) = args.count else {
        let is_connected = matches!(agent.connected().now_or_never(), Some(Ok(())));
        return match end {
            End::TimedOut if !is_connected => {
                timed_out("with no majority of the relays connected, so mail may be waiting")
            }
            _ => Ok(()),
        };
    };
    let came = format!("after {written} of {}", words::count(count, "message"));
    match end {
        End::Counted => Ok(()),
        End::TimedOut => timed_out(&came),
        End::Interrupted => Err(Failure::other(format_args!("interrupted {came}"))),
        End::ReaderGone => Err(Failure::silent(Exit::Other)),
    }
}

/// Writes batches out. A batch's acknowledgements go to disk while the next batch is written, so a
/// crash repeats at most two.
async fn copy(
    writer: &Arc<Writer>,
    count: u64,
    interruption: impl Future<Output = Result<End, Failure>>,
    stop: &CancellationToken,
) -> Result<End, Failure> {
    let mut interruption = pin!(interruption);
    let mut ending = None;
    let mut previous = None;
    while writer.count() < count {
        if let Some(end) = ending {
            return end;
        }
        let first = tokio::select! {
            biased;
            end = &mut interruption => return end,
            first = writer.inbox.recv() => first?,
            () = reader_gone(&writer.sink) => return Ok(End::ReaderGone),
        };
        let wanted = count - writer.count();
        let shared = writer.clone();
        let batch = spawn_blocking(move || shared.write_batch(first, wanted));
        let out_of_time = async {
            ending = Some((&mut interruption).await);
            writer.finish();
            last_write(&writer.sink, stop).await;
        };
        let mut newest = None;
        let acknowledging = async {
            loop {
                sleep(ACK_INTERVAL).await;
                newest = writer.acknowledge().or(newest.take());
            }
        };
        let fate = tokio::select! {
            biased;
            fate = batch => fate.map_err(Failure::other)?,
            () = out_of_time => Ok(Fate::Unknown),
            never = acknowledging => never,
        };
        newest = writer.acknowledge().or(newest);
        match fate? {
            Fate::Taken => {}
            Fate::ReaderGone => return Ok(End::ReaderGone),
            Fate::Unknown => {
                writer.abandon();
                tracing::warn!(
                    "standard output is blocked, so what it has not taken will come again"
                );
                return ending.unwrap_or(Ok(End::Interrupted));
            }
        }
        if let Some(ack) = std::mem::replace(&mut previous, newest) {
            ack.await?;
        }
    }
    Ok(End::Counted)
}

async fn reader_gone(sink: &Sink) {
    while !sink.has_lost_reader() {
        sleep(READER_CHECK).await;
    }
}

/// Returns when a write that is under way at the end of the run has had its time.
async fn last_write(sink: &Sink, stop: &CancellationToken) {
    let signalled = async {
        stop.cancelled().await;
        sleep(LAST_WRITE).await;
    };
    let stalled = async {
        if sink.is_file() {
            return future::pending().await;
        }
        loop {
            let before = sink.stream().written();
            sleep(LAST_WRITE).await;
            if sink.stream().written() == before {
                return;
            }
        }
    };
    tokio::select! {
        () = signalled => {}
        () = stalled => {}
    }
}
