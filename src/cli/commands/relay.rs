//! `mirror relay`

use std::{convert::identity, net::SocketAddr, path::PathBuf};

use mirrornet::Name;
use tokio_util::sync::CancellationToken;

use crate::cli::{Failure, Global, Identity, Metrics, local_relays::Fleet};

const EXAMPLES: &str = "\
Examples:
  mirror relay --as r1
  mirror relay --as r1 --listen '[::]:4433' --state /var/lib/mirror
  mirror relay --as r1 --metrics 9464 --log-format json";

/// Run one relay until it is stopped. SIGHUP makes it read the topology again
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Who to act as, by name in the topology
    #[arg(long = "as", value_name = "NAME")]
    name: Name,
    /// The secret key [default: keys/NAME.key beside the topology]
    #[arg(long, value_name = "FILE", display_order = 100)]
    key: Option<PathBuf>,
    /// The state directory [default: state/NAME beside the topology]
    #[arg(long, value_name = "DIR", display_order = 100)]
    state: Option<PathBuf>,
    /// The IP address and port to bind, for UDP and TCP [default: the relay's address in the topology, or
    /// every address on that port if it is a host name or not this machine's]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    #[command(flatten)]
    metrics: Metrics,
}

pub async fn run(args: Args, global: &Global, stop: CancellationToken) -> Result<(), Failure> {
    let mut fleet = Fleet::load(global, stop)?.with_metrics(&args.metrics)?;
    let who = Identity::at(args.name, args.key, args.state);
    let started = fleet.start(&who, args.listen, identity).await;
    fleet.serve(started).await
}
