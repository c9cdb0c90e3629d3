//! Runs an inbox's [`Attempts`] on the real clock, disk and links.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Weak},
    time::{Duration, SystemTime},
};

use futures_util::future::join_all;
use mirrornet_common::{Address, Content, Network, Printable};
use mirrornet_receiver::{Ack, InboxError, InboxOptions, Message};
use mirrornet_sender::SendError;
use mirrornet_transport::now;
use parking_lot::Mutex;
use tokio::{runtime::Handle, time::timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{journal::Journal, source::Source};
use crate::{
    Agent,
    attempts::{self, Action, Attempts, End, Handling},
    dead, reply,
    switch::Switch,
};

/// How long the replies and dead letters that are on their way get when the inbox closes.
const LAST_SENDS: Duration = Duration::from_secs(5);
/// How often a message is looked at again while the relays have not said whether it has expired.
const DOUBT_POLL: Duration = Duration::from_millis(50);
/// How long after a message expires the relays can be expected to agree that it has.
const PAST_EXPIRY: Duration = Duration::from_millis(250);

pub(crate) struct Consumer {
    source: Source,
    switch: Arc<Switch>,
    state: Mutex<State>,
    runtime: Handle,
    /// The replies and dead letters that are on their way.
    sends: TaskTracker,
    closing: CancellationToken,
    closed: CancellationToken,
}

struct State {
    attempts: Attempts,
    /// An inbox has none if it is kept in memory, is closed, or could not write to it.
    journal: Option<Journal>,
}

impl Consumer {
    pub async fn open(agent: &Agent, options: InboxOptions) -> Result<Arc<Self>, InboxError> {
        let limit = options.attempt_limit();
        let source = Source::open(agent, options).await?;
        let opened = source.inbox().dir().map(Journal::open).transpose();
        let opened = opened.map_err(|error| InboxError::State(error.to_string()))?;
        let (journal, saved) = opened.unzip();
        let attempts = Attempts::new(limit, saved.unwrap_or_default());
        Ok(Arc::new(Self {
            source,
            switch: agent.switch.clone(),
            state: Mutex::new(State { attempts, journal }),
            runtime: Handle::current(),
            sends: TaskTracker::new(),
            closing: CancellationToken::new(),
            closed: CancellationToken::new(),
        }))
    }

    pub fn inbox(&self) -> &mirrornet_receiver::Inbox {
        self.source.inbox()
    }

    pub fn network(&self) -> Arc<Network> {
        self.switch.network()
    }

    /// Waits for the next message. Cancelling the wait loses none.
    pub async fn next(self: &Arc<Self>, handling: Handling) -> Result<Message, InboxError> {
        tokio::task::coop::consume_budget().await;
        loop {
            let arrival = self.inbox().arrival().notified();
            if let Some(message) = self.try_next(handling)? {
                return Ok(message);
            }
            let pause_end = self.state.lock().attempts.poll_timeout(handling);
            match pause_end.map(|end| end.saturating_sub(now().tick)) {
                Some(pause) => timeout(pause, arrival).await.unwrap_or_default(),
                None => arrival.await,
            }
        }
    }

    pub fn try_next(self: &Arc<Self>, handling: Handling) -> Result<Option<Message>, InboxError> {
        let state = &mut *self.state.lock();
        if self.closing.is_cancelled() {
            return self.inbox().ensure_open().and(Err(InboxError::Closed));
        }
        loop {
            let waited = state.attempts.poll_waiting(now().tick, handling);
            let message = if let Some(mut waited) = waited {
                if self.source.is_in_doubt(&waited) {
                    state.attempts.postpone(now().tick + DOUBT_POLL, waited);
                    None
                } else if self.source.recheck(&mut waited)? {
                    Some(waited)
                } else {
                    state.attempts.handle_settled(&waited);
                    None
                }
            } else if let Some(arrived) = self.source.try_next()? {
                state.attempts.handle_arrival(arrived, handling)
            } else {
                return Ok(None);
            };
            let started = message.and_then(|message| state.attempts.start(message, handling));
            self.carry_out(state);
            if started.is_some() {
                return Ok(started);
            }
        }
    }

    /// Acknowledges a message, or rejects it if there is a reason.
    pub fn settle(self: &Arc<Self>, message: &Message, reason: Option<&str>) -> Ack {
        let state = &mut *self.state.lock();
        let ack = self.source.settle(message, reason);
        if ack.was_taken() {
            if state.attempts.handle_settled(message) {
                self.inbox().arrival().notify_waiters();
            }
            self.carry_out(state);
        }
        ack
    }

    pub fn retry(self: &Arc<Self>, message: &Message, end: End) {
        self.drive(|attempts| {
            if self.source.is_unsettled(message) {
                attempts.handle_retry(now().tick, message, within_life(message, end));
            }
        });
    }

    pub fn end(self: &Arc<Self>, message: &Message, end: End) {
        let end = within_life(message, end);
        self.drive(|attempts| attempts.handle_end(now().tick, &message.copy_id(), end));
    }

    /// Waits until the inbox gives out no more messages.
    pub async fn closing(&self) {
        self.closing.cancelled().await;
    }

    /// See [`Attempts::is_open`].
    pub fn is_open(&self, message: &Message) -> bool {
        self.state.lock().attempts.is_open(message)
    }

    /// Sends a reply in the background, and settles its request once that is stored. `keep` is
    /// dropped after that.
    pub fn answer(self: &Arc<Self>, request: Message, reply: Content, keep: impl Send + 'static) {
        let this = self.clone();
        self.spawn(async move {
            let _keep = keep;
            match reply::send(&this.switch, &request, reply).await {
                Ok(_) => drop(this.settle(&request, None)),
                Err(SendError::Closed) => {}
                Err(error) => {
                    let error = error.to_string().replace("\n  ", "; ");
                    let reason = format!("it was handled, but its reply was not sent: {error}");
                    this.reject(&request, &reason);
                }
            }
        });
    }

    /// Rejects a message, and logs that.
    pub fn reject(self: &Arc<Self>, message: &Message, reason: &str) {
        let inbox = self.inbox().address();
        let id = message.id();
        let shown = Printable(reason);
        tracing::warn!(event = "rejected", %inbox, %id, "{inbox}: rejected message {id}: {shown}");
        self.settle(message, Some(reason));
    }

    /// Gives out no more messages, sees the last replies and dead letters off, and closes the state.
    pub async fn close(self: &Arc<Self>) -> Result<(), InboxError> {
        self.finish().await;
        self.stop();
        self.inbox().close().await
    }

    /// Like `close`, without waiting for it.
    pub fn close_soon(self: &Arc<Self>) {
        if self.sends.is_empty() {
            return self.stop();
        }
        let this = self.clone();
        self.runtime.spawn(async move { this.close().await });
    }

    async fn finish(self: &Arc<Self>) {
        self.closing.cancel();
        self.sends.close();
        // That ends the attempts which have asked for a retry, and one may have been the last.
        self.drive(|attempts| attempts.handle_close(now().tick));
        timeout(LAST_SENDS, self.sends.wait()).await.ok();
        self.end_attempts();
    }

    fn stop(self: &Arc<Self>) {
        self.end_attempts();
        self.source.stop();
    }

    fn end_attempts(self: &Arc<Self>) {
        self.closing.cancel();
        self.closed.cancel();
        self.drive(|attempts| attempts.handle_close(now().tick));
        let journal = self.state.lock().journal.take();
        journal.into_iter().for_each(|journal| journal.close(self.inbox().confirmed_time()));
    }

    /// Calls the machine, carries out what that made due, and wakes whoever waits for a message.
    fn drive(self: &Arc<Self>, call: impl FnOnce(&mut Attempts)) {
        let state = &mut *self.state.lock();
        call(&mut state.attempts);
        self.carry_out(state);
        self.inbox().arrival().notify_waiters();
    }

    fn carry_out(self: &Arc<Self>, state: &mut State) {
        while let Some(action) = state.attempts.poll_action() {
            match action {
                Action::Acknowledge(message) => drop(self.source.settle(&message, None)),
                Action::StoreDeadLetter { message, attempts, reason } => {
                    self.spawn(self.clone().store_dead_letter(message, attempts, reason));
                }
                Action::ReplyWithError(request, reason) => {
                    self.log_failure(&request, &reason, "its caller is told");
                    self.answer(request, reply::failure(&reason), ());
                }
                Action::LogFailure(message, reason, pause) => {
                    self.log_failure(&message, &reason, &format!("trying again in {pause:?}"));
                }
                Action::Save(id, record) => state.write(|journal| journal.save(id, &record)),
                Action::Erase(id) => state.write(|journal| journal.erase(&id)),
                Action::Release(id) => state.journal.iter_mut().for_each(|it| it.release(&id)),
                Action::Pause(sender) => self.inbox().pause(&sender),
                Action::Resume(sender) => {
                    self.inbox().resume(&sender);
                    self.inbox().arrival().notify_waiters();
                }
            }
        }
    }

    /// Relays that have no room for it may have some later, so it is offered until it expires.
    async fn store_dead_letter(self: Arc<Self>, message: Message, attempts: u32, reason: String) {
        let inbox = self.inbox().address();
        let id = message.id();
        let mut refusals = 0;
        let is_stored = loop {
            let Err(error) = dead::store(&self.switch, &message, attempts, &reason).await else {
                break true;
            };
            if refusals == 0 && !matches!(error, SendError::Closed) {
                tracing::error!(
                    event = "dead_letter_refused", %inbox, %id,
                    "{inbox}: message {id} stays unacknowledged, because it cannot be stored as a \
                     dead letter: {error}"
                );
            }
            refusals += 1;
            let pause = tokio::time::sleep(attempts::pause(refusals));
            if !matches!(error, SendError::Refused(_) | SendError::NoQuorum(_))
                || self.closing.run_until_cancelled(pause).await.is_none()
                || !self.source.is_unsettled(&message)
                || !self.source.recheck(&mut message.clone()).unwrap_or(false)
            {
                break false;
            }
        };
        if is_stored {
            dead::log(&message, attempts, &reason);
        }
        self.drive(|attempts| attempts.handle_dead_letter(message, is_stored));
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

/// Ends a pause when its message expires, so that its sender's later ones wait no longer.
fn within_life(message: &Message, end: End) -> End {
    match end {
        End::Failed { reason, after: Some(after) } if !message.was_held() => {
            let left = message.expires_at().duration_since(SystemTime::now()).unwrap_or_default();
            End::Failed { reason, after: Some(after.min(left + PAST_EXPIRY)) }
        }
        end => end,
    }
}

impl State {
    fn write(&mut self, write: impl FnOnce(&mut Journal) -> io::Result<()>) {
        if let Some(Err(error)) = self.journal.as_mut().map(write) {
            tracing::warn!("attempts are counted in memory only from now on: {error}");
            self.journal = None;
        }
    }
}

/// An agent's open inboxes.
#[derive(Default)]
pub(crate) struct Consumers(Mutex<HashMap<Address, Weak<Consumer>>>);

impl Consumers {
    pub fn add(&self, consumer: &Arc<Consumer>) {
        let mut open = self.0.lock();
        open.retain(|_, consumer| consumer.strong_count() > 0);
        open.insert(consumer.inbox().address().clone(), Arc::downgrade(consumer));
    }

    /// Acknowledges a request, if its inbox is still open.
    pub fn acknowledge(&self, request: &Message) {
        let consumer = self.0.lock().get(request.to()).and_then(Weak::upgrade);
        consumer.map(|consumer| consumer.settle(request, None));
    }

    /// Has every inbox give out no more messages, and see its last replies and dead letters off.
    pub async fn finish(&self) {
        join_all(self.all().iter().map(Consumer::finish)).await;
    }

    pub fn stop(&self) {
        self.all().iter().for_each(Consumer::stop);
    }

    fn all(&self) -> Vec<Arc<Consumer>> {
        self.0.lock().values().filter_map(Weak::upgrade).collect()
    }
}
