//! `mirror up`

use std::convert::identity;

use mirrornet_topology::{RelayEntry, RouteKind, Topology};
use tokio_util::sync::CancellationToken;

use crate::cli::{
    failure::{Failure, Result},
    local_relays::{LocalRelays, address},
    options::{GlobalOptions, Identity, MetricsOptions},
};

const EXAMPLES: &str = "\
Examples:
  mirror up
  mirror up --topology lab/topology.toml";

/// Run every relay whose address and key are on this machine, until stopped
///
/// That includes standby and retired relays. It says which relays it skips, and why.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    metrics: MetricsOptions,
}

pub(crate) async fn run(args: Args, global: &GlobalOptions, stop: CancellationToken) -> Result {
    let mut relays = LocalRelays::new(global, stop.clone())?.with_warnings();
    let metrics = args.metrics.bind()?;
    let started = stop.run_until_cancelled(start(&mut relays)).await;
    relays.serve(started.unwrap_or(Ok(())), metrics).await
}

async fn start(relays: &mut LocalRelays) -> Result {
    let mut local = Vec::new();
    for relay in relays.topology.relays() {
        match reason_to_skip(&relays.topology, relay).await {
            Some(reason) => tracing::info!("skipping {}: {reason}", relay.name),
            None => local.push(Identity::named(relay.name.clone())),
        }
    }
    if local.is_empty() {
        return Err(Failure::usage("no relay has both its address and its key on this machine")
            .note("Behind NAT, or with a key kept elsewhere, use `mirror relay --as NAME`."));
    }
    for relay in &local {
        relays.start(relay, None, identity).await?;
    }
    Ok(())
}

/// Why a relay is not this machine's to run.
async fn reason_to_skip(topology: &Topology, relay: &RelayEntry) -> Option<String> {
    if relay.kind == RouteKind::Nats {
        return Some("it is a NATS cluster, which nats-server runs".into());
    }
    let key = topology.key_path(&relay.name);
    if matches!(key.try_exists(), Ok(false)) {
        return Some(format!("there is no key at {key:?}"));
    }
    match address::resolve(&relay.address).await {
        Some(local) if local.is_here => None,
        Some(_) => Some(format!("{} is not an address of this machine", relay.address)),
        None => Some("it has no address".into()),
    }
}
