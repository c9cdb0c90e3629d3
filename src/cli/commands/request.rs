//! `mirror request`

use std::{
    io::{self, IsTerminal, Write},
    slice,
    time::Duration,
};

use mirrornet_topology::wording;
use tokio_util::sync::CancellationToken;

use crate::cli::{
    agent, connectivity,
    escape::Escaped,
    failure::{Exit, Failure, Result},
    input::{self, InputOptions},
    options::{
        AgentOptions, GlobalOptions, duration,
        guard::{CheckOptions, OutgoingOptions},
    },
    output::{AsyncStdout, message::OutputFormat},
};
use crate::{Address, Agent, Message, RequestError, RequestOptions, SendError};

const EXAMPLES: &str = "\
Examples:
  mirror request --as alice --to bob/shout 'hello'
  mirror request --as alice --to bob/review --file change.diff --timeout 10m";

/// Send a request, and print the reply
///
/// The reply is written exactly, with no newline added, except that a terminal gets whole lines
/// with control characters escaped. Many requests can run at once under one name.
///
/// It exits 1 if the reply is an error, 3 if none comes in time, and 5 if the relays, the server or
/// the guard refuse. A request that timed out may still have been handled.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    agent: AgentOptions,
    /// The address to ask, as AGENT or AGENT/INBOX
    #[arg(long, value_name = "ADDRESS")]
    to: Address,
    #[command(flatten)]
    input: InputOptions,
    /// How long to wait for the reply, including the time to connect. The request then expires
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "30s")]
    timeout: Duration,
    /// Print the reply as `recv --output json` would
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    outgoing: OutgoingOptions,
    #[command(flatten)]
    checks: CheckOptions,
}

pub(crate) async fn run(args: Args, global: &GlobalOptions, stop: CancellationToken) -> Result {
    let agent = agent::start(args.checks.add_to(args.agent.builder(global)))?;
    agent::wait_until_listed(&agent, slice::from_ref(&args.to)).await;
    let call = async {
        let reply = ask(&agent, &args).await?;
        if !reply.dissented().is_empty() {
            tracing::warn!("{} dissented on the reply", wording::list(reply.dissented()));
        }
        print(reply, args.json).await
    };
    let result = stop.run_until_cancelled(call).await.unwrap_or_else(|| {
        Err(Failure::other("interrupted; if the request was sent, it may still be handled"))
    });
    agent::close(&agent, result).await
}

async fn ask(agent: &Agent, args: &Args) -> Result<Message> {
    let max_message = agent::topology(agent).limits().max_message;
    let payload =
        input::read_one(args.input.source(), args.input.format.into(), max_message).await?;
    let payload = args.outgoing.labeller(agent)?.apply(payload);
    let options = RequestOptions::default().timeout(args.timeout);
    let reply = agent.request_with(&args.to.to_string(), payload, options).await;
    reply.map_err(|error| match error {
        RequestError::Send(error @ SendError::Expired) => Failure::from(error)
            .note("The receiver's clock may be ahead of this one by more than --timeout."),
        RequestError::Send(error) => error.into(),
        RequestError::Held(_) | RequestError::Blocked(_) => Failure::new(Exit::Refused, error),
        RequestError::TimedOut { .. } => Failure::new(Exit::NoQuorum, error),
        RequestError::NoQuorum(_) => {
            Failure::new(Exit::NoQuorum, error).notes(connectivity::hint(agent))
        }
        _ => Failure::other(error),
    })
}

async fn print(reply: Message, json: bool) -> Result {
    let is_terminal = io::stdout().is_terminal();
    let write = move |out: &mut io::BufWriter<&_>| match (json, is_terminal) {
        (true, _) => OutputFormat::Json.write(out, &reply, is_terminal),
        (false, false) => OutputFormat::Raw.write(out, &reply, is_terminal),
        (false, true) => {
            reply.payload().bytes().split_inclusive(|&byte| byte == b'\n').try_for_each(|line| {
                writeln!(out, "{}", Escaped(line.strip_suffix(b"\n").unwrap_or(line)))
            })
        }
    };
    AsyncStdout::new()?.write_with(write).await.map(drop)
}
