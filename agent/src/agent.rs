//! The handle that applications send and receive with.

use std::{fmt, path::PathBuf, sync::Arc};

use mirrornet_common::{Name, SoftwareClaim};
use mirrornet_guard::Guard;
use mirrornet_metrics::Exporter;
use mirrornet_receiver::{InboxError, InboxOptions};
use mirrornet_registry::{Keys, Registry};
use tokio::runtime::Handle;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    AgentBuilder, ConnectError, Inbox, RelayStatus, courier,
    far::Credentials,
    inbox::Consumers,
    lanes::KeptLanes,
    logbook::Logbook,
    reach::Reach,
    reload::Follower,
    replies::Replies,
    swap::{Wiring, routes_of},
    switch::Switch,
};

/// One identity on a network, with a link to each relay that reconnects by itself. Where the
/// topology has several sets, those are the relays of its home, and it links to another set while it
/// has mail for an agent there.
///
/// Its methods take `&self`, so tasks can share it in an `Arc`. Call [`close`](Self::close) before
/// the program ends. An agent that is dropped goes on sending what it was given for as long as its
/// runtime runs, and logs whatever it could not send.
pub struct Agent {
    name: Name,
    pub(crate) registry: Arc<Registry>,
    pub(crate) follower: Arc<Follower>,
    pub(crate) wiring: Arc<Wiring>,
    pub(crate) switch: Arc<Switch>,
    pub(crate) replies: Replies,
    pub(crate) consumers: Consumers,
    pub(crate) guard: Arc<Guard>,
    pub(crate) lanes: KeptLanes,
    pub(crate) closed: CancellationToken,
    pub(crate) exporter: Option<Box<Exporter>>,
    pub(crate) runtime: Handle,
    /// Taken when the agent is dropped, by the task that sees its last messages through.
    pub(crate) timers: Option<AbortOnDropHandle<()>>,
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

    pub(crate) fn start(
        registry: Arc<Registry>,
        follower: Follower,
        keys: Keys,
        claim: SoftwareClaim,
        guard: Arc<Guard>,
    ) -> Self {
        let name = follower.name.clone();
        let state = registry.state_dir();
        let deployment = &registry.current().deployment;
        let home = deployment.home_of(&name);
        let credentials = Credentials { keys, claim, registry: registry.clone() };
        let network = home.network().clone();
        let links = credentials.links(routes_of(home), network.clone());
        let sent = state.join("sent");
        let inboxes = state.join("inboxes");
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
        let following = follower.clone();
        let followed = Arc::downgrade(&wiring);
        registry.follow(move |current| following.apply(&followed, current));
        let expiries = registry.clone().run();
        let sender = switch.sender.clone().run();
        let links = wiring.clone().run();
        let closed = CancellationToken::new();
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
            consumers: Consumers::default(),
            guard,
            lanes: KeptLanes::default(),
            closed,
            exporter: None,
            runtime: Handle::current(),
            timers: Some(timers),
        }
    }

    /// The links to the agent's own home.
    pub(crate) fn reach(&self) -> Reach<'_> {
        Reach { links: &self.wiring.links, logbook: &self.switch.logbook }
    }
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Agent").field("name", &self.name).finish_non_exhaustive()
    }
}
