//! The serving end: gives sessions to the agents that it allows, and joins their streams to
//! its one upstream.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use mirrornet_agent::{Agent, InboxOptions, Message};
use mirrornet_common::{Address, Name, labels::Tier};
use tokio::{
    sync::Semaphore,
    task::JoinSet,
    time::{Instant, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    connection::Connection,
    error::TunnelError,
    metrics::ConnectionMetrics,
    options::{MAX_SESSIONS, MAX_STREAMS, PeerQuota, TunnelOptions},
    session::{NO_SESSION, Session, SessionEnd, private_inbox},
    stream::Stream,
    upstream::{Caller, Upstream},
    wire::{Body, Features, Nonce, Packet, ResetCause},
};

/// The least time between two logged refusals, since others choose how many there are.
const LOG_INTERVAL: Duration = Duration::from_secs(10);
/// How long a server that stops waits for its upstream to be done with the connections.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// Joins the streams that come to one inbox to connections to one upstream.
pub struct Server<U> {
    /// The inbox at which listeners ask for a session.
    pub inbox: Name,
    /// The agents that may have one. Any other is told that it is refused.
    pub allow: Vec<Name>,
    /// What their connections lead to.
    pub upstream: U,
    /// The most connections that each of them has open, up to [`MAX_STREAMS`].
    pub max_connections: usize,
    /// Its timing and limits.
    pub options: TunnelOptions,
}

impl<U: Upstream> Server<U> {
    /// Serves until `stop`, then resets what is open and tells the listeners.
    pub async fn run(self, agent: &Agent, stop: CancellationToken) -> Result<(), TunnelError> {
        let public = agent.inbox_with(InboxOptions::default().name(self.inbox.clone())).await?;
        let (name, private) = private_inbox(agent).await?;
        let allowed = self.allow.iter().map(Name::as_str).collect::<Vec<_>>().join(", ");
        tracing::info!("serving {} for {allowed}, from {}", public.address(), self.upstream);
        let peer = || Peer {
            sessions: HashMap::new(),
            quota: self.options.quota(self.allow.len()),
            streams: Arc::new(Semaphore::new(self.max_connections.min(MAX_STREAMS))),
        };
        let mut sessions = Sessions {
            agent,
            address: public.address().clone(),
            private: name,
            peers: self.allow.iter().map(|name| (name.clone(), peer())).collect(),
            upstream: Arc::new(self.upstream),
            options: self.options,
            running: JoinSet::new(),
            connections: TaskTracker::new(),
            logged_at: None,
            metrics: ConnectionMetrics::of(agent),
        };
        let result = loop {
            let (inbox, message) = tokio::select! {
                () = stop.cancelled() => break Ok(()),
                Some(()) = sessions.remove_ended() => continue,
                message = public.recv() => (&public, message),
                message = private.recv() => (&private, message),
            };
            let message = match message {
                Ok(message) => message,
                Err(error) => break Err(error.into()),
            };
            // A tunnel's packets are volatile. This was meant for some other reader of the inbox.
            if !message.is_volatile() {
                let why = "`mirror tunnel serve` has the inbox, and this is not a tunnel's message";
                inbox.give_up(&message, why);
                continue;
            }
            match sessions.handle(&message) {
                Ok(()) => inbox.ack(&message),
                Err(reason) => inbox.reject(&message, &reason),
            };
        };
        sessions.stop().await;
        result
    }
}

/// A server's sessions with all of its peers.
struct Sessions<'a, U> {
    agent: &'a Agent,
    address: Address,
    /// The inbox that sessions run through, so that no byte waits for the disk.
    private: Name,
    upstream: Arc<U>,
    options: TunnelOptions,
    peers: BTreeMap<Name, Peer>,
    running: JoinSet<(Name, Nonce)>,
    connections: TaskTracker,
    logged_at: Option<Instant>,
    metrics: Arc<ConnectionMetrics>,
}

/// An allowed agent. A session is looked up under its packet's sender, so no other can use it.
struct Peer {
    /// Each has the tier of its hello.
    sessions: HashMap<Nonce, (Arc<Session>, Tier)>,
    quota: Arc<PeerQuota>,
    streams: Arc<Semaphore>,
}

