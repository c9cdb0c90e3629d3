//! An agent's links to each home, and how another deployment is put in force on them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::future::join_all;
use mirrornet_common::{Home, Name, Network, RelayIndex, Timestamp};
use mirrornet_registry::Keys;
use mirrornet_sender::FarNetworks;
use mirrornet_topology::{Deployment, RouteSet};
use mirrornet_transport::{Links, Route, now};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use crate::{
    far::{Credentials, Far},
    switch::Switch,
};

/// The longest that a deadline goes unlooked at, since the wall clock may step past it.
const DEADLINE_CHECK: Duration = Duration::from_secs(10);
/// The links to another home are ended once it has had no mail from one look to the next.
const IDLE_CHECK: Duration = Duration::from_secs(60);

/// An agent's links and machines, and the one way to change what they run on.
pub(crate) struct Wiring {
    /// The links to the agent's own home.
    pub links: Links,
    pub switch: Arc<Switch>,
    /// It is locked throughout a swap.
    plan: Mutex<Plan>,
    swapped: Notify,
}

struct Plan {
    credentials: Credentials,
    own: RouteSet,
    others: BTreeMap<Home, RouteSet>,
    /// Those of `others` that are linked to.
    far: BTreeMap<Home, Arc<Far>>,
    /// When the next previous set that is in force lapses.
    deadline: Option<Timestamp>,
    /// The latest deadline for which a previous set is out of force.
    lapsed: Option<Timestamp>,
    closed: bool,
}

/// Links, with the network and the routes that they are to pass to.
type Change<'a> = (&'a Links, Arc<Network>, BTreeMap<RelayIndex, Route>);

impl Wiring {
    /// `links` must have been made with the routes of `name`'s home.
    pub fn new(
        links: Links,
        switch: Arc<Switch>,
        credentials: Credentials,
        (deployment, name): (&Deployment, &Name),
    ) -> Arc<Self> {
        let (own, others) = homes(deployment, name);
        let far = BTreeMap::new();
        let plan =
            Plan { credentials, own, others, far, deadline: None, lapsed: None, closed: false }
                .into();
        let wiring = Self { links, switch, plan, swapped: Notify::new() };
        wiring.install(&mut wiring.plan.lock());
        wiring.links.start(wiring.switch.clone());
        Arc::new(wiring)
    }

    /// Puts a deployment of the same network in force. Links to relays whose name, key and address
    /// are unchanged stay up, and so do lanes and inboxes. It waits for no relay. It must not be
    /// called from a link's handler.
    pub fn swap(&self, deployment: &Deployment, name: &Name) {
        let mut plan = self.plan.lock();
        (plan.own, plan.others) = homes(deployment, name);
        self.install(&mut plan);
        self.swapped.notify_one();
    }

    pub fn set_keys(&self, keys: Keys) {
        let mut plan = self.plan.lock();
        self.switch.sender.set_keys(&keys.ring);
        self.switch.receivers.set_keys(&keys.ring);
        for links in plan.far.values().map(|far| &far.links).chain([&self.links]) {
            links.set_keys(&keys.ring.current, &keys.fallbacks);
        }
        plan.credentials.keys = keys;
    }

    /// Keeps deadlines, and links to other homes for as long as there is mail for them.
    pub async fn run(self: Arc<Self>) {
        let opening = async {
            loop {
                self.switch.sender.demand().await;
                self.link_wanted(&mut self.plan.lock());
            }
        };
        let idling = async {
            loop {
                sleep(IDLE_CHECK).await;
                self.unlink_idle();
            }
        };
        tokio::join!(opening, idling, self.keep_deadlines());
    }

    /// The links that mail just submitted for `agent` goes over, unless they are the agent's own.
    pub fn far(&self, agent: &Name) -> Option<Arc<Far>> {
        let network = self.switch.network();
        let home = network.elsewhere(agent)?;
        let mut plan = self.plan.lock();
        self.link_wanted(&mut plan);
        plan.far.get(home).cloned()
    }

    /// The links to each other home that there has lately been mail for.
    pub fn all_far(&self) -> Vec<Arc<Far>> {
        self.plan.lock().far.values().cloned().collect()
    }

    /// Every `[[set]]` that the agent is not linked to as its home.
    pub fn other_sets(&self) -> Vec<RouteSet> {
        let plan = self.plan.lock();
        let is_other = |home: &Home| {
            let own =
                plan.own.home().into_iter().flat_map(|own| own.previous.iter().chain([&own.set]));
            home.previous.is_none() && own.into_iter().all(|own| *own != home.set)
        };
        plan.others.iter().filter(|(home, _)| is_other(home)).map(|(_, set)| set.clone()).collect()
    }

    /// Links of the caller's own, which have no routes yet.
    pub fn new_links(&self, network: Arc<Network>) -> Links {
        self.plan.lock().credentials.links(Vec::new(), network)
    }

