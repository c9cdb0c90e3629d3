//! `mirror up`

use std::convert::identity;

use mirrornet_topology::{RelayEntry, RelayKind, Topology};
use tokio_util::sync::CancellationToken;

use crate::cli::{Failure, Global, Identity, Metrics, local_relays::Fleet, local_relays::listen};

const EXAMPLES: &str = "\
Examples:
  mirror up
  mirror up --topology lab/topology.toml";

/// Run every relay whose address and key are on this machine, until stopped
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    metrics: Metrics,
}

pub async fn run(args: Args, global: &Global, stop: CancellationToken) -> Result<(), Failure> {
    let mut fleet = Fleet::load(global, stop.clone())?.with_metrics(&args.metrics)?;
    let started = stop.run_until_cancelled(start(&mut fleet)).await;
    fleet.serve(started.unwrap_or(Ok(()))).await
}

async fn start(fleet: &mut Fleet) -> Result<(), Failure> {
    let mut local = Vec::new();
    for relay in fleet.topology().relays() {
        match obstacle(fleet.topology(), relay).await {
            Some(obstacle) => tracing::info!("skipping {}: {obstacle}", relay.name),
            None => local.push(Identity::named(relay.name.clone())),
        }
    }
    if local.is_empty() {
        return Err(Failure::usage("no relay has both its address and its key on this machine")
            .note("Behind NAT, or with a key kept elsewhere, use `mirror relay --as NAME`."));
    }
    for relay in &local {
        fleet.start(relay, None, identity).await?;
    }
    Ok(())
}

/// Why a relay is not this machine's to run.
async fn obstacle(topology: &Topology, relay: &RelayEntry) -> Option<String> {
    if relay.kind == RelayKind::Nats {
        return Some("it is a NATS cluster, which nats-server runs".into());
    }
    let key = topology.key_path(&relay.name);
    if matches!(key.try_exists(), Ok(false)) {
        return Some(format!("there is no key at {key:?}"));
    }
    match listen::place(&relay.address).await {
        Some(placement) if placement.is_here => None,
        Some(_) => Some(format!("{} is not an address of this machine", relay.address)),
        None => Some("it has no address".into()),
    }
}
