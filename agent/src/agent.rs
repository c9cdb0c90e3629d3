//! The handle that applications send and receive with.

use std::{fmt, net::SocketAddr, sync::Arc};

use futures_util::{
    TryFutureExt,
    future::{OptionFuture, join_all},
};
use mirrornet_common::{Card, Content, Name, Network, Payload, Printable, topic};
use mirrornet_guard::{Guard, Quarantine, QuarantineError};
#[cfg(feature = "grants")]
use mirrornet_guard::{
    grants::{self, Authority, Grant, GrantError, GrantOptions},
    run_blocking,
};
use mirrornet_metrics::{Exporter, Port, Source};
use mirrornet_registry::Registry;
use mirrornet_sender::{
    BRIEF_DRAIN_TIMEOUT, DRAIN_TIMEOUT, Lane, LaneOptions, Pending, SendError, Sent,
};
use mirrornet_topology::TopologyError;
use tokio::{runtime::Handle, task::spawn_blocking};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    calls::lanes::CallLanes,
    closing::{self, CloseError},
    connect_error::ConnectError,
    inbox::{DeadLetters, HandlerError, Inbox, InboxError, InboxOptions, Inboxes, ServeOptions},
    inspect::{
        InspectError, Inspector, Listing, Presence, PurgePreview, Purged, Queue, QueueMetrics,
        Trace,
    },
    lanes::KeptLanes,
    links::{Links, RelayStatus, revisions},
    message::Message,
    metrics::AgentMetrics,
    published::Published,
    replies,
    requests::{ReplyStream, RequestError, RequestOptions, Requests},
    topology::{KeyFiles, ensure_supported, follow_topology},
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
    registry: Arc<Registry>,
    links: Arc<Links>,
    lanes: KeptLanes,
    call_lanes: Arc<CallLanes>,
    requests: Requests,
    inboxes: Inboxes,
    inspector: Arc<Inspector>,
    guard: Arc<Guard>,
    #[cfg(feature = "grants")]
    authority: Authority,
    #[cfg(feature = "grants")]
    key_files: Arc<KeyFiles>,
    exporter: Option<Box<Exporter>>,
    closed: CancellationToken,
    runtime: Handle,
    /// Taken when the agent is dropped, by the task that sees its last messages through.
    tasks: Option<AbortOnDropHandle<()>>,
}

impl Agent {
    /// The agent's name in the topology.
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// Sends a message to `agent` or `agent/inbox`, and waits until the relays have stored it.
    /// Messages that are sent or submitted to one address keep their order.
    pub async fn send(&self, to: &str, payload: impl Into<Payload>) -> Result<Sent, SendError> {
        self.send_with(to, payload, LaneOptions::default()).await
    }

    /// Like [`send`](Self::send), with options.
    pub async fn send_with(
        &self,
        to: &str,
        payload: impl Into<Payload>,
        options: LaneOptions,
    ) -> Result<Sent, SendError> {
        self.lanes.get(to.parse()?, options)?.send(payload).await
    }

    /// Like [`send`](Self::send), but returns once the message is queued, with its outcome as a
    /// future. Messages that are queued together share rounds, which is the fast way to send many.
    /// [`close`](Self::close) waits for them, and fails if any failed that was not awaited.
    pub async fn submit(
        &self,
        to: &str,
        payload: impl Into<Payload>,
    ) -> Result<Pending, SendError> {
        self.submit_with(to, payload, LaneOptions::default()).await
    }

    /// Like [`submit`](Self::submit), with options.
    pub async fn submit_with(
        &self,
        to: &str,
        payload: impl Into<Payload>,
        options: LaneOptions,
    ) -> Result<Pending, SendError> {
        self.lanes.get(to.parse()?, options)?.submit(payload).await
    }

    /// Sends one payload to several addresses at once, as [`send`](Self::send) would to each, and
    /// returns their outcomes in the same order. A failure is also logged, and stops no other.
    pub async fn send_each(
        &self,
        to: &[impl AsRef<str>],
        payload: impl Into<Payload>,
    ) -> Vec<Result<Sent, SendError>> {
        self.send_each_with(to, payload, LaneOptions::default()).await
    }

