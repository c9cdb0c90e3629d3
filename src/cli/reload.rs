//! Reloads the topology of every agent and relay in this process, which SIGHUP asks for.

use std::sync::{Arc, LazyLock, Weak};

use mirrornet_registry::Registry;
use tokio::{sync::watch, task::spawn_blocking};

static REQUESTS: LazyLock<watch::Sender<()>> = LazyLock::new(watch::Sender::default);

/// Makes every node of this process reload.
pub(crate) fn request() {
    REQUESTS.send_replace(());
}

/// Reloads `registry` at each request from this call on, for as long as it exists.
pub(crate) fn on_request(registry: &Arc<Registry>) -> impl Future<Output = ()> + use<> {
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
