//! Carries each new revision of the topology to the sets that are not the agent's home.
//!
//! Relays never talk to each other, and two sets may have no traffic between them.

use std::{sync::Arc, time::Duration};

use mirrornet_common::RouteKind;
use mirrornet_registry::{Registry, RevisionStore};
use mirrornet_topology::RouteSet;
use mirrornet_transport::{LinkPool, LinkState, LinkWaker, NoFrames};
use rand::seq::SliceRandom;
use tokio::time::sleep;

use super::homes::Links;

/// How long a set gets to answer and take the revision.
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(10);
/// The first and the longest wait before the sets that did not are dialled again.
const RETRY_DELAYS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(300));

/// Spreads each revision that comes after this call. The future never ends.
pub(crate) fn run(links: Arc<Links>, registry: Arc<Registry>) -> impl Future<Output = ()> {
    let mut status = registry.status();
    let mut known = status.borrow().revision();
    async move {
        let mut is_new = false;
        loop {
            let spread = async {
                if is_new {
                    spread(&links).await;
                }
                std::future::pending().await
            };
            let later = async {
                let later = status.wait_for(|now| now.revision() > known && !now.is_changing).await;
                later.expect("the registry is held here").revision()
            };
            known = tokio::select! {
                revision = later => revision,
                revision = spread => revision,
            };
            is_new = true;
        }
    }
}

/// Dials one set at a time, in an order of its own, so that agents do not crowd any.
async fn spread(links: &Links) {
    let mut sets = links.other_sets();
    let mut pause = RETRY_DELAYS.0;
    sets.shuffle(&mut rand::rng());
    loop {
        let mut missed = Vec::new();
        for set in sets {
            if !hand_over(links, &set).await {
                missed.push(set);
            }
        }
        if missed.is_empty() {
            return;
        }
        for name in missed.iter().filter_map(RouteSet::name).filter(|_| pause == RETRY_DELAYS.0) {
            tracing::warn!("set {name} may lack the new revision: too few of it answer");
        }
        sleep(pause).await;
        sets = missed;
        pause = (2 * pause).min(RETRY_DELAYS.1);
    }
}

/// Connects and closes, which hands the revision over. Says whether enough relays were reached to
/// include an honest one. A NATS route keeps no revision, so it is not dialled.
async fn hand_over(links: &Links, set: &RouteSet) -> bool {
    let network = set.network();
    let pool = LinkPool::new(links.pool().credentials(), Arc::new(NoFrames), LinkWaker::default());
    for route in set.routes().iter().filter(|route| route.kind == RouteKind::Mirror) {
        pool.insert(route, network.clone());
    }
    pool.close(HAND_OVER_TIMEOUT, |_| HAND_OVER_TIMEOUT).await;
    let mut dialled =
        network.keys_of(network.quorum.members()).filter_map(|relay| pool.state(relay));
    network.has_majority(|relay| pool.state(relay) == Some(LinkState::Up))
        || dialled.all(|state| state == LinkState::Up)
}
