//! `mirror relay`

use std::{convert, net::SocketAddr};

use tokio_util::sync::CancellationToken;

use crate::cli::{
    failure::Result,
    local_relays::LocalRelays,
    options::{GlobalOptions, Identity, MetricsOptions},
};

const EXAMPLES: &str = "\
Examples:
  mirror relay --as r1
  mirror relay --as r1 --listen '[::]:4433' --state /var/lib/mirror";

/// Run one relay until it is stopped
///
/// The relay listens on its address in the topology if that is localhost or an IP address of this
/// machine. For any other host name, or behind NAT, it listens on every address with that port.
///
/// Open the port for both UDP and TCP, since agents use TCP where UDP is blocked. If another
/// program has the TCP port, the relay warns and takes it once it is free. It raises its limit on
/// open files as far as it may, and stores mail under mailboxes/ in its state directory.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    identity: Identity,
    /// Listen on this IP address and port instead
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    #[command(flatten)]
    metrics: MetricsOptions,
}

pub(crate) async fn run(args: Args, global: &GlobalOptions, stop: CancellationToken) -> Result {
    let identity = args.identity.or_environment()?;
    let mut relays = LocalRelays::new(global, stop)?.with_warnings();
    let metrics = args.metrics.bind()?;
    let started = relays.start(&identity, args.listen, convert::identity).await;
    relays.serve(started, metrics).await
}
