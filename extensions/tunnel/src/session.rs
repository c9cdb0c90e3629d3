//! A session: a lane each way between a listener and a server, which their streams share.
//!
//! Its id is a nonce that the server chose and keeps only in memory, and its packets are numbered.
//! So a packet counts once, in one place, and for no process that starts later.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use mirrornet_agent::{Agent, Inbox};
use mirrornet_agent::{InboxError, InboxOptions};
use mirrornet_common::{Address, Malformed, Name};
use mirrornet_sender::{Lane, SendError};
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;

use crate::{
    stream::{Flow, Stream},
    terms::{Allowance, MAX_STREAMS, QUEUE, Terms},
    wire::{self, Body, Cause, Features, Nonce, Packet, StreamId},
};

/// What a packet of a session that this end does not have is rejected with.
pub(crate) const NO_SESSION: &str = "no such session";

/// How long a session that has ended waits for room in its lane.
const LAST_PACKETS: Duration = Duration::from_secs(1);
/// A timer that is this late shows that the process was paused.
const PAUSE: Duration = Duration::from_secs(1);

/// Opens an inbox for this process's sessions. Its random name keeps it apart from the agent's
/// other tunnels on any machine, and it is never used again, so it needs nothing on disk.
pub(crate) async fn private_inbox(agent: &Agent) -> Result<(Name, Inbox), InboxError> {
    let name: Name = format!("tunnel.{:032x}", Nonce::fresh().0).parse().expect("it is a name");
    let inbox = agent.inbox_with(InboxOptions::default().name(name.clone()).in_memory()).await?;
    Ok((name, inbox))
}

pub(crate) struct Session {
    id: Nonce,
    /// The address that the peer is known by in the log.
    peer: Address,
    pub allowance: Arc<Allowance>,
    flight: Arc<Semaphore>,
    outgoing: mpsc::Sender<Outgoing>,
    state: Mutex<State>,
    ending: OnceLock<Ending>,
    ended: CancellationToken,
}

struct State {
    streams: HashMap<StreamId, Arc<Flow>>,
    last_stream: StreamId,
    next_number: u64,
    heard_at: Instant,
    /// The peer's, if it is a server.
    features: Features,
}

/// Why a session ended.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Ending {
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

impl From<SendError> for Ending {
    fn from(error: SendError) -> Self {
        match error {
            SendError::Rejected(reason) if reason == NO_SESSION => Self::Forgotten,
            error => Self::Send(error),
        }
    }
}

/// A packet without its number, and the room that it takes until it is acknowledged.
pub(crate) struct Outgoing(pub Vec<u8>, pub Option<Flight>);

/// Room at the relays, in the session's share and in the peer's.
pub(crate) struct Flight([OwnedSemaphorePermit; 2]);

impl Flight {
    pub fn give_back(&mut self, bytes: usize) {
        self.0.iter_mut().for_each(|permit| drop(permit.split(bytes)));
    }
}

impl Session {
    /// A session that sends on `lane`, and the future that runs it until it ends.
    pub fn start(
        id: Nonce,
        peer: Address,
        lane: Lane,
        allowance: Arc<Allowance>,
        terms: Terms,
    ) -> (Arc<Self>, impl Future<Output = Ending>) {
        let (outgoing, queue) = mpsc::channel(QUEUE);
        let state = State {
            streams: HashMap::new(),
            last_stream: 0,
            next_number: 0,
            heard_at: Instant::now(),
            features: Features::NONE,
        };
        let session = Arc::new(Self {
            id,
            peer,
            flight: Arc::new(Semaphore::new(allowance.session_flight)),
            allowance,
            outgoing,
            state: Mutex::new(state),
            ending: OnceLock::new(),
            ended: CancellationToken::new(),
        });
        (session.clone(), session.run(lane, queue, terms))
    }

    /// Opens a stream, unless the session has ended. Data can follow at once.
    pub fn open(self: &Arc<Self>) -> Option<Stream> {
        let mut state = self.state.lock();
        if self.has_ended() {
            return None;
        }
        let id = state.last_stream.checked_add(1)?;
        self.post(Body::Open(id));
        Some(self.add_stream(&mut state, id))
    }

    /// Takes the peer's next packet, and returns the stream that it opens, if any.
    pub fn handle(self: &Arc<Self>, packet: Packet) -> Option<Stream> {
        self.try_handle(packet).map_err(|ending| self.end(ending)).ok()?
    }

    /// Resets every stream. The first reason given is the one that is kept.
    pub fn end(&self, ending: Ending) {
        self.ending.set(ending).ok();
        self.ended.cancel();
    }

    pub fn has_ended(&self) -> bool {
        self.ending.get().is_some()
    }

    pub fn encode(&self, body: Body) -> Vec<u8> {
        Packet { session: self.id, number: 0, body }.encode()
    }

    /// Queues a packet that carries no data, and so never waits for room.
    pub fn post(&self, body: Body) {
        self.queue(Outgoing(self.encode(body), None));
    }

    pub fn queue(&self, packet: Outgoing) {
        if self.outgoing.try_send(packet).is_err() {
            self.end(Ending::Backlog);
        }
    }