    /// Like [`send_each`](Self::send_each), with options.
    pub async fn send_each_with(
        &self,
        to: &[impl AsRef<str>],
        payload: impl Into<Payload>,
        options: LaneOptions,
    ) -> Vec<Result<Sent, SendError>> {
        let payload: Payload = payload.into();
        let mut sends = Vec::new();
        for to in to {
            let to = to.as_ref();
            let log = move |error: &SendError| {
                tracing::error!("a send to {} failed: {error}", Printable(to))
            };
            sends.push(self.send_with(to, payload.clone(), options.clone()).inspect_err(log));
        }
        join_all(sends).await
    }

    /// Sends a copy to each subscriber of a topic in the topology, at `subscriber/topic`, as
    /// [`send_each`](Self::send_each) does. It fails only if no copy is sent. Otherwise
    /// [`Published::failed`] has those that were not, which are also logged.
    ///
    /// With an [idempotency key](Payload::with_idempotency_key), publishing again reaches only the
    /// subscribers that missed the message.
    pub async fn publish(
        &self,
        topic: &str,
        payload: impl Into<Payload>,
    ) -> Result<Published, SendError> {
        self.publish_with(topic, payload, LaneOptions::default()).await
    }

    /// Like [`publish`](Self::publish), with options.
    pub async fn publish_with(
        &self,
        topic: &str,
        payload: impl Into<Payload>,
        options: LaneOptions,
    ) -> Result<Published, SendError> {
        let name = topic.strip_prefix(topic::PREFIX).unwrap_or(topic).parse()?;
        let addresses = topic::addresses(&self.network(), &name, &self.name)?;
        let to: Vec<_> = addresses.iter().map(ToString::to_string).collect();
        let outcomes = self.send_each_with(&to, payload, options).await;
        Published::of(addresses.into_iter().map(|to| to.agent).zip(outcomes))
    }

    /// Opens a lane of its own to `agent` or `agent/inbox`. Unless it is strict, it follows the
    /// durable messages that were sent or submitted there before. After that it has no order with
    /// other lanes.
    pub fn lane(&self, to: &str, options: LaneOptions) -> Result<Lane, SendError> {
        self.links.roles.open_lane(to.parse()?, options)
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
        DeadLetters::open(self.links.roles.clone()).await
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
        self.answer(request, replies::error(reason)).await
    }

    /// Sends a request to `agent` or `agent/inbox`, and waits up to 30 seconds for that agent's
    /// reply, which needs no acknowledgement. Many tasks and processes can ask at once.
    ///
    /// The request follows the messages that were sent or submitted to its address before it, and
    /// outlasts the loss of any links until its timeout.
    ///
    /// Dropping the future gives the call up, which stops its handler. So does the timeout, unless
    /// the payload has an [idempotency key](Payload::with_idempotency_key). Such a call goes on
    /// when its caller times out, closes or dies, and a request with the same key joins it.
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

    /// Like [`request`](Self::request), for a reply that comes in chunks. It returns once the
    /// request is queued. The handler waits for a slow reader, and the timeout is for each chunk.
    ///
    /// With an idempotency key, a caller that starts again gets the stream from the first chunk
    /// that it had not finished with.
    pub async fn stream(
        &self,
        to: &str,
        payload: impl Into<Payload>,
    ) -> Result<ReplyStream, RequestError> {
        self.stream_with(to, payload, RequestOptions::default()).await
    }

    /// Like [`stream`](Self::stream), with options.
    pub async fn stream_with(
        &self,
        to: &str,
        payload: impl Into<Payload>,
        options: RequestOptions,
    ) -> Result<ReplyStream, RequestError> {
        self.requests.stream(to, payload.into(), &options).await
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
        let network = self.network();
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
        self.guard.hold(&self.network(), message.incoming.clone(), check, reason).await
    }

