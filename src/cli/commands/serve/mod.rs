//! `mirror serve`

mod chunks;
mod handler;

use std::{ffi::OsString, io, sync::OnceLock, time::Duration};

use mirrornet_common::policy::Scope;
use tokio_util::sync::CancellationToken;

use self::handler::{Handler, HandlerExit};
use crate::cli::{
    agent, connectivity,
    failure::{Failure, Result},
    input::FormatArg,
    options::{
        AgentOptions, GlobalOptions, MetricsOptions, duration,
        guard::{CheckOptions, IncomingOptions, LabelOptions},
    },
    process_group::{Sentinel, require_executable},
    stdio::Stream,
};
use crate::{Agent, GrantError, HandlerError, InboxOptions, Message, Name, Payload, ServeOptions};

/// The most commands that run at once, unless `--concurrency` says otherwise.
const DEFAULT_CONCURRENCY: usize = 32;

const EXAMPLES: &str = "\
Examples:
  mirror serve --as bob --inbox shout -- tr a-z A-Z
  mirror serve --as bob --inbox review --allow alice -- python3 review.py
  mirror serve --as bob --inbox jobs --shared --concurrency 1 -- ./job.sh";

/// Run a command for each message, and reply with its output
///
/// The command gets the payload on standard input. Its environment has MIRROR_FROM, MIRROR_TO,
/// MIRROR_ID, MIRROR_ATTEMPT, MIRROR_FORMAT, MIRROR_HEADERS (a JSON object),
/// MIRROR_IDEMPOTENCY_KEY, MIRROR_TIER, MIRROR_KIND and MIRROR_FLAGS. Whatever it sends with
/// `mirror` inherits the message's tier through MIRROR_DERIVED_FROM, and its trace through
/// TRACEPARENT and TRACESTATE. Its standard error goes to the log, and is never sent.
///
/// If the command exits 0, the message is acknowledged. Its output is the reply to a request, or
/// for a plain message goes to standard output. If it fails, times out or writes a reply that is
/// too large or not in --format, a request's caller gets an error. A plain message is tried again,
/// and is finally kept for `mirror dead`. If the command cannot be started, `serve` exits 1 and the
/// message is kept. A reply that finds no majority is resent until the request expires.
///
/// A caller that asks for a stream gets the output as it is written, of any length, and the command
/// waits for a slow reader. JSON is sent a line at a time, or whole if its first line is not a
/// value. A command whose caller gives up is cut short.
///
/// Each command has its own process group, which is killed when the command exits or `serve` dies.
/// A command that is cut short gets SIGTERM, and SIGKILL 2 s later. When stopped, `serve` starts
/// no more commands, and cuts short those that are running after --drain. It gives finished replies
/// 5 s to be stored. Unfinished messages come again, except that a stream which has begun ends with
/// an error.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    agent: AgentOptions,
    /// Serve what is sent to AGENT/NAME, instead of to the agent's own address
    #[arg(long, value_name = "NAME")]
    inbox: Option<Name>,
    /// Be one of a pool of workers, which share the messages in no order. Without it, one consumer
    /// of the address gets them all, and any others stand by
    #[arg(long)]
    shared: bool,
    /// When stopped, how long the running commands get to finish [default: 20s with --shared, and
    /// otherwise none]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    drain: Option<Duration>,
    /// Serve only these agents, and reject the others' messages [default: every agent]
    #[arg(long, value_name = "AGENT,...", value_delimiter = ',')]
    allow: Vec<Name>,
    /// Serve only senders that hold this scope, or that attach a grant of it
    #[arg(long, value_name = "SCOPE")]
    scope: Option<Scope>,
    /// How many commands may run at once, up to 256. Without it, 32 may, but each sender's plain
    /// messages run one at a time
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    concurrency: Option<u16>,
    /// How many times a plain message is tried before it becomes a dead letter
    #[arg(long, value_name = "N", default_value = "5")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    attempts: u32,
    /// How long one command may run. For a stream, how long it may write nothing, not counting the
    /// time that it waits for the reader
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "5m")]
    timeout: Duration,
    /// How to treat the command's output
    #[arg(long, value_enum, default_value = "bytes")]
    format: FormatArg,
    /// The program to run and its arguments, after `--`. No shell reads them
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    metrics: MetricsOptions,
    #[command(flatten)]
    labels: LabelOptions,
    #[command(flatten)]
    incoming: IncomingOptions,
    #[command(flatten)]
    checks: CheckOptions,
}

