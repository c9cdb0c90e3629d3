//! Runs an inbox's [`Attempts`] on the real clock, disk and links.

use std::{
    fmt, io, iter, mem,
    sync::Arc,
    time::{Duration, SystemTime},
};

use antidote::Mutex;
use mirrornet_common::{Content, Printable};
use mirrornet_receiver::InboxError;
use mirrornet_sender::{Observer, SendError};
use mirrornet_transport::now;
use tokio::{runtime::Handle, time::timeout};
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

use super::{
    dead_letters, drain::Drain, guarded::GuardedInbox, journal::Journal, source::MessageSource,
};
use crate::{
    attempts::{self, Action, Attempts, End, Handling},
    calls::lanes::CallLanes,
    message::{Message, MessageExt},
    pool::membership::{Membership, PendingVerdict},
    replies::{self, Control, STOPPED},
};

/// How long the replies and dead letters that are on their way get when the inbox closes.
const LAST_SENDS_TIMEOUT: Duration = Duration::from_secs(5);
/// How often a message is looked at again while the relays have not said whether it has expired,
/// or whether its caller has given it up.
const DOUBT_POLL: Duration = Duration::from_millis(10);
/// How long after a message expires the relays can be expected to agree that it has.
const PAST_EXPIRY: Duration = Duration::from_millis(250);

pub(super) struct Consumer {
    pub guarded: Arc<GuardedInbox>,
    source: MessageSource,
    control: Arc<Control>,
    state: Mutex<ConsumerState>,
    runtime: Handle,
    /// The replies and dead letters that are on their way.
    sends: TaskTracker,
    /// It is cancelled once no more messages are given out.
    pub closing: CancellationToken,
    pub drain: Drain,
    /// It is cancelled once the sends are given up too.
    closed: CancellationToken,
}

struct ConsumerState {
    attempts: Attempts,
    /// Only a leader that has the state directory has one, until it closes or cannot write to it.
    journal: Option<Journal>,
    /// The term that the journal was opened for.
    term: u64,
}

impl Consumer {
    /// Starts a consumer that gives each message `limit` attempts.
    pub(super) fn new(
        guarded: Arc<GuardedInbox>,
        lanes: Arc<CallLanes>,
        limit: u32,
        drain: Duration,
    ) -> Result<Arc<Self>, InboxError> {
        let membership = &guarded.membership;
        if let Some(dir) = guarded.inbox.lock_id().and(guarded.inbox.dir()) {
            Journal::open(dir).map_err(|error| InboxError::State(error.to_string()))?;
        }
        let attempts = Attempts::new(limit, membership.is_shared);
        let closed = CancellationToken::new();
        membership.start(&lanes);
        Ok(Arc::new(Self {
            control: Control::new(membership.clone(), lanes, closed.clone()),
            source: MessageSource::new(guarded.clone()),
            guarded,
            state: Mutex::new(ConsumerState { attempts, journal: None, term: 0 }),
            runtime: Handle::current(),
            sends: TaskTracker::new(),
            closing: CancellationToken::new(),
            drain: Drain::new(drain),
            closed,
        }))
    }

    pub(super) fn inbox(&self) -> &mirrornet_receiver::Inbox {
        &self.guarded.inbox
    }

    pub(super) fn membership(&self) -> &Arc<Membership> {
        &self.guarded.membership
    }

    /// See [`InboxExt::is_caught_up`](super::InboxExt::is_caught_up).
    pub(super) fn is_caught_up(&self) -> bool {
        self.membership().term() > 0
            && self.membership().may_start()
            && self.inbox().drive(|receiver, _| receiver.poll_caught_up())
            && self.source.is_empty()
            && !self.state.lock().attempts.has_waiting()
    }

    /// Waits for the next message. Cancelling the wait loses none. A worker asks its pool for as many
    /// as it has `room` for.
    pub(super) async fn next(
        self: &Arc<Self>,
        handling: Handling,
        room: impl Fn() -> usize,
    ) -> Result<Message, InboxError> {
        tokio::task::coop::consume_budget().await;
        loop {
            let changed = self.inbox().changed();
            if let Some(message) = self.try_next(handling, room())? {
                return Ok(message);
            }
            let pause_end = self.state.lock().attempts.poll_timeout(handling);
            match pause_end.map(|end| end.saturating_sub(now().tick)) {
                Some(pause) => timeout(pause, changed).await.unwrap_or_default(),
                None => changed.await,
            }
        }
    }