    /// What waits at the relays, by sender and address: all that this agent may see, or only the mail
    /// from `agent` and to it. Without `may_inspect` an agent sees its own mail, sent and waiting.
    pub async fn queues(&self, agent: Option<&str>) -> Result<Listing<Queue>, InspectError> {
        self.inspector.queues(agent.map(str::parse).transpose()?).await
    }

    /// Which agents are running, and which inboxes they read. Without `may_inspect` an agent sees
    /// itself and those that it may write to.
    pub async fn who(&self) -> Result<Listing<Presence>, InspectError> {
        self.inspector.who().await
    }

    /// What has become of the message with this id. Without `may_inspect`, one that this agent
    /// neither sent nor was sent is [unknown](crate::MessageState::Unknown).
    pub async fn trace(&self, id: &str) -> Result<Trace, InspectError> {
        self.inspector.trace(id.parse()?).await
    }

    /// Finds the messages that wait for `agent` or `agent/inbox`, or only those `from` one sender,
    /// for [`purge`](Self::purge). It changes nothing, and takes `may_purge`.
    pub async fn preview_purge(
        &self,
        to: &str,
        from: Option<&str>,
    ) -> Result<PurgePreview, InspectError> {
        self.inspector.preview_purge(to.parse()?, from.map(str::parse).transpose()?).await
    }

    /// Rejects exactly the messages of a preview, for good. Mail that has come since is kept, and a
    /// handler that is at work on one of them goes on. After an error it is safe to call it again.
    pub async fn purge(&self, preview: &PurgePreview) -> Result<Purged, InspectError> {
        self.inspector.purge(preview).await
    }

    /// How the link to each of the k relays of its home's current route set stands. They are in the
    /// topology's order, except that one which joined while the agent ran may stand anywhere.
    pub fn relays(&self) -> Vec<RelayStatus> {
        self.links.relays()
    }

    /// Waits until a majority of the relays is connected, or fails if a majority refuses.
    pub async fn connected(&self) -> Result<(), ConnectError> {
        tokio::select! {
            biased;
            () = self.closed.cancelled() => Err(ConnectError::Closed),
            is_up = self.links.settled() => is_up.then_some(()).ok_or_else(|| ConnectError::Refused(self.relays())),
        }
    }

    /// Reads the topology file and the agent's key files again, and puts them in force without
    /// closing any lane or inbox. After an error the agent runs on as it was.
    ///
    /// The library installs no signal handler: call this from your own.
    pub async fn reload(&self) -> Result<(), TopologyError> {
        let registry = self.registry.clone();
        let name = self.name().clone();
        let reload = move || registry.reload_if(|topology| ensure_supported(topology, &name));
        spawn_blocking(reload).await.expect("reloading does not panic")
    }

    /// The revision of the topology in force, if that has ever been signed.
    pub fn revision(&self) -> Option<u64> {
        self.registry.current().topology.revision()
    }

    /// The card that the topology in force has for an agent, even if it has expired.
    pub fn card(&self, agent: &str) -> Option<Card> {
        self.registry.current().topology.agent(&agent.parse().ok()?)?.card.clone()
    }

