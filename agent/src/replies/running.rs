//! One call at the agent that answers it: what it has sent, and whether its caller still listens.

use std::{
    fmt,
    sync::{Arc, OnceLock},
    time::{Duration, Instant, SystemTime},
};

use antidote::Mutex;
use mirrornet_common::{
    Address, Arrival, CallHeader, Content, Payload, Position, Timestamp, protection::Permit,
};
use mirrornet_sender::{LaneExt, Observer, SendError, Sent};
use tokio::sync::Notify;

use super::joined::Joined;
use crate::calls::{
    GIVEN_UP, MAX_SILENCE, MIN_TIMEOUT, Window,
    lanes::{CallLane, CallLanes, Traffic},
};

/// What a caller is told if its stream's handler ends with no result or error of its own.
pub(crate) const STOPPED: &str = "its handler was stopped in mid-stream";

pub(crate) struct RunningCall {
    request: Arrival,
    reply_to: Address,
    /// How long each of its replies lives, which is for as long as its caller would wait.
    ttl: Duration,
    lanes: Arc<CallLanes>,
    state: Mutex<HandlerState>,
    cancellation: OnceLock<Cancellation>,
    /// Notified when there is credit, every chunk is stored, or the call is cancelled.
    changed: Notify,
}

struct HandlerState {
    lane: CallLane,
    window: Window,
    joined: Option<Joined>,
    permit: Option<Box<Permit>>,
    /// When the stream began, or its caller last reported progress.
    heard_at: Option<Instant>,
    has_ended: bool,
    /// How many of its chunks have no outcome, and who waits for those.
    pending_chunks: usize,
    end_observer: Option<Arc<dyn Observer>>,
}

/// Why the rest of a call's answer is not wanted.
#[derive(Debug)]
pub(super) enum Cancellation {
    GivenUp,
    TimedOut,
    /// Its inbox has closed, so its caller can no longer be heard.
    Closed,
    /// A chunk could not be sent, for this reason.
    Unsent(String),
}

impl RunningCall {
    /// `None` unless the message is a request.
    pub(super) fn new(request: &Arrival, lanes: &Arc<CallLanes>) -> Option<Self> {
        let reply_to = request.reply_to()?.clone();
        let timeout = match request.call() {
            Some(CallHeader::Request { timeout, .. }) => timeout,
            _ => request.expires_at().since(request.sent_at()),
        };
        let least = request.key().map_or(MIN_TIMEOUT, |_| lanes.roles.network().limits.ttl);
        let ttl = timeout.max(least);
        let state = HandlerState {
            lane: CallLane::new(reply_to.clone(), Traffic::Replies, ttl),
            window: Window::new(rand::random()),
            joined: None,
            permit: request.permit().cloned().map(Box::new),
            heard_at: None,
            has_ended: false,
            pending_chunks: 0,
            end_observer: None,
        };
        Some(Self {
            request: request.clone(),
            reply_to,
            ttl,
            lanes: lanes.clone(),
            state: Mutex::new(state),
            cancellation: OnceLock::new(),
            changed: Notify::new(),
        })
    }

    /// Whether its caller takes chunks as they come.
    pub(crate) fn is_streamed(&self) -> bool {
        matches!(self.request.call(), Some(CallHeader::Request { is_streamed: true, .. }))
    }

    /// Whether it has sent chunks and no end. It can then never start again.
    pub(crate) fn is_in_mid_stream(&self) -> bool {
        let state = self.state.lock();
        state.heard_at.is_some() && !state.has_ended
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.cancellation.get().is_some()
    }

    pub(crate) async fn cancelled(&self) {
        loop {
            let changed = self.changed.notified();
            if self.is_cancelled() {
                return;
            }
            changed.await;
        }
    }

    /// Why it was cancelled, as its caller is told.
    pub(crate) fn cancellation(&self) -> Option<&str> {
        self.cancellation.get().map(|cancellation| match cancellation {
            Cancellation::GivenUp => GIVEN_UP,
            Cancellation::TimedOut => "its caller was not heard from within its timeout",
            Cancellation::Closed => STOPPED,
            Cancellation::Unsent(why) => why,
        })
    }

