//! A session: a lane each way between a listener and a server, which their streams share.
//!
//! Its id is a nonce that the server chose and keeps only in memory, and its packets are numbered.
//! So a packet counts once, in one place, and for no process that starts later.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use antidote::Mutex;
use mirrornet_agent::{Agent, Inbox, InboxError, InboxOptions, Lane, SendError};
use mirrornet_common::{Address, Malformed, Name};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot},
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;

use crate::{
    error::ConnectionError,
    flow::Flow,
    options::{MAX_QUEUED, PeerQuota, TunnelOptions},
    wire::{self, Body, Features, Nonce, Packet, ResetCause, StreamId},
};

/// What a packet of a session that this end does not have is rejected with.
pub(crate) const NO_SESSION: &str = "no such session";

/// How long a session that has ended waits for room in its lane.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
/// A timer that is this late shows that the process was paused.
const PAUSE: Duration = Duration::from_secs(1);

/// Opens an inbox for this process's sessions. Its random name keeps it apart from the agent's
/// other tunnels on any machine, and it is never used again, so it needs nothing on disk.
pub(crate) async fn private_inbox(agent: &Agent) -> Result<(Name, Inbox), InboxError> {
    let name: Name = format!("tunnel.{:032x}", Nonce::fresh().0).parse().expect("it is a name");
    let inbox = agent.inbox_with(InboxOptions::default().name(name.clone()).in_memory()).await?;
    Ok((name, inbox))
}

/// One end of a session: it numbers the packets that it sends, and hands those that come to their
/// streams.
pub(crate) struct Session {
    id: Nonce,
    /// The address that the peer is known by in the log.
    peer: Address,
    pub quota: Arc<PeerQuota>,
    /// The bytes that it may still have unacknowledged, within its peer's quota.
    in_flight: Arc<Semaphore>,
    outgoing: mpsc::Sender<Outgoing>,
    state: Mutex<SessionState>,
    ending: OnceLock<SessionEnd>,
    ended: CancellationToken,
}

struct SessionState {
    streams: HashMap<StreamId, Arc<Flow>>,
    last_stream: StreamId,
    next_number: u64,
    heard_at: Instant,
    /// What the peer has said that it does, if it is a server.
    features: Features,
}

impl SessionState {
    fn add_stream(&mut self, id: StreamId) -> Arc<Flow> {
        let flow = Arc::new(Flow::new(id));
        if !self.features.has(Features::CONNECTED) {
            flow.handle_connected();
        }
        self.last_stream = id;
        self.streams.insert(id, flow.clone());
        flow
    }
}

/// Why a session ended.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum SessionEnd {
    #[error("this end is stopping")]
    Stopped,
    #[error("the other end closed it")]
    Closed,
    #[error("nothing came for {0:?}: the other end or a majority of the relays is down")]
    Silent(Duration),
    #[error("a message was lost or repeated")]
    OutOfOrder,
    #[error("the other end broke the protocol: {0}")]
    Violation(#[from] Malformed),
    #[error("the other end is not acknowledging")]
    Backlog,
    #[error("the other end has restarted, or has given it up")]
    Forgotten,
    #[error(transparent)]
    Send(SendError),
}

impl From<SendError> for SessionEnd {
    fn from(error: SendError) -> Self {
        match error {
            SendError::Rejected(reason) if reason == NO_SESSION => Self::Forgotten,
            error => Self::Send(error),
        }
    }
}

/// A packet without its number, and the room that it takes until it is acknowledged.
struct Outgoing {
    packet: Vec<u8>,
    in_flight: Option<InFlight>,
    /// Told when the peer has acknowledged it.
    delivered: Option<oneshot::Sender<()>>,
}

/// Room at the relays, in the session's share and in the peer's.
pub(crate) struct InFlight([OwnedSemaphorePermit; 2]);

impl InFlight {
    pub(crate) fn give_back(&mut self, bytes: usize) {
        self.0.iter_mut().for_each(|permit| drop(permit.split(bytes)));
    }
}

impl Session {
    /// A session that sends on `lane`, and the future that runs it until it ends.
    pub(crate) fn start(
        id: Nonce,
        peer: Address,
        lane: Lane,
        quota: Arc<PeerQuota>,
        options: TunnelOptions,
    ) -> (Arc<Self>, impl Future<Output = SessionEnd>) {
        let (outgoing, queue) = mpsc::channel(MAX_QUEUED);
        let state = SessionState {
            streams: HashMap::new(),
            last_stream: 0,
            next_number: 0,
            heard_at: Instant::now(),
            features: Features::NONE,
        };
        let session = Arc::new(Self {
            id,
            peer,
            in_flight: Arc::new(Semaphore::new(quota.session_in_flight)),
            quota,
            outgoing,
            state: Mutex::new(state),
            ending: OnceLock::new(),
            ended: CancellationToken::new(),
        });
        (session.clone(), session.run(lane, queue, options))
    }

