//! `mirror nats`

use std::{
    fs::DirBuilder,
    net::SocketAddr,
    os::unix::fs::DirBuilderExt,
    path::{self, PathBuf},
    time::Duration,
};

use mirrornet::Name;
use mirrornet_broker::{Cluster, ClusterError, Node};
use mirrornet_registry::{Options, Registry};
use mirrornet_topology::{disk, keyfile};
use mirrornet_transport::now;
use tokio_util::sync::CancellationToken;

use crate::support::{Exit, Failure, Global, Identity, duration, output};

const EXAMPLES: &str = "\
Examples:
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
    /// Print one node's configuration, and write the certificates that it names
    #[command(after_help = "Example:\n  mirror nats config --as n1 --node 1 > node1.conf")]
    Config {
        #[command(flatten)]
        route: Route,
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
    },
    /// Make each agent's streams on the running cluster, or update their limits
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

pub async fn run(args: Args, global: &Global, stop: CancellationToken) -> Result<(), Failure> {
    match args.command {
        Command::Config { route, node: number, listen, peers } => {
            let (cluster, dir) = route.open(global)?;
            let cannot_write = |error| Failure::other(format!("cannot write in {dir:?}: {error}"));
            let node =
                Node { number, dir: path::absolute(&dir).map_err(cannot_write)?, listen, peers };
            let (config, files) = (cluster.config(&node)?, cluster.files(&node)?);
            DirBuilder::new().recursive(true).mode(0o700).create(&dir).map_err(cannot_write)?;
            for (file, text) in files {
                disk::replace(&dir.join(file), &text).map_err(cannot_write)?;
            }
            output::print(config.trim_end())
        }
        Command::Setup { route, timeout } => {
            let name = route.name.clone();
            let (cluster, _) = route.open(global)?;
            let streams = stop.run_until_cancelled(cluster.set_up(timeout)).await;
            let streams = streams.ok_or_else(|| Failure::other("stopped before the end"))??;
            tracing::info!("{name} has its {streams} streams.");
            Ok(())
        }
    }
}

impl Route {
    /// The cluster, by a topology that the pins allow, and its state directory.
    fn open(self, global: &Global) -> Result<(Cluster, PathBuf), Failure> {
        let who = Identity::at(self.name, self.key, self.state);
        let options = Options {
            file: global.topology.clone(),
            name: who.name.clone(),
            state: who.state.clone(),
            pins: global.pins(),
            allow_unsafe: global.allow_unsafe_topology,
        };
        let (registry, cluster) = Registry::open(options, |current| {
            let (topology, network) =
                (&current.topology, current.deployment.network_for(&who.name));
            for agent in topology.agents().iter().filter(|agent| agent.key.is_none()) {
                tracing::warn!("{} has no key in the topology, so it cannot log in", agent.name);
            }
            let key = || Ok::<_, Failure>(keyfile::read(who.key_path(topology))?);
            Cluster::new(topology, network, &who.name, now().wall, key)
        })?;
        Ok((cluster, registry.state_dir().to_owned()))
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