    /// Where the agent serves [metrics](crate::AgentBuilder::metrics), if it was asked to.
    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.exporter.as_deref().map(Exporter::address)
    }

    /// Finishes sending, writes out acknowledgements, and disconnects. Any later use fails.
    ///
    /// It waits for the outcome of every submitted message, on any lane. Other sends that are still
    /// waiting or were cancelled are seen to the relays, and then fail. A relay that does not answer
    /// delays the end by `grace`. Before all that, its inboxes [drain](Inbox::drain).
    pub async fn close(&self) -> Result<(), CloseError> {
        self.inboxes.drain().await;
        let inboxes = async {
            self.inboxes.finish().await;
            self.inboxes.leave().await;
        };
        tokio::join!(inboxes, self.links.roles.sender.finish());
        self.requests.finish().await;
        self.stop_metrics().await;
        closing::close(&self.links, &self.closed).await
    }

    pub(crate) fn start(
        name: Name,
        registry: Arc<Registry>,
        key_files: KeyFiles,
        links: Links,
        guard: Arc<Guard>,
        metrics_port: Option<Port>,
    ) -> Self {
        let links = Arc::new(links);
        let key_files = Arc::new(key_files);
        follow_topology(&registry, name.clone(), &links, key_files.clone());
        let closed = CancellationToken::new();
        let sender = links.roles.sender.clone().run();
        let homes = links.clone().run();
        let expiries = registry.clone().run();
        let spreading = revisions::run(links.clone(), registry.clone());
        let spreading = closed.clone().run_until_cancelled_owned(spreading);
        let inspector = Arc::new(Inspector::new(
            name.clone(),
            links.clone(),
            key_files.clone(),
            closed.clone(),
        ));
        let queues = Arc::new(QueueMetrics::default());
        let measuring = metrics_port.is_some().then(|| queues.clone().run(inspector.clone()));
        let tasks = tokio::spawn(async {
            tokio::join!(sender, homes, expiries, spreading, OptionFuture::from(measuring));
        });
        let exporter = metrics_port.map(|port| {
            let own = AgentMetrics {
                links: links.clone(),
                guard: guard.clone(),
                registry: registry.clone(),
            };
            let sources: [Arc<dyn Source>; 3] = [Arc::new(own), queues, registry.clone()];
            Exporter::start(port, sources.map(|source| (name.clone(), source)).into()).into()
        });
        let call_lanes = CallLanes::new(links.roles.clone());
        Self {
            lanes: KeptLanes::new(links.roles.clone()),
            requests: Requests::new(
                links.clone(),
                call_lanes.clone(),
                guard.clone(),
                key_files.clone(),
            ),
            inboxes: Inboxes::new(call_lanes.clone(), guard.clone()),
            call_lanes,
            inspector,
            #[cfg(feature = "grants")]
            authority: Authority::new(name.clone(), registry.state_dir()),
            #[cfg(feature = "grants")]
            key_files,
            name,
            registry,
            links,
            guard,
            exporter,
            closed,
            runtime: Handle::current(),
            tasks: Some(AbortOnDropHandle::new(tasks)),
        }
    }

    /// Frees the port, so that another agent can have it at once.
    pub(crate) async fn stop_metrics(&self) {
        if let Some(exporter) = &self.exporter {
            exporter.close().await;
        }
    }

    fn network(&self) -> Arc<Network> {
        self.links.roles.network()
    }

    async fn answer(&self, request: &Message, reply: Content) -> Result<Sent, SendError> {
        let call = request.call.as_ref().ok_or(SendError::NotARequest)?;
        let sent = call.reply(&self.call_lanes, reply).await?;
        self.inboxes.acknowledge(request);
        Ok(sent)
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
        let secrets = self.key_files.secrets();
        self.authority.issue(&self.network(), now(), &secrets, to, scopes, &options)
    }

    /// The grant that came with a message, to use or to pass on. That allows the message's sender
    /// nothing: see [`authorize`](Self::authorize).
    pub fn grant_in(&self, message: &Message) -> Result<Grant, GrantError> {
        let token = message.incoming.arrival().grant_token().ok_or(GrantError::Missing)?;
        grants::verify(&self.network(), now(), token.clone())
    }

    /// The grant that a token stands for, as `Display` wrote it.
    pub fn read_grant(&self, token: &str) -> Result<Grant, GrantError> {
        grants::verify_text(&self.network(), now(), token)
    }

    /// Succeeds if the sender of `message` may use `scope`. Call it before acting for that sender.
    ///
    /// A message with a grant is judged by the grant alone, and takes one of its steps, on disk.
    /// The same message and scope are one step however often they come. A message with no grant is
    /// allowed only what its sender holds in the topology.
    pub async fn authorize(&self, message: &Message, scope: &str) -> Result<(), GrantError> {
        let authority = self.authority.clone();
        let network = self.network();
        let message = message.incoming.clone();
        let scope = scope.to_owned();
        run_blocking(move || authority.authorize(&network, now(), &message, &scope)).await
    }

    /// Makes [`authorize`](Self::authorize) refuse a grant for good, and all that were made under
    /// it, in every process that shares this agent's state directory. `grant` is its
    /// [`id`](Grant::id) or its token.
    ///
    /// Other agents must be told: see [`accept_revocation`](Self::accept_revocation). So an agent
    /// that may be the grant's issuer or grantee, and has never honoured it, gets
    /// [`GrantError::NotHonouredHere`].
    pub async fn revoke(&self, grant: &str) -> Result<(), GrantError> {
        let authority = self.authority.clone();
        let network = self.network();
        let grant = grant.to_owned();
        run_blocking(move || authority.revoke(&network, &grant)).await
    }

    /// Revokes the grant that came with `message`, if its sender issued that grant or one that it
    /// was made under.
    pub async fn accept_revocation(&self, message: &Message) -> Result<(), GrantError> {
        let authority = self.authority.clone();
        let network = self.network();
        let message = message.incoming.arrival().clone();
        run_blocking(move || authority.accept_revocation(&network, now(), &message)).await
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.inboxes.stop();
        self.requests.stop();
        closing::close_in_background(self.links.clone(), &self.runtime, self.tasks.take());
    }
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Agent").field("name", &self.name).finish_non_exhaustive()
    }
}

