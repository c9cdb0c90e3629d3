//! `mirror request`

use std::{
    ffi::OsString,
    io::{self, IsTerminal, Write},
    path::PathBuf,
    time::Duration,
};

use mirrornet::{Address, Agent, Message, RequestError, RequestOptions, SendError};
use mirrornet_topology::Topology;
use tokio_util::sync::CancellationToken;

use crate::cli::{
    Exit, Failure, Global, Identity, Metrics, connectivity, duration,
    input::{self, FormatArg, Framing, Source},
    options::guard::{Checks, Conversation, Labels},
    output::{Escaped, Form, Stdout},
    reload, words,
};

const EXAMPLES: &str = "\
Examples:
  mirror request --as alice --to bob/shout 'hello'
  mirror request --as alice --to bob/review --file change.diff --timeout 10m > review.txt";

/// Send a request, and write out the reply
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    identity: Identity,
    /// Whom to ask: AGENT or AGENT/INBOX
    #[arg(long, value_name = "ADDRESS")]
    to: Address,
    /// The request [default: standard input]
    text: Option<OsString>,
    /// Read the request from a file
    #[arg(long, value_name = "FILE", conflicts_with = "text")]
    file: Option<PathBuf>,
    /// What the input is
    #[arg(long, value_enum, default_value = "bytes")]
    format: FormatArg,
    /// How long to wait for the reply. The request expires then too
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "30s")]
    timeout: Duration,
    /// Write the reply as a JSON object, with its id and the votes
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    grant: super::grant::Attached,
    #[command(flatten)]
    labels: Labels,
    #[command(flatten)]
    conversation: Conversation,
    #[command(flatten)]
    checks: Checks,
}

pub async fn run(args: Args, global: &Global, stop: CancellationToken) -> Result<(), Failure> {
    let topology = args.identity.load_topology(global)?;
    let agent =
        args.identity.start_with(global, &topology, args.checks.all(), &Metrics::default())?;
    reload::until_listed(&agent, std::slice::from_ref(&args.to)).await;
    let call = async {
        let reply = ask(&agent, &args, &topology).await?;
        if !reply.dissented().is_empty() {
            tracing::warn!("{} dissented on the reply", words::list(reply.dissented()));
        }
        write(reply, args.json).await
    };
    let result = stop.run_until_cancelled(call).await.unwrap_or_else(|| {
        Err(Failure::other("interrupted; a request that has left may still be handled"))
    });
    result.and(agent.close().await.map_err(Failure::from))
}

async fn ask(agent: &Agent, args: &Args, topology: &Topology) -> Result<Message, Failure> {
    let max_message = topology.limits().max_message;
    let framing = Framing { lines: false, format: args.format.into(), max_message };
    let mut input = input::read(Source::of(&args.text, &args.file), framing);
    let item = input.recv().await.transpose()?.and_then(|mut items| items.pop());
    let (_, payload) = item.ok_or_else(|| Failure::other("the input could not be read"))?;
    let payload = args.labels.clone().inherited()?.put_on(payload, args.conversation.context);
    let payload = args.grant.read(agent)?.iter().fold(payload, |it, grant| grant.attach(it));
    let options = RequestOptions::default().timeout(args.timeout);
    let reply = agent.request_with(&args.to.to_string(), payload, options).await;
    reply.map_err(|error| match error {
        RequestError::Send(error @ SendError::Expired) => Failure::from(error)
            .note("The receiver's clock may be ahead of this one by more than --timeout."),
        RequestError::Send(error) => error.into(),
        RequestError::Held(_) | RequestError::Blocked(_) => Failure::new(Exit::Refused, error),
        RequestError::TimedOut { .. } => Failure::new(Exit::NoQuorum, error),
        RequestError::NoQuorum(_) => {
            let failure = Failure::new(Exit::NoQuorum, error);
            connectivity::hint(agent, topology).into_iter().fold(failure, Failure::note)
        }
        _ => Failure::other(error),
    })
}

/// A pipe or a file gets the payload exactly. A terminal gets whole lines that cannot act on it.
async fn write(reply: Message, json: bool) -> Result<(), Failure> {
    let terminal = io::stdout().is_terminal();
    let write = move |out: &mut io::BufWriter<&_>| match (json, terminal) {
        (true, _) => Form::Json.write(out, &reply, terminal),
        (false, false) => Form::Raw.write(out, &reply, terminal),
        (false, true) => {
            reply.payload().bytes().split_inclusive(|&byte| byte == b'\n').try_for_each(|line| {
                writeln!(out, "{}", Escaped(line.strip_suffix(b"\n").unwrap_or(line)))
            })
        }
    };
    Stdout::new()?.write(write).await.map(drop)
}
