//! An agent's links, one to each relay.

use std::{
    future::pending,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use mirrornet_common::{Name, Network, PublicKey, RelaySet, SecretKey};
use rustls::sign::CertifiedKey;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{LinkHandler, Outage, link::Link, quic, settings::Settings, tls};

/// How to reach one relay.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    pub name: Name,
    /// `host:port`, looked up again on every attempt.
    pub address: String,
    pub key: PublicKey,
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
    routes: Vec<Route>,
    identity: Arc<CertifiedKey>,
    shared: Arc<Shared>,
    started: OnceLock<Instant>,
    tasks: TaskTracker,
}

pub(crate) struct Shared {
    pub network: Arc<Network>,
    pub settings: Settings,
    pub waker: LinkWaker,
    pub states: watch::Sender<Vec<LinkState>>,
    /// The links whose relays have confirmed their last frames.
    pub flushed: watch::Sender<RelaySet>,
    /// The three stages of closing. Cancelling one cancels those before it.
    pub closing: CancellationToken,
    pub done_dialling: CancellationToken,
    pub abandon: CancellationToken,
    /// Says the same as `closing` without a lock, since it is read for every frame.
    flushing: AtomicBool,
}

impl Shared {
    pub fn is_closing(&self) -> bool {
        self.flushing.load(Ordering::Acquire)
    }
}

impl Links {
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
            network,
            settings,
            waker: LinkWaker(routes.iter().map(|_| Notify::new()).collect()),
            states: watch::Sender::new(vec![LinkState::Connecting; routes.len()]),
            flushed: watch::Sender::default(),
            closing: done_dialling.child_token(),
            done_dialling,
            abandon,
            flushing: AtomicBool::new(false),
        });
        let identity = tls::identity(key);
        Self { routes, identity, shared, started: OnceLock::new(), tasks: TaskTracker::new() }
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
        self.started.set(Instant::now()).expect("links are started once");
        for (index, route) in self.routes.iter().cloned().enumerate() {
            let tls = tls::client(self.identity.clone(), route.key);
            let config = quic::client_config(tls, &self.shared.settings);
            let (shared, handler) = (self.shared.clone(), handler.clone());
            self.tasks.spawn(Link { index, route, config, shared, handler }.run());
        }
    }

    /// Each link's state, by relay index. The handler hears of a change first.
    pub fn states(&self) -> Vec<LinkState> {
        self.shared.states.borrow().clone()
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
            sleep(first_contact.saturating_sub(started.elapsed()).min(patience)).await;
            shared.done_dialling.cancel();
            pending().await
        };
        let out_of_patience = async {
            sleep(patience).await;
            let mut flushed = shared.flushed.subscribe();
            let majority = flushed.wait_for(|&flushed| shared.network.quorum.is_met_by(flushed));
            timeout(shared.settings.overtime, majority).await.ok();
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
