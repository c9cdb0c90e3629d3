//! The serving end: gives sessions to the agents that it allows, and dials its one upstream.

use std::{
    collections::{BTreeMap, HashMap},
    io,
    sync::Arc,
    time::Duration,
};

use mirrornet_agent::Agent;
use mirrornet_agent::{InboxOptions, Message};
use mirrornet_common::{Address, Name};
use tokio::{
    net::TcpStream,
    sync::Semaphore,
    task::JoinSet,
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    Error, HostPort, Terms,
    bridge::{self, Socket},
    meter::Meter,
    session::{Ending, NO_SESSION, Session, private_inbox},
    stream::Stream,
    terms::{Allowance, MAX_SESSIONS, MAX_STREAMS},
    wire::{Body, Cause, Features, Nonce, Packet},
};

/// The least time between two logged refusals, since others choose how many there are.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// Joins the streams that come to one inbox to connections to one upstream.
pub struct Server {
    pub inbox: Name,
    pub allow: Vec<Name>,
    pub upstream: HostPort,
    pub terms: Terms,
}

impl Server {
    /// Serves until `stop`, then resets what is open and tells the listeners.
    pub async fn run(self, agent: &Agent, stop: CancellationToken) -> Result<(), Error> {
        let door = agent.inbox_with(InboxOptions::default().name(self.inbox.clone())).await?;
        let (name, private) = private_inbox(agent).await?;
        let allowed = self.allow.iter().map(Name::as_str).collect::<Vec<_>>().join(", ");
        tracing::info!("serving {} for {allowed}, from {}", door.address(), self.upstream);
        let mut serving = Serving::new(self, agent, name);
        let result = loop {
            let (inbox, message) = tokio::select! {
                () = stop.cancelled() => break Ok(()),
                Some(Ok((peer, id))) = serving.sessions.join_next() => {
                    serving.peers.get_mut(&peer).map(|peer| peer.sessions.remove(&id));
                    continue;
                }
                message = door.recv() => (&door, message),
                message = private.recv() => (&private, message),
            };
            let message = match message {
                Ok(message) => message,
                Err(error) => break Err(error.into()),
            };
            // A tunnel's packets are volatile. This was meant for some other reader of the inbox.
            if !message.is_volatile() {
                inbox.give_up(
                    &message,
                    "`mirror tunnel serve` has the inbox, and this is not a tunnel's message",
                );
                continue;
            }
            match serving.handle(&message) {
                Ok(()) => inbox.ack(&message),
                Err(reason) => inbox.reject(&message, &reason),
            };
        };
        let sessions = serving.peers.values().flat_map(|peer| peer.sessions.values());
        sessions.for_each(|session| session.end(Ending::Stopped));
        serving.sessions.join_all().await;
        result
    }
}

struct Serving<'a> {
    agent: &'a Agent,
    /// The inbox that sessions run through, so that no byte waits for the disk.
    private: Name,
    upstream: Arc<HostPort>,
    terms: Terms,
    peers: BTreeMap<Name, Peer>,
    sessions: JoinSet<(Name, Nonce)>,
    logged_at: Option<Instant>,
    meter: Arc<Meter>,
}

/// An allowed agent. A session is looked up under its packet's sender, so no other can use it.
struct Peer {
    sessions: HashMap<Nonce, Arc<Session>>,
    allowance: Arc<Allowance>,
    streams: Arc<Semaphore>,
}

impl<'a> Serving<'a> {
    fn new(Server { allow, upstream, terms, .. }: Server, agent: &'a Agent, private: Name) -> Self {
        let peer = || Peer {
            sessions: HashMap::new(),
            allowance: terms.allowance(allow.len()),
            streams: Arc::new(Semaphore::new(MAX_STREAMS)),
        };
        let peers = allow.iter().map(|name| (name.clone(), peer())).collect();
        let upstream = Arc::new(upstream);
        Self {
            agent,
            private,
            upstream,
            terms,
            peers,
            sessions: JoinSet::new(),
            logged_at: None,
            meter: Meter::of(agent),
        }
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
            let welcomed = self.welcome(listener, packet.session);
            return welcomed.map_err(|reason| self.refuse(sender, reason));
        }
        let session = peer.sessions.get(&packet.session).ok_or(NO_SESSION)?;
        if packet.body == Body::Check {
            return Ok(());
        }
        let Some(stream) = session.handle(packet) else { return Ok(()) };
        let Ok(place) = peer.streams.clone().try_acquire_owned() else {
            self.meter.note_refusal();
            stream.reset(Cause::TOO_MANY);
            return Ok(());
        };
        let connection = connect(stream, self.upstream.clone(), self.terms.timeout);
        let connection = self.meter.clone().follow(connection);
        tokio::spawn(async move {
            connection.await;
            drop(place);
        });
        Ok(())
    }

    /// Starts a session. For a replayed hello that is all: nobody takes up its fresh id.
    fn welcome(&mut self, listener: Address, hello: Nonce) -> Result<(), String> {
        let peer = self.peers.get_mut(&listener.agent).expect("its sender is allowed");
        if peer.sessions.len() >= MAX_SESSIONS {
            return Err(format!("{} has {MAX_SESSIONS} sessions with it already", listener.agent));
        }
        let lane = self.agent.lane(&listener.to_string(), self.terms.lane());
        let id = Nonce::fresh();
        let name = listener.agent.clone();
        let allowance = &peer.allowance;
        let lane = lane.map_err(|error| error.to_string())?;
        let (session, run) =
            Session::start(id, listener, lane, allowance.clone(), self.terms.clone());
        session.post(Body::Welcome(hello, self.private.clone(), Features::CONNECTED));
        peer.sessions.insert(id, session);
        tracing::info!("{name} has a session");
        self.sessions.spawn(async move {
            match run.await {
                Ending::Stopped => {}
                Ending::Closed => tracing::info!("{name} closed a session"),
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

/// Dials the upstream for a stream, and carries it to its end.
async fn connect(stream: Stream, upstream: Arc<HostPort>, patience: Duration) -> io::Result<()> {
    let dial = async {
        let tcp = timeout(patience, TcpStream::connect(upstream.to_string())).await;
        Socket::new(tcp.map_err(|_| io::ErrorKind::TimedOut)??)
    };
    let socket = tokio::select! {
        biased;
        error = stream.was_reset() => return Err(error),
        socket = dial => socket,
    };
    match socket {
        Ok(socket) => {
            stream.confirm();
            bridge::join(socket, stream).await
        }
        Err(error) => {
            tracing::warn!("cannot connect to the upstream {upstream}: {error}");
            stream.reset(Cause::NO_UPSTREAM);
            Err(error)
        }
    }
}
