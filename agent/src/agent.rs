//! The handle that applications send and receive with.

use std::{collections::HashMap, fmt, path::PathBuf, sync::Arc, time::Duration};

use mirrornet_common::{Address, Claim, Name, Payload};
use mirrornet_guard::Guard;
use mirrornet_metrics::Exporter;
use mirrornet_receiver::{InboxError, InboxOptions};
use mirrornet_registry::{Keys, Registry};
use mirrornet_sender::{Lane, LaneOptions, SendError, Sent};
use parking_lot::Mutex;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    AgentBuilder, ConnectError, Inbox, RelayStatus, courier,
    far::Credentials,
    logbook::Logbook,
    reach::Reach,
    reload::Follower,
    replies::Replies,
    swap::{Wiring, routes_of},
    switch::Switch,
};

/// The most lanes that `send` keeps for reuse, at about 1 KB each. Past it the idle ones are
/// closed, and the next send to their address follows on from them.
const KEPT_LANES: usize = 4096;
/// How long after its start a closing agent that only sent still waits for a first connection.
/// Its sends have their outcomes already, so this is only to leave them with more relays.
const SENDER_FIRST_CONTACT: Duration = Duration::from_millis(250);

/// One identity on a network, with a link to each relay that reconnects by itself. Where the
/// topology has several sets, those are the relays of its home, and it links to another set while it
/// has mail for an agent there.
///
/// Its methods take `&self`, so tasks can share it in an `Arc`. Call [`close`](Self::close) before
/// the program ends: dropping an agent discards whatever it has not sent yet.
pub struct Agent {
    name: Name,
    pub(crate) registry: Arc<Registry>,
    pub(crate) follower: Arc<Follower>,
    pub(crate) wiring: Arc<Wiring>,
    pub(crate) switch: Arc<Switch>,
    pub(crate) replies: Replies,
    pub(crate) guard: Arc<Guard>,
    lanes: Mutex<HashMap<Address, Arc<Lane>>>,
    pub(crate) closed: CancellationToken,
    pub(crate) exporter: Option<Box<Exporter>>,
    _timers: AbortOnDropHandle<()>,
}

impl Agent {
    /// Joins the network in a topology file as `name`, with the key and state that lie beside the
    /// file. It returns once a majority of the relays is connected.
    pub async fn connect(topology: impl Into<PathBuf>, name: &str) -> Result<Self, ConnectError> {
        Self::builder(topology, name).connect().await
    }

    /// Like [`connect`](Self::connect), with options.
    pub fn builder(topology: impl Into<PathBuf>, name: &str) -> AgentBuilder {
        AgentBuilder::new(topology.into(), name.into())
    }

    pub fn name(&self) -> &Name {
        &self.name
    }

    /// Sends a message to `agent` or `agent/inbox`, and waits until the relays have stored it.
    /// Messages sent to one address this way share a lane, and so keep their order.
    pub async fn send(&self, to: &str, payload: impl Into<Payload>) -> Result<Sent, SendError> {
        self.kept_lane(to.parse()?)?.send(payload).await
    }

    /// Sends one payload to several addresses at once, as [`send`](Self::send) would to each, and
    /// returns their outcomes in the same order. One failure does not stop the others.
    pub async fn send_each(
        &self,
        to: &[impl AsRef<str>],
        payload: impl Into<Payload>,
    ) -> Vec<Result<Sent, SendError>> {
        let (payload, mut submitted) = (payload.into(), Vec::new());
        for to in to {
            let (to, payload) = (to.as_ref(), payload.clone());
            submitted.push(async { self.kept_lane(to.parse()?)?.submit(payload).await }.await);
        }
        let mut outcomes = Vec::new();
        for pending in submitted {
            outcomes.push(async { pending?.await }.await);
        }
        outcomes
    }

    /// Opens a lane of its own to `agent` or `agent/inbox`, for sending on other terms or without
    /// waiting for each message in turn. Unless it is strict, it follows the last durable message
    /// that was reported as sent there.
    pub fn lane(&self, to: &str, options: LaneOptions) -> Result<Lane, SendError> {
        self.switch.sender.lane(to.parse()?, options)
    }

    /// Starts receiving at the agent's own address.
    pub async fn inbox(&self) -> Result<Inbox, InboxError> {
        self.inbox_with(InboxOptions::default()).await
    }

    /// Starts receiving at a named inbox, or on other terms.
    pub async fn inbox_with(&self, options: InboxOptions) -> Result<Inbox, InboxError> {
        Inbox::open(self, options).await
    }

