//! Carries each new revision of the topology to the sets that are not the agent's home.
//!
//! Relays never talk to each other, and two sets may have no traffic between them.

use std::{sync::Arc, time::Duration};

use mirrornet_common::{Frame, RelayIndex};
use mirrornet_registry::Registry;
use mirrornet_topology::RouteSet;
use mirrornet_transport::{LinkHandler, LinkState, Outage, Shelf};
use rand::seq::SliceRandom;
use tokio::time::sleep;

use crate::swap::{Wiring, routes_of};

/// How long a set gets to answer a call and take the revision.
const PATIENCE: Duration = Duration::from_secs(10);
/// The first and the longest wait before the sets that did not are called again.
const RETRY_DELAYS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(300));

/// Spreads each revision that comes after this call. The future never ends.
pub(crate) fn run(wiring: Arc<Wiring>, registry: Arc<Registry>) -> impl Future<Output = ()> {
    let mut holding = registry.holding();
    let mut held = holding.borrow().revision();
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
                let later = holding.wait_for(|now| now.revision() > held && !now.changing).await;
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
    let (mut sets, mut pause) = (wiring.other_sets(), RETRY_DELAYS.0);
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
            tracing::warn!("set {name} may lack the new revision: no majority of it answers yet");
        }
        sleep(pause).await;
        (sets, pause) = (missed, (2 * pause).min(RETRY_DELAYS.1));
    }
}

/// Connects and closes, which hands the revision over. Says whether a majority was reached, since
/// that includes an honest relay.
async fn call_on(wiring: &Wiring, set: &RouteSet) -> bool {
    let links = wiring.new_links(routes_of(set), set.network().clone());
    links.start(Arc::new(Silent));
    links.close(PATIENCE, PATIENCE).await;
    let states = links.states();
    let reached = (0..states.len()).filter(|&relay| states[relay] == LinkState::Up);
    set.network().quorum.is_met_by(reached.collect())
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
