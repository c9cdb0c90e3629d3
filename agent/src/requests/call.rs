//! One call at its caller, as the application and the inbox for its replies both see it.

use std::{
    collections::VecDeque,
    fmt,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use antidote::Mutex;
use mirrornet_common::{
    Address, Arrival, CallHeader, Content, IdempotencyKey, MessageId, Payload, Position, Timestamp,
    call::REPEATED,
};
use mirrornet_sender::{Observer, SendError};
use tokio::sync::Notify;
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};

use super::error::RequestError;
use crate::{
    calls::{
        Answer, MAX_SILENCE, MIN_TIMEOUT, Part, control_address,
        lanes::{CallLane, CallLanes, Traffic},
    },
    inbox::GuardedInbox,
};

/// How long a request outlives its caller's timeout, so that the caller reports that timeout and
/// not an expiry.
const REQUEST_MARGIN: Duration = Duration::from_millis(50);
/// A stream's caller reports its progress at least this many times in each timeout.
const REPORTS_PER_TIMEOUT: u32 = 3;

pub(super) struct Call {
    pub settings: CallSettings,
    pub lanes: Arc<CallLanes>,
    pub state: Mutex<CallerState>,
    /// Notified when the application may have something to take.
    pub arrived: Notify,
    /// Notified when a call that has a key has news for the task that follows it.
    pub changed: Notify,
}

/// What is fixed when a call begins.
pub(super) struct CallSettings {
    pub to: Address,
    pub key: Option<IdempotencyKey>,
    pub is_streamed: bool,
    pub timeout: Duration,
    pub began: Instant,
}

pub(super) struct CallerState {
    pub inbox: Arc<GuardedInbox>,
    pub answer: Answer,
    /// The request's id, once it has been queued.
    pub request: Option<MessageId>,
    pub is_acknowledged: bool,
    /// It ends the call once all that has come in order is read.
    pub failure: Option<RequestError>,
    pub ending: Option<CallEnd>,
    /// What only a call with a key needs.
    pub keyed: KeyedState,
    request_lane: CallLane,
    control_lane: Option<CallLane>,
    reported_at: Instant,
}

#[derive(Default)]
pub(super) struct KeyedState {
    /// Nothing is read until it is known how far an earlier caller had got.
    pub is_resuming: bool,
    /// Whether the receiver has said that the key's call ended before this request came.
    pub is_repeated: bool,
    /// The replies that the application has been given, and that are not acknowledged yet.
    pub given: VecDeque<Arrival>,
    /// How many chunks the application has dealt with, and how many of those the relays know of.
    pub finished: u64,
    pub recorded: u64,
}

/// How the application's part in a call has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CallEnd {
    /// It has taken the end.
    Finished,
    /// It wants no more, so the handler is to be stopped.
    GivenUp,
    /// It could not go on. If the call has a key, the handler goes on, and a repeat can join it.
    Left,
}

impl Call {
    pub(super) fn new(
        settings: CallSettings,
        lanes: Arc<CallLanes>,
        inbox: Arc<GuardedInbox>,
    ) -> Self {
        let ttl = settings.timeout.saturating_add(REQUEST_MARGIN);
        let is_resuming = settings.key.is_some() && settings.is_streamed;
        let state = CallerState {
            inbox,
            answer: Answer::default(),
            request: None,
            is_acknowledged: false,
            failure: None,
            ending: None,
            keyed: KeyedState { is_resuming, ..KeyedState::default() },
            request_lane: CallLane::new(settings.to.clone(), Traffic::Requests, ttl),
            control_lane: None,
            reported_at: settings.began,
        };
        Self {
            settings,
            lanes,
            state: Mutex::new(state),
            arrived: Notify::new(),
            changed: Notify::new(),
        }
    }

    /// The call's request.
    pub(super) fn request(&self, payload: Payload) -> Content {
        let CallSettings { is_streamed, timeout, began, .. } = self.settings;
        let left = timeout.saturating_sub(began.elapsed()).saturating_add(REQUEST_MARGIN);
        let deadline = Timestamp::from(SystemTime::now()) + left;
        let call = Some(CallHeader::Request { deadline, timeout, is_streamed });
        let reply_to = Some(self.state.lock().inbox.inbox.address().clone());
        Content { reply_to, call, ..payload.into() }
    }