    /// Opens a stream, unless the session has ended. Data can follow at once.
    pub(crate) fn open(&self) -> Option<Arc<Flow>> {
        let mut state = self.state.lock();
        if self.has_ended() {
            return None;
        }
        let id = state.last_stream.checked_add(1)?;
        self.post(Body::Open(id));
        Some(state.add_stream(id))
    }

    /// Takes the peer's next packet, and returns the stream that it opens, if any.
    pub(crate) fn handle(&self, packet: Packet) -> Option<Arc<Flow>> {
        self.try_handle(packet).map_err(|ending| self.end(ending)).ok()?
    }

    /// Resets every stream. The first reason given is the one that is kept.
    pub(crate) fn end(&self, ending: SessionEnd) {
        self.ending.set(ending).ok();
        self.ended.cancel();
    }

    fn has_ended(&self) -> bool {
        self.ending.get().is_some()
    }

    /// A packet of this session, which gets its number when it is sent.
    pub(crate) fn encode(&self, body: Body) -> Vec<u8> {
        Packet { session: self.id, number: 0, body }.encode()
    }

    /// Queues a packet that carries no data, and so never waits for room.
    pub(crate) fn post(&self, body: Body) {
        self.queue(self.encode(body), None);
    }

    /// Queues a packet, which keeps its room at the relays until it is acknowledged.
    pub(crate) fn queue(&self, packet: Vec<u8>, in_flight: Option<InFlight>) {
        self.push(Outgoing { packet, in_flight, delivered: None });
    }

    /// Like [`post`](Self::post), and waits until the peer has this packet and so all before it.
    /// False if the session ends first.
    pub(crate) async fn deliver(&self, body: Body<'_>) -> bool {
        let (delivered, outcome) = oneshot::channel();
        self.push(Outgoing {
            packet: self.encode(body),
            in_flight: None,
            delivered: Some(delivered),
        });
        outcome.await.is_ok()
    }

    fn push(&self, outgoing: Outgoing) {
        if self.outgoing.try_send(outgoing).is_err() {
            self.end(SessionEnd::Backlog);
        }
    }

    /// Whether the peer is a server that runs a command for each stream.
    pub(crate) fn leads_to_command(&self) -> bool {
        self.state.lock().features.has(Features::COMMAND)
    }

    /// Waits until the relays have room for a packet that costs them this much.
    pub(crate) async fn reserve(&self, cost: usize) -> InFlight {
        let take = async |from: &Arc<Semaphore>| {
            let permit = from.clone().acquire_many_owned(cost as u32);
            permit.await.expect("it is never closed")
        };
        InFlight([take(&self.in_flight).await, take(&self.quota.in_flight).await])
    }

    /// Waits until nothing has come from the peer for this long. A process that was paused was not
    /// listening, so then the time starts again.
    pub(crate) async fn quiet_for(&self, span: Duration) {
        let due = || self.state.lock().heard_at + span;
        while Instant::now() < due() {
            let wake_at = due().min(Instant::now() + PAUSE);
            sleep_until(wake_at).await;
            if wake_at.elapsed() > PAUSE {
                self.state.lock().heard_at = Instant::now();
            }
        }
    }

    /// Drops a stream, so that any further packet for it is ignored.
    pub(crate) fn forget(&self, stream: StreamId) {
        self.state.lock().streams.remove(&stream);
    }

    /// Drops the streams that both ends have finished, so that the session's end does not reset
    /// them. They have all of their bytes.
    pub(crate) fn forget_finished(&self) {
        self.state.lock().streams.retain(|_, flow| !flow.is_finished());
    }

