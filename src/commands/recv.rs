//! `mirror recv`

use std::{
    io::{self, IsTerminal},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use mirrornet::{Inbox, InboxOptions, Message, Name};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::support::{
    Exit, Failure, Global, Identity, Metrics, duration,
    guard::{Checks, Door},
    output::{Form, Stdout},
    watch::{outages, refusal, report},
    words,
};

/// A batch ends at this many messages, or with the one that takes it to this many bytes.
const BATCH: (u64, usize) = (1000, 4 << 20);
/// How long a write that is under way gets to finish after a signal.
const LAST_WRITE: Duration = Duration::from_secs(1);

const EXAMPLES: &str = "\
Examples:
  mirror recv --as bob
  mirror recv --as bob --inbox reviews --count 1 --timeout 1m --output raw > change.diff
  mirror recv --as bob --output json | jq .from";

/// Receive messages, acknowledging each once it is written out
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
    /// Exit after this long: with 3 if --count has not been reached, and otherwise with 0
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
    let topology = args.identity.load_topology(global)?;
    let agent = args.identity.start_with(global, &topology, args.checks.all(), &args.metrics)?;
    let options = args.inbox.clone().into_iter().fold(InboxOptions::default(), InboxOptions::name);
    let options = args.door.add_to(options);
    let inbox = agent.inbox_with(args.max_age.into_iter().fold(options, InboxOptions::max_age));
    let inbox = inbox.await?;
    if args.count.is_none() && io::stdout().is_terminal() {
        tracing::info!("receiving at {}; Ctrl-C stops", inbox.address());
    }
    let mut written = 0;
    let interruption = async {
        tokio::select! {
            () = stop.cancelled() => Ok(End::Interrupted),
            () = sleep(args.timeout.unwrap_or(Duration::MAX)) => Ok(End::TimedOut),
            refusal = refusal(&agent, &topology) => Err(refusal),
        }
    };
    let end = copy(&inbox, &args, &mut written, interruption, &stop).await;
    let result = end.and_then(|end| {
        let Some(count) = args.count else { return Ok(()) };
        let came = format!("after {written} of {}", words::count(count, "message"));
        match end {
            End::Counted => Ok(()),
            End::TimedOut => {
                let failure = Failure::new(Exit::NoQuorum, format_args!("timed out {came}"));
                Err(outages(&agent, &topology).into_iter().fold(failure, Failure::note))
            }
            End::Interrupted => Err(Failure::other(format_args!("interrupted {came}"))),
            End::ReaderGone => Err(Failure::silent(Exit::Other)),
        }
    });
    // Votes keep coming until the links are closed, and a late one can be a dissent.
    let closed = agent.close().await;
    report(&inbox.dissent());
    result.and(closed.map_err(Failure::from))
}

/// Writes batches out and acknowledges them. A batch's acknowledgement goes to disk while the next
/// batch is written, so a crash repeats at most two.
async fn copy(
    inbox: &Inbox,
    args: &Args,
    written: &mut u64,
    interruption: impl Future<Output = Result<End, Failure>>,
    stop: &CancellationToken,
) -> Result<End, Failure> {
    let (stdout, form, terminal) = (Stdout::new()?, args.output, io::stdout().is_terminal());
    let (mut interruption, mut previous) = (pin!(interruption), None);
    let count = args.count.unwrap_or(u64::MAX);
    while *written < count {
        let batch = tokio::select! {
            biased;
            end = &mut interruption => return end,
            batch = next_batch(inbox, count - *written) => Arc::new(batch?),
        };
        let messages = batch.clone();
        let write = move |out: &mut io::BufWriter<&_>| {
            messages.iter().try_for_each(|message| form.write(out, message, terminal))
        };
        let out_of_time = async {
            stop.cancelled().await;
            sleep(LAST_WRITE).await;
        };
        tokio::select! {
            biased;
            open = stdout.write(write) => if !open? {
                return Ok(End::ReaderGone);
            },
            () = out_of_time => {
                let unsure = words::count(batch.len() as u64, "message");
                tracing::warn!("standard output is blocked, so {unsure} will come again");
                return Ok(End::Interrupted);
            }
        }
        *written += batch.len() as u64;
        let mut newest = None;
        for message in batch.iter() {
            newest = Some(inbox.ack(message));
        }
        if let Some(ack) = std::mem::replace(&mut previous, newest) {
            ack.await?;
        }
    }
    Ok(End::Counted)
}

/// Waits for one message, and adds those that are ready behind it.
async fn next_batch(inbox: &Inbox, wanted: u64) -> Result<Vec<Message>, Failure> {
    let first = inbox.recv().await?;
    let (mut bytes, mut batch) = (first.payload().bytes().len(), vec![first]);
    while (batch.len() as u64) < wanted.min(BATCH.0)
        && bytes < BATCH.1
        && let Some(message) = inbox.try_recv()?
    {
        bytes += message.payload().bytes().len();
        batch.push(message);
    }
    Ok(batch)
}
