//! The handle that applications send and receive with.

use std::{fmt, path::PathBuf, sync::Arc};

use mirrornet_common::{Content, Name, Payload, SoftwareClaim};
#[cfg(feature = "grants")]
use mirrornet_guard::grants::{Authority, Grant, GrantError, GrantOptions};
use mirrornet_guard::{Guard, Quarantine, QuarantineError};
use mirrornet_metrics::Exporter;
use mirrornet_registry::{Keys, Registry};
use mirrornet_sender::{SendError, Sent};
use tokio::runtime::Handle;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    AgentBuilder, ConnectError, RelayStatus, courier,
    far::Credentials,
    inbox::{DeadLetters, HandlerError, Inbox, InboxError, InboxOptions, Inboxes, ServeOptions},
    lanes::KeptLanes,
    logbook::Logbook,
    message::Message,
    reach::Reach,
    reload::Follower,
    reply,
    requests::{RequestError, RequestOptions, Requests},
    swap::{Wiring, routes_of},
    switch::Switch,
    verify::{self, Verified, VerifyError, VerifyOptions},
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
    requests: Requests,
    pub(crate) inboxes: Inboxes,
    #[cfg(feature = "grants")]
    grants: crate::grants::Grants,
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

    /// Starts receiving at a named inbox, or with other options.
    pub async fn inbox_with(&self, options: InboxOptions) -> Result<Inbox, InboxError> {
        self.inboxes.open(options).await
    }

    /// Runs `handler` for each message that comes to `agent/inbox`, until the agent is closed or
    /// the future is dropped. [`Inbox::serve`] has the rules, and takes options.
    pub async fn serve<R: Into<Payload>>(
        &self,
        inbox: &str,
        handler: impl AsyncFn(Message) -> Result<R, HandlerError>,
    ) -> Result<(), InboxError> {
        let inbox = self.inbox_with(InboxOptions::default().name(inbox.parse::<Name>()?)).await?;
        inbox.serve(ServeOptions::default(), handler).await
    }

    /// Starts reading the dead letters of all the agent's inboxes. That needs no state directory,
    /// and works while the agent's consumers run.
    pub async fn dead_letters(&self) -> Result<DeadLetters, InboxError> {
        DeadLetters::open(self.switch.clone()).await
    }

    /// Answers a message that has a [`reply_to`](Message::reply_to), waits until the answer is
    /// stored, and then acknowledges the request.
    ///
    /// The caller takes the first reply. One that comes after that, or after the caller has given
    /// up, is dropped without an error. A reply inherits its request's sources and context.
    pub async fn reply(
        &self,
        request: &Message,
        payload: impl Into<Payload>,
    ) -> Result<Sent, SendError> {
        self.answer(request, payload.into().into()).await
    }

    /// Like [`reply`](Self::reply), but the caller gets [`Failed`](RequestError::Failed)
    /// with `reason`.
    pub async fn reply_error(&self, request: &Message, reason: &str) -> Result<Sent, SendError> {
        self.answer(request, reply::error(reason)).await
    }

    /// Sends a request to `agent` or `agent/inbox`, and waits up to 30 seconds for that agent's
    /// reply, which needs no acknowledgement. Many tasks and processes can ask at once.
    ///
    /// The request follows the messages that were sent or submitted to its address before it, and
    /// outlasts the loss of any links until its timeout.
    ///
    /// Dropping the future gives the request up. If it has left, it may still be handled until its
    /// timeout has passed.
    pub async fn request(
        &self,
        to: &str,
        payload: impl Into<Payload>,
    ) -> Result<Message, RequestError> {
        self.request_with(to, payload, RequestOptions::default()).await
    }

    /// Like [`request`](Self::request), with options.
    pub async fn request_with(
        &self,
        to: &str,
        payload: impl Into<Payload>,
        options: RequestOptions,
    ) -> Result<Message, RequestError> {
        self.requests.request(to, payload.into(), &options).await
    }

    /// Sends one request to each of several agents, and returns as soon as `agree` of them have
    /// answers that all agree with one another. `agree` must be more than half of them, so that
    /// two different answers cannot both have enough.
    ///
    /// Otherwise it waits for every request to end, and holds the answers in quarantine.
    pub async fn verify(
        &self,
        to: &[impl AsRef<str>],
        payload: impl Into<Payload>,
        agree: usize,
        options: VerifyOptions,
    ) -> Result<Verified, VerifyError> {
        let network = self.switch.network();
        verify::verify(&self.requests, &self.guard, &network, to, payload.into(), agree, &options)
            .await
    }

    /// The messages that this agent holds.
    pub fn quarantine(&self) -> &Quarantine {
        self.guard.quarantine()
    }

    /// Puts a received message in quarantine, as if the check named `check` had held it for
    /// `reason`, and waits until it is on disk. Acknowledge the message after this.
    pub async fn hold(
        &self,
        message: &Message,
        check: &str,
        reason: &str,
    ) -> Result<(), QuarantineError> {
        self.guard.hold(&self.switch.network(), message.incoming.clone(), check, reason).await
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
            requests: Requests::new(wiring.clone(), guard.clone(), closed.clone()),
            inboxes: Inboxes::new(switch.clone(), guard.clone()),
            #[cfg(feature = "grants")]
            grants: crate::grants::Grants::new(Authority::new(name.clone(), state), switch.clone()),
            name,
            registry,
            follower,
            wiring,
            switch,
            guard,
            lanes: KeptLanes::default(),
            closed,
            exporter: None,
            runtime: Handle::current(),
            timers: Some(timers),
        }
    }

    async fn answer(&self, request: &Message, reply: Content) -> Result<Sent, SendError> {
        let sent = reply::send(&self.switch, request, reply).await?;
        self.inboxes.acknowledge(request);
        Ok(sent)
    }

    /// The links to the agent's own home.
    pub(crate) fn reach(&self) -> Reach<'_> {
        Reach { links: &self.wiring.links, logbook: &self.switch.logbook }
    }
}