    fn try_handle(&self, packet: Packet) -> Result<Option<Arc<Flow>>, SessionEnd> {
        let mut state = self.state.lock();
        if self.has_ended() {
            return Ok(None);
        }
        if packet.number != state.next_number {
            return Err(SessionEnd::OutOfOrder);
        }
        state.next_number += 1;
        state.heard_at = Instant::now();
        // A packet for a stream that is gone has crossed this end's reset.
        let flow = |id| state.streams.get(&id);
        match packet.body {
            Body::Ping | Body::Unknown(_) => {}
            Body::Welcome(.., features) if packet.number == 0 => state.features = features,
            Body::Hello(_) | Body::Welcome(..) | Body::Check => {
                Err(Malformed("it sent a greeting within the session"))?
            }
            Body::Close => return Err(SessionEnd::Closed),
            Body::Open(id) if id <= state.last_stream => Err(Malformed("it reused a stream"))?,
            Body::Open(id) => return Ok(Some(state.add_stream(id))),
            Body::Connected(id) => flow(id).map_or((), |flow| flow.handle_connected()),
            Body::Data(id, data) => flow(id).map_or(Ok(()), |flow| flow.handle_data(data))?,
            Body::Credit(id, bytes) => flow(id).map_or((), |flow| flow.handle_credit(bytes)),
            Body::Finish(id) => flow(id).map_or((), |flow| flow.handle_finish()),
            Body::Reset(id, cause) => {
                if let Some(flow) = flow(id) {
                    flow.handle_reset(self.explain(cause, state.features));
                }
            }
        }
        Ok(None)
    }

    /// Logs why the peer reset a stream, and returns that.
    fn explain(&self, cause: ResetCause, features: Features) -> ConnectionError {
        let peer = &self.peer;
        let reset = |what| ConnectionError::Reset(format!("{peer} {what}"));
        let why = match (cause, features.has(Features::COMMAND)) {
            (ResetCause::TOO_MANY, _) => ConnectionError::Refused(format!(
                "{peer} refused a connection: this agent has as many open as it allows"
            )),
            (ResetCause::NO_UPSTREAM, true) => reset("cannot start its command"),
            (ResetCause::NO_UPSTREAM, false) => reset("cannot connect to its upstream"),
            (_, true) => reset("reset the connection: its command failed, and its log says how"),
            (_, false) => reset("reset a connection"),
        };
        match cause {
            ResetCause::NO_UPSTREAM | ResetCause::TOO_MANY => tracing::warn!("{why}"),
            _ => tracing::debug!("{why}"),
        }
        why
    }

    async fn run(
        self: Arc<Self>,
        lane: Lane,
        mut queue: mpsc::Receiver<Outgoing>,
        options: TunnelOptions,
    ) -> SessionEnd {
        let (sent, mut unacknowledged) = mpsc::channel(MAX_QUEUED);
        let mut number = 0;
        let send = async {
            while let Some(Outgoing { mut packet, in_flight, delivered }) = queue.recv().await {
                wire::renumber(&mut packet, number);
                let pending = lane.submit(packet);
                // If this is dropped while it waits, the number is spent and the peer sees a gap.
                number += 1;
                sent.send((pending.await?, in_flight, delivered)).await.ok();
            }
            Ok(())
        };
        let settle = async {
            while let Some((pending, _in_flight, delivered)) = unacknowledged.recv().await {
                pending.await?;
                if let Some(delivered) = delivered {
                    delivered.send(()).ok();
                }
            }
            Ok(())
        };
        let ping = async {
            loop {
                sleep(options.ping).await;
                self.post(Body::Ping);
            }
        };
        let stopped: Result<(), SessionEnd> = tokio::select! {
            stopped = send => stopped,
            stopped = settle => stopped,
            never = ping => never,
            () = self.quiet_for(options.timeout) => Err(SessionEnd::Silent(options.timeout)),
            () = self.ended.cancelled() => Ok(()),
        };
        self.end(stopped.err().unwrap_or(SessionEnd::Stopped));
        let ending = self.ending.get().expect("it has ended").clone();
        let why = format!("lost the session with {}: {ending}", self.peer);
        let why = match ending {
            SessionEnd::Silent(_) => ConnectionError::Silent(why),
            _ => ConnectionError::Reset(why),
        };
        self.state.lock().streams.values().for_each(|flow| flow.handle_reset(why.clone()));

        if !matches!(ending, SessionEnd::Closed) {
            // Streams that have just finished still have their last packets here.
            let last = async {
                let queued = std::iter::from_fn(|| queue.try_recv().ok()).map(|next| next.packet);
                for (mut packet, number) in queued.chain([self.encode(Body::Close)]).zip(number..) {
                    wire::renumber(&mut packet, number);
                    lane.submit(packet).await.ok();
                }
            };
            tokio::time::timeout(CLOSE_TIMEOUT, last).await.ok();
        }
        ending
    }
}
