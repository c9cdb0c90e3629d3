//! Puts another deployment in force in a running agent.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use mirrornet_common::{Network, RelayIndex};
use mirrornet_topology::Deployment;
use mirrornet_transport::{Links, Route, now};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::switch::Switch;

/// The longest that a deadline goes unlooked at, since the wall clock may step past it.
const DEADLINE_CHECK: Duration = Duration::from_secs(10);

/// An agent's links and machines, and the one way to change what they run on.
pub(crate) struct Wiring {
    pub links: Links,
    pub switch: Arc<Switch>,
    /// The route to each relay of both sets. It is locked throughout a swap.
    routes: Mutex<Vec<Route>>,
    swapped: Notify,
}

impl Wiring {
    /// `links` must have been made with `routes`.
    pub fn new(links: Links, switch: Arc<Switch>, routes: Vec<Route>) -> Arc<Self> {
        let wiring = Self { links, switch, routes: Mutex::new(routes), swapped: Notify::new() };
        wiring.drop_lapsed_set();
        wiring.links.start(wiring.switch.clone());
        Arc::new(wiring)
    }

    /// Puts a deployment of the same network in force. Links to relays whose name, key and address
    /// are unchanged stay up, and so do lanes and inboxes. It waits for no relay. It must not be
    /// called from a link's handler.
    pub fn swap(&self, deployment: &Deployment) {
        let mut routes = self.routes.lock();
        *routes = routes_of(deployment);
        self.install(deployment.network(), &routes);
        self.swapped.notify_one();
    }

    /// Ends the links of each previous set at its deadline. The machines stop counting it by
    /// themselves, so nothing but those links rests on this being punctual.
    pub async fn keep_deadlines(self: Arc<Self>) {
        loop {
            match self.drop_lapsed_set() {
                Some(left) => {
                    let swapped = self.swapped.notified();
                    tokio::time::timeout(left.min(DEADLINE_CHECK), swapped).await.ok();
                }
                None => self.swapped.notified().await,
            }
        }
    }

    /// Drops a previous set whose deadline has come, or else returns how long it has left.
    fn drop_lapsed_set(&self) -> Option<Duration> {
        let routes = self.routes.lock();
        let network = self.switch.network();
        let left = network.previous?.until.since(now().wall);
        if left.is_zero() {
            self.install(&network, &routes);
        }
        Some(left).filter(|left| !left.is_zero())
    }

    fn install(&self, next: &Network, routes: &[Route]) {
        let (running, wall) = (self.switch.network(), now().wall);
        let previous = next.previous.filter(|previous| wall < previous.until);
        let next = Arc::new(Network { previous, ..next.clone() }.seated_after(&running));
        let seated = next.sets().members().iter().filter_map(|relay| {
            let route = routes.iter().find(|route| route.name == next.relays[relay])?;
            Some((relay, route.clone()))
        });
        let seated: BTreeMap<RelayIndex, Route> = seated.collect();
        self.links.reroute(next.clone(), seated, || self.switch.handle_network(next));
    }
}

pub(crate) fn routes_of(deployment: &Deployment) -> Vec<Route> {
    let routes = deployment.routes().iter().map(|route| Route {
        name: route.name.clone(),
        address: route.address.clone(),
        key: route.key,
    });
    routes.collect()
}