    /// Why one of its chunks was not sent, if that has happened.
    pub(crate) fn unsent(&self) -> Option<&str> {
        self.cancellation()
            .filter(|_| matches!(self.cancellation.get(), Some(Cancellation::Unsent(_))))
    }

    /// Forgets what an attempt that was stopped had gathered.
    pub(crate) fn restart(&self) {
        self.state.lock().joined = None;
    }

    /// Sends a chunk once the window and the sender have room. Dropping the future sends nothing.
    pub(crate) async fn send_chunk(self: &Arc<Self>, chunk: Payload) -> Result<(), SendError> {
        tokio::task::coop::consume_budget().await;
        let mut chunk = self.addressed(chunk.into());
        if self.try_send_chunk(&mut chunk)? {
            return Ok(());
        }
        loop {
            let changed = self.changed.notified();
            let room = self.lanes.roles.sender.room();
            if self.try_send_chunk(&mut chunk)? {
                return Ok(());
            }
            // The sender has room after every round, which is of no use without credit.
            if self.state.lock().window.has_room() {
                tokio::select! {
                    () = changed => {}
                    () = room => {}
                }
            } else {
                changed.await;
            }
        }
    }

    /// Makes a handler's result or error into the call's end, unless it has had one.
    pub(crate) fn end(&self, reply: Content) -> Option<Content> {
        let state = &mut *self.state.lock();
        (!std::mem::replace(&mut state.has_ended, true)).then(|| self.last(state, reply))
    }

    /// Queues what [`end`](Self::end) gave. False means that the sender has no room for it yet.
    pub(crate) fn post(
        &self,
        end: &Content,
        observer: Arc<dyn Observer>,
    ) -> Result<bool, SendError> {
        let posted = self.lanes.post(&mut self.state.lock().lane, end, Some(observer))?;
        Ok(posted.is_some())
    }

    /// Its end is stored. If that has overtaken a chunk, this returns true, and `observer` is told
    /// again once every chunk is stored, or one has failed.
    pub(crate) fn awaits_chunks(&self, observer: Arc<dyn Observer>) -> bool {
        let state = &mut *self.state.lock();
        let must_wait = state.pending_chunks > 0 && self.unsent().is_none();
        state.end_observer = must_wait.then_some(observer);
        must_wait
    }

    /// Sends a reply that the application gave by itself, on the `lanes` of the agent that it gave
    /// it to. It goes on even if the future is dropped.
    pub(crate) async fn reply(&self, lanes: &CallLanes, reply: Content) -> Result<Sent, SendError> {
        let reply = self.last(&mut self.state.lock(), reply);
        let mut way = CallLane::new(self.reply_to.clone(), Traffic::AwaitedReplies, self.ttl);
        let sent = lanes.lane_for(&mut way, &reply)?.send_content(reply).await?;
        // A stream has ended only if the chunks before this are stored too.
        loop {
            let changed = self.changed.notified();
            if self.unsent().is_some() {
                return Err(SendError::CallEnded);
            }
            if self.end_if_stored() {
                return Ok(sent);
            }
            changed.await;
        }
    }

    pub(super) fn request(&self) -> &Arrival {
        &self.request
    }

    pub(super) fn cancel(&self, why: Cancellation) {
        self.cancellation.set(why).ok();
        self.changed.notify_waiters();
    }

    pub(super) fn handle_progress(&self, reached: Position, permit: Option<&Permit>) {
        let state = &mut *self.state.lock();
        state.window.handle_progress(reached);
        state.heard_at = state.heard_at.map(|_| Instant::now());
        state.permit = permit.cloned().map(Box::new).or(state.permit.take());
        self.changed.notify_waiters();
    }