/// What the command, the bindings and the extensions need of an agent, and applications do not.
pub trait AgentExt {
    /// What decides the topology in force.
    fn registry(&self) -> &Arc<Registry>;

    /// How many bytes a majority has stored of all that this agent sent, framing included.
    fn stored_bytes(&self) -> u64;

    /// Serves the metrics of something that runs on this agent along with its own.
    fn add_metrics(&self, source: Arc<dyn Source>);

    /// For a program that an error or a signal is ending: the calls with idempotency keys that it
    /// has just dropped, and those that it drops from now on, are left running for it to rejoin.
    fn keep_keyed_calls(&self);

    /// Has every inbox [drain](Inbox::drain). The agent can be used meanwhile.
    fn drain(&self) -> impl Future<Output = ()> + Send;

    /// Whether [`drain`](Self::drain) has any attempt to wait for.
    fn must_drain(&self) -> bool;

    /// For a program that is ending badly: takes no more messages, and waits only until those that
    /// it has are stored. [`Agent::close`] then waits for no outcome, even if it has begun.
    fn stop_sending(&self, ending: Ending) -> impl Future<Output = ()> + Send;
}

/// Why a program stops sending, which decides how long relays that store nothing can hold it up.
#[derive(Clone, Copy, Debug)]
pub enum Ending {
    /// It has failed, and waits for 30 seconds.
    Failed,
    /// It was interrupted, and waits for three.
    Interrupted,
}

impl AgentExt for Agent {
    fn registry(&self) -> &Arc<Registry> {
        &self.registry
    }

    fn stored_bytes(&self) -> u64 {
        self.links.roles.sender.stored_bytes()
    }

    fn add_metrics(&self, source: Arc<dyn Source>) {
        self.exporter.as_ref().inspect(|exporter| exporter.add(self.name.clone(), source));
    }

    fn keep_keyed_calls(&self) {
        self.requests.interrupt();
    }

    async fn drain(&self) {
        self.inboxes.drain().await;
    }

    fn must_drain(&self) -> bool {
        self.inboxes.must_drain()
    }

    async fn stop_sending(&self, ending: Ending) {
        self.keep_keyed_calls();
        let timeout = match ending {
            Ending::Failed => DRAIN_TIMEOUT,
            Ending::Interrupted => BRIEF_DRAIN_TIMEOUT,
        };
        self.links.roles.sender.drain(timeout).await;
    }
}

#[cfg(feature = "grants")]
fn now() -> mirrornet_common::Timestamp {
    std::time::SystemTime::now().into()
}