impl<U: Upstream> Sessions<'_, U> {
    /// Waits until a session ends, and forgets it. `None` if none is running.
    async fn remove_ended(&mut self) -> Option<()> {
        if let Ok((peer, id)) = self.running.join_next().await? {
            self.peers.get_mut(&peer)?.sessions.remove(&id);
        }
        Some(())
    }

    /// Ends every session, and waits until each has told its listener and its connections are over.
    async fn stop(self) {
        let sessions = self.peers.values().flat_map(|peer| peer.sessions.values());
        sessions.for_each(|(session, _)| session.end(SessionEnd::Stopped));
        self.running.join_all().await;
        self.connections.close();
        timeout(STOP_TIMEOUT, self.connections.wait()).await.ok();
    }

    /// Acts on a message, or says why not.
    fn handle(&mut self, message: &Message) -> Result<(), String> {
        let sender = message.sender();
        let Some(peer) = self.peers.get(sender) else {
            return Err(self.refuse(sender, format!("{sender} is not in its --allow list")));
        };
        let packet = match Packet::decode(message.payload().bytes()) {
            Ok(packet) => packet,
            Err(malformed) => return Err(self.refuse(sender, malformed.to_string())),
        };
        if let Body::Hello(inbox) = packet.body {
            let listener = Address { agent: sender.clone(), inbox: Some(inbox) };
            let welcomed = self.welcome(listener, packet.session, message.tier());
            return welcomed.map_err(|reason| self.refuse(sender, reason));
        }
        let (session, tier) = peer.sessions.get(&packet.session).ok_or(NO_SESSION)?;
        match packet.body {
            Body::Check => return Ok(()),
            // A caller may leave once its bytes are here, though the upstream has yet to read them.
            Body::Close => session.forget_finished(),
            _ => {}
        }
        let Some(flow) = session.handle(packet) else { return Ok(()) };
        let stream = Stream::new(session.clone(), flow);
        let Ok(permit) = peer.streams.clone().try_acquire_owned() else {
            self.metrics.note_refusal();
            stream.reset(ResetCause::TOO_MANY);
            return Ok(());
        };
        let tier = message.tier().min(*tier);
        let caller = Caller { name: sender.clone(), tier, to: self.address.clone() };
        let upstream = self.upstream.clone();
        let limit = self.options.timeout;
        let connection = async move { upstream.carry(Connection(stream), caller, limit).await };
        let connection = self.metrics.clone().count(connection);
        self.connections.spawn(async move {
            connection.await;
            drop(permit);
        });
        Ok(())
    }

    /// Starts a session. For a replayed hello that is all: nobody takes up its fresh id.
    fn welcome(&mut self, listener: Address, hello: Nonce, tier: Tier) -> Result<(), String> {
        let peer = self.peers.get_mut(&listener.agent).expect("its sender is allowed");
        if peer.sessions.len() >= MAX_SESSIONS {
            return Err(format!("{} has {MAX_SESSIONS} sessions with it already", listener.agent));
        }
        let lane = self.agent.lane(&listener.to_string(), self.options.lane());
        let lane = lane.map_err(|error| error.to_string())?;
        let id = Nonce::fresh();
        let name = listener.agent.clone();
        let (session, run) =
            Session::start(id, listener, lane, peer.quota.clone(), self.options.clone());
        let features = Features::CONNECTED.and(U::FEATURES);
        session.post(Body::Welcome(hello, self.private.clone(), features));
        peer.sessions.insert(id, (session, tier));
        tracing::info!("{name} has a session");
        self.running.spawn(async move {
            match run.await {
                SessionEnd::Stopped => {}
                SessionEnd::Closed => tracing::info!("{name} closed a session"),
                ending => tracing::warn!("lost a session with {name}: {ending}"),
            }
            (name, id)
        });
        Ok(())
    }

    fn refuse(&mut self, sender: &Name, reason: String) -> String {
        if self.logged_at.is_none_or(|at| at.elapsed() >= LOG_INTERVAL) {
            self.logged_at = Some(Instant::now());
            tracing::warn!("refused a message from {sender}: {reason}");
        }
        reason
    }
}
