//! Finds out whether a node runs the configuration that the topology calls for.
//!
//! A server that refuses a reload says so only in its log, and goes on admitting the keys that it
//! had. So a configuration carries its own fingerprint, as a mapping of one subject to another,
//! and a message that is published at a node comes back under the fingerprint in force there.

use std::time::Duration;

use futures_util::StreamExt;
use mirrornet_common::Digest;
use tokio::time::{Instant, sleep, timeout};

use super::{accounts::accounts, cluster::Cluster};
use crate::wire::{NodeClient, log_in_to_any};

const PROBE: &str = "mirror1.config";
/// How long a node gets to finish a reload, and to answer.
const RELOAD_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// What a node was found to run.
#[derive(Debug, PartialEq, Eq)]
pub enum RunningConfig {
    /// The configuration that would be printed now.
    Current,
    /// Some other configuration.
    Stale,
    /// It could not be asked, for this reason.
    Unknown(String),
}

/// Asks the node at `address`, and waits a little for a reload that may be under way.
pub async fn running_at(cluster: &Cluster, address: &str) -> RunningConfig {
    let deadline = Instant::now() + RELOAD_TIMEOUT;
    let expected = fingerprint(cluster);
    let mut is_stale = false;
    loop {
        match probe(cluster, address).await {
            Ok(found) if found == expected => return RunningConfig::Current,
            Ok(_) => is_stale = true,
            Err(why) if !is_stale => return RunningConfig::Unknown(why),
            Err(_) => {}
        }
        if deadline <= Instant::now() {
            return RunningConfig::Stale;
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// Whether the node at `address` has started, whatever its configuration.
pub async fn answers_at(cluster: &Cluster, address: &str) -> bool {
    probe(cluster, address).await.is_ok()
}

/// The line of the streams' account that holds the fingerprint.
pub(super) fn mapping(cluster: &Cluster) -> String {
    format!("mappings {{ \"{PROBE}.ask.*\": \"{PROBE}.{}.$1\" }}", fingerprint(cluster))
}

/// It covers all that the topology puts in a configuration and a reload can change.
fn fingerprint(cluster: &Cluster) -> String {
    let text = format!("{}\n{}", cluster.network.limits.connections, accounts(cluster, ""));
    hex::encode(&Digest::of(text.as_bytes()).0[..16])
}

/// The fingerprint in force at a node, or `ask` if it has none.
async fn probe(cluster: &Cluster, address: &str) -> Result<String, String> {
    let login = log_in_to_any(&[address], cluster.key.public(), &cluster.key).await;
    let login = login.map_err(|outage| outage.text)?;
    // Other nodes pass on the probes that they are sent, so each has a subject of its own.
    let nonce = format!("{:032x}", rand::random::<u128>());
    let exchange = async {
        let node = NodeClient::open(login).await.ok()?;
        let mut echoes = node.client.subscribe(format!("{PROBE}.*.{nonce}")).await.ok()?;
        node.client.publish(format!("{PROBE}.ask.{nonce}"), Default::default()).await.ok()?;
        Some(echoes.next().await?.subject.split('.').nth(2)?.to_owned())
    };
    let found = timeout(RELOAD_TIMEOUT, exchange).await.ok().flatten();
    found.ok_or_else(|| format!("did not answer at {address}"))
}
