//! An agent's links, by their relays' keys.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use antidote::Mutex;
use mirrornet_common::{Network, PublicKey, Route, SecretKey, SoftwareClaim, Timestamp};
use tokio::{runtime::Handle, sync::watch, task::AbortHandle, time};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    dialer,
    handle::{Link, LinkState, PoolContext},
    handler::{LinkHandler, LinkWaker},
};
use crate::{connection_info::ConnectionInfo, revisions::TopologySource, settings::Settings};

/// What an agent shows to every relay.
#[derive(Clone)]
pub struct Credentials {
    /// Its keys, the best first. A later one is tried where a relay does not list those before it.
    pub keys: Vec<SecretKey>,
    /// What it says of its software.
    pub claim: SoftwareClaim,
    /// Its topology, whose revisions pass between it and its relays.
    pub topology: Arc<dyn TopologySource>,
}

/// At most one link to each relay, which reconnects by itself. None waits for another, and dropping
/// the pool ends them all. The handler must not call its methods.
pub struct LinkPool {
    links: Mutex<BTreeMap<PublicKey, (Arc<Link>, AbortHandle)>>,
    context: Arc<PoolContext>,
    handler: Arc<dyn LinkHandler>,
    waker: LinkWaker,
    tasks: TaskTracker,
    runtime: Handle,
}

impl LinkPool {
    /// An empty pool, whose links will run on the current Tokio runtime. `waker` is the one that
    /// `handler` calls when it has frames.
    pub fn new(credentials: Credentials, handler: Arc<dyn LinkHandler>, waker: LinkWaker) -> Self {
        Self::with_settings(credentials, handler, waker, Settings::default())
    }

    pub(crate) fn with_settings(
        credentials: Credentials,
        handler: Arc<dyn LinkHandler>,
        waker: LinkWaker,
        settings: Settings,
    ) -> Self {
        let abandoned = CancellationToken::new();
        let context = Arc::new(PoolContext {
            keys: watch::Sender::new(credentials.keys),
            claim: credentials.claim,
            topology: credentials.topology,
            settings,
            changes: watch::Sender::default(),
            moving: Default::default(),
            has_used_tcp: false.into(),
            closing: abandoned.child_token(),
            abandoned,
        });
        let tasks = TaskTracker::new();
        Self { links: Mutex::default(), context, handler, waker, tasks, runtime: Handle::current() }
    }

    /// Starts a link to a route of `network`. If its key has one already, that takes the network
    /// and stays up. A pool that is closing starts no link.
    pub fn insert(&self, route: &Route, network: Arc<Network>) {
        let mut links = self.links.lock();
        if let Some((link, _)) = links.get(&route.key) {
            link.set_network(network);
        } else if !self.tasks.is_closed() {
            let wake = self.waker.register(route.key);
            let link =
                Link::new(route.clone(), network, self.handler.clone(), wake, self.context.clone());
            let link = Arc::new(link);
            let task = self.tasks.spawn_on(dialer::run(link.clone()), &self.runtime);
            links.insert(route.key, (link, task.abort_handle()));
        }
        self.context.changes.send_replace(());
    }

    /// Ends at once each link whose route is not to be kept. The handler is told that it is down,
    /// and hears nothing more from it after this returns.
    pub fn retain(&self, keep: impl Fn(&Route) -> bool) {
        self.links.lock().retain(|&key, (link, task)| {
            let is_kept = keep(link.route());
            if !is_kept {
                link.detach();
                task.abort();
                self.waker.unregister(key);
            }
            is_kept
        });
        self.context.changes.send_replace(());
    }

    /// Links that are up move to a new best key one after another, and those that are down try
    /// again at once.
    pub fn set_keys(&self, keys: Vec<SecretKey>) {
        self.context.keys.send_replace(keys);
    }

    /// What the links show now, for another pool of the same agent.
    pub fn credentials(&self) -> Credentials {
        let PoolContext { keys, claim, topology, .. } = &*self.context;
        Credentials {
            keys: keys.borrow().clone(),
            claim: claim.clone(),
            topology: topology.clone(),
        }
    }

    /// The state of the link to a relay, if there is one. The handler hears of a change first.
    pub fn state(&self, relay: PublicKey) -> Option<LinkState> {
        self.link(relay).map(|link| link.state())
    }

    /// What is known of a link's connection, while it is up.
    pub fn connection(&self, relay: PublicKey) -> Option<ConnectionInfo> {
        self.link(relay)?.connection()
    }

    /// What a connected relay's clock shows now, going by its greeting.
    pub fn clock(&self, relay: PublicKey) -> Option<Timestamp> {
        self.link(relay)?.clock()
    }

    /// Waits until `holds` is true. It is asked again whenever a link comes, goes or changes its state.
    pub async fn wait_until(&self, mut holds: impl FnMut() -> bool) {
        let mut changes = self.changes();
        while !holds() {
            changes.changed().await.ok();
        }
    }

    /// A receiver that is marked whenever a link comes, goes or changes its state.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.context.changes.subscribe()
    }

    /// Sends what the handler has left, waits until each relay has handled it, and closes.
    ///
    /// A link that is down is not waited for, and one on its first attempt only until its
    /// `first_contact` after it was started. All of it takes at most `timeout`, or three seconds more
    /// while fewer than a majority of some route set have confirmed. Closing is not an outage: the
    /// handler is not told, and the states stay as they were.
    pub async fn close(&self, timeout: Duration, first_contact: impl Fn(PublicKey) -> Duration) {
        self.tasks.close();
        let links: Vec<_> = self.links.lock().values().map(|(link, _)| link.clone()).collect();
        for link in &links {
            link.start_closing(timeout, first_contact(link.route().key));
        }
        self.context.closing.cancel();
        let out_of_time = async {
            time::sleep(timeout).await;
            let needs_no_time =
                |link: &Arc<Link>| link.has_ended() || self.is_flushed(&link.network());
            let flushed = self.wait_until(|| links.iter().all(needs_no_time));
            time::timeout(self.context.settings.closing_extension, flushed).await.ok();
        };
        tokio::select! {
            () = self.tasks.wait() => {}
            () = out_of_time => {}
        }
        self.context.abandoned.cancel();
        self.tasks.wait().await;
    }

    fn link(&self, relay: PublicKey) -> Option<Arc<Link>> {
        self.links.lock().get(&relay).map(|(link, _)| link.clone())
    }

    /// Whether a majority of a network's current route set has confirmed its last frames.
    fn is_flushed(&self, network: &Network) -> bool {
        network.has_majority(|relay| self.link(relay).is_some_and(|link| link.is_flushed()))
    }
}

impl Drop for LinkPool {
    fn drop(&mut self) {
        self.context.abandoned.cancel();
    }
}