    /// Closes the links to other homes, as [`Links::close`] does, and opens no more.
    pub async fn close_far(&self, patience: Duration, first_contact: Duration) {
        let far: Vec<_> = {
            let mut plan = self.plan.lock();
            plan.closed = true;
            plan.far.values().cloned().collect()
        };
        join_all(far.iter().map(|far| far.links.close(patience, first_contact))).await;
    }

    fn link_wanted(&self, plan: &mut Plan) {
        let sender = &self.switch.sender;
        for (home, network) in sender.wanted().into_iter().filter(|_| !plan.closed) {
            let routes = seats(&network, &plan.others[&home]);
            let far = Far::open(&plan.credentials, sender, (home.clone(), network), routes);
            tracing::debug!("linking to set {}", home.set);
            plan.far.insert(home, Arc::new(far));
        }
    }

    fn unlink_idle(&self) {
        self.plan.lock().far.retain(|home, far| {
            let is_idle = self.switch.sender.is_idle(home);
            if is_idle {
                far.hang_up();
                self.switch.sender.unlink(home);
                tracing::debug!("hung up on set {}, for which there is no mail", home.set);
            }
            !is_idle
        });
    }

    /// Ends the links of each previous set at its deadline. The machines stop counting it by
    /// themselves, so nothing but those links rests on this being punctual.
    async fn keep_deadlines(&self) {
        loop {
            match self.follow_deadlines() {
                Some(left) => {
                    drop(timeout(left.min(DEADLINE_CHECK), self.swapped.notified()).await)
                }
                None => self.swapped.notified().await,
            }
        }
    }

    /// Drops the previous sets whose deadlines have come, and takes back those that only a wrong
    /// clock had dropped. Returns how soon to look again.
    fn follow_deadlines(&self) -> Option<Duration> {
        let mut plan = self.plan.lock();
        let wall = now().wall;
        let quorum = self.switch.network().quorum;
        let was_early = |at| wall < at && quorum.is_met_by(self.links.short_of(at));
        if plan.deadline.is_some_and(|at| at <= wall) || plan.lapsed.is_some_and(was_early) {
            self.install(&mut plan);
        }
        plan.deadline.map(|at| at.since(wall)).or(plan.lapsed.map(|_| DEADLINE_CHECK))
    }

    fn install(&self, plan: &mut Plan) {
        let wall = now().wall;
        plan.far.retain(|home, far| {
            let stays = plan.others.contains_key(home);
            if !stays {
                far.hang_up();
            }
            stays
        });
        let in_force = |set: &RouteSet, running: Option<Arc<Network>>| {
            let previous = set.network().previous.filter(|previous| wall < previous.until);
            let next = Network { previous, ..Network::clone(set.network()) };
            Arc::new(running.map(|running| next.seated_after(&running)).unwrap_or(next))
        };
        let own = in_force(&plan.own, Some(self.switch.network()));
        let others = plan.others.iter().map(|(home, set)| {
            (home.clone(), in_force(set, plan.far.get(home).map(|far| far.logbook().network())))
        });
        let others: FarNetworks = others.collect();
        let previous = others.values().chain([&own]).filter_map(|network| network.previous);
        plan.deadline = previous.map(|previous| previous.until).min();
        let listed =
            plan.others.values().chain([&plan.own]).filter_map(|set| set.network().previous);
        plan.lapsed = listed.map(|previous| previous.until).filter(|&at| at <= wall).max();

        let far = plan.far.iter().map(|(home, far)| {
            (&far.links, others[home].clone(), seats(&others[home], &plan.others[home]))
        });
        let changes = far.chain([(&self.links, own.clone(), seats(&own, &plan.own))]).collect();
        reroute(changes, &|| {
            plan.far
                .iter()
                .for_each(|(home, far)| far.logbook().handle_network(others[home].clone()));
            self.switch.handle_networks(own.clone(), others.clone());
        });
    }
}

/// Makes every change around one call of `between`, so that a lane can pass from any links to any.
fn reroute(mut changes: Vec<Change<'_>>, between: &dyn Fn()) {
    match changes.pop() {
        Some((links, network, routes)) => {
            links.reroute(network, routes, || reroute(changes, between))
        }
        None => between(),
    }
}

/// An agent's own home, and every other.
fn homes(deployment: &Deployment, name: &Name) -> (RouteSet, BTreeMap<Home, RouteSet>) {
    let own = deployment.home_of(name);
    let others = deployment.homes().filter(|set| set.home() != own.home());
    (own.clone(), others.filter_map(|set| Some((set.home()?.clone(), set.clone()))).collect())
}

/// The route to each relay of `network`, by its index there.
fn seats(network: &Network, set: &RouteSet) -> BTreeMap<RelayIndex, Route> {
    let routes = routes_of(set);
    let seated = network.sets().members().iter().filter_map(|relay| {
        let route = routes.iter().find(|route| route.name == network.relays[relay])?;
        Some((relay, route.clone()))
    });
    seated.collect()
}

pub(crate) fn routes_of(set: &RouteSet) -> Vec<Route> {
    set.routes().iter().map(mirrornet_nats::route).collect()
}
