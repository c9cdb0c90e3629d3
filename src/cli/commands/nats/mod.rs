//! `mirror nats`

mod supervisor;

use std::{
    fs::DirBuilder,
    io,
    net::SocketAddr,
    os::unix::fs::DirBuilderExt,
    path::{self, Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures_util::future::join_all;
use mirrornet::Name;
use mirrornet_common::SecretKey;
use mirrornet_nats::{Cluster, ClusterError, Node, Running};
use mirrornet_registry::{Current, Options, Registry};
use mirrornet_topology::{disk, keyfile};
use mirrornet_transport::now;
use tokio_util::sync::CancellationToken;

use crate::cli::{Exit, Failure, Global, Identity, duration, output};

const EXAMPLES: &str = "\
Examples:
  mirror nats run --as n1 --node 1
  mirror nats config --as n1 --node 1 > node1.conf && nats-server --config node1.conf
  mirror nats setup --as n1";

/// Run a NATS JetStream cluster as a route
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run one node's nats-server, and keep its keys and streams in line with the topology
    #[command(after_help = "Example:\n  mirror nats run --as n1 --node 1")]
    Run {
        #[command(flatten)]
        route: Route,
        #[command(flatten)]
        node: NodeArgs,
        /// The server's program
        #[arg(long, value_name = "FILE", default_value = "nats-server")]
        server: PathBuf,
    },
    /// Print one node's configuration, and write the certificates that it names
    #[command(after_help = "Example:\n  mirror nats config --as n1 --node 1 > node1.conf")]
    Config {
        #[command(flatten)]
        route: Route,
        #[command(flatten)]
        node: NodeArgs,
    },
    /// Make or update each agent's streams, and check that every node runs its configuration
    #[command(after_help = "Example:\n  mirror nats setup --as n1")]
    Setup {
        #[command(flatten)]
        route: Route,
        /// How long to wait for a cluster that makes no progress
        #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "30s")]
        timeout: Duration,
    },
}

#[derive(clap::Args)]
struct Route {
    /// The route, by name in the topology
    #[arg(long = "as", value_name = "NAME")]
    name: Name,
    /// The route's secret key [default: keys/NAME.key beside the topology]
    #[arg(long, value_name = "FILE", display_order = 100)]
    key: Option<PathBuf>,
    /// The directory for certificates and streams [default: state/NAME beside the topology]
    #[arg(long, value_name = "DIR", display_order = 100)]
    state: Option<PathBuf>,
}

#[derive(clap::Args)]
struct NodeArgs {
    /// Which of the route's `nodes` it is, from 1
    #[arg(long, value_name = "N")]
    node: usize,
    /// The IP address and port to bind for agents [default: every address on the node's port,
    /// unless the node is on loopback]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Where the nodes reach each other, in their order [default: each one's port plus 2000]
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',')]
    peers: Vec<String>,
}

pub async fn run(args: Args, global: &Global, stop: CancellationToken) -> Result<(), Failure> {
    match args.command {
        Command::Run { route, node, server } => {
            let route = route.open(global)?;
            let node = node.of(&route)?;
            supervisor::run(route, node, &server, stop).await
        }
        Command::Config { route, node } => {
            let route = route.open(global)?;
            output::print(write_files(&route.cluster()?, &node.of(&route)?)?.trim_end())
        }
        Command::Setup { route, timeout } => {
            let route = route.open(global)?;
            let done = stop.run_until_cancelled(set_up(&route, timeout)).await;
            done.ok_or_else(|| Failure::other("stopped before the end"))?
        }
    }
}

/// Writes the files that a node's configuration names, and returns that.
fn write_files(cluster: &Cluster, node: &Node) -> Result<String, Failure> {
    let config = cluster.config(node)?;
    let files = cluster.files(node)?;
    let failed = |error| cannot_write(&node.dir, error);
    DirBuilder::new().recursive(true).mode(0o700).create(&node.dir).map_err(failed)?;
    for (file, text) in files {
        disk::replace(&node.dir.join(file), &text).map_err(failed)?;
    }
    Ok(config)
}

async fn set_up(route: &Opened, patience: Duration) -> Result<(), Failure> {
    let name = &route.name;
    let cluster = route.cluster()?;
    let streams = cluster.set_up(patience).await?;
    let found = join_all(cluster.nodes().iter().map(|node| cluster.running_at(node))).await;
    let mut stale = Vec::new();
    for (number, running) in (1..).zip(found) {
        match running {
            Running::Current => {}
            Running::Stale => stale.push(format!("node {number}")),
            Running::Unknown(why) => {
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

fn cannot_write(dir: &Path, error: io::Error) -> Failure {
    Failure::other(format!("cannot write in {dir:?}: {error}"))
}

/// A route of a topology that the pins allow.
struct Opened {
    name: Name,
    key: SecretKey,
    registry: Arc<Registry>,
}

impl Route {
    fn open(self, global: &Global) -> Result<Opened, Failure> {
        let who = Identity::at(self.name, self.key, self.state);
        let options = Options {
            file: global.topology.clone(),
            name: who.name.clone(),
            state: who.state.clone(),
            pins: global.pins(),
            allow_unsafe: global.allow_unsafe_topology,
        };
        let (registry, key) = Registry::open(options, |current| {
            for agent in current.topology.agents().iter().filter(|agent| agent.key.is_none()) {
                tracing::warn!("{} has no key in the topology, so it cannot log in", agent.name);
            }
            let key = || Ok(keyfile::read(who.key_path(&current.topology))?);
            cluster(current, &who.name, key).map(Cluster::into_key)
        })?;
        Ok(Opened { name: who.name, key, registry })
    }
}

impl Opened {
    /// The cluster, as the topology in force has it now.
    fn cluster(&self) -> Result<Cluster, Failure> {
        cluster(&self.registry.current(), &self.name, || Ok(self.key.clone()))
    }
}

fn cluster(
    current: &Current,
    name: &Name,
    key: impl FnOnce() -> Result<SecretKey, Failure>,
) -> Result<Cluster, Failure> {
    Cluster::new(&current.topology, current.deployment.network_for(name), name, now().wall, key)
}

impl NodeArgs {
    fn of(self, route: &Opened) -> Result<Node, Failure> {
        let dir = route.registry.state_dir();
        let dir = path::absolute(dir).map_err(|error| cannot_write(dir, error))?;
        Ok(Node { number: self.node, dir, listen: self.listen, peers: self.peers })
    }
}

impl From<ClusterError> for Failure {
    fn from(error: ClusterError) -> Self {
        match error {
            ClusterError::Unfit(_) => Self::usage(error),
            ClusterError::Failed(_) => Self::new(Exit::NoQuorum, error),
        }
    }
}