pub(crate) async fn run(args: Args, global: &GlobalOptions, stop: CancellationToken) -> Result {
    require_executable(&args.command[0])?;
    let builder = args.metrics.add_to(args.agent.builder(global));
    let agent = agent::start(args.checks.add_to(builder).timeout(Duration::MAX), &stop).await?;
    let inbox_options = args.inbox_options();
    let drains = !inbox_options.drain_limit().is_zero();
    let handler = Handler {
        program: args.command[0].clone(),
        args: args.command[1..].to_vec(),
        timeout: args.timeout,
        format: args.format.into(),
        labels: args.labels.clone(),
        max_output: agent::topology(&agent).limits().max_message,
        sentinel: drains.then(Sentinel::spawn).and_then(io::Result::ok),
        stop: stop.clone(),
        drained: CancellationToken::new(),
    };
    let inbox = agent.inbox_with(inbox_options).await?;
    let role = if args.shared { ", as a worker in its pool" } else { "" };
    tracing::info!("serving at {}{role}", inbox.address());

    let options = args.serve_options().until(stop.clone()).await_cancelled();
    let server = Server { agent, handler, scope: args.scope, stop, failure: OnceLock::new() };
    let serving = inbox.serve(options, async |message| server.handle(&message).await);
    let watching = async {
        server.stop_for(connectivity::watch_until_refused(&server.agent).await);
        std::future::pending().await
    };
    let draining = async {
        server.stop.cancelled().await;
        inbox.drain().await;
        server.handler.drained.cancel();
        std::future::pending().await
    };
    let served = tokio::select! {
        biased;
        never = draining => never,
        served = serving => served,
        never = watching => never,
    };
    let result = agent::close(&server.agent, served.map_err(Failure::from)).await;
    agent::log_dissent(&inbox);
    server.failure.into_inner().map_or(result, Err)
}

impl Args {
    fn inbox_options(&self) -> InboxOptions {
        let options = InboxOptions::default().attempts(self.attempts);
        let options = self.inbox.clone().into_iter().fold(options, InboxOptions::name);
        let options = self.drain.into_iter().fold(options, InboxOptions::drain);
        self.incoming.add_to(if self.shared { options.shared() } else { options })
    }

    fn serve_options(&self) -> ServeOptions {
        let options = match self.concurrency {
            Some(commands) => ServeOptions::default().concurrency(commands.into()),
            None => ServeOptions::default().limit(DEFAULT_CONCURRENCY),
        };
        if self.allow.is_empty() { options } else { options.allow(self.allow.clone()) }
    }
}

struct Server {
    agent: Agent,
    handler: Handler,
    scope: Option<Scope>,
    stop: CancellationToken,
    /// Why the server had to stop, unless a signal stopped it.
    failure: OnceLock<Failure>,
}

impl Server {
    async fn handle(&self, message: &Message) -> Result<Payload, HandlerError> {
        if let Some(scope) = &self.scope {
            match self.agent.authorize(message, scope.as_str()).await {
                Ok(()) => {}
                Err(error @ GrantError::State { .. }) => return Err(self.stop_for(error.into())),
                // It was authorized once, and a failure has kept it waiting since.
                Err(error) if message.attempt() > 1 => {
                    return Err(HandlerError::given_up(error));
                }
                Err(error) => return Err(HandlerError::refused(error)),
            }
        }
        match self.handler.run(message).await {
            Ok(HandlerExit::Done(output)) => Ok(output),
            // Every command would fail in the same way, and make the whole mailbox dead letters.
            Ok(HandlerExit::Failed(_))
                if message.reply_to().is_none() && output_has_no_reader() =>
            {
                Err(self.stop_for(Failure::other(
                    "stopping, because nothing reads standard output any more",
                )))
            }
            Ok(HandlerExit::Failed(why)) => Err(HandlerError::failed(why)),
            Ok(HandlerExit::Cancelled) => {
                tracing::info!("{} was cancelled, and its command has ended", message.id());
                Ok(().into())
            }
            Ok(HandlerExit::Interrupted) => {
                let unless =
                    if message.wants_stream() { " unless its stream had begun" } else { "" };
                tracing::info!("{} was interrupted, and is kept{unless}", message.id());
                Err(HandlerError::stopped())
            }
            Err(error) => {
                let program = &self.handler.program;
                Err(self.stop_for(Failure::other(format_args!("cannot run {program:?}: {error}"))))
            }
        }
    }

    /// Stops the server for a fault that is no message's.
    fn stop_for(&self, failure: Failure) -> HandlerError {
        self.failure.set(failure).ok();
        self.stop.cancel();
        HandlerError::stopped()
    }
}

fn output_has_no_reader() -> bool {
    Stream::of(io::stdout()).is_ok_and(|stdout| stdout.has_lost_reader())
}
