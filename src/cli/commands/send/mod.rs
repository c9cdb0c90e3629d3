//! `mirror send`

mod json;
pub mod progress;
mod several;
mod transfer;

use std::{
    cell::Cell,
    ffi::OsString,
    io::{self, IsTerminal},
    path::PathBuf,
    time::Duration,
};

use mirrornet::{Address, LaneOptions, Wait};
use tokio_util::sync::CancellationToken;

use self::{
    json::Output,
    transfer::{Job, Transfer},
};
use crate::cli::{
    Failure, Global, Identity, Metrics,
    commands::send::progress::Progress,
    duration,
    input::{self, FormatArg, Framing, Source},
    log,
    options::guard::{Conversation, Labels},
    reload,
};

const EXAMPLES: &str = "\
Examples:
  mirror send --as alice --to bob 'hello'
  mirror send --as alice --to bob/reviews --file change.diff --wait delivered
  mirror send --as alice --to bob --to carol 'hello, both'
  tail -f events.jsonl | mirror send --as alice --to bob --lines --format json";

/// Send a message, or one for each line of the input
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    identity: Identity,
    /// The recipient: AGENT or AGENT/INBOX. Repeat it to send to several
    #[arg(long, value_name = "ADDRESS", required = true, value_delimiter = ',')]
    to: Vec<Address>,
    /// The message [default: standard input]
    text: Option<OsString>,
    /// Read the message from a file
    #[arg(long, value_name = "FILE", conflicts_with = "text")]
    file: Option<PathBuf>,
    /// Make each line a message, sent as it is read
    #[arg(long)]
    lines: bool,
    /// What the input is
    #[arg(long, value_enum, default_value = "bytes")]
    format: FormatArg,
    /// How far a message must get
    #[arg(long, value_enum, default_value = "stored")]
    wait: WaitArg,
    /// How long to go without progress, connecting included
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "30s")]
    timeout: Duration,
    /// How long a message may wait for its receiver [default: the topology's ttl, 24h if unset]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    ttl: Option<Duration>,
    /// Have the relays keep messages in memory only
    #[arg(long)]
    volatile: bool,
    /// Deliver nothing after a lost message, rather than skip it
    #[arg(long)]
    strict: bool,
    /// Print one JSON object for each message sent, with what each relay did
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    metrics: Metrics,
    #[command(flatten)]
    labels: Labels,
    #[command(flatten)]
    conversation: Conversation,
    #[command(flatten)]
    grant: super::grant::Attached,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum WaitArg {
    /// Every relay holds it, or a majority does and the rest have had their grace
    Stored,
    /// Every relay holds it
    All,
    /// The receiver has acknowledged it
    Delivered,
}

pub async fn run(args: Args, global: &Global, stop: CancellationToken) -> Result<(), Failure> {
    let topology = args.identity.load_topology(global)?;
    let agent = args.identity.start_with(global, &topology, Vec::new(), &args.metrics)?;
    reload::until_listed(&agent, &args.to).await;
    let job = Job {
        agent: &agent,
        topology: &topology,
        options: args.lane_options(),
        labels: args.labels.clone().inherited()?,
        context: args.conversation.context,
        grant: args.grant.read(&agent)?,
        lines: args.lines,
        json: Output::new(args.json)?,
        progress: Progress::new(args.lines),
        bytes: Cell::new(0),
        stop,
    };
    let max_message = topology.limits().max_message;
    let framing = Framing { lines: args.lines, format: args.format.into(), max_message };
    let read = || input::read(Source::of(&args.text, &args.file), framing);
    let send = async {
        match &args.to[..] {
            [to] => Transfer::open(&job, to, false)?.run(read()).await,
            several => several::send(&job, several, read()).await,
        }
    };
    let prints_on_terminal = args.json && io::stdout().is_terminal();
    let shows_progress = !global.quiet && !prints_on_terminal && !log::is_json();
    let result = tokio::select! {
        biased;
        result = send => result,
        () = job.progress.follow(&agent, &job.bytes), if shows_progress => Ok(()),
    };
    drop(job);
    result.and(agent.close().await.map_err(Failure::from))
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
