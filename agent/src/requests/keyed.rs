//! Follows a call that has an idempotency key, so that a caller which restarts can rejoin it.
//!
//! Its replies come to an inbox of its own, whose name every process of the agent derives alike,
//! and stay with the relays until they are acknowledged. A stream's caller also sends *bookmarks*
//! there, which say how far it has got. It acknowledges a chunk, and tells the handler, only once a
//! later bookmark is stored. So the relays always have all that comes after the latest one, and
//! the caller needs no state.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Weak},
    time::Duration,
};

use antidote::Mutex;
use mirrornet_common::{
    Address, Arrival, CallHeader, Content, IdempotencyKey, MessageId, Name, Position,
};
use mirrornet_guard::Guard;
use mirrornet_sender::{Observer, SendError};
use tokio::{
    sync::OwnedMutexGuard,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    call::{Call, CallEnd},
    error::RequestError,
};
use crate::{
    calls::{
        Break,
        lanes::{CallLane, Traffic},
    },
    inbox::{GuardedInbox, InboxError, InboxOptions},
    links::Roles,
    topology::KeyFiles,
};

/// The least time between two bookmarks of one stream.
const BOOKMARK_INTERVAL: Duration = Duration::from_millis(10);
/// How often an idle call looks whether its handler is due a report.
const IDLE_INTERVAL: Duration = Duration::from_secs(1);
/// How long a call that was given up waits before it stops its handler. A program that is
/// interrupted drops its calls too, and says only afterwards that it did not mean it.
const CANCEL_DELAY: Duration = Duration::from_millis(250);
/// How many of the latest calls have their last reply remembered, at about 200 bytes each.
const MAX_ENDED: usize = 4096;

/// The part of an agent that opens the inboxes of such calls.
pub(super) struct KeyedInboxes {
    roles: Arc<Roles>,
    guard: Arc<Guard>,
    key_files: Arc<KeyFiles>,
    /// Calls with one key take turns at its inbox.
    turns: Mutex<HashMap<Name, Weak<tokio::sync::Mutex<()>>>>,
    /// The last reply that each call took. Votes for it may still be on their way from the relays,
    /// and would deliver it again to a repeat that opens the inbox at once.
    ended: Mutex<VecDeque<(Name, MessageId)>>,
    /// It is cancelled when the agent closes, and every call leaves its handler running.
    pub closing: CancellationToken,
    /// It is cancelled when the program is ending badly, and so has given up none of its calls.
    pub interrupted: CancellationToken,
}

/// One call's use of its inbox.
pub(super) struct Turn {
    pub inbox: Arc<GuardedInbox>,
    lock: OwnedMutexGuard<()>,
    name: Name,
    /// The last reply that an earlier call with this key took.
    earlier_end: Option<MessageId>,
}

impl KeyedInboxes {
    pub(super) fn new(roles: Arc<Roles>, guard: Arc<Guard>, key_files: Arc<KeyFiles>) -> Arc<Self> {
        Arc::new(Self {
            roles,
            guard,
            key_files,
            turns: Mutex::default(),
            ended: Mutex::default(),
            closing: CancellationToken::new(),
            interrupted: CancellationToken::new(),
        })
    }

    /// Waits for any call with this key to leave, and opens its inbox.
    pub(super) async fn open(
        &self,
        to: &Address,
        key: &IdempotencyKey,
    ) -> Result<Turn, InboxError> {
        let name = self.key_files.secrets()[0].reply_inbox(to, key);
        let turn = {
            let mut turns = self.turns.lock();
            turns.retain(|_, turn| turn.strong_count() > 0);
            let turn = turns.get(&name).and_then(Weak::upgrade).unwrap_or_default();
            turns.insert(name.clone(), Arc::downgrade(&turn));
            turn
        };
        let lock = turn.lock_owned().await;
        let earlier_end = self.ended.lock().iter().rfind(|it| it.0 == name).map(|it| it.1.clone());
        Ok(Turn { inbox: self.open_inbox(name.clone()).await?, lock, name, earlier_end })
    }

    /// Starts the task that follows a call until it has ended.
    pub(super) fn follow(self: &Arc<Self>, call: Arc<Call>, turn: Turn, tasks: &TaskTracker) {
        let ttl = self.roles.network().limits.ttl.max(call.settings.timeout);
        let follower = Follower {
            inboxes: self.clone(),
            tasks: tasks.clone(),
            lane: CallLane::new(turn.inbox.inbox.address().clone(), Traffic::Control, ttl),
            call,
            turn,
            bookmarks: Vec::new(),
            bookmarked: 0,
            next_bookmark_at: Instant::now(),
            reported: 0,
            is_caught_up: false,
            is_last_look: false,
            has_heard_end: false,
        };
        tasks.spawn(follower.run());
    }

    fn note_end(&self, inbox: Name, last_reply: MessageId) {
        let mut ended = self.ended.lock();
        if ended.len() == MAX_ENDED {
            ended.pop_front();
        }
        ended.push_back((inbox, last_reply));
    }