    pub(super) fn try_next(
        self: &Arc<Self>,
        handling: Handling,
        room: usize,
    ) -> Result<Option<Message>, InboxError> {
        let state = &mut *self.state.lock();
        self.follow_term(state);
        self.ask_for(state, room, handling);
        self.start_next(state, handling)
    }

    /// Adds what `try_next` would give to `started`, up to `limit`. They share the journal's writes.
    pub(super) fn try_next_many(
        self: &Arc<Self>,
        handling: Handling,
        limit: usize,
        started: &mut Vec<Message>,
    ) -> Result<(), InboxError> {
        let state = &mut *self.state.lock();
        self.follow_term(state);
        self.ask_for(state, limit, handling);
        state.journal.iter_mut().for_each(Journal::begin_batch);
        let mut ready = iter::from_fn(|| self.start_next(state, handling).transpose()).take(limit);
        let result = ready.try_for_each(|message| message.map(|message| started.push(message)));
        state.write(Journal::end_batch);
        result
    }

    /// A worker that has a message waiting asks for no more, since they would wait behind that one.
    fn ask_for(&self, state: &ConsumerState, room: usize, handling: Handling) {
        if self.membership().is_shared
            && !state.attempts.has_waiting()
            && !self.closing.is_cancelled()
        {
            let room = room.saturating_sub(self.source.pending());
            self.membership().want(room, handling == Handling::Ordered);
        }
    }

    /// The journal goes with the state directory, which another consumer may have had meanwhile.
    fn follow_term(&self, state: &mut ConsumerState) {
        let term = self.membership().term();
        if mem::replace(&mut state.term, term) == term || self.closing.is_cancelled() {
            return;
        }
        let dir = self.inbox().lock_id().and(self.inbox().dir());
        if let Some(journal) = state.journal.take().filter(|_| dir.is_some()) {
            journal.close(self.inbox().confirmed_time());
        }
        match dir.filter(|_| term > 0).map(Journal::open) {
            Some(Ok((journal, saved))) => {
                state.journal = Some(journal);
                state.attempts.restore(saved);
            }
            Some(Err(error)) => tracing::warn!("attempts are counted in memory only: {error}"),
            None => {}
        }
    }

    fn start_next(
        self: &Arc<Self>,
        state: &mut ConsumerState,
        handling: Handling,
    ) -> Result<Option<Message>, InboxError> {
        if self.closing.is_cancelled() {
            self.inbox().ensure_open()?;
            return Err(InboxError::Closed);
        }
        loop {
            let waited = state.attempts.poll_waiting(now().tick, handling);
            let message = if let Some(mut waited) = waited {
                if self.guarded.is_in_doubt(&waited) {
                    state.attempts.postpone(now().tick + DOUBT_POLL, waited);
                    None
                } else if self.guarded.readmit(&self.guarded.network(), &mut waited)? {
                    Some(waited)
                } else {
                    state.attempts.handle_settled(&waited);
                    None
                }
            } else if let Some(mut arrived) = self.source.try_next()? {
                // The term may have begun since the last look, and its first message may have a record.
                self.follow_term(state);
                if let Some((count, losses)) = arrived.earlier.take().map(|earlier| *earlier) {
                    state.attempts.add_earlier(arrived.arrival().copy_id(), count, losses);
                }
                arrived.taken = Some(self.membership().taken.clone());
                arrived.call = self.control.begin(arrived.arrival());
                if arrived.call.is_some() {
                    self.guarded.roles.sender.note_taken(arrived.arrival());
                }
                state.attempts.handle_arrival(arrived, handling)
            } else {
                return Ok(None);
            };
            let message = message.and_then(|message| self.unless_given_up(state, message));
            let started = message.and_then(|message| state.attempts.start(message, handling));
            self.carry_out(state);
            if let Some(message) = &started {
                self.membership().taken.remove(message.arrival());
                return Ok(started);
            }
        }
    }