    /// How the link to each of the k relays of its home's current route set stands. They are in the
    /// topology's order, except that one which joined while the agent ran may stand anywhere.
    pub fn relays(&self) -> Vec<RelayStatus> {
        self.reach().relays()
    }

    /// Waits until a majority of the relays is connected, or fails if a majority refuses.
    pub async fn connected(&self) -> Result<(), ConnectError> {
        tokio::select! {
            biased;
            () = self.closed.cancelled() => Err(ConnectError::Closed),
            is_up = self.reach().settled() => is_up.then_some(()).ok_or_else(|| ConnectError::Refused(self.relays())),
        }
    }

    /// How many bytes a majority has stored of all that this agent sent, framing included.
    #[doc(hidden)]
    pub fn stored_bytes(&self) -> u64 {
        self.switch.sender.stored_bytes()
    }

    /// Writes out acknowledgements, sees the last frames to the relays, and disconnects. A relay
    /// that does not answer delays this by `grace`. Sends that are still waiting then fail, and so
    /// does any later use of the agent.
    pub async fn close(&self) -> Result<(), InboxError> {
        self.stop_metrics().await;
        let Switch { sender, receivers, .. } = &*self.switch;
        let received = receivers.flush().await;
        // A relay that misses its receipts holds their rounds for nothing, so it gets longer.
        let grace = self.switch.network().limits.grace;
        let first_contact =
            if matches!(received, Ok(false)) { SENDER_FIRST_CONTACT } else { grace };
        tokio::join!(
            self.wiring.links.close(grace, first_contact),
            self.wiring.close_far(grace, SENDER_FIRST_CONTACT)
        );
        self.closed.cancel();
        sender.close();
        receivers.close().await;
        received.map(drop)
    }

    pub(crate) fn start(
        registry: Arc<Registry>,
        follower: Follower,
        keys: Keys,
        claim: Claim,
        guard: Arc<Guard>,
    ) -> Self {
        let (name, state) = (follower.name.clone(), registry.state_dir());
        let deployment = &registry.current().deployment;
        let (home, credentials) =
            (deployment.home_of(&name), Credentials { keys, claim, registry: registry.clone() });
        let network = home.network().clone();
        let links = credentials.links(routes_of(home), network.clone());
        let (sent, inboxes) = (state.join("sent"), state.join("inboxes"));
        let switch = Arc::new(Switch {
            sender: mirrornet_sender::Driver::new(
                network.clone(),
                name.clone(),
                sent,
                links.waker(),
            ),
            receivers: mirrornet_receiver::Driver::new(
                network.clone(),
                name.clone(),
                inboxes,
                links.waker(),
            ),
            logbook: Logbook::new(network),
        });
        switch.sender.set_keys(&credentials.keys.ring);
        switch.receivers.set_keys(&credentials.keys.ring);
        let wiring = Wiring::new(links, switch.clone(), credentials, (deployment, &name));
        let follower = Arc::new(follower);
        let (following, followed) = (follower.clone(), Arc::downgrade(&wiring));
        registry.follow(move |current| following.apply(&followed, current));
        let expiries = registry.clone().run();
        let (sender, links, closed) =
            (switch.sender.clone().run(), wiring.clone().run(), CancellationToken::new());
        let courier = closed
            .clone()
            .run_until_cancelled_owned(courier::run(wiring.clone(), registry.clone()));
        let timers = AbortOnDropHandle::new(tokio::spawn(async {
            tokio::join!(sender, links, expiries, courier);
        }));
        Self {
            name,
            registry,
            follower,
            wiring,
            switch,
            replies: Replies::default(),
            guard,
            lanes: Mutex::default(),
            closed,
            exporter: None,
            _timers: timers,
        }
    }

    /// The links to the agent's own home.
    pub(crate) fn reach(&self) -> Reach<'_> {
        Reach { links: &self.wiring.links, logbook: &self.switch.logbook }
    }

    fn kept_lane(&self, to: Address) -> Result<Arc<Lane>, SendError> {
        let mut lanes = self.lanes.lock();
        if let Some(lane) = lanes.get(&to) {
            return Ok(lane.clone());
        }
        if lanes.len() >= KEPT_LANES {
            lanes.retain(|_, lane| Arc::strong_count(lane) > 1);
        }
        let lane = Arc::new(self.switch.sender.lane(to.clone(), LaneOptions::default())?);
        lanes.insert(to, lane.clone());
        Ok(lane)
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.switch.sender.close();
        drop(self.switch.receivers.close());
    }
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Agent").field("name", &self.name).finish_non_exhaustive()
    }
}