    /// Cancels the call if its caller must have stopped waiting. One that has an idempotency key
    /// outlasts its deadline, since its caller may come back for it.
    pub(super) fn check_caller(&self, has_passed: impl FnOnce(SystemTime) -> bool) {
        let heard_at = self.state.lock().heard_at;
        let has_key = self.request.key().is_some();
        let is_gone = match (heard_at, self.request.call()) {
            (Some(at), _) if has_key => at.elapsed() > MAX_SILENCE,
            (Some(at), Some(CallHeader::Request { timeout, .. })) => {
                at.elapsed() > timeout.clamp(MIN_TIMEOUT, MAX_SILENCE)
            }
            _ if has_key => false,
            // This may be later than the request's expiry, which `max_ttl` bounds.
            (_, Some(CallHeader::Request { deadline, .. })) => {
                has_passed(deadline.min(Timestamp::LATEST).into())
            }
            _ => has_passed(self.request.expires_at().into()),
        };
        if is_gone {
            self.cancel(Cancellation::TimedOut);
        }
    }

    fn end_if_stored(&self) -> bool {
        let state = &mut *self.state.lock();
        state.has_ended |= state.heard_at.is_some() && state.pending_chunks == 0;
        state.pending_chunks == 0
    }

    /// Says whether the chunk has been taken.
    fn try_send_chunk(self: &Arc<Self>, chunk: &mut Content) -> Result<bool, SendError> {
        let state = &mut *self.state.lock();
        if state.has_ended || self.is_cancelled() {
            return Err(SendError::CallEnded);
        }
        if !self.is_streamed() {
            let joined = state.joined.get_or_insert_with(|| Joined::new(chunk.payload.format()));
            return joined.push(&chunk.payload, self.max_message()).map(|()| true);
        }
        if !state.window.has_room() {
            return Ok(false);
        }
        chunk.call = Some(CallHeader::Chunk(state.window.position()));
        chunk.permit = state.permit.clone();
        let is_queued = self.lanes.post(&mut state.lane, chunk, Some(self.clone()))?.is_some();
        if is_queued {
            state.window.handle_sent(&chunk.payload);
            state.pending_chunks += 1;
            state.heard_at.get_or_insert_with(Instant::now);
        }
        Ok(is_queued)
    }

    fn last(&self, state: &mut HandlerState, mut reply: Content) -> Content {
        if let Some(joined) = state.joined.take().filter(|_| !reply.error) {
            reply = match joined.finish(reply.payload, self.max_message()) {
                Ok(whole) => whole.into(),
                Err(error) => Content { error: true, ..Payload::from(error.to_string()).into() },
            };
        }
        let mut at = state.window.position();
        if self.unsent().is_some() {
            // As if from another run, so that the caller does not wait for the missing chunk.
            at = Position { run: !at.run, index: 0 };
        }
        let call = Some(CallHeader::End(at));
        Content { call, permit: state.permit.clone(), ..self.addressed(reply) }
    }

    /// A reply inherits its request's sources and context.
    fn addressed(&self, reply: Content) -> Content {
        let asked = self.request.payload();
        let payload = reply.payload.derived_from(asked);
        let payload = asked.context().into_iter().fold(payload, Payload::with_context);
        Content { payload, in_reply_to: Some(self.request.id()), ..reply }
    }

    fn max_message(&self) -> u64 {
        self.lanes.roles.network().limits.max_message
    }
}

/// It observes its own chunks.
impl Observer for RunningCall {
    fn handle_outcome(self: Arc<Self>, result: Result<(), &SendError>) {
        if let Err(error) = result {
            let error = error.to_string().replace("\n  ", "; ");
            self.cancel(Cancellation::Unsent(format!(
                "a chunk of its reply was not sent: {error}"
            )));
        }
        let mut state = self.state.lock();
        state.pending_chunks -= 1;
        let is_due = state.pending_chunks == 0 || result.is_err();
        let observer = state.end_observer.take_if(|_| is_due);
        drop(state);
        if is_due {
            self.changed.notify_waiters();
        }
        if let Some(observer) = observer {
            observer.handle_outcome(Ok(()));
        }
    }
}

impl fmt::Debug for RunningCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RunningCall").field(&self.request.id()).finish()
    }
}
