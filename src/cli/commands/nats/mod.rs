//! `mirror nats`

mod route;
mod supervisor;

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use futures_util::future::join_all;
use mirrornet_nats::{Node, RunningConfig, running_at, set_up_streams};
use tokio_util::sync::CancellationToken;

use self::route::{NatsRoute, write_files};
use crate::cli::{
    failure::{Failure, Result},
    options::{GlobalOptions, Identity, duration},
    output,
};

const EXAMPLES: &str = "\
Examples:
  mirror nats run --as n1 --node 1
  mirror nats config --as n1 --node 1 > node1.conf && nats-server --config node1.conf
  mirror nats setup --as n1";

/// Run a NATS JetStream cluster that stands in for one relay
///
/// Here --as names the cluster, and its state directory holds the certificates and streams.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run one node's nats-server, and keep its keys and streams up to date with the topology
    #[command(after_help = "Example:\n  mirror nats run --as n1 --node 1")]
    Run {
        #[command(flatten)]
        identity: Identity,
        #[command(flatten)]
        node: NodeOptions,
        /// The nats-server program to run
        #[arg(long, value_name = "FILE", default_value = "nats-server")]
        server: PathBuf,
    },
    /// Print one node's configuration, and write the certificates that it names
    #[command(after_help = "Example:\n  mirror nats config --as n1 --node 1 > node1.conf")]
    Config {
        #[command(flatten)]
        identity: Identity,
        #[command(flatten)]
        node: NodeOptions,
    },
    /// Create or update each agent's streams, and check that every node runs the current
    /// configuration
    #[command(after_help = "Example:\n  mirror nats setup --as n1")]
    Setup {
        #[command(flatten)]
        identity: Identity,
        /// Give up if the cluster makes no progress for this long
        #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "30s")]
        timeout: Duration,
    },
}

#[derive(clap::Args)]
struct NodeOptions {
    /// Which of the cluster's `nodes` in the topology this is, counting from 1
    #[arg(long, value_name = "N")]
    node: usize,
    /// The IP address and port to listen on for agents [default: the node's port on every address,
    /// unless the node is on loopback]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// The addresses where the nodes reach each other, in order [default: each node's port plus
    /// 2000]
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',')]
    peers: Vec<String>,
}

pub(crate) async fn run(args: Args, global: &GlobalOptions, stop: CancellationToken) -> Result {
    match args.command {
        Command::Run { identity, node, server } => {
            let route = NatsRoute::open(identity, global)?;
            let node = node.in_route(&route)?;
            supervisor::run(route, node, &server, stop).await
        }
        Command::Config { identity, node } => {
            let route = NatsRoute::open(identity, global)?;
            output::print(write_files(&route.cluster()?, &node.in_route(&route)?)?.trim_end())
        }
        Command::Setup { identity, timeout } => {
            let route = NatsRoute::open(identity, global)?;
            let done = stop.run_until_cancelled(set_up(&route, timeout)).await;
            done.ok_or_else(|| Failure::other("interrupted before the streams were set up"))?
        }
    }
}

async fn set_up(route: &NatsRoute, timeout: Duration) -> Result {
    let name = &route.name;
    let cluster = route.cluster()?;
    let streams = set_up_streams(&cluster, timeout).await?;
    let found = join_all(cluster.nodes.iter().map(|node| running_at(&cluster, node))).await;
    let mut stale = Vec::new();
    for (number, running) in (1..).zip(found) {
        match running {
            RunningConfig::Current => {}
            RunningConfig::Stale => stale.push(format!("node {number}")),
            RunningConfig::Unknown(why) => {
                tracing::warn!("cannot tell which keys node {number} admits: it {why}");
            }
        }
    }
    if !stale.is_empty() {
        return Err(Failure::other(format!(
            "{name} does not run this topology's configuration at {}, so keys that were removed may \
             still work there. Run `mirror nats config` there and reload the server. If its log \
             says that the reload failed, restart it",
            stale.join(" and ")
        )));
    }
    tracing::info!("{name} has its {streams} streams.");
    Ok(())
}

impl NodeOptions {
    fn in_route(self, route: &NatsRoute) -> Result<Node> {
        Ok(Node { number: self.node, dir: route.dir()?, listen: self.listen, peers: self.peers })
    }
}