    async fn open_inbox(&self, name: Name) -> Result<Arc<GuardedInbox>, InboxError> {
        let options = InboxOptions::default().name(name);
        GuardedInbox::open_private(&self.roles, &self.guard, options).await
    }
}

struct Follower {
    inboxes: Arc<KeyedInboxes>,
    tasks: TaskTracker,
    call: Arc<Call>,
    turn: Turn,
    /// The way to its own inbox.
    lane: CallLane,
    /// The bookmarks that have come and are not acknowledged, each with its index.
    bookmarks: Vec<(u64, Arrival)>,
    /// The index in the latest bookmark to be sent, and in the latest report to the handler.
    bookmarked: u64,
    next_bookmark_at: Instant,
    reported: u64,
    /// Whether all has come that the relays had when the inbox was opened.
    is_caught_up: bool,
    /// Whether the call had ended by then, so that no more can come after that.
    is_last_look: bool,
    has_heard_end: bool,
}

impl Follower {
    async fn run(mut self) {
        if let Err(error) = self.follow().await {
            self.call.fail(RequestError::Inbox(error));
        }
        self.call.withdraw(&self.call.state.lock());
        self.turn.inbox.inbox.close().await.ok();
    }

    async fn follow(&mut self) -> Result<(), InboxError> {
        let closing = self.inboxes.closing.clone();
        let has_ended = |this: &Self| this.call.state.lock().ending.is_some();
        while !has_ended(self) && !closing.is_cancelled() {
            self.look_again_if_repeated().await?;
            closing.run_until_cancelled(self.step()).await.transpose()?;
        }
        let ending = self.call.state.lock().ending;
        let has_left = self.call.withdraw(&self.call.state.lock());
        match ending {
            Some(CallEnd::Finished) => self.clear(false).await,
            Some(CallEnd::GivenUp) if has_left && self.is_meant().await => {
                self.call.cancel(&mut self.call.state.lock(), &self.tasks);
                self.clear(true).await
            }
            _ => {
                self.call.fail(SendError::Closed.into());
                self.linger(Self::is_recorded).await
            }
        }
    }

    /// Does what is due, and waits for one thing to happen.
    async fn step(&mut self) -> Result<(), InboxError> {
        let wake_at = self.keep_up();
        let inbox = self.turn.inbox.clone();
        let call = self.call.clone();
        tokio::select! {
            biased;
            arrival = inbox.inbox.recv() => self.receive(arrival?),
            caught_up = inbox.inbox.caught_up(), if !self.is_caught_up => {
                caught_up?;
                self.handle_caught_up();
            }
            () = call.changed.notified() => {}
            () = sleep_until(wake_at) => {}
        }
        Ok(())
    }

    fn receive(&mut self, arrival: Arrival) {
        let inbox = &self.turn.inbox.inbox;
        let state = &mut *self.call.state.lock();
        let id = arrival.id();
        let was_taken = |end: &MessageId| end.lane == id.lane && id.number <= end.number;
        match arrival.call() {
            _ if self.turn.earlier_end.as_ref().is_some_and(was_taken) => drop(inbox.ack(&arrival)),
            Some(CallHeader::Progress(reached)) if *arrival.sender() == inbox.address().agent => {
                if state.keyed.is_resuming {
                    state.answer.handle_resume(reached);
                }
                self.bookmarks.push((reached.index, arrival));
            }
            _ if *arrival.sender() != self.call.settings.to.agent => {
                inbox.reject(&arrival, "only the agent that was asked may reply");
            }
            call => {
                self.has_heard_end |= matches!(call, Some(CallHeader::End(_)) | None);
                state.answer.handle_reply(arrival);
                self.call.arrived.notify_one();
            }
        }
    }

    fn handle_caught_up(&mut self) {
        self.is_caught_up = true;
        let state = &mut *self.call.state.lock();
        if std::mem::take(&mut state.keyed.is_resuming) {
            self.bookmarked = state.answer.position().map_or(0, |at| at.index);
            state.keyed.finished = self.bookmarked;
            state.keyed.recorded = self.bookmarked;
        }
        if self.is_last_look {
            state.answer.handle_break(Break::Taken);
        }
        self.call.arrived.notify_one();
    }

    /// The receiver has said that the call is over, so the relays have all that is left of its
    /// answer. Only a fresh subscription can tell when the last of that has come.
    async fn look_again_if_repeated(&mut self) -> Result<(), InboxError> {
        let is_due = {
            let state = self.call.state.lock();
            state.keyed.is_repeated && !state.answer.is_complete() && !self.is_last_look
        };
        if is_due {
            self.turn.inbox.inbox.close().await?;
            self.turn.inbox = self.inboxes.open_inbox(self.turn.name.clone()).await?;
            self.call.state.lock().inbox = self.turn.inbox.clone();
            self.is_caught_up = false;
            self.is_last_look = true;
        }
        Ok(())
    }

