//! `mirror serve`

mod handler;
mod input;

use std::{ffi::OsString, io, sync::OnceLock, time::Duration};

use mirrornet::{
    Agent, GrantError, HandlerError, InboxOptions, Message, Name, Payload, ServeOptions,
};
use mirrornet_common::guard::Scope;
use tokio_util::sync::CancellationToken;

use self::handler::{Handler, Outcome};
use crate::cli::{
    Failure, Global, Identity, Metrics, connectivity, duration,
    input::FormatArg,
    options::guard::{Checks, Door, Labels},
    stdio::Stream,
};

/// The most commands that run at once, unless `--concurrency` says otherwise.
const COMMANDS: usize = 32;

const EXAMPLES: &str = "\
The command gets the payload on standard input, and MIRROR_FROM, MIRROR_TO, MIRROR_ID,
MIRROR_ATTEMPT, MIRROR_FORMAT, MIRROR_TIER, MIRROR_KIND and MIRROR_FLAGS in its environment. If it
exits 0, its standard output is the reply, which --kind and --source describe. If it fails, a
request's caller gets an error, and a plain message is tried again and then kept for `mirror dead`.

Examples:
  mirror serve --as bob --inbox shout -- tr a-z A-Z
  mirror serve --as bob --inbox review --allow alice --timeout 10m -- python3 review.py";

/// Run a command for each message, and reply with its output
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    identity: Identity,
    /// Serve what is sent to AGENT/NAME
    #[arg(long, value_name = "NAME")]
    inbox: Option<Name>,
    /// Serve only these agents, and reject the rest [default: every agent]
    #[arg(long, value_name = "AGENT,...", value_delimiter = ',')]
    allow: Vec<Name>,
    /// Serve only senders that hold this scope, or that attach a grant of it
    #[arg(long, value_name = "SCOPE")]
    scope: Option<Scope>,
    /// How many commands run at once [default: up to 32, but one sender's plain messages one at a
    /// time]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    concurrency: Option<u16>,
    /// How many times a plain message is tried before it becomes a dead letter
    #[arg(long, value_name = "N", default_value = "5")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    attempts: u32,
    /// How long one command may run
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "5m")]
    timeout: Duration,
    /// What the command's output is
    #[arg(long, value_enum, default_value = "bytes")]
    format: FormatArg,
    /// The program and its arguments. No shell reads them
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    metrics: Metrics,
    #[command(flatten)]
    labels: Labels,
    #[command(flatten)]
    door: Door,
    #[command(flatten)]
    checks: Checks,
}

pub async fn run(args: Args, global: &Global, stop: CancellationToken) -> Result<(), Failure> {
    let topology = args.identity.load_topology(global)?;
    let handler = Handler {
        program: args.command[0].clone(),
        args: args.command[1..].to_vec(),
        timeout: args.timeout,
        format: args.format.into(),
        max_output: topology.limits().max_message,
    };
    handler.check()?;
    let agent = args.identity.start_with(global, &topology, args.checks.all(), &args.metrics)?;
    let options = InboxOptions::default().attempts(args.attempts);
    let options = args.inbox.clone().into_iter().fold(options, InboxOptions::name);
    let inbox = agent.inbox_with(args.door.add_to(options)).await?;
    tracing::info!("serving at {}", inbox.address());

    let options = args.serve_options().until(stop.clone());
    let Args { scope, labels, .. } = args;
    let server = Server { agent, handler, scope, labels, stop, failure: OnceLock::new() };
    let serving = inbox.serve(options, async |message| server.handle(&message).await);
    let watching = async {
        server.stop_for(connectivity::refusal(&server.agent, &topology).await);
        std::future::pending().await
    };
    let served = tokio::select! {
        served = serving => served,
        never = watching => never,
    };
    let closed = server.agent.close().await;
    connectivity::report(&inbox.dissent());
    server.failure.into_inner().map_or(Ok(()), Err)?;
    served?;
    Ok(closed?)
}

impl Args {
    fn serve_options(&self) -> ServeOptions {
        let options = match self.concurrency {
            Some(commands) => ServeOptions::default().concurrency(commands.into()),
            None => ServeOptions::default().limit(COMMANDS),
        };
        if self.allow.is_empty() { options } else { options.allow(self.allow.clone()) }
    }
}

struct Server {
    agent: Agent,
    handler: Handler,
    scope: Option<Scope>,
    labels: Labels,
    stop: CancellationToken,
    /// Why it cannot go on, if it is no signal that stops it.
    failure: OnceLock<Failure>,
}

impl Server {
    async fn handle(&self, message: &Message) -> Result<Payload, HandlerError> {
        if let Some(scope) = &self.scope {
            match self.agent.authorize(message, scope.as_str()).await {
                Ok(()) => {}
                Err(error @ GrantError::State { .. }) => return Err(self.stop_for(error.into())),
                // It was authorized once, and a failure has kept it waiting since.
                Err(error) if message.attempt() > 1 || message.original().is_some() => {
                    return Err(HandlerError::hopeless(error));
                }
                Err(error) => return Err(HandlerError::rejected(error)),
            }
        }
        match self.handler.run(message, &self.stop).await {
            Ok(Outcome::Done(output)) => Ok(self.labels.put_on(output, None)),
            // Every command would fail in the same way, and make the whole mailbox dead letters.
            Ok(Outcome::Failed(_)) if message.reply_to().is_none() && output_has_no_reader() => {
                Err(self.stop_for(Failure::other("nothing reads standard output any more")))
            }
            Ok(Outcome::Failed(why)) => Err(HandlerError::failed(why)),
            Ok(Outcome::Interrupted) => {
                tracing::info!("{} was interrupted, and is kept", message.id());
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
