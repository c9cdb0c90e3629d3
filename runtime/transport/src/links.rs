//! An agent's links, one to each relay.

use std::{
    collections::BTreeMap,
    future::pending,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use mirrornet_common::{
    Name, Network, PublicKey, RelayIndex, RelaySet, SecretKey, SoftwareClaim, Tick, Timestamp,
};
use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::{Notify, watch},
    task::AbortHandle,
    time::{Instant, sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    Cause, ConnectionInfo, LinkHandler, Outage,
    link::{Berth, Driver, Identity, Link, Voice},
    now,
    revisions::{FixedTopology, TopologySource},
    settings::Settings,
};

/// How to reach one relay.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    pub name: Name,
    /// `host:port`, looked up again on every attempt.
    pub address: String,
    pub key: PublicKey,
    /// What runs the link, if the route is not a MIRROR relay. It gives `address` its meaning.
    pub driver: Option<Driver>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LinkState {
    /// The first attempt is under way.
    Connecting,
    Up,
    /// It stays down, with the latest reason, while further attempts are made.
    Down(Outage),
}

/// Links that reconnect by themselves. None waits for another, and dropping this ends them all.
pub struct Links {
    seats: Mutex<BTreeMap<RelayIndex, Seat>>,
    shared: Arc<Shared>,
    started: OnceLock<Started>,
    tasks: TaskTracker,
}

/// The relay that has an index, and its link once that is running.
struct Seat {
    route: Route,
    link: Option<(Voice, AbortHandle)>,
}

struct Started {
    at: Instant,
    handler: Arc<dyn LinkHandler>,
    runtime: Handle,
}

pub(crate) struct Shared {
    network: Mutex<Arc<Network>>,
    /// The keys to try, the best first. There is at least one.
    pub identities: watch::Sender<Vec<Identity>>,
    /// The same keys, for a driver.
    pub secrets: Mutex<Vec<SecretKey>>,
    pub presents: Mutex<(SoftwareClaim, Arc<dyn TopologySource>)>,
    pub settings: Settings,
    pub waker: LinkWaker,
    pub states: watch::Sender<Vec<LinkState>>,
    /// Each link's latest connection, entered before the link is said to be up.
    pub contacts: Mutex<BTreeMap<RelayIndex, ConnectionInfo>>,
    /// What each relay's clock showed when it was last greeted, and when that was.
    pub clocks: Mutex<BTreeMap<RelayIndex, (Timestamp, Tick)>>,
    /// The links whose relays have confirmed their last frames.
    pub flushed: watch::Sender<RelaySet>,
    /// Held by a link while it moves from TCP to QUIC.
    pub moving: tokio::sync::Mutex<()>,
    /// The three stages of closing. Cancelling one cancels those before it.
    pub closing: CancellationToken,
    pub done_dialling: CancellationToken,
    pub abandon: CancellationToken,
    /// Says the same as `closing` without a lock, since it is read for every frame.
    flushing: AtomicBool,
}

impl Shared {
    pub fn network(&self) -> Arc<Network> {
        self.network.lock().clone()
    }

    pub fn is_closing(&self) -> bool {
        self.flushing.load(Ordering::Acquire)
    }
}

impl Links {
    /// The least token for a handler's own pings. A link that is closing uses those below.
    pub const FIRST_PING: u64 = 3;

    /// A route's place in `routes` is its relay's index. Nothing is dialled before `start`.
    pub fn new(routes: Vec<Route>, key: &SecretKey, network: Arc<Network>) -> Self {
        Self::with_settings(routes, key, network, Settings::default())
    }

    pub(crate) fn with_settings(
        routes: Vec<Route>,
        key: &SecretKey,
        network: Arc<Network>,
        settings: Settings,
    ) -> Self {
        let abandon = CancellationToken::new();
        let done_dialling = abandon.child_token();
        let shared = Arc::new(Shared {
            network: Mutex::new(network),
            identities: watch::Sender::new(vec![Identity::of(key)]),
            secrets: Mutex::new(vec![key.clone()]),
            presents: Mutex::new((SoftwareClaim::default(), Arc::new(FixedTopology))),
            settings,
            waker: LinkWaker((0..RelaySet::CAPACITY).map(|_| Notify::new()).collect()),
            states: watch::Sender::new(vec![LinkState::Connecting; routes.len()]),
            contacts: Mutex::default(),
            clocks: Mutex::default(),
            flushed: watch::Sender::default(),
            moving: Default::default(),
            closing: done_dialling.child_token(),
            done_dialling,
            abandon,
            flushing: AtomicBool::new(false),
        });
        let seats = routes.into_iter().map(|route| Seat { route, link: None }).enumerate();
        let seats = Mutex::new(seats.collect());
        Self { seats, shared, started: OnceLock::new(), tasks: TaskTracker::new() }
    }

    /// Makes each new connection present `claim`, and pass revisions between its relay and `topology`.
    pub fn present(&self, claim: SoftwareClaim, topology: Arc<dyn TopologySource>) {
        *self.shared.presents.lock() = (claim, topology);
    }

    /// Connects with `key`, or with one of `others` where a relay does not list it. Links that are
    /// up move to a new key one after another, and those that are down try again at once.
    pub fn set_keys(&self, key: &SecretKey, others: &[SecretKey]) {
        let keys = || [key].into_iter().chain(others);
        *self.shared.secrets.lock() = keys().cloned().collect();
        self.shared.identities.send_replace(keys().map(Identity::of).collect());
    }

    pub fn waker(&self) -> LinkWaker {
        self.shared.waker.clone()
    }

    /// Spawns a task for each link on the current Tokio runtime.
    ///
    /// # Panics
    ///
    /// If it is called twice.
    pub fn start(&self, handler: Arc<dyn LinkHandler>) {
        let started = Started { at: Instant::now(), handler, runtime: Handle::current() };
        assert!(self.started.set(started).is_ok(), "links are started once");
        self.spawn_missing(&mut self.seats.lock());
    }

    /// Passes to another network, whose relays are `routes` by index. A link whose route is
    /// unchanged is left alone. Each of the others is ended, and the handler told that it is down;
    /// then `between` is called, and only then is any new link started. So nothing that one relay
    /// said can reach the handler as another's. It must not be called from the handler.
    pub fn reroute(
        &self,
        network: Arc<Network>,
        routes: BTreeMap<RelayIndex, Route>,
        between: impl FnOnce(),
    ) {
        let mut seats = self.seats.lock();
        let changed = seats.iter().filter(|(index, seat)| routes.get(index) != Some(&seat.route));
        let ended: RelaySet = changed.map(|(&index, _)| index).collect();
        for index in ended.iter() {
            let Some((voice, task)) = seats.remove(&index).and_then(|seat| seat.link) else {
                continue;
            };
            let handler = voice.lock().take();
            task.abort();
            let text = "has left the route sets, or has another address or key";
            handler.inspect(|handler| handler.handle_down(index, &Outage::new(Cause::Other, text)));
        }
        self.shared.states.send_modify(|states| {
            states.resize(states.len().max(network.relays.len()), LinkState::Connecting);
            ended.iter().for_each(|index| states[index] = LinkState::Connecting);
        });
        *self.shared.network.lock() = network;
        between();
        for (index, route) in routes {
            seats.entry(index).or_insert(Seat { route, link: None });
        }
        self.spawn_missing(&mut seats);
        self.shared.states.send_modify(|_| {});
    }

    fn spawn_missing(&self, seats: &mut BTreeMap<RelayIndex, Seat>) {
        let Some(started) = self.started.get().filter(|_| !self.shared.is_closing()) else {
            return;
        };
        for (&index, seat) in seats.iter_mut().filter(|(_, seat)| seat.link.is_none()) {
            let route = seat.route.clone();
            let shared = self.shared.clone();
            let voice = Arc::new(Mutex::new(Some(started.handler.clone())));
            let link = Link { index, route, shared, voice: voice.clone() };
            let task = match seat.route.driver {
                Some(driver) => self.tasks.spawn_on((driver.run)(Berth(link)), &started.runtime),
                None => self.tasks.spawn_on(link.run(), &started.runtime),
            };
            seat.link = Some((voice, task.abort_handle()));
        }
    }

    /// Each link's state, by relay index. The handler hears of a change first.
    pub fn states(&self) -> Vec<LinkState> {
        self.shared.states.borrow().clone()
    }

    /// What is known of a link's connection, while it is up.
    pub fn contact(&self, relay: RelayIndex) -> Option<ConnectionInfo> {
        let is_up = self.shared.states.borrow().get(relay) == Some(&LinkState::Up);
        self.shared.contacts.lock().get(&relay).filter(|_| is_up).cloned()
    }

    /// The connected relays by whose clocks, as they gave them in greeting, `moment` is still to come.
    pub fn short_of(&self, moment: Timestamp) -> RelaySet {
        let tick = now().tick;
        let states = self.states();
        let clocks = self.shared.clocks.lock();
        let short =
            clocks.iter().filter(|(_, (clock, at))| *clock + tick.saturating_sub(*at) < moment);
        short
            .map(|(&relay, _)| relay)
            .filter(|&it| states.get(it) == Some(&LinkState::Up))
            .collect()
    }

    pub fn watch(&self) -> watch::Receiver<Vec<LinkState>> {
        self.shared.states.subscribe()
    }

    /// Sends what the handler has left, waits until each relay has handled it, and closes.
    ///
    /// A link that is down is not waited for, and one on its first attempt only until
    /// `first_contact` after `start`. All of it takes at most `patience`, or three seconds more
    /// while fewer than a majority of the relays have confirmed. Closing is not an outage: the
    /// handler is not told, and the states stay as they were.
    pub async fn close(&self, patience: Duration, first_contact: Duration) {
        let Some(started) = self.started.get() else { return };
        let shared = &self.shared;
        shared.flushing.store(true, Ordering::Release);
        shared.closing.cancel();
        shared.waker.0.iter().for_each(Notify::notify_one);
        self.tasks.close();

        let stop_dialling = async {
            sleep(first_contact.saturating_sub(started.at.elapsed()).min(patience)).await;
            shared.done_dialling.cancel();
            pending().await
        };
        let out_of_patience = async {
            sleep(patience).await;
            let mut flushed = shared.flushed.subscribe();
            let quorum = shared.network().quorum;
            let majority = flushed.wait_for(|&flushed| quorum.is_met_by(flushed));
            timeout(shared.settings.closing_extension, majority).await.ok();
        };
        tokio::select! {
            () = self.tasks.wait() => {}
            () = stop_dialling => {}
            () = out_of_patience => {}
        }
        shared.abandon.cancel();
        self.tasks.wait().await;
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        self.shared.abandon.cancel();
    }
}

/// Tells links that their handler has frames for them.
#[derive(Clone, Debug)]
pub struct LinkWaker(pub(crate) Arc<[Notify]>);

impl LinkWaker {
    /// Makes each of these links call `poll_frame` again, as soon as it can take more.
    pub fn wake(&self, relays: RelaySet) {
        relays.iter().filter_map(|relay| self.0.get(relay)).for_each(Notify::notify_one);
    }
}