    /// Sends a bookmark or a report if one is due, and acknowledges what lies before the latest
    /// stored bookmark. Returns when there may be more to do.
    fn keep_up(&mut self) -> Instant {
        let now = Instant::now();
        let state = &mut *self.call.state.lock();
        let Some(Position { run, .. }) = state.answer.position() else {
            return now + IDLE_INTERVAL;
        };
        let inbox = &self.turn.inbox.inbox;
        let recorded = state.keyed.recorded;
        let is_recorded = |reply: &Arrival| matches!(reply.call(), Some(CallHeader::Chunk(at)) if at.run == run && at.index < recorded);
        while state.keyed.given.front().is_some_and(is_recorded) {
            state.keyed.given.pop_front().map(|reply| inbox.ack(&reply));
        }
        for (_, bookmark) in self.bookmarks.extract_if(.., |(index, _)| *index < recorded) {
            inbox.ack(&bookmark);
        }
        // A second copy of a reply is the same message, which must not be acknowledged unread.
        let is_spent = |reply: &&Arrival| is_recorded(reply) || !self.is_last_look;
        if !state.keyed.is_resuming {
            state.answer.poll_unwanted().iter().filter(is_spent).for_each(|it| drop(inbox.ack(it)));
        }
        if state.ending.is_none()
            && state.request.is_some()
            && !state.keyed.is_resuming
            && self.call.settings.is_streamed
            && (self.reported < recorded || self.call.is_report_due(state))
        {
            self.reported = recorded;
            self.call.report(state, Position { run, index: recorded });
        }
        let index = state.keyed.finished;
        if index <= self.bookmarked || state.ending == Some(CallEnd::Finished) {
            return now + IDLE_INTERVAL;
        }
        if self.next_bookmark_at <= now {
            self.next_bookmark_at = now + BOOKMARK_INTERVAL;
            let bookmark = Content::of_call(CallHeader::Progress(Position { run, index }));
            let observer = Arc::new(Bookmark { call: self.call.clone(), index });
            match self.call.lanes.post(&mut self.lane, &bookmark, Some(observer)) {
                Ok(Some(_)) => self.bookmarked = index,
                // The sender has no room, so the next turn tries again.
                Ok(None) => {}
                Err(error) => {
                    state.failure.get_or_insert(error.into());
                    self.call.arrived.notify_one();
                }
            }
        }
        self.next_bookmark_at
    }

    /// Whether a call that was dropped is to be stopped, and is not about to be repeated.
    async fn is_meant(&mut self) -> bool {
        let interrupted = self.inboxes.interrupted.clone();
        interrupted.run_until_cancelled(sleep(CANCEL_DELAY)).await.is_some()
            && Arc::strong_count(OwnedMutexGuard::mutex(&self.turn.lock)) == 1
    }

    /// Whether the relays know how far the application has got.
    fn is_recorded(&self) -> bool {
        let keyed = &self.call.state.lock().keyed;
        keyed.finished <= keyed.recorded
    }

    /// Leaves nothing of the call with the relays, as far as it comes within `grace`.
    async fn clear(&mut self, awaits_end: bool) -> Result<(), InboxError> {
        self.call.state.lock().ending = Some(CallEnd::Finished);
        if let Some(last_reply) = self.call.state.lock().keyed.given.back() {
            self.inboxes.note_end(self.turn.name.clone(), last_reply.id());
        }
        let has_all = |this: &Self| {
            let latest = this.bookmarks.iter().map(|(index, _)| *index).max().unwrap_or(0);
            latest >= this.bookmarked && (this.has_heard_end || !awaits_end)
        };
        self.linger(has_all).await?;
        let state = &mut *self.call.state.lock();
        state.answer.handle_close();
        let replies = state.keyed.given.drain(..).chain(state.answer.poll_unwanted());
        for arrival in replies.chain(self.bookmarks.drain(..).map(|(_, bookmark)| bookmark)) {
            self.turn.inbox.inbox.ack(&arrival);
        }
        Ok(())
    }

    /// Goes on until `is_done`, for at most `grace`.
    async fn linger(&mut self, is_done: impl Fn(&Self) -> bool) -> Result<(), InboxError> {
        let until = Instant::now() + self.inboxes.roles.network().limits.grace;
        while !is_done(self)
            && let Ok(stepped) = tokio::time::timeout_at(until, self.step()).await
        {
            stepped?;
        }
        self.keep_up();
        Ok(())
    }
}

/// A bookmark on its way to the relays.
#[derive(Debug)]
struct Bookmark {
    call: Arc<Call>,
    index: u64,
}

impl Observer for Bookmark {
    fn handle_outcome(self: Arc<Self>, result: Result<(), &SendError>) {
        if let Err(error) = result {
            return self.call.fail(error.clone().into());
        }
        let keyed = &mut self.call.state.lock().keyed;
        keyed.recorded = keyed.recorded.max(self.index);
        self.call.changed.notify_one();
    }
}
