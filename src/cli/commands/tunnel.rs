//! `mirror tunnel`

use std::{pin::pin, sync::Arc, time::Duration};

use mirrornet::{Address, Agent, Name, SendError};
use mirrornet_topology::Topology;
use mirrornet_tunnel::{
    Destination, Error, HostPort, Hosts, Listener, MIN_TIMEOUT, Mapping, Server, Terms,
};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::cli::{Failure, Global, Identity, Metrics, connectivity, duration, options::guard};

const EXAMPLES: &str = "\
Examples:
  mirror tunnel serve --as bob --inbox tools --allow alice --upstream 8000
  mirror tunnel listen --as alice --to bob/tools --listen 9000";

const SERVE_EXAMPLES: &str = "\
Examples:
  mirror tunnel serve --as bob --inbox tools --allow alice --upstream 8000
  mirror tunnel serve --as bob --inbox db --allow alice,carol --upstream db.internal:5432";

const LISTEN_EXAMPLES: &str = "\
Examples:
  mirror tunnel listen --as alice --to bob/tools --listen 9000
  mirror tunnel listen --as alice --proxy localhost:8000=bob/tools --listen 3128
                                               then set HTTP_PROXY=http://127.0.0.1:3128";

/// Carry TCP connections between two agents, over the quorum
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Let other agents reach a TCP server
    #[command(after_help = SERVE_EXAMPLES)]
    Serve(Serve),
    /// Take TCP connections here, and carry them to another agent's `tunnel serve`
    #[command(after_help = LISTEN_EXAMPLES)]
    Listen(Listen),
}

#[derive(clap::Args)]
struct Serve {
    #[command(flatten)]
    end: End,
    /// The inbox to serve at, which nothing else may use
    #[arg(long, value_name = "NAME")]
    inbox: Name,
    /// The agents that may connect
    #[arg(long, value_name = "NAMES", value_delimiter = ',', required = true)]
    allow: Vec<Name>,
    /// The server to connect them to. A port alone is on 127.0.0.1
    #[arg(long, value_name = "HOST:PORT")]
    upstream: HostPort,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("destination").required(true))]
struct Listen {
    #[command(flatten)]
    end: End,
    /// Where every connection goes
    #[arg(long, value_name = "AGENT/INBOX", group = "destination")]
    to: Option<Address>,
    /// Be an HTTP proxy that leads to this host and refuses those not named. Repeat it for each.
    /// Without a port, it is for 80 and 443
    #[arg(long, value_name = "HOST[:PORT]=AGENT/INBOX", group = "destination")]
    proxy: Vec<Mapping>,
    /// The address to bind. A port alone is on 127.0.0.1, and port 0 is any that is free
    #[arg(long, value_name = "ADDR")]
    listen: HostPort,
}

#[derive(clap::Args)]
struct End {
    #[command(flatten)]
    identity: Identity,
    /// Reset connections when the other end has been out of reach for this long. An idle
    /// connection never times out
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = timeout)]
    #[arg(display_order = 50)]
    timeout: Duration,
    #[command(flatten)]
    metrics: Metrics,
}

pub async fn run(args: Args, global: &Global, stop: CancellationToken) -> Result<(), Failure> {
    // The usual soft limit of 1,024 open files is short of a tunnel's own limit on connections.
    crate::cli::open_files::allow_many();
    match args.command {
        Command::Serve(args) => {
            let topology = args.end.identity.load_topology(global)?;
            serve(args, global, &topology, stop).await
        }
        Command::Listen(args) => {
            let topology = args.end.identity.load_topology(global)?;
            listen(args, global, &topology, stop).await
        }
    }
}

async fn serve(
    args: Serve,
    global: &Global,
    topology: &Topology,
    stop: CancellationToken,
) -> Result<(), Failure> {
    let Serve { end, inbox, allow, upstream } = args;
    allow.iter().try_for_each(|name| known(topology, name)).map_err(|why| why.at("--allow"))?;
    allow.iter().try_for_each(|peer| guard::allows_tunnel(topology, &end.identity.name, peer))?;
    if upstream.port() == 0 {
        return Err(Failure::usage("--upstream cannot have port 0"));
    }
    let agent = end.start_agent(global, topology)?;
    let server = Server { inbox, allow, upstream, terms: end.terms(global, topology)? };
    supervise(&agent, topology, &stop, server.run(&agent, stop.clone())).await
}

async fn listen(
    args: Listen,
    global: &Global,
    topology: &Topology,
    stop: CancellationToken,
) -> Result<(), Failure> {
    let Listen { end, to, proxy, listen } = args;
    let clash = |host| Failure::usage(format!("--proxy gives {host} two different addresses"));
    let destination = match to {
        Some(address) => Destination::One(address),
        None => Destination::Proxy(Hosts::new(proxy).map_err(clash)?),
    };
    for address in destination.addresses() {
        known(topology, &address.agent)?;
        guard::allows_tunnel(topology, &end.identity.name, &address.agent)?;
        if address.inbox.is_none() {
            let why = format!("{address} needs the server's --inbox, as in {address}/tools");
            return Err(Failure::usage(why));
        }
    }
    let agent = Arc::new(end.start_agent(global, topology)?);
    let cannot = |error| Failure::other(format!("cannot listen on {listen}: {error}"));
    let socket = TcpListener::bind(listen.to_string()).await.map_err(cannot)?;
    let bound = socket.local_addr().map_err(cannot)?;
    if !bound.ip().to_canonical().is_loopback() {
        let name = agent.name();
        tracing::warn!("{bound} is not loopback: whoever can reach it uses the tunnel as {name}");
    }
    tracing::info!(event = "listening", address = %bound, "listening on {bound}");
    let listener = Listener { socket, destination, terms: end.terms(global, topology)? };
    supervise(&agent, topology, &stop, listener.run(agent.clone(), stop.clone())).await
}

/// Runs an end of a tunnel, stopping it if a majority of the relays turns the agent away.
async fn supervise(
    agent: &Agent,
    topology: &Topology,
    stop: &CancellationToken,
    end: impl Future<Output = Result<(), Error>>,
) -> Result<(), Failure> {
    let mut end = pin!(end);
    let result = tokio::select! {
        result = &mut end => result.map_err(|error| match error {
            Error::Inbox(error) => Failure::from(error),
            Error::Send(error) => Failure::from(error),
        }),
        refusal = connectivity::refusal(agent, topology) => {
            stop.cancel();
            end.await.ok();
            Err(refusal)
        }
    };
    result.and(agent.close().await.map_err(Failure::from))
}

impl End {
    fn start_agent(&self, global: &Global, topology: &Topology) -> Result<Agent, Failure> {
        self.identity.start_with(global, topology, Vec::new(), &self.metrics)
    }

    fn terms(&self, global: &Global, topology: &Topology) -> Result<Terms, Failure> {
        let network = topology.deploy(global.allow_unsafe_topology)?.network().clone();
        Ok(Terms::new(network, self.timeout))
    }
}

fn known(topology: &Topology, name: &Name) -> Result<(), Failure> {
    let listed = topology.agents().iter().any(|agent| agent.name == *name);
    listed.then_some(()).ok_or_else(|| SendError::UnknownAgent(name.clone()).into())
}

fn timeout(text: &str) -> Result<Duration, String> {
    let timeout = duration(text)?;
    if timeout < MIN_TIMEOUT {
        return Err(format!("it must be at least {MIN_TIMEOUT:?}, to outlast the tunnel's pings"));
    }
    Ok(timeout)
}
