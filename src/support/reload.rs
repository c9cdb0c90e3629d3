//! Reloads the topology on SIGHUP.

use std::sync::{Arc, LazyLock, Weak};

use mirrornet_registry::Registry;
use tokio::{sync::watch, task::spawn_blocking};

static REQUESTS: LazyLock<watch::Sender<()>> = LazyLock::new(watch::Sender::default);

/// Makes every node of this process reload.
pub(super) fn request() {
    REQUESTS.send_replace(());
}

/// Reloads `registry` at each request from this call on, for as long as it exists.
pub fn on_request(registry: &Arc<Registry>) -> impl Future<Output = ()> + use<> {
    let (mut requests, registry) = (REQUESTS.subscribe(), Arc::downgrade(registry));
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
        Ok(current) => match current.topology.edition() {
            Some(edition) => {
                let revision = edition.endorsement.revision;
                tracing::info!("reloaded the topology, and revision {revision} is in force");
            }
            None => tracing::info!("reloaded the topology"),
        },
        Err(error) => tracing::error!("keeping the topology in force: {error}"),
    }
}
