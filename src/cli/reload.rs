//! How a command comes by a later topology: on SIGHUP, or from the relays.

use std::{
    sync::{Arc, LazyLock, Weak},
    time::Duration,
};

use mirrornet::{Address, Agent};
use mirrornet_registry::Registry;
use tokio::{
    sync::watch,
    task::spawn_blocking,
    time::{sleep, timeout},
};

/// How long the relays get to hand over a revision that lists an unknown recipient.
const PATIENCE: Duration = Duration::from_secs(3);
const GLANCE: Duration = Duration::from_millis(10);

static REQUESTS: LazyLock<watch::Sender<()>> = LazyLock::new(watch::Sender::default);

/// Makes every node of this process reload.
pub(super) fn request() {
    REQUESTS.send_replace(());
}

/// Reloads `registry` at each request from this call on, for as long as it exists.
pub fn on_request(registry: &Arc<Registry>) -> impl Future<Output = ()> + use<> {
    let mut requests = REQUESTS.subscribe();
    let registry = Arc::downgrade(registry);
    async move {
        while requests.changed().await.is_ok()
            && let Some(registry) = Weak::upgrade(&registry)
        {
            spawn_blocking(move || reload(&registry)).await.ok();
        }
    }
}

/// Lets an agent that pins operators hear from its relays before it calls any of `to` unknown.
pub async fn until_listed(agent: &Agent, to: &[Address]) {
    let may_yet_be = || {
        let current = agent.registry().current();
        current.is_pinned
            && to.iter().any(|to| !current.deployment.network().agents.contains(&to.agent))
            && agent.relays().iter().any(|relay| relay.problem.is_some())
    };
    let settled = async {
        while may_yet_be() {
            sleep(GLANCE).await;
        }
    };
    timeout(PATIENCE, settled).await.ok();
}

fn reload(registry: &Registry) {
    match registry.reload().map(|()| registry.current()) {
        Ok(current) => match current.topology.signed_revision() {
            Some(signed) => {
                let revision = signed.manifest.revision;
                tracing::info!(
                    event = "reloaded",
                    revision,
                    "reloaded the topology, and revision {revision} is in force"
                );
            }
            None => tracing::info!(event = "reloaded", "reloaded the topology"),
        },
        Err(error) => {
            tracing::error!(event = "reload_failed", "keeping the topology in force: {error}")
        }
    }
}