    /// Queues the request. `None` means that the sender has no room for it yet.
    pub(super) fn post(
        self: &Arc<Self>,
        request: &Content,
    ) -> Result<Option<MessageId>, SendError> {
        let state = &mut *self.state.lock();
        state.request = self.lanes.post(&mut state.request_lane, request, Some(self.clone()))?;
        Ok(state.request.clone())
    }

    /// The next part for the application, which has thereby dealt with those before it.
    pub(super) fn poll_part(&self) -> Result<Option<Part>, RequestError> {
        let state = &mut *self.state.lock();
        let mut part = None;
        if self.settings.key.is_none() {
            part = state.answer.poll_part();
            if let Some(reached) = state.answer.poll_progress() {
                self.report(state, reached);
            }
        } else if !state.keyed.is_resuming {
            state.keyed.finished = state.answer.position().map_or(0, |at| at.index);
            part = state.answer.poll_part();
            if let Some(Part::Chunk(reply) | Part::End(reply)) = &part {
                state.keyed.given.push_back(reply.clone());
            }
            self.changed.notify_one();
        }
        match (part, &state.failure) {
            (None, Some(failure)) => Err(failure.clone()),
            (part, _) => Ok(part),
        }
    }

    pub(super) fn fail(&self, failure: RequestError) {
        self.state.lock().failure.get_or_insert(failure);
        self.arrived.notify_one();
    }

    /// Tells the handler how far its stream has been read, which gives it room to send more.
    pub(super) fn report(&self, state: &mut CallerState, reached: Position) {
        state.reported_at = Instant::now();
        self.tell(state, CallHeader::Progress(reached), None);
    }

    /// Whether a stream's handler needs to hear that its caller is still there.
    pub(super) fn is_report_due(&self, state: &CallerState) -> bool {
        let interval = self.settings.timeout.clamp(MIN_TIMEOUT, MAX_SILENCE) / REPORTS_PER_TIMEOUT;
        !state.answer.has_end() && state.reported_at.elapsed() >= interval
    }

    /// Calls the request back if it is still queued, and says whether it may have left.
    pub(super) fn withdraw(&self, state: &CallerState) -> bool {
        state.request.as_ref().is_some_and(|id| self.lanes.roles.sender.withdraw(id))
    }

    /// Tells the handler to stop. `sending` counts the message until it is stored.
    pub(super) fn cancel(&self, state: &mut CallerState, sending: &TaskTracker) {
        self.tell(state, CallHeader::Cancel, Some(Arc::new(Sending { _token: sending.token() })));
    }

    /// If this is lost, so is a majority, and the handler stops at the call's timeout.
    fn tell(&self, state: &mut CallerState, what: CallHeader, observer: Option<Arc<dyn Observer>>) {
        let CallSettings { to, key, timeout, .. } = &self.settings;
        let message = Content {
            payload: key.iter().cloned().fold(().into(), Payload::with_idempotency_key),
            // With this the sender adds a fresh permit, since a stream may outlast its request's.
            reply_to: Some(state.inbox.inbox.address().clone()),
            in_reply_to: state.request.clone(),
            ..Content::of_call(what)
        };
        let ttl = MIN_TIMEOUT.max(*timeout);
        let new_lane = || CallLane::new(control_address(to), Traffic::Control, ttl);
        self.lanes.post(state.control_lane.get_or_insert_with(new_lane), &message, observer).ok();
    }
}

/// It observes its own request.
impl Observer for Call {
    fn handle_outcome(self: Arc<Self>, result: Result<(), &SendError>) {
        let state = &mut *self.state.lock();
        // A stream outlives its request. And after a pause that outlasted the timeout, a reply may
        // still be waiting.
        let may_expire = state.answer.position().is_some()
            || self.settings.began.elapsed() >= self.settings.timeout;
        match result {
            Ok(()) => state.is_acknowledged = true,
            Err(SendError::Expired) if may_expire => {}
            Err(SendError::Rejected(why)) if why == REPEATED && self.settings.key.is_some() => {
                state.keyed.is_repeated = true;
                self.changed.notify_one();
            }
            Err(error) => {
                state.failure.get_or_insert(error.clone().into());
                self.arrived.notify_one();
            }
        }
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Call").field(&self.settings.to).finish()
    }
}

#[derive(Debug)]
struct Sending {
    _token: TaskTrackerToken,
}

impl Observer for Sending {
    fn handle_outcome(self: Arc<Self>, _: Result<(), &SendError>) {}
}