    /// Acknowledges a message, or rejects it if there is a reason.
    pub(super) fn settle(
        self: &Arc<Self>,
        message: &Message,
        reason: Option<&str>,
    ) -> PendingVerdict {
        let state = &mut *self.state.lock();
        let commit = self.guarded.settle(message, reason);
        if commit.was_taken() {
            if state.attempts.handle_settled(message) && state.attempts.has_waiting() {
                self.inbox().wake();
            }
            self.carry_out(state);
        }
        commit
    }

    /// The application wants a message again, or gives it up.
    pub(super) fn retry(self: &Arc<Self>, message: &Message, end: End) {
        self.drive(|attempts| {
            if self.guarded.is_unsettled(message) {
                attempts.handle_retry(now().tick, message, cap_pause_at_expiry(message, end));
            }
        });
    }

    /// An attempt that `next` began is over.
    pub(super) fn end(self: &Arc<Self>, message: &Message, end: End) {
        // Its handler may have ended only because it was cancelled, which says nothing of the work.
        let end = if message.is_taken() { End::Stopped } else { end };
        let end = self.end_call(message, &end).unwrap_or_else(|| cap_pause_at_expiry(message, end));
        self.drive(|attempts| attempts.handle_end(now().tick, &message.arrival().copy_id(), end));
    }

    /// See [`Attempts::is_running`].
    pub(super) fn is_running(&self, message: &Message) -> bool {
        self.state.lock().attempts.is_running(message)
    }

    /// Sends a call's end in the background, unless it has had one. Once that is stored, its request
    /// is settled and any attempt at it ends.
    pub(super) fn answer(self: &Arc<Self>, request: Message, reply: Content) -> bool {
        let Some(call) = request.call.clone() else { return false };
        let Some(end) = call.end(reply) else { return false };
        let answer = Arc::new(PendingReply {
            consumer: self.clone(),
            request,
            _sending: self.sends.token(),
        });
        if matches!(call.post(&end, answer.clone()), Ok(true)) {
            return true;
        }
        let roles = self.guarded.roles.clone();
        self.spawn(async move {
            loop {
                let room = roles.sender.room();
                match call.post(&end, answer.clone()) {
                    Ok(true) => return,
                    Ok(false) => room.await,
                    Err(error) => return answer.handle_outcome(Err(&error)),
                }
            }
        });
        true
    }

    /// Rejects a message, and logs that.
    pub(super) fn reject(self: &Arc<Self>, message: &Message, reason: &str) {
        let inbox = self.inbox().address();
        let id = message.id();
        let shown = Printable(reason);
        tracing::warn!(event = "rejected", %inbox, %id, "{inbox}: rejected message {id}: {shown}");
        self.settle(message, Some(reason));
    }

    /// If it is one that drains: gives out no more messages, and waits for the attempts under way.
    pub(super) async fn drain(&self) {
        if self.drain.over.is_cancelled() {
            return;
        }
        self.closing.cancel();
        self.inbox().wake();
        self.membership().want_none();
        self.drain.run(self.inbox().address(), || self.left_to_drain()).await;
    }

    /// How many attempts a drain would wait for.
    pub(super) fn left_to_drain(&self) -> usize {
        self.drain.left(&self.state.lock().attempts)
    }

    pub(super) fn skip_drain(&self, message: &Message) {
        self.drain.skip(&self.state.lock().attempts, message.arrival().copy_id());
    }

    /// Gives out no more messages, waits for the last sends, and closes the state.
    pub(super) async fn close(self: &Arc<Self>) -> Result<(), InboxError> {
        self.finish().await;
        self.stop();
        if self.membership().has_company() {
            self.membership().ended.cancelled().await;
        }
        self.inbox().close().await
    }

    /// Like `close`, without waiting for it.
    pub(super) fn close_soon(self: &Arc<Self>) {
        self.drain.over.cancel();
        if self.sends.is_empty() {
            return self.stop();
        }
        let this = self.clone();
        self.runtime.spawn(async move { this.close().await });
    }

    /// Gives out no more messages, and gives the last replies and dead letters time to be stored.
    pub(super) async fn finish(self: &Arc<Self>) {
        self.drain().await;
        self.closing.cancel();
        self.membership().want_none();
        self.sends.close();
        let running: Vec<_> = self.state.lock().attempts.running().cloned().collect();
        for message in
            running.iter().filter(|it| it.call.as_ref().is_some_and(|it| it.is_in_mid_stream()))
        {
            self.end(message, End::Stopped);
        }
        // That ends the attempts which have asked for a retry, and one may have been the last.
        self.drive(|attempts| attempts.handle_close(now().tick));
        timeout(LAST_SENDS_TIMEOUT, self.sends.wait()).await.ok();
        self.end_attempts();
    }

