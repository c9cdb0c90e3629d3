//! Keeps the pool linked to the agent's own home, and to each other home while it has mail or
//! questions for it.
//! A rotation, a move and any other change of topology all come through [`Links::reconfigure`].

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use antidote::Mutex;
use mirrornet_common::{Home, Name, Network, PublicKey, Route, SoftwareClaim, Tick, Timestamp};
use mirrornet_registry::{Keys, Registry};
use mirrornet_topology::{Deployment, RouteSet};
use mirrornet_transport::{Credentials, LinkPool, LinkWaker, now};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::{
    roles::Roles,
    status::{self, RelayStatus},
};

/// The longest that a deadline goes unlooked at, since the wall clock may step past it.
const DEADLINE_CHECK: Duration = Duration::from_secs(10);
/// The links to another home are ended once it has had no mail from one look to the next.
const IDLE_CHECK: Duration = Duration::from_secs(60);

pub(crate) struct Links {
    pub roles: Arc<Roles>,
    pool: LinkPool,
    /// Every home, the agent's own first. It is locked throughout any change to the pool.
    homes: Mutex<Vec<HomeInForce>>,
    /// When each home was last asked a question. No lock is taken while this one is held.
    asked_at: Mutex<BTreeMap<Home, Tick>>,
    reconfigured: Notify,
}

struct HomeInForce {
    /// As the topology has it.
    listed: RouteSet,
    /// Without a previous route set whose deadline has come.
    network: Arc<Network>,
}

impl Links {
    /// Starts dialling the home of the agent `name`.
    pub(crate) fn start(
        registry: &Arc<Registry>,
        name: &Name,
        keys: &Keys,
        claim: SoftwareClaim,
    ) -> Self {
        let deployment = &registry.current().deployment;
        let waker = LinkWaker::default();
        let network = deployment.home_of(name).network();
        let roles = Arc::new(Roles::new(network, name, registry.state_dir(), &waker));
        roles.set_keys(&keys.ring);
        let credentials =
            Credentials { keys: keys.connecting(), claim, topology: registry.clone() };
        let pool = LinkPool::new(credentials, roles.clone(), waker);
        let links = Self {
            roles,
            pool,
            homes: Mutex::default(),
            asked_at: Mutex::default(),
            reconfigured: Notify::new(),
        };
        links.reconfigure(deployment, name);
        links
    }

    /// Puts a deployment of the same network in force. Links to relays whose name, key and address
    /// are unchanged stay up, and so do lanes and inboxes. It waits for no relay. It must not be
    /// called from a link's handler.
    pub(crate) fn reconfigure(&self, deployment: &Deployment, name: &Name) {
        let own = deployment.home_of(name);
        let others = deployment.homes().filter(|set| set.home() != own.home());
        self.put_in_force(
            &mut self.homes.lock(),
            [own].into_iter().chain(others).cloned().collect(),
        );
        self.reconfigured.notify_one();
    }

    pub(crate) fn set_keys(&self, keys: &Keys) {
        self.roles.set_keys(&keys.ring);
        self.pool.set_keys(keys.connecting());
    }

    /// Follows the sender's demand for links, and the deadlines of previous sets. It never returns.
    pub(crate) async fn run(self: Arc<Self>) {
        let sender = &self.roles.sender;
        let demand = async {
            loop {
                sender.demand().await;
                self.link_to_wanted(&self.homes.lock());
            }
        };
        let idleness = async {
            loop {
                sleep(IDLE_CHECK).await;
                sender.drop_idle_homes();
                self.link_to_wanted(&self.homes.lock());
            }
        };
        let deadlines = async {
            loop {
                let wait = self.follow_deadlines().unwrap_or(Duration::MAX);
                timeout(wait, self.reconfigured.notified()).await.ok();
            }
        };
        tokio::join!(demand, idleness, deadlines);
    }

    pub(crate) fn pool(&self) -> &LinkPool {
        &self.pool
    }

    /// The relays of the current route set of the agent's own home.
    pub(crate) fn relays(&self) -> Vec<RelayStatus> {
        status::relays(&self.pool, &self.roles.network())
    }

    /// Waits until a majority of the agent's own home is connected or refuses it, and says whether
    /// it is connected.
    pub(crate) async fn settled(&self) -> bool {
        let mut is_up = false;
        let is_settled = || {
            let network = self.roles.network();
            is_up = status::is_majority_up(&self.pool, &network);
            is_up || status::is_majority_refusing(&self.pool, &network)
        };
        self.pool.wait_until(is_settled).await;
        is_up
    }

    /// The relays of an agent's home, or else of this agent's, unless a majority of them is connected.
    pub(crate) fn outage(&self, agent: Option<&Name>) -> Option<Vec<RelayStatus>> {
        let homes = self.homes.lock();
        let serves =
            |home: &&HomeInForce| agent.is_none_or(|it| home.network.elsewhere(it).is_none());
        let network = &homes.iter().find(serves)?.network;
        (!status::is_majority_up(&self.pool, network)).then(|| status::relays(&self.pool, network))
    }

    /// Links for a while to an agent's home, or else to every home, and returns their networks.
    pub(crate) fn link_for_questions(&self, agent: Option<&Name>) -> Vec<Arc<Network>> {
        let homes = self.homes.lock();
        let serves =
            |network: &&Arc<Network>| agent.is_none_or(|it| network.elsewhere(it).is_none());
        let networks: Vec<_> =
            homes.iter().map(|home| &home.network).filter(serves).cloned().collect();
        let asked =
            networks.iter().filter_map(|network| Some((network.home()?.clone(), now().tick)));
        self.asked_at.lock().extend(asked);
        if homes.len() > 1 {
            self.link_to_wanted(&homes);
        }
        networks
    }