    /// Waits until the relays have room for a packet that costs them this much.
    pub async fn flight(&self, cost: usize) -> Flight {
        let take = async |from: &Arc<Semaphore>| {
            let permit = from.clone().acquire_many_owned(cost as u32);
            permit.await.expect("it is never closed")
        };
        Flight([take(&self.flight).await, take(&self.allowance.flight).await])
    }

    /// Waits until nothing has come from the peer for this long. A process that was paused was not
    /// listening, so then the time starts again.
    pub async fn quiet_for(&self, span: Duration) {
        let due = || self.state.lock().heard_at + span;
        while Instant::now() < due() {
            let wake_at = due().min(Instant::now() + PAUSE);
            sleep_until(wake_at).await;
            if wake_at.elapsed() > PAUSE {
                self.state.lock().heard_at = Instant::now();
            }
        }
    }

    pub fn forget(&self, stream: StreamId) {
        self.state.lock().streams.remove(&stream);
    }

    fn try_handle(self: &Arc<Self>, packet: Packet) -> Result<Option<Stream>, Ending> {
        let mut state = self.state.lock();
        if self.has_ended() {
            return Ok(None);
        }
        if packet.number != state.next_number {
            return Err(Ending::OutOfOrder);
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
            Body::Close => return Err(Ending::Closed),
            Body::Open(id) if id <= state.last_stream => Err(Malformed("it reused a stream"))?,
            Body::Open(id) => return Ok(Some(self.add_stream(&mut state, id))),
            Body::Connected(id) => flow(id).map_or((), |flow| flow.handle_connected()),
            Body::Data(id, data) => flow(id).map_or(Ok(()), |flow| flow.handle_data(data))?,
            Body::Credit(id, bytes) => flow(id).map_or((), |flow| flow.handle_credit(bytes)),
            Body::Finish(id) => flow(id).map_or((), |flow| flow.handle_finish()),
            Body::Reset(id, cause) => {
                if let Some(flow) = flow(id) {
                    flow.handle_reset(&self.explain(cause));
                }
            }
        }
        Ok(None)
    }

    fn add_stream(self: &Arc<Self>, state: &mut State, id: StreamId) -> Stream {
        let flow = Arc::new(Flow::new());
        if !state.features.has(Features::CONNECTED) {
            flow.handle_connected();
        }
        state.last_stream = id;
        state.streams.insert(id, flow.clone());
        Stream::new(self.clone(), id, flow)
    }

    /// Logs why the peer reset a stream, and returns that.
    fn explain(&self, cause: Cause) -> String {
        let peer = &self.peer;
        let why = match cause {
            Cause::NO_UPSTREAM => format!("{peer} cannot connect to its upstream"),
            Cause::TOO_MANY => {
                format!("{peer} refused a connection: this agent has {MAX_STREAMS} open")
            }
            _ => format!("{peer} reset a connection"),
        };
        match cause {
            Cause::NO_UPSTREAM | Cause::TOO_MANY => tracing::warn!("{why}"),
            _ => tracing::debug!("{why}"),
        }
        why
    }

    async fn run(
        self: Arc<Self>,
        lane: Lane,
        mut queue: mpsc::Receiver<Outgoing>,
        terms: Terms,
    ) -> Ending {
        let (sent, mut unacknowledged) = mpsc::channel(QUEUE);
        let mut number = 0;
        let send = async {
            while let Some(Outgoing(mut packet, flight)) = queue.recv().await {
                wire::renumber(&mut packet, number);
                let pending = lane.submit(packet);
                // If this is dropped while it waits, the number is spent and the peer sees a gap.
                number += 1;
                sent.send((pending.await?, flight)).await.ok();
            }
            Ok(())
        };
        let settle = async {
            while let Some((pending, _flight)) = unacknowledged.recv().await {
                pending.await?;
            }
            Ok(())
        };
        let ping = async {
            loop {
                sleep(terms.ping).await;
                self.post(Body::Ping);
            }
        };
        let stopped: Result<(), Ending> = tokio::select! {
            stopped = send => stopped,
            stopped = settle => stopped,
            never = ping => never,
            () = self.quiet_for(terms.timeout) => Err(Ending::Silent(terms.timeout)),
            () = self.ended.cancelled() => Ok(()),
        };
        self.end(stopped.err().unwrap_or(Ending::Stopped));
        let ending = self.ending.get().expect("it has ended").clone();
        let why = format!("lost the session with {}: {ending}", self.peer);
        self.state.lock().streams.values().for_each(|flow| flow.handle_reset(&why));

        if !matches!(ending, Ending::Closed) {
            // Streams that have just finished still have their last packets here.
            let last = async {
                let queued = std::iter::from_fn(|| queue.try_recv().ok()).map(|next| next.0);
                for (mut packet, number) in queued.chain([self.encode(Body::Close)]).zip(number..) {
                    wire::renumber(&mut packet, number);
                    lane.submit(packet).await.ok();
                }
            };
            tokio::time::timeout(LAST_PACKETS, last).await.ok();
        }
        ending
    }
}