    /// Stops at once, and gives up what is being sent.
    pub(super) fn stop(self: &Arc<Self>) {
        self.end_attempts();
        self.source.stop();
    }

    fn end_attempts(self: &Arc<Self>) {
        self.closing.cancel();
        self.drain.over.cancel();
        self.closed.cancel();
        self.drive(|attempts| attempts.handle_close(now().tick));
        self.control.close();
        let journal = self.state.lock().journal.take();
        journal.into_iter().for_each(|journal| journal.close(self.inbox().confirmed_time()));
    }

    /// Keeps a request from the application if its caller has given it up, or may have.
    fn unless_given_up(&self, state: &mut ConsumerState, message: Message) -> Option<Message> {
        let Some(call) = &message.call else { return Some(message) };
        if let Some(why) = call.cancellation() {
            // An acknowledgement would use up its key, though nothing has been done for it.
            self.guarded.settle(&message, message.arrival().key().map(|_| why));
            state.attempts.handle_settled(&message);
        } else if self.control.is_in_doubt(call) {
            state.attempts.postpone(now().tick + DOUBT_POLL, message);
        } else {
            return Some(message);
        }
        None
    }

    /// What becomes of an attempt at a call that was cancelled or has begun to stream, however its
    /// handler ended. Neither can be tried again, and a stream's caller must be sent an end.
    fn end_call(self: &Arc<Self>, request: &Message, end: &End) -> Option<End> {
        let call = request.call.as_ref()?;
        let is_awaited = call.is_cancelled() && request.arrival().key().is_some();
        if !call.is_in_mid_stream() && !is_awaited {
            return call.is_cancelled().then_some(End::Done);
        }
        let reason = match (call.cancellation(), end) {
            (Some(why), _) => why,
            (None, End::Failed { reason, .. } | End::GivenUp(reason)) => {
                self.log_failure(request, reason, "its caller is told");
                reason
            }
            (None, _) => STOPPED,
        };
        self.answer(request.clone(), replies::failure(reason));
        Some(End::Settled)
    }

    /// Calls the machine, carries out what that made due, and wakes whoever waits for a message.
    fn drive(self: &Arc<Self>, call: impl FnOnce(&mut Attempts)) {
        let state = &mut *self.state.lock();
        self.follow_term(state);
        call(&mut state.attempts);
        self.carry_out(state);
        if state.attempts.has_waiting() || self.closing.is_cancelled() {
            self.inbox().wake();
            self.drain.changed.notify_waiters();
        }
    }

    fn carry_out(self: &Arc<Self>, state: &mut ConsumerState) {
        while let Some(action) = state.attempts.poll_action() {
            match action {
                Action::Acknowledge(message) => drop(self.guarded.settle(&message, None)),
                Action::StoreDeadLetter { message, attempts, reason } => {
                    self.spawn(self.clone().store_dead_letter(message, attempts, reason));
                }
                Action::ReplyWithError(request, reason) => {
                    self.log_failure(&request, &reason, "its caller is told");
                    self.answer(request, replies::failure(&reason));
                }
                Action::LogFailure(message, reason, pause) => {
                    self.log_failure(&message, &reason, &format!("trying again in {pause:?}"));
                }
                Action::Save(id, record) => state.write(|journal| journal.save(id, &record)),
                Action::Erase(id) => state.write(|journal| journal.erase(&id)),
                Action::Release(id) => state.journal.iter_mut().for_each(|it| it.release(&id)),
                Action::GiveBack(message, count, from) => {
                    let pause = from.saturating_sub(now().tick);
                    self.membership().give_back(message.arrival(), count, pause);
                }
                Action::Pause(sender) => self.membership().set_paused(&sender, true),
                Action::Resume(sender) => {
                    self.membership().set_paused(&sender, false);
                    self.inbox().wake();
                }
            }
        }
    }