    /// The network of each home that the agent is linked to.
    pub(crate) fn linked_networks(&self) -> Vec<Arc<Network>> {
        self.wanted(&self.homes.lock()).map(|home| home.network.clone()).collect()
    }

    /// Every `[[set]]` that is no part of the agent's own home.
    pub(super) fn other_sets(&self) -> Vec<RouteSet> {
        let homes = self.homes.lock();
        let Some(own) = homes[0].listed.home() else { return Vec::new() };
        let is_other = |set: &&RouteSet| {
            set.home().is_some_and(|home| {
                home.previous.is_none()
                    && home.set != own.set
                    && Some(&home.set) != own.previous.as_ref()
            })
        };
        homes.iter().map(|home| &home.listed).filter(is_other).cloned().collect()
    }

    fn put_in_force(&self, homes: &mut Vec<HomeInForce>, sets: Vec<RouteSet>) {
        let wall = now().wall;
        let running = self.roles.network();
        *homes = sets.into_iter().map(|listed| HomeInForce::new(listed, wall)).collect();
        // The receivers know relays by index, so each relay that stays must keep its own.
        let own = Arc::new(homes[0].network.numbered_after(&running));
        homes[0].network = own.clone();

        let stay = running.shared_with(&own);
        let left = running.sets().members() - stay;
        for name in running.names(left) {
            tracing::info!("{name} is no longer in a route set");
        }
        // A relay that joins or leaves the agent's own home loses any connection that it has, so
        // that its subscriptions and the receivers' record of them start and end together.
        let joined = own.sets().members() - stay;
        let changed: BTreeSet<_> = running.keys_of(left).chain(own.keys_of(joined)).collect();
        let routes = routes(homes.iter());
        self.pool.retain(|route| {
            !changed.contains(&route.key)
                && routes.get(&route.key).is_some_and(|(it, _)| *it == route)
        });
        let networks: Vec<_> = homes.iter().map(|home| home.network.clone()).collect();
        self.roles.handle_networks(&networks);
        self.link_to_wanted(homes);
    }

    fn link_to_wanted(&self, homes: &[HomeInForce]) {
        let routes = routes(self.wanted(homes));
        self.pool.retain(|route| routes.contains_key(&route.key));
        for (route, network) in routes.into_values() {
            self.pool.insert(route, network.clone());
        }
    }

    fn wanted<'a>(&self, homes: &'a [HomeInForce]) -> impl Iterator<Item = &'a HomeInForce> {
        let is_in_use = |home: &&HomeInForce| {
            home.network
                .home()
                .is_some_and(|it| self.roles.sender.wants_links(it) || self.was_asked(it))
        };
        homes.iter().take(1).chain(homes.iter().skip(1).filter(is_in_use))
    }

    fn was_asked(&self, home: &Home) -> bool {
        self.asked_at.lock().get(home).is_some_and(|&at| now().tick < at + IDLE_CHECK)
    }

    /// Drops the previous sets whose deadlines have come, and takes back those that only a wrong
    /// clock had dropped. Returns how soon to look again. The state machines stop counting a
    /// previous set by themselves, so nothing but its links rests on this being punctual.
    fn follow_deadlines(&self) -> Option<Duration> {
        let mut homes = self.homes.lock();
        let wall = now().wall;
        let own = self.roles.network();
        let is_to_come = |until: Timestamp| {
            own.has_majority(|relay| self.pool.clock(relay).is_some_and(|clock| clock < until))
        };
        let is_outdated = |home: &HomeInForce| match (home.deadline(), home.network.previous) {
            (Some(until), Some(_)) => until <= wall,
            (Some(until), None) => wall < until && is_to_come(until),
            (None, _) => false,
        };
        if homes.iter().any(is_outdated) {
            let sets = homes.iter().map(|home| home.listed.clone()).collect();
            self.put_in_force(&mut homes, sets);
        }
        let waits = homes.iter().filter(|home| home.deadline().is_some()).map(|home| {
            let left = home.network.previous.map(|previous| previous.until.since(wall));
            left.unwrap_or(DEADLINE_CHECK).min(DEADLINE_CHECK)
        });
        waits.min()
    }
}

impl HomeInForce {
    fn new(listed: RouteSet, now: Timestamp) -> Self {
        let previous = listed.network().previous.filter(|previous| now < previous.until);
        let network = Arc::new(Network { previous, ..Network::clone(listed.network()) });
        Self { listed, network }
    }

    /// When the previous route set that the topology lists stops counting.
    fn deadline(&self) -> Option<Timestamp> {
        self.listed.network().previous.map(|previous| previous.until)
    }
}

/// The route to each relay of these homes, with the network of the first home that it is in.
fn routes<'a>(
    homes: impl Iterator<Item = &'a HomeInForce>,
) -> BTreeMap<PublicKey, (&'a Route, &'a Arc<Network>)> {
    let mut routes = BTreeMap::new();
    for HomeInForce { listed, network } in homes {
        for route in listed.routes().iter().filter(|route| network.index_of(route.key).is_some()) {
            routes.entry(route.key).or_insert((route, network));
        }
    }
    routes
}