#[cfg(feature = "grants")]
impl Agent {
    /// Grants the agent `to` those of `scopes` that this one holds and that `to` may hold. It fails
    /// if that leaves none. Nothing is sent: [`attach`](Grant::attach) the grant to a message.
    pub fn grant(
        &self,
        to: &str,
        scopes: &[impl AsRef<str>],
        options: GrantOptions,
    ) -> Result<Grant, GrantError> {
        let keys = self.follower.held.lock().clone();
        self.grants.grant(&keys, to, scopes, &options)
    }

    /// The grant that came with a message, to use or to pass on. That allows the message's sender
    /// nothing: see [`authorize`](Self::authorize).
    pub fn grant_in(&self, message: &Message) -> Result<Grant, GrantError> {
        self.grants.grant_in(message)
    }

    /// The grant that a token stands for, as `Display` wrote it.
    pub fn read_grant(&self, token: &str) -> Result<Grant, GrantError> {
        self.grants.read_grant(token)
    }

    /// Succeeds if the sender of `message` may use `scope`. Call it before acting for that sender.
    ///
    /// A message with a grant is judged by the grant alone, and takes one of its steps, on disk.
    /// The same message and scope are one step however often they come. A message with no grant is
    /// allowed only what its sender holds in the topology.
    pub async fn authorize(&self, message: &Message, scope: &str) -> Result<(), GrantError> {
        self.grants.authorize(message, scope).await
    }

    /// Makes [`authorize`](Self::authorize) refuse a grant for good, and all that were made under
    /// it, in every process that shares this agent's state directory. `grant` is its
    /// [`id`](Grant::id) or its token.
    ///
    /// Other agents must be told: see [`accept_revocation`](Self::accept_revocation). So an agent
    /// that may be the grant's issuer or grantee, and has never honoured it, gets
    /// [`GrantError::NotHonouredHere`].
    pub async fn revoke(&self, grant: &str) -> Result<(), GrantError> {
        self.grants.revoke(grant).await
    }

    /// Revokes the grant that came with `message`, if its sender issued that grant or one that it
    /// was made under.
    pub async fn accept_revocation(&self, message: &Message) -> Result<(), GrantError> {
        self.grants.accept_revocation(message).await
    }
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Agent").field("name", &self.name).finish_non_exhaustive()
    }
}
