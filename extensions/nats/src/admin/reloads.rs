//! Finds out whether a node runs the configuration that the topology calls for.
//!
//! A server that refuses a reload says so only in its log, and goes on admitting the keys that it
//! had. So a configuration carries its own fingerprint, as a mapping of one subject to another,
//! and a message that is published at a node comes back under the fingerprint in force there.

use std::time::Duration;

use futures_util::StreamExt;
use mirrornet_common::Digest;
use tokio::time::{Instant, sleep, timeout};

use super::Cluster;
use crate::wire::{Pipe, first_of};

const PROBE: &str = "mirror1.config";
/// How long a node gets to finish a reload, and to answer.
const PATIENCE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(100);

/// What a node was found to run.
#[derive(Debug, PartialEq, Eq)]
pub enum Running {
    /// The configuration that would be printed now.
    Current,
    Stale,
    /// It could not be asked, for this reason.
    Unknown(String),
}

impl Cluster {
    /// Asks the node at `address`, and waits a little for a reload that may be under way.
    pub async fn running_at(&self, address: &str) -> Running {
        let deadline = Instant::now() + PATIENCE;
        let fingerprint = self.fingerprint();
        let mut is_stale = false;
        loop {
            match self.probe(address).await {
                Ok(found) if found == fingerprint => return Running::Current,
                Ok(_) => is_stale = true,
                Err(why) if !is_stale => return Running::Unknown(why),
                Err(_) => {}
            }
            if deadline <= Instant::now() {
                return Running::Stale;
            }
            sleep(PAUSE).await;
        }
    }

    /// Whether the node at `address` has started, whatever its configuration.
    pub async fn answers_at(&self, address: &str) -> bool {
        self.probe(address).await.is_ok()
    }

    /// The line of the streams' account that holds the fingerprint.
    pub(super) fn mapping(&self) -> String {
        format!("mappings {{ \"{PROBE}.ask.*\": \"{PROBE}.{}.$1\" }}", self.fingerprint())
    }

    /// It covers all that the topology puts in a configuration and a reload can change.
    fn fingerprint(&self) -> String {
        let text = format!("{}\n{}", self.network.limits.connections, self.accounts(""));
        hex::encode(&Digest::of(text.as_bytes()).0[..16])
    }

    /// The fingerprint in force at a node, or `ask` if it has none.
    async fn probe(&self, address: &str) -> Result<String, String> {
        let login = first_of(&[address], self.key.public(), &self.key).await;
        let login = login.map_err(|outage| outage.text)?;
        // Other nodes pass on the probes that they are sent, so each has a subject of its own.
        let nonce = format!("{:032x}", rand::random::<u128>());
        let exchange = async {
            let pipe = Pipe::open(login).await.ok()?;
            let mut echoes = pipe.client.subscribe(format!("{PROBE}.*.{nonce}")).await.ok()?;
            pipe.client.publish(format!("{PROBE}.ask.{nonce}"), Default::default()).await.ok()?;
            Some(echoes.next().await?.subject.split('.').nth(2)?.to_owned())
        };
        let found = timeout(PATIENCE, exchange).await.ok().flatten();
        found.ok_or_else(|| format!("did not answer at {address}"))
    }
}
