//! `mirror request`

mod printer;

use std::{io, slice, time::Duration};

use mirrornet_agent::{AgentExt, Ending};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use self::printer::Printer;
use crate::cli::{
    agent, connectivity,
    failure::{Exit, Failure, Result},
    input::{self, InputOptions},
    options::{
        AgentOptions, GlobalOptions, duration,
        guard::{CheckOptions, OutgoingOptions},
        headers::{HeaderOptions, OutgoingHeaders},
    },
    stdio,
};
use crate::{Address, Agent, Payload, ReplyStream, RequestError, RequestOptions, SendError};

/// How long a write that is under way gets after a signal, so that its chunk does not come again.
const WRITE_TIMEOUT: Duration = Duration::from_millis(500);

const REJOIN_HINT: &str = "The call was not given up. Run the same command again to rejoin it.";

const EXAMPLES: &str = "\
Examples:
  mirror request --as alice --to bob/shout 'hello'
  mirror request --as alice --to bob/review --file change.diff --timeout 10m
  mirror request --as alice --to bob/build --stream --idempotency-key build-42 main";

/// Send a request, and print the reply
///
/// The reply is written exactly, with no newline added, except that a terminal gets whole lines
/// with control characters escaped. Many requests can run at once under one name.
///
/// A signal or the timeout gives the call up, which stops its handler. With --idempotency-key they
/// leave it running, and the same command rejoins it.
///
/// It exits 1 if the reply is an error or breaks off, 3 if none comes in time, and 5 if the relays,
/// the server or the guard refuse, or the key's reply has been taken already. A request that timed
/// out may still have been handled.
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
    /// Write each chunk of the reply as it comes, with a newline after it if it is JSON. If the
    /// output's reader goes away, the call is given up
    #[arg(long)]
    stream: bool,
    /// How long to wait for the reply, including the time to connect, or with --stream for each
    /// chunk. A request that has not started by then expires
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "30s")]
    timeout: Duration,
    /// Print the reply, or each chunk, as `recv --output json` would
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    headers: HeaderOptions,
    #[command(flatten)]
    outgoing: OutgoingOptions,
    #[command(flatten)]
    checks: CheckOptions,
}

pub(crate) async fn run(args: Args, global: &GlobalOptions, stop: CancellationToken) -> Result {
    let headers = args.headers.checked(false)?;
    if args.stream && stdio::was_closed(io::stdout()) {
        return Err(Failure::usage("standard output is closed, so the stream would be lost"));
    }
    let builder = args.checks.add_to(args.agent.builder(global)).timeout(args.timeout);
    let agent = agent::start(builder, &stop).await?;
    agent::wait_until_listed(&agent, slice::from_ref(&args.to)).await;
    let caller = Caller { agent, args, headers, stop };
    // Ctrl-C ends the output's reader too, which may be seen first. So this watches until the end.
    let leave_at_signal = async {
        caller.stop.cancelled().await;
        caller.leave_running(Ending::Interrupted).await;
        std::future::pending().await
    };
    tokio::select! {
        biased;
        never = leave_at_signal => never,
        result = async { agent::close(&caller.agent, caller.call().await).await } => result,
    }
}

struct Caller {
    agent: Agent,
    args: Args,
    headers: OutgoingHeaders,
    stop: CancellationToken,
}

impl Caller {
    async fn call(&self) -> Result {
        let mut printer = Printer::new(self.args.json, self.args.stream)?;
        let result = self.ask(&mut printer).await;
        result.and(self.unless_stuck(printer.finish()).await)
    }

    async fn ask(&self, printer: &mut Printer) -> Result {
        let payload = self.unless_stopped(self.read_request()).await??;
        let to = self.args.to.to_string();
        let options = RequestOptions::default().timeout(self.args.timeout);
        if self.args.stream {
            let stream = self.wait_for(self.agent.stream_with(&to, payload, options)).await?;
            return self.print_chunks(stream, printer).await;
        }
        let reply = self.wait_for(self.agent.request_with(&to, payload, options)).await?;
        self.unless_stuck(printer.print(reply)).await.map(drop)
    }

    async fn read_request(&self) -> Result<Payload> {
        let Args { input, outgoing, .. } = &self.args;
        let max_message = agent::topology(&self.agent).limits().max_message;
        let payload = input::read_one(input.source(), input.format.into(), max_message).await?;
        Ok(self.headers.apply(outgoing.labeller(&self.agent)?.apply(payload), 1))
    }

    /// Asking for a chunk finishes with the one before, so that one is written first.
    async fn print_chunks(&self, mut stream: ReplyStream, printer: &mut Printer) -> Result {
        let mut reader_gone = printer.stdout.watch_reader();
        loop {
            let chunk = tokio::select! {
                biased;
                chunk = self.wait_for(stream.next()) => chunk?,
                _ = &mut reader_gone => None,
            };
            let Some(chunk) = chunk else { return Ok(()) };
            if self.stop.is_cancelled() {
                return Err(self.interrupted());
            }
            match self.unless_stuck(printer.print(chunk)).await {
                Ok(true) => {}
                Ok(false) => return Ok(()),
                Err(failure) => {
                    self.leave_running(Ending::Failed).await;
                    return Err(failure);
                }
            }
        }
    }

    /// Keeps a call that has a key from being given up as this command ends.
    async fn leave_running(&self, ending: Ending) {
        if self.headers.has_key() {
            self.agent.stop_sending(ending).await;
        }
    }

    async fn wait_for<T>(&self, step: impl Future<Output = Result<T, RequestError>>) -> Result<T> {
        self.unless_stopped(step).await?.map_err(|error| self.failure(error))
    }

    /// Polls `work` once even after a signal.
    async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            biased;
            done = work => Ok(done),
            () = self.stop.cancelled() => Err(self.interrupted()),
        }
    }

    async fn unless_stuck<T>(&self, write: impl Future<Output = Result<T>>) -> Result<T> {
        let stuck = async {
            self.stop.cancelled().await;
            sleep(WRITE_TIMEOUT).await;
        };
        tokio::select! {
            biased;
            written = write => written,
            () = stuck => Err(self.interrupted()),
        }
    }

    fn interrupted(&self) -> Failure {
        Failure::other("interrupted; if the request was sent, it may have been handled")
            .notes(self.rejoin_hint())
    }

    fn failure(&self, error: RequestError) -> Failure {
        match error {
            RequestError::Send(error @ SendError::Expired) => Failure::from(error)
                .note("The receiver's clock may be ahead of this one by more than --timeout."),
            RequestError::Send(error) => error.into(),
            RequestError::Held(_) | RequestError::Blocked(_) | RequestError::AlreadyEnded => {
                Failure::new(Exit::Refused, error)
            }
            RequestError::TimedOut { .. } => {
                Failure::new(Exit::NoQuorum, error).notes(self.rejoin_hint())
            }
            RequestError::NoQuorum(_) => Failure::new(Exit::NoQuorum, error)
                .notes(connectivity::hint(&self.agent))
                .notes(self.rejoin_hint()),
            _ => Failure::other(error),
        }
    }

    fn rejoin_hint(&self) -> Option<&'static str> {
        self.headers.has_key().then_some(REJOIN_HINT)
    }
}
