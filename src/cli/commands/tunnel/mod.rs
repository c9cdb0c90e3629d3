//! `mirror tunnel`

mod program;
mod stdio;

use std::{ffi::OsString, pin::pin, sync::Arc, time::Duration};

use mirrornet_topology::Topology;
use mirrornet_tunnel::{
    Destination, HostPort, Hosts, Listener, MAX_STREAMS, MIN_TIMEOUT, Mapping, Server, TunnelError,
    TunnelOptions, Upstream, dial,
};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use self::program::Program;
use crate::cli::{
    agent, connectivity,
    failure::{Exit, Failure, Result},
    open_files,
    options::{
        AgentOptions, GlobalOptions, MetricsOptions, duration_at_least, guard::inherited_source,
    },
    process_group::require_executable,
};
use crate::{Address, Agent, Name, SendError};

/// The most commands that run for one agent, unless `--max-connections` says otherwise.
const DEFAULT_PROCESSES: usize = 16;

const EXAMPLES: &str = "\
Examples:
  mirror tunnel serve --as bob --inbox tools --allow alice --upstream 8000
  mirror tunnel listen --as alice --to bob/tools --listen 9000";

const SERVE_USAGE: &str = "mirror tunnel serve [OPTIONS] --inbox <NAME> --allow <NAMES> \
                           (--upstream <HOST:PORT> | -- <COMMAND>...)";

const SERVE_EXAMPLES: &str = "\
Examples:
  mirror tunnel serve --as bob --inbox tools --allow alice --upstream 8000
  mirror tunnel serve --as bob --inbox tools --allow alice -- python3 tools.py";

const LISTEN_EXAMPLES: &str = "\
Examples:
  mirror tunnel listen --as alice --to bob/tools --listen 9000
  mirror tunnel listen --as alice --proxy localhost:8000=bob/tools --listen 3128";

const STDIO_EXAMPLES: &str = "\
Examples:
  mirror tunnel stdio --as alice --to bob/tools";

/// Carry connections between two agents, through the relays
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Let other agents reach a TCP server or a command
    #[command(override_usage = SERVE_USAGE, after_help = SERVE_EXAMPLES)]
    Serve(ServeArgs),
    /// Accept TCP connections here, and carry them to another agent's `tunnel serve`
    #[command(after_help = LISTEN_EXAMPLES)]
    Listen(ListenArgs),
    /// Carry one connection on standard input and output
    #[command(after_help = STDIO_EXAMPLES)]
    Stdio(StdioArgs),
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
struct ServeArgs {
    #[command(flatten)]
    end: EndOptions,
    /// The inbox that receives the connections. Nothing else may use it
    #[arg(long, value_name = "NAME")]
    inbox: Name,
    /// The agents that may connect
    #[arg(long, value_name = "NAMES", value_delimiter = ',', required = true)]
    allow: Vec<Name>,
    /// The server to connect them to. A port alone means 127.0.0.1
    #[arg(long, value_name = "HOST:PORT", group = "target")]
    upstream: Option<HostPort>,
    /// How many each agent may have open [default: 1024, or 16 with a command]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..=MAX_STREAMS as u64))]
    max_connections: Option<usize>,
    /// A program to run for each connection instead, after `--`
    #[arg(last = true, group = "target")]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
struct StdioArgs {
    #[command(flatten)]
    end: EndOptions,
    /// Carry the connection to this address
    #[arg(long, value_name = "AGENT/INBOX")]
    to: Address,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("destination").required(true))]
struct ListenArgs {
    #[command(flatten)]
    end: EndOptions,
    /// Carry every connection to this address
    #[arg(long, value_name = "AGENT/INBOX", group = "destination")]
    to: Option<Address>,
    /// Act as an HTTP proxy, for clients that set HTTP_PROXY, and carry this host to this address.
    /// Repeat it for each host; others are refused. The default ports are 80 and 443
    #[arg(long, value_name = "HOST[:PORT]=AGENT/INBOX", group = "destination")]
    proxy: Vec<Mapping>,
    /// The address to listen on. A port alone means 127.0.0.1, and port 0 picks a free one
    #[arg(long, value_name = "ADDR")]
    listen: HostPort,
}

#[derive(clap::Args)]
struct EndOptions {
    #[command(flatten)]
    agent: AgentOptions,
    /// Reset connections when the other end has been out of reach for this long. An idle
    /// connection never times out
    #[arg(long, value_name = "DURATION", default_value = "15s")]
    #[arg(value_parser = duration_at_least(MIN_TIMEOUT))]
    timeout: Duration,
    #[command(flatten)]
    metrics: MetricsOptions,
}

impl Args {
    /// Whether it carries one connection, and then ends by itself.
    pub(crate) fn is_stdio(&self) -> bool {
        matches!(self.command, Command::Stdio(_))
    }
}

pub(crate) async fn run(args: Args, global: &GlobalOptions, stop: CancellationToken) -> Result {
    // The usual soft limit of 1,024 open files is short of a tunnel's own limit on connections.
    open_files::raise_limit();
    match args.command {
        Command::Serve(args) => serve(args, global, stop).await,
        Command::Listen(args) => listen(args, global, stop).await,
        Command::Stdio(args) => connect(args, global, stop).await,
    }
}

async fn serve(args: ServeArgs, global: &GlobalOptions, stop: CancellationToken) -> Result {
    match args.upstream.clone() {
        Some(upstream) if upstream.port == 0 => {
            Err(Failure::usage("--upstream cannot have port 0"))
        }
        Some(upstream) => serve_from(upstream, MAX_STREAMS, args, global, stop).await,
        None => {
            require_executable(&args.command[0])?;
            let program =
                Program { name: args.command[0].clone(), args: args.command[1..].to_vec() };
            serve_from(program, DEFAULT_PROCESSES, args, global, stop).await
        }
    }
}

