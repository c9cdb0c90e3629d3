//! `mirror send`

use std::{
    cell::Cell,
    ffi::OsString,
    io::{self, IsTerminal, Write},
    mem,
    path::PathBuf,
    pin::Pin,
    task::{Context, Poll, Waker},
    time::Duration,
};

use mirrornet::{
    Address, Answer, Format, Lane, LaneOptions, MessageId, Name, Pending, SendError, Sent, Wait,
};
use mirrornet_topology::Topology;
use serde::Serialize;
use tokio::{sync::mpsc, task::coop::unconstrained};
use tokio_util::sync::CancellationToken;

use crate::support::{
    Failure, Global, Identity, address, duration,
    input::{self, Framing, Item, Source},
    output::{Shown, Stdout},
    progress::Progress,
    words,
};

/// The most messages whose outcome has yet to be reported, at about 200 bytes each.
const IN_FLIGHT: usize = 1 << 18;
/// How many bytes of `--json` output are gathered for one write, unless a wait comes first.
const JSON_BATCH: usize = 256 << 10;

const EXAMPLES: &str = "\
Examples:
  mirror send --as alice --to bob 'hello'
  mirror send --as alice --to bob/reviews --file change.diff --wait delivered
  tail -f events.jsonl | mirror send --as alice --to bob --lines --format json";

/// Send a message, or one for each line of the input
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    identity: Identity,
    /// The recipient: AGENT or AGENT/INBOX
    #[arg(long, value_name = "ADDRESS")]
    to: Address,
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
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum FormatArg {
    /// Anything, sent unchanged
    Bytes,
    /// UTF-8, sent unchanged
    Text,
    /// JSON, sent in canonical form
    Json,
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
    let topology = global.load_topology()?;
    let agent = args.identity.start_agent(global, &topology)?;
    let lane = agent.lane(&args.to.to_string(), args.lane_options())?;
    let input = input::read(args.source(), args.framing(&topology));
    let transfer = Transfer {
        topology: &topology,
        lines: args.lines,
        progress: Progress::new(args.lines),
        submitted: Cell::new(0),
        bytes: Cell::new(0),
        sent: Cell::new(0),
    };
    let json = args.json.then(Stdout::new).transpose()?;
    let prints_on_terminal = args.json && io::stdout().is_terminal();
    let shows_progress = !global.quiet && !prints_on_terminal;
    let result = tokio::select! {
        biased;
        result = transfer.run(&lane, input, json) => result,
        () = stop.cancelled() => Err(Failure::other("interrupted")),
        () = transfer.progress.follow(&agent, &transfer.bytes), if shows_progress => Ok(()),
    };
    let result = result.map_err(|failure| transfer.account_for(failure, stop.is_cancelled()));
    drop(transfer);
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
        let options = options.volatile(self.volatile).strict(self.strict);
        self.ttl.into_iter().fold(options, LaneOptions::ttl)
    }

    fn framing(&self, topology: &Topology) -> Framing {
        let format = match self.format {
            FormatArg::Bytes => Format::Bytes,
            FormatArg::Text => Format::Text,
            FormatArg::Json => Format::Json,
        };
        Framing { lines: self.lines, format, max_message: topology.limits().max_message }
    }

    fn source(&self) -> Source {
        let given = self.text.clone().map(Source::Text).or(self.file.clone().map(Source::File));
        if given.is_none() && io::stdin().is_terminal() {
            tracing::info!("reading from the terminal; Ctrl-D ends the input");
        }
        given.unwrap_or(Source::Stdin)
    }
}

/// Submits messages as they are read, while it collects their outcomes in the same order.
struct Transfer<'a> {
    topology: &'a Topology,
    lines: bool,
    progress: Progress,
    submitted: Cell<u64>,
    /// The size of the submitted payloads.
    bytes: Cell<u64>,
    /// How many messages got as far as was asked, before any that did not.
    sent: Cell<u64>,
}

