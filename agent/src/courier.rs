//! Carries each new revision of the topology to the sets that are not the agent's home.
//!
//! Relays never talk to each other, and two sets may have no traffic between them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use mirrornet_common::{Frame, RelayIndex, RelaySet};
use mirrornet_registry::{Registry, RevisionStore};
use mirrornet_topology::RouteSet;
use mirrornet_transport::{LinkHandler, LinkState, Outage};
use rand::seq::SliceRandom;
use tokio::time::sleep;

use crate::swap::{Wiring, routes_of};

/// How long a set gets to answer a call and take the revision.
const PATIENCE: Duration = Duration::from_secs(10);
/// The first and the longest wait before the sets that did not are called again.
const RETRY_DELAYS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(300));

/// Spreads each revision that comes after this call. The future never ends.
pub(crate) fn run(wiring: Arc<Wiring>, registry: Arc<Registry>) -> impl Future<Output = ()> {
    let mut status = registry.status();
    let mut held = status.borrow().revision();
    async move {
        let mut is_new = false;
        loop {
            let spread = async {
                if is_new {
                    spread(&wiring).await;
                }
                std::future::pending().await
            };
            let later = async {
                let later = status.wait_for(|now| now.revision() > held && !now.is_changing).await;
                later.expect("the registry is held here").revision()
            };
            held = tokio::select! {
                revision = later => revision,
                revision = spread => revision,
            };
            is_new = true;
        }
    }
}

/// Calls on one set at a time, in an order of its own, so that agents do not crowd any.
async fn spread(wiring: &Wiring) {
    let mut sets = wiring.other_sets();
    let mut pause = RETRY_DELAYS.0;
    sets.shuffle(&mut rand::rng());
    loop {
        let mut missed = Vec::new();
        for set in sets {
            if !call_on(wiring, &set).await {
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
        (sets, pause) = (missed, (2 * pause).min(RETRY_DELAYS.1));
    }
}

/// Connects and closes, which hands the revision over. Says whether enough relays were reached to
/// include an honest one. A broker keeps no revision, so it is not called on.
async fn call_on(wiring: &Wiring, set: &RouteSet) -> bool {
    let routes = routes_of(set).into_iter().enumerate();
    let relays: BTreeMap<_, _> = routes.filter(|(_, route)| route.driver.is_none()).collect();
    let network = set.network().clone();
    let quorum = set.network().quorum;
    let voters = quorum.members() & relays.keys().copied().collect();
    let links = wiring.new_links(network.clone());
    links.reroute(network, relays, || {});
    links.start(Arc::new(Silent));
    links.close(PATIENCE, PATIENCE).await;
    let states = links.states();
    let reached: RelaySet = voters.iter().filter(|&relay| states[relay] == LinkState::Up).collect();
    quorum.is_met_by(reached) || reached == voters
}

struct Silent;

impl LinkHandler for Silent {
    fn handle_up(&self, _: RelayIndex) {}

    fn handle_down(&self, _: RelayIndex, _: &Outage) {}

    fn handle_frame(&self, _: RelayIndex, _: Frame) {}

    fn poll_frame(&self, _: RelayIndex) -> Option<Frame> {
        None
    }
}
