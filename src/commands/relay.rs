//! `mirror relay`

use std::{convert::identity, net::SocketAddr};

use tokio_util::sync::CancellationToken;

use crate::support::{Failure, Global, Identity, fleet::Fleet};

const EXAMPLES: &str = "\
Examples:
  mirror relay --as r1
  mirror relay --as r1 --listen '[::]:4433' --state /var/lib/mirror";

/// Run one relay until it is stopped
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    identity: Identity,
    /// The IP address and UDP port to bind [default: the relay's address in the topology, or
    /// every address on that port if it is a host name or not this machine's]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
}

pub async fn run(args: Args, global: &Global, stop: CancellationToken) -> Result<(), Failure> {
    let mut fleet = Fleet::load(global, stop)?;
    let started = fleet.start(&args.identity, args.listen, identity).await;
    fleet.serve(started).await
}