    /// Stores a dead letter, and tells the attempts whether that succeeded.
    async fn store_dead_letter(self: Arc<Self>, message: Message, attempts: u32, reason: String) {
        let inbox = self.inbox().address();
        let id = message.id();
        let roles = &self.guarded.roles;
        let mut refusals = 0;
        while let Err(error) = dead_letters::store(roles, &message, attempts, &reason).await {
            if refusals == 0 && !matches!(error, SendError::Closed) {
                tracing::error!(
                    event = "dead_letter_refused", %inbox, %id,
                    "{inbox}: message {id} stays unacknowledged, because it cannot be stored as a \
                     dead letter: {error}"
                );
            }
            refusals += 1;
            // Relays that have no room for it may have some later. A retried letter that the guard
            // refused does not wait for that, since it would hold up every other sender's letters.
            let may_pass = matches!(error, SendError::Refused(_) | SendError::NoQuorum(_))
                && message.refusal.is_none();
            if !(may_pass && self.is_still_due_after(attempts::pause(refusals), &message).await) {
                return self.drive(|attempts| attempts.handle_dead_letter(message, false));
            }
        }
        tracing::error!(
            event = "dead_letter", %inbox, %id,
            "{inbox}: message {id} is a dead letter after {attempts} attempt(s): {}; \
             `mirror dead list --as {}` shows it",
            Printable(&reason),
            inbox.agent
        );
        self.drive(|attempts| attempts.handle_dead_letter(message, true));
    }

    /// Waits for `pause`, and says whether the inbox is still open, and the message is neither
    /// settled, expired nor barred.
    async fn is_still_due_after(&self, pause: Duration, message: &Message) -> bool {
        self.closing.run_until_cancelled(tokio::time::sleep(pause)).await.is_some()
            && self.guarded.is_unsettled(message)
            && self.guarded.readmit(&self.guarded.network(), &mut message.clone()).unwrap_or(false)
    }

    fn log_failure(&self, message: &Message, reason: &str, next: &str) {
        let inbox = self.inbox().address();
        let id = message.id();
        tracing::warn!(
            event = "attempt_failed", %inbox, %id,
            "{inbox}: attempt {} at message {id} failed: {}; {next}",
            message.attempt(),
            Printable(reason)
        );
    }

    fn spawn(&self, send: impl Future<Output = ()> + Send + 'static) {
        self.sends.spawn_on(self.closed.clone().run_until_cancelled_owned(send), &self.runtime);
    }
}

/// A call's end on its way to the relays.
struct PendingReply {
    consumer: Arc<Consumer>,
    request: Message,
    _sending: TaskTrackerToken,
}

impl Observer for PendingReply {
    fn handle_outcome(self: Arc<Self>, result: Result<(), &SendError>) {
        let Self { consumer, request, .. } = &*self;
        // Its caller would wait in vain for a chunk that was lost after the acknowledgement.
        if result.is_ok() && request.call.as_ref().is_some_and(|it| it.awaits_chunks(self.clone()))
        {
            return;
        }
        match (result, request.call.as_ref().and_then(|call| call.unsent())) {
            (Err(SendError::Closed), _) => {}
            (Ok(()), None) => drop(consumer.settle(request, None)),
            (Ok(()), Some(reason)) => consumer.reject(request, reason),
            (Err(error), _) => {
                let error = error.to_string().replace("\n  ", "; ");
                let reason = format!("it was handled, but its reply was not sent: {error}");
                consumer.reject(request, &reason);
            }
        }
        let copy = request.arrival().copy_id();
        consumer.drive(|attempts| attempts.handle_end(now().tick, &copy, End::Stopped));
    }
}

impl fmt::Debug for PendingReply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PendingReply").field(&self.request.id()).finish()
    }
}

/// Ends a pause when its message expires, so that its sender's later ones wait no longer.
fn cap_pause_at_expiry(message: &Message, end: End) -> End {
    match end {
        End::Failed { reason, after: Some(after) } if !message.was_held() => {
            let left = message.expires_at().duration_since(SystemTime::now()).unwrap_or_default();
            End::Failed { reason, after: Some(after.min(left + PAST_EXPIRY)) }
        }
        end => end,
    }
}

impl ConsumerState {
    fn write(&mut self, write: impl FnOnce(&mut Journal) -> io::Result<()>) {
        if let Some(Err(error)) = self.journal.as_mut().map(write) {
            tracing::warn!("attempts are counted in memory only from now on: {error}");
            self.journal = None;
        }
    }
}