impl Transfer<'_> {
    async fn run(
        &self,
        lane: &Lane,
        input: mpsc::Receiver<Result<Vec<Item>, Failure>>,
        json: Option<Stdout>,
    ) -> Result<(), Failure> {
        let (queue, pending) = mpsc::channel(IN_FLIGHT);
        // Bad input lets the messages before it finish. A failed message ends the input at once.
        let submit = async { Ok(self.submit(lane, input, queue).await) };
        let (input, ()) = tokio::try_join!(submit, unconstrained(self.collect(pending, json)))?;
        input
    }

    async fn submit(
        &self,
        lane: &Lane,
        mut input: mpsc::Receiver<Result<Vec<Item>, Failure>>,
        queue: mpsc::Sender<(u64, Pending)>,
    ) -> Result<(), Failure> {
        while let Some(items) = input.recv().await {
            // The links get no turn within one read, so that its lines share a round.
            unconstrained(async {
                for (line, payload) in items? {
                    let size = payload.bytes().len() as u64;
                    let pending = lane.submit(payload).await.map_err(|e| self.failure(line, e))?;
                    self.submitted.update(|count| count + 1);
                    self.bytes.update(|bytes| bytes + size);
                    queue.send((line, pending)).await.ok();
                }
                Ok::<_, Failure>(())
            })
            .await?;
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    async fn collect(
        &self,
        mut queue: mpsc::Receiver<(u64, Pending)>,
        stdout: Option<Stdout>,
    ) -> Result<(), Failure> {
        let (mut json, mut warned) = (JsonLines { stdout, unwritten: Vec::new() }, false);
        while let Some((line, mut pending)) = queue.recv().await {
            let outcome = match Pin::new(&mut pending).poll(&mut Context::from_waker(Waker::noop()))
            {
                Poll::Ready(outcome) => outcome,
                Poll::Pending => {
                    json.flush().await?;
                    pending.await
                }
            };
            let sent = match outcome {
                Ok(sent) => sent,
                Err(error) => return json.flush().await.and(Err(self.failure(line, error))),
            };
            self.sent.update(|count| count + 1);
            let report = &sent.report;
            if !warned && !report.delivered() && report.stored() < report.routes().len() {
                self.progress.suspend(|| tracing::warn!("{report}"));
                warned = true;
            }
            json.push(&sent);
            if queue.is_empty() || json.unwritten.len() >= JSON_BATCH {
                json.flush().await?;
            }
        }
        Ok(())
    }

    fn failure(&self, line: u64, error: SendError) -> Failure {
        let hint = match &error {
            SendError::NoQuorum(report) => address::hint(self.topology, |relay| {
                let mut routes = report.routes().iter().filter(|route| route.relay == *relay);
                routes.all(|route| matches!(route.answer, Answer::Unreachable(_)))
            }),
            _ => None,
        };
        let failure = hint.into_iter().fold(Failure::from(error), Failure::note);
        if self.lines { failure.at(format_args!("line {line}")) } else { failure }
    }

    /// Adds how far the transfer got.
    fn account_for(&self, failure: Failure, interrupted: bool) -> Failure {
        let (sent, unsure) = (self.sent.get(), self.submitted.get() - self.sent.get());
        let were = if sent == 1 { "was" } else { "were" };
        let sent = format!("{} {were} sent", words::count(sent, "message"));
        match unsure {
            _ if !self.lines && !interrupted => failure,
            0 => failure.note(format_args!("{sent}.")),
            _ => failure.note(format_args!("{sent}, and {unsure} more may or may not arrive.")),
        }
    }
}

/// The output of `--json`. A reader that goes away does not stop the sending.
struct JsonLines {
    stdout: Option<Stdout>,
    unwritten: Vec<u8>,
}

impl JsonLines {
    fn push(&mut self, sent: &Sent) {
        if self.stdout.is_some() {
            serde_json::to_writer(&mut self.unwritten, &Record::of(sent))
                .expect("a record is JSON");
            self.unwritten.push(b'\n');
        }
    }

    async fn flush(&mut self) -> Result<(), Failure> {
        let bytes = mem::take(&mut self.unwritten);
        if let Some(stdout) = self.stdout.as_ref().filter(|_| !bytes.is_empty())
            && !stdout.write(move |out| out.write_all(&bytes)).await?
        {
            self.stdout = None;
        }
        Ok(())
    }
}

#[derive(Serialize)]
struct Record<'a> {
    id: Shown<&'a MessageId>,
    stored: usize,
    k: usize,
    delivered: bool,
    routes: Vec<Route<'a>>,
}

#[derive(Serialize)]
struct Route<'a> {
    relay: Shown<&'a Name>,
    role: &'static str,
    answer: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'a str>,
}

impl<'a> Record<'a> {
    fn of(Sent { id, report, .. }: &'a Sent) -> Self {
        let routes = report.routes().iter().map(|route| {
            let (answer, reason) = match &route.answer {
                Answer::Stored => ("stored", None),
                Answer::Refused(reason) => ("refused", Some(reason.as_str())),
                Answer::Unreachable(reason) => ("unreachable", Some(reason.as_str())),
                _ => ("silent", None),
            };
            let role = if route.carrier { "carrier" } else { "witness" };
            Route { relay: Shown(&route.relay), role, answer, reason }
        });
        let (stored, k, delivered) = (report.stored(), report.routes().len(), report.delivered());
        Self { id: Shown(id), stored, k, delivered, routes: routes.collect() }
    }
}