async fn serve_from(
    upstream: impl Upstream,
    default_connections: usize,
    args: ServeArgs,
    global: &GlobalOptions,
    stop: CancellationToken,
) -> Result {
    let ServeArgs { end, inbox, allow, max_connections, .. } = args;
    let max_connections = max_connections.unwrap_or(default_connections);
    let agent = end.start_agent(global, &stop).await?;
    let topology = agent::topology(&agent);
    for peer in &allow {
        require_listed(&topology, peer).map_err(|failure| failure.at("--allow"))?;
    }
    allow.iter().try_for_each(|peer| require_permitted(&topology, agent.name(), peer))?;
    let server = Server {
        inbox,
        allow,
        upstream,
        max_connections,
        options: end.options(global, &topology)?,
    };
    supervise(&agent, &stop, server.run(&agent, stop.clone())).await
}

async fn listen(args: ListenArgs, global: &GlobalOptions, stop: CancellationToken) -> Result {
    let ListenArgs { end, to, proxy, listen } = args;
    let clash = |host| Failure::usage(format!("--proxy gives {host} two different addresses"));
    let destination = match to {
        Some(address) => Destination::One(address),
        None => Destination::Proxy(Hosts::new(proxy).map_err(clash)?),
    };
    let agent = Arc::new(end.start_agent(global, &stop).await?);
    let topology = agent::topology(&agent);
    destination.addresses().into_iter().try_for_each(|to| require_server(&topology, &agent, to))?;
    let cannot_listen = |error| Failure::other(format!("cannot listen on {listen}: {error}"));
    let socket = TcpListener::bind(listen.to_string()).await.map_err(cannot_listen)?;
    let bound = socket.local_addr().map_err(cannot_listen)?;
    if !bound.ip().to_canonical().is_loopback() {
        let name = agent.name();
        tracing::warn!("{bound} is not loopback: whoever can reach it uses the tunnel as {name}");
    }
    tracing::info!(event = "listening", address = %bound, "listening on {bound}");
    let listener = Listener { socket, destination, options: end.options(global, &topology)? };
    supervise(&agent, &stop, listener.run(agent.clone(), stop.clone())).await
}

async fn connect(args: StdioArgs, global: &GlobalOptions, stop: CancellationToken) -> Result {
    let StdioArgs { end, to } = args;
    stdio::require_output()?;
    let source = inherited_source()?;
    let builder = end.metrics.add_to(end.agent.builder(global)).timeout(end.timeout);
    let agent = Arc::new(agent::start(builder, &stop).await?);
    agent::wait_until_listed(&agent, std::slice::from_ref(&to)).await;
    let topology = agent::topology(&agent);
    require_server(&topology, &agent, &to)?;
    let options = end.options(global, &topology)?;
    let options = source.into_iter().fold(options, |it, (tier, name)| it.with_source(name, tier));
    let carry = async |opened| stdio::carry(opened, &agent).await;
    let carried = async {
        let carried = dial(agent.clone(), to, options, &stop, carry).await?;
        carried.unwrap_or_else(|| Err(Failure::other("interrupted, so the connection was reset")))
    };
    supervise(&agent, &stop, carried).await
}

/// Runs an end of a tunnel, stopping it if a majority of the relays turns the agent away.
async fn supervise(
    agent: &Agent,
    stop: &CancellationToken,
    end: impl Future<Output = Result<(), impl Into<Failure>>>,
) -> Result {
    let mut end = pin!(end);
    let result = tokio::select! {
        result = &mut end => result.map_err(Into::into),
        refusal = connectivity::watch_until_refused(agent) => {
            stop.cancel();
            end.await.ok();
            Err(refusal)
        }
    };
    agent::close(agent, result).await
}

impl From<TunnelError> for Failure {
    fn from(error: TunnelError) -> Self {
        match error {
            TunnelError::Inbox(error) => error.into(),
            TunnelError::Send(error) => error.into(),
        }
    }
}

impl EndOptions {
    async fn start_agent(&self, global: &GlobalOptions, stop: &CancellationToken) -> Result<Agent> {
        let builder = self.metrics.add_to(self.agent.builder(global));
        agent::start(builder.timeout(Duration::MAX), stop).await
    }

    fn options(&self, global: &GlobalOptions, topology: &Topology) -> Result<TunnelOptions> {
        let network = topology.deploy(global.allow_unsafe_topology)?.network().clone();
        Ok(TunnelOptions::new(network, self.timeout))
    }
}

fn require_server(topology: &Topology, agent: &Agent, address: &Address) -> Result {
    require_listed(topology, &address.agent)?;
    require_permitted(topology, agent.name(), &address.agent)?;
    if address.inbox.is_none() {
        let why = format!("{address} needs the server's --inbox, as in {address}/tools");
        return Err(Failure::usage(why));
    }
    Ok(())
}

fn require_listed(topology: &Topology, name: &Name) -> Result {
    topology.agent(name).map(drop).ok_or_else(|| SendError::UnknownAgent(name.clone()).into())
}

/// The guard would stop the packets of a tunnel that its rules forbid. This says why, and at once.
fn require_permitted(topology: &Topology, one: &Name, other: &Name) -> Result {
    let policy = topology.policy();
    for (from, to) in [(one, other), (other, one)] {
        let why = policy.objection(from, to).or_else(|| {
            let why = format!("{to} has contracts or a quarantine, which cannot read a stream");
            policy.rules(to).screens().then_some(why)
        });
        if let Some(why) = why {
            return Err(Failure::new(Exit::Refused, why).at("a tunnel must send both ways"));
        }
    }
    Ok(())
}
