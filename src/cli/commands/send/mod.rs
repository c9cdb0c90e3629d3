//! `mirror send`

mod json;
mod progress;
mod recipients;
mod transfer;

use std::{
    cell::Cell,
    io::{self, IsTerminal},
    time::Duration,
};

use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use self::{
    progress::TransferBar,
    recipients::{Recipient, send_to_each},
    transfer::{SendJob, Transfer},
};
use crate::cli::{
    agent,
    failure::Result,
    input::{self, Framing, InputOptions},
    log,
    options::{
        AgentOptions, GlobalOptions, MetricsOptions, duration, guard::OutgoingOptions,
        headers::HeaderOptions,
    },
    output::AsyncStdout,
};
use crate::{LaneOptions, Wait};

const EXAMPLES: &str = "\
Examples:
  mirror send --as alice --to bob 'hello'
  mirror send --as alice --to bob/reviews --file change.diff --wait delivered
  mirror send --as alice --to bob --header tenant=a --idempotency-key order-42 'ship it'
  mirror send --as alice --to topic:events 'build 7 passed'
  tail -f events.jsonl | mirror send --as alice --to bob --lines --format json";

/// Send a message, or one for each line of the input
///
/// A message is sent once a majority of the relays has stored it. If some relays have not, a
/// warning names them and the exit code is still 0. A send that times out may still arrive, so
/// give it an --idempotency-key if you will repeat it.
///
/// Each recipient gets its own copy, and succeeds or fails by itself. Input is read at the pace of
/// the slowest, and the exit code is that of the first recipient listed that failed. A topic's
/// subscriber that misses a line still gets the later ones, unless its relays stop answering.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    agent: AgentOptions,
    /// The recipient, as AGENT, AGENT/INBOX or topic:NAME. Repeat it to send to several
    #[arg(long, value_name = "ADDRESS", required = true, value_delimiter = ',')]
    to: Vec<Recipient>,
    #[command(flatten)]
    input: InputOptions,
    /// Send each line, ending in LF or CRLF, as a message as soon as it is read. A blank line is an
    /// empty message, except in JSON. A bad line or a signal ends the input, and earlier lines are
    /// still sent
    #[arg(long)]
    lines: bool,
    /// How far a message must get before it counts as sent
    #[arg(long, value_enum, default_value = "stored")]
    wait: WaitArg,
    /// Give up after this long without progress, including the time to connect
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "30s")]
    timeout: Duration,
    /// How long a message may wait for its receiver [default: the topology's ttl, or 24h]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    ttl: Option<Duration>,
    /// Have the relays keep the messages in memory only
    #[arg(long)]
    volatile: bool,
    /// If a message is lost, deliver none of the later ones, instead of skipping it
    #[arg(long)]
    strict: bool,
    /// Print a JSON object for each message sent, with what each relay did
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    metrics: MetricsOptions,
    #[command(flatten)]
    headers: HeaderOptions,
    #[command(flatten)]
    outgoing: OutgoingOptions,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum WaitArg {
    /// A majority has stored it, and the others have too or have had their grace period
    Stored,
    /// Every relay has stored it
    All,
    /// The receiver has acknowledged it
    Delivered,
}

pub(crate) async fn run(args: Args, global: &GlobalOptions, stop: CancellationToken) -> Result {
    let headers = args.headers.checked(args.lines)?;
    let builder = args.metrics.add_to(args.agent.builder(global)).timeout(args.timeout);
    let agent = agent::start(builder, &stop).await?;
    let addresses: Vec<_> = args.to.iter().filter_map(Recipient::address).collect();
    agent::wait_until_listed(&agent, &addresses).await;
    if addresses.len() < args.to.len() {
        agent::wait_for_revision(&agent).await;
    }
    let job = SendJob {
        agent: &agent,
        options: args.lane_options(),
        labeller: args.outgoing.labeller(&agent)?,
        headers,
        lines: args.lines,
        json: args.json.then(AsyncStdout::new).transpose()?.map(Mutex::new),
        progress: TransferBar::new(args.lines),
        submitted_bytes: Cell::new(0),
        stop,
    };
    let max_message = agent::topology(&agent).limits().max_message;
    let framing = Framing { lines: args.lines, format: args.input.format.into(), max_message };
    let read = || input::read(args.input.source(), framing);
    let send = async {
        match &args.to[..] {
            [Recipient::Address(to)] => Transfer::open(&job, to, false)?.run(read()).await,
            several => send_to_each(&job, several, read()).await,
        }
    };
    let prints_on_terminal = args.json && io::stdout().is_terminal();
    let shows_progress = log::allows_progress() && !prints_on_terminal;
    let result = tokio::select! {
        biased;
        result = send => result,
        () = job.progress.follow(&agent, &job.submitted_bytes), if shows_progress => Ok(()),
    };
    drop(job);
    agent::close(&agent, result).await
}

impl Args {
    fn lane_options(&self) -> LaneOptions {
        let wait = match self.wait {
            WaitArg::Stored => Wait::Stored,
            WaitArg::All => Wait::All,
            WaitArg::Delivered => Wait::Delivered,
        };
        let options = LaneOptions::default().wait(wait).timeout(self.timeout);
        let options = options.volatile(self.volatile).strict(self.strict).supervised();
        self.ttl.into_iter().fold(options, LaneOptions::ttl)
    }
}
