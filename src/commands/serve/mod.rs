//! `mirror serve`

mod handler;

use std::{
    ffi::OsString,
    pin::pin,
    time::{Duration, SystemTime},
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use mirrornet::{Agent, GrantError, Inbox, InboxOptions, Message, Name, Payload, SendError};
use mirrornet_common::guard::Scope;
use mirrornet_topology::Topology;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use self::handler::{Handler, Outcome};
use crate::support::{
    Failure, Global, Identity, Metrics, duration,
    guard::{Checks, Door, Labels},
    input::FormatArg,
    watch,
};

/// How long the replies that are ready get to be stored after a signal.
const LAST_REPLIES: Duration = Duration::from_secs(5);

const EXAMPLES: &str = "\
The command gets the payload on standard input, and MIRROR_FROM, MIRROR_TO, MIRROR_ID,
MIRROR_FORMAT, MIRROR_TIER, MIRROR_KIND and MIRROR_FLAGS in its environment. If it exits 0, its
standard output is the reply, which --kind and --source describe.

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
    /// How many commands may run at once
    #[arg(long, value_name = "N", default_value = "4")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=256))]
    concurrency: u16,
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
    let listed = |name: &&Name| topology.agents().iter().any(|agent| agent.name == **name);
    if let Some(name) = args.allow.iter().find(|name| !listed(name)) {
        return Err(Failure::from(SendError::UnknownAgent(name.clone())).at("--allow"));
    }
    let handler = Handler {
        program: args.command[0].clone(),
        args: args.command[1..].to_vec(),
        timeout: args.timeout,
        format: args.format.into(),
        max_output: topology.limits().max_message,
    };
    handler.check()?;
    let agent = args.identity.start_with(global, &topology, args.checks.all(), &args.metrics)?;
    let options = args.inbox.into_iter().fold(InboxOptions::default(), InboxOptions::name);
    let inbox = agent.inbox_with(args.door.add_to(options)).await?;
    tracing::info!("serving at {}", inbox.address());
    let server = Server {
        agent,
        inbox,
        handler,
        allow: args.allow,
        scope: args.scope,
        labels: args.labels,
        stop,
    };
    let result = server.run(args.concurrency.into(), &topology).await;
    let closed = server.agent.close().await;
    watch::report(&server.inbox.dissent());
    result.and(closed.map_err(Failure::from))
}

struct Server {
    agent: Agent,
    inbox: Inbox,
    handler: Handler,
    allow: Vec<Name>,
    scope: Option<Scope>,
    labels: Labels,
    stop: CancellationToken,
}

impl Server {
    /// Takes a message only when it can start on it, so that one which expires while it waits its
    /// turn is never run.
    async fn run(&self, concurrency: usize, topology: &Topology) -> Result<(), Failure> {
        let mut refusal = pin!(watch::refusal(&self.agent, topology));
        let mut jobs = FuturesUnordered::new();
        let result = loop {
            tokio::select! {
                biased;
                () = self.stop.cancelled() => break Ok(()),
                refusal = &mut refusal => break Err(refusal),
                Some(done) = jobs.next() => if let Err(failure) = done {
                    break Err(failure);
                },
                message = self.inbox.recv(), if jobs.len() < concurrency => match message {
                    Ok(message) => jobs.push(self.serve(message)),
                    Err(error) => break Err(error.into()),
                },
            }
        };
        self.stop.cancel();
        timeout(LAST_REPLIES, jobs.count()).await.ok();
        result
    }

    /// A message that this leaves without a verdict comes again at the next start.
    async fn serve(&self, message: Message) -> Result<(), Failure> {
        let (id, sender) = (message.id(), message.sender());
        if !self.allow.is_empty() && !self.allow.contains(sender) {
            self.reject(&message, &format!("{} does not serve {sender}", message.to()));
            return Ok(());
        }
        if let Some(scope) = &self.scope {
            match self.agent.authorize(&message, scope.as_str()).await {
                Ok(()) => {}
                Err(error @ GrantError::State { .. }) => return Err(error.into()),
                Err(error) => {
                    self.reject(&message, &error.to_string());
                    return Ok(());
                }
            }
        }
        if self.stop.is_cancelled() {
            return Ok(());
        }
        let outcome = self.handler.run(&message, &self.stop).await.map_err(|error| {
            Failure::other(format_args!("cannot run {:?}: {error}", self.handler.program))
        })?;
        match (outcome, message.reply_to()) {
            (Outcome::Interrupted, _) => tracing::info!("{id} was interrupted, and is kept"),
            (Outcome::Done(_), None) => drop(self.inbox.ack(&message)),
            (Outcome::Failed(why), None) => self.reject(&message, &why),
            (Outcome::Done(output), Some(_)) => {
                self.answer(&message, Ok(self.labels.put_on(output, None))).await
            }
            (Outcome::Failed(why), Some(_)) => {
                tracing::warn!("{id}: {why}");
                self.answer(&message, Err(&why)).await;
            }
        }
        Ok(())
    }

    /// Acknowledges a request once its reply is stored. It outlasts a lost quorum for as long as
    /// the caller may be waiting, so that the command need not run again.
    async fn answer(&self, request: &Message, reply: Result<Payload, &str>) {
        let error = loop {
            let sent = match &reply {
                Ok(output) => self.agent.reply(request, output.clone()).await,
                Err(why) => self.agent.reply_error(request, why).await,
            };
            match sent {
                Ok(_) => return drop(self.inbox.ack(request)),
                Err(SendError::NoQuorum(_)) if SystemTime::now() < request.expires_at() => {}
                Err(error) => break error,
            }
        };
        let why = error.to_string().replace("\n  ", "; ");
        self.reject(request, &format!("the command ran, but its reply was not sent: {why}"));
    }

    fn reject(&self, message: &Message, why: &str) {
        tracing::warn!("{} is rejected: {why}", message.id());
        self.inbox.reject(message, why);
    }
}
