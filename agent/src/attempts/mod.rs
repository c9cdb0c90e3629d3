//! Decides when each message of an inbox is tried, and what follows from how the attempt ends.
//!
//! Only finished work settles a message. One whose attempt fails is tried again after a pause that
//! grows, and its sender's later messages wait for it. After the last attempt it is stored as a
//! dead letter, and only then acknowledged. A worker in a pool does not wait out that pause: it gives
//! the message back with its count, for whichever worker is free by then.
//!
//! This is a state machine with no clock, socket or disk. To get a message for the application, its
//! driver takes one from `poll_waiting`, or else gives `handle_arrival` the receiver's next, and
//! passes what either returns through `start`. After every call it carries out `poll_action`.

mod queue;

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    ops::Bound::{Excluded, Unbounded},
    time::Duration,
};

use mirrornet_common::{MessageId, Name, Tick, Timestamp, wire::clip};

pub use self::queue::Handling;
use self::queue::SenderQueue;
use crate::message::{Message, MessageExt};

/// The pause after the first failure. Each further one doubles it, up to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// A message whose attempts keep being stopped pauses after this many, so that no loop spins on it.
const FREE_STOPS: u32 = 3;

const CRASHED: &str = "its consumer was killed or crashed while handling it";
const ABANDONED: &str = "the loop that took it was left without acknowledging it";

/// The messages of one inbox that are being handled or wait to be, and their counts of attempts.
#[derive(Debug)]
pub struct Attempts {
    limit: u32,
    /// Whether a message that is to come again goes back to the pool.
    gives_back: bool,
    /// By the agent that sent the copy, as the receiver has its queues.
    queues: BTreeMap<Name, SenderQueue>,
    /// The sender whose message was last taken from its queue. Senders take turns.
    last_served: Option<Name>,
    /// The attempts under way, each with the end that the application has already given it.
    running: BTreeMap<MessageId, (Message, Option<End>)>,
    counts: HashMap<MessageId, Count>,
    /// A crash counts against every attempt under way. So a message's last attempt after a crash
    /// runs alone, and only the one that causes them becomes a dead letter. This is that message.
    alone: Option<MessageId>,
    actions: VecDeque<Action>,
}

/// How an attempt ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum End {
    /// The work is finished, so the message is acknowledged.
    Done,
    /// The work failed. The next attempt is made `after` that long, or else after the usual pause.
    Failed {
        /// Why it failed, which a request's caller is told and a dead letter keeps.
        reason: String,
        /// The pause before the next attempt.
        after: Option<Duration>,
    },
    /// No attempt could ever succeed, for this reason, so the message is a dead letter at once.
    GivenUp(String),
    /// The application read the message and let go of it, and it is not known why. That counts as
    /// an attempt only until the inbox is closed.
    Abandoned,
    /// The consumer stopped, or never saw the message. That does not count as an attempt.
    Stopped,
    /// The message has been acknowledged or rejected.
    Settled,
}

/// What the driver must do.
#[derive(Debug)]
pub enum Action {
    /// Acknowledge a message that has been handled, or stored as a dead letter.
    Acknowledge(Message),
    /// Send the agent a copy, and call `handle_dead_letter` with the outcome.
    StoreDeadLetter {
        /// The message to copy.
        message: Message,
        /// How many attempts were made.
        attempts: u32,
        /// Why the last one failed.
        reason: String,
    },
    /// Tell the caller why its request failed, which settles the request.
    ReplyWithError(Message, String),
    /// Log that an attempt failed for this reason, and how long it is until the next.
    LogFailure(Message, String, Duration),
    /// Keep a record where the next run finds it, before the application has the message.
    Save(MessageId, Record),
    /// Erase a record at once.
    Erase(MessageId),
    /// The message is settled, so its record can go whenever that is convenient.
    Release(MessageId),
    /// Give a message back to the pool, with its count and the time from which it may start again.
    GiveBack(Message, Count, Tick),
    /// Have the receiver hold back a sender's further messages.
    Pause(Name),
    /// Let a paused sender's messages come again.
    Resume(Name),
}

/// What outlasts a run. It is written as an attempt starts, as if that had failed, so that a
/// message which kills its consumer is not tried for ever.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// How many attempts have failed.
    pub failures: u32,
    /// Why the last attempt failed.
    pub reason: String,
    /// When the message expires, and so the record can go.
    pub expires_at: Timestamp,
}

/// How the attempts at one message have ended so far.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Count {
    pub(crate) failures: u32,
    pub(crate) abandoned: u32,
    pub(crate) stops: u32,
    pub(crate) reason: String,
}

impl Attempts {
    /// A message gets `limit` attempts. A consumer that `is_shared` is one of a pool's workers.
    pub fn new(limit: u32, is_shared: bool) -> Self {
        Self {
            limit: limit.max(1),
            gives_back: is_shared,
            queues: BTreeMap::new(),
            last_served: None,
            running: BTreeMap::new(),
            counts: HashMap::new(),
            alone: None,
            actions: VecDeque::new(),
        }
    }

    /// Takes in the records that earlier runs left.
    pub fn restore(&mut self, saved: impl IntoIterator<Item = (MessageId, Record)>) {
        for (id, Record { failures, reason, .. }) in saved {
            if !self.running.contains_key(&id) {
                self.counts.entry(id).or_insert(Count { failures, reason, ..Count::default() });
            }
        }
    }

    /// Takes in what the pool knows of a message: its `count`, and how many workers were lost while
    /// they held it. The first of those may never have begun it, so that is never its last attempt.
    pub fn add_earlier(&mut self, id: MessageId, mut count: Count, losses: u32) {
        let spare = if losses == 1 { self.limit.saturating_sub(count.made() + 1) } else { losses };
        if losses.min(spare) > 0 {
            count.failures = count.failures.saturating_add(losses.min(spare));
            count.reason = CRASHED.into();
        }
        if self.counts.get(&id).is_none_or(|own| own.made() <= count.made()) {
            self.counts.insert(id, count);
        }
    }

    /// Takes the receiver's next message, and gives it back if it need not wait.
    pub fn handle_arrival(&mut self, message: Message, handling: Handling) -> Option<Message> {
        // It was taken from this worker and has come back, and the end of that attempt will do.
        if self.gives_back && self.running.contains_key(&message.arrival().copy_id()) {
            return None;
        }
        let is_next =
            |queue: &SenderQueue| !queue.has_waiting() && queue.has_room_for(&message, handling);
        if self.queues.get(message.arrival().copy_sender()).is_none_or(is_next)
            && self.may_start(message.arrival().copy_sender(), handling)
        {
            return Some(message);
        }
        let sender = message.arrival().copy_sender().clone();
        self.edit(&sender, |queue| queue.new.push_back(message));
        None
    }

    /// A message that has had to wait, and whose turn has come. It may have expired meanwhile.
    pub fn poll_waiting(&mut self, now: Tick, handling: Handling) -> Option<Message> {
        let after = self.last_served.as_ref().map_or(Unbounded, Excluded);
        let mut in_turn = self.queues.range::<Name, _>((after, Unbounded)).chain(&self.queues);
        let is_ready = |&(sender, queue): &(&Name, &SenderQueue)| {
            self.may_start(sender, handling) && queue.ready_at(handling).is_some_and(|at| at <= now)
        };
        let sender = in_turn.find(is_ready)?.0.clone();
        let message = self.edit(&sender, SenderQueue::pop);
        self.last_served = Some(sender);
        message
    }

    /// Gives back what `poll_waiting` returned, which keeps its place and comes again at `from`.
    pub fn postpone(&mut self, from: Tick, message: Message) {
        let sender = message.arrival().copy_sender().clone();
        self.edit(&sender, |queue| queue.again.push_front((from, message)));
    }

    /// Begins an attempt, unless the message has had all of its own in earlier runs, or is a
    /// retried dead letter that the guard has refused.
    pub fn start(&mut self, mut message: Message, handling: Handling) -> Option<Message> {
        if handling == Handling::Manual && self.counts.is_empty() && message.refusal.is_none() {
            return Some(message);
        }
        let id = message.arrival().copy_id();
        self.alone.take_if(|alone| *alone == id);
        if let Some(reason) = message.refusal.as_deref().map(String::from) {
            let attempts = message.arrival().original().map_or(0, |original| original.attempts);
            self.give_up(message, attempts, reason);
            return None;
        }
        let count = self.counts.get(&id);
        let made = count.map_or(0, Count::made);
        if handling == Handling::Manual {
            message.attempt = made.saturating_add(1);
            return Some(message);
        }
        if let Some(count) = count.filter(|_| self.is_spent(&message, made)) {
            let reason = count.reason.clone();
            self.give_up(message, made, reason);
            return None;
        }
        if count.is_some_and(|count| count.reason == CRASHED) && made == self.limit - 1 {
            self.alone = Some(id.clone());
            if !self.running.is_empty() {
                self.postpone(Tick::ZERO, message);
                return None;
            }
        }
        let failures = count.map_or(0, |count| count.failures).saturating_add(1);
        self.actions.push_back(Action::Save(id.clone(), record(&message, failures, CRASHED)));
        self.edit(message.arrival().copy_sender(), |queue| queue.add_running(&message));
        message.attempt = made.saturating_add(1);
        self.running.insert(id, (message.clone(), None));
        Some(message)
    }

    /// The attempt that `start` began is over. An end that the application gave it earlier stands.
    pub fn handle_end(&mut self, now: Tick, copy: &MessageId, end: End) {
        let Some((message, earlier)) = self.running.remove(copy) else { return };
        self.alone.take_if(|alone| alone == copy);
        self.edit(message.arrival().copy_sender(), |queue| queue.remove_running(&message));
        self.conclude(now, message, earlier.unwrap_or(end));
    }

    /// The application wants a message again that it has not settled. If an attempt at it is under
    /// way, the pause begins when that ends, so two attempts at it never overlap.
    pub fn handle_retry(&mut self, now: Tick, message: &Message, end: End) {
        let id = message.arrival().copy_id();
        if let Some((_, given)) = self.running.get_mut(&id) {
            given.get_or_insert(end);
        } else if message.attempt() > self.counts.get(&id).map_or(0, Count::made) {
            self.withdraw(message);
            self.conclude(now, message.clone(), end);
        }
    }

    /// A message has been acknowledged or rejected, or has expired. True if others may have been
    /// waiting for it.
    pub fn handle_settled(&mut self, message: &Message) -> bool {
        if self.queues.is_empty() && self.counts.is_empty() {
            return false;
        }
        let id = message.arrival().copy_id();
        match self.running.get_mut(&id) {
            Some((_, given)) => *given = Some(End::Settled),
            None => {
                self.withdraw(message);
                self.forget(id);
            }
        }
        true
    }

    /// A dead letter is stored, or else it never can be, and its original stays with the relays.
    pub fn handle_dead_letter(&mut self, message: Message, is_stored: bool) {
        self.edit(message.arrival().copy_sender(), |queue| queue.storing -= 1);
        if is_stored {
            self.forget(message.arrival().copy_id());
            self.actions.push_back(Action::Acknowledge(message));
        }
    }

    /// The inbox is closing, which is no failure of the attempts under way. They may still be settled,
    /// so a worker keeps them until it leaves its pool.
    pub fn handle_close(&mut self, now: Tick) {
        self.gives_back = false;
        while let Some(copy) = self.running.keys().next().cloned() {
            self.handle_end(now, &copy, End::Stopped);
        }
    }

    /// Whether an attempt at a message is under way, and the application has given it no end yet.
    pub fn is_running(&self, message: &Message) -> bool {
        matches!(self.running.get(&message.arrival().copy_id()), Some((_, None)))
    }

    /// Whether any message waits here, for the time or for another.
    pub fn has_waiting(&self) -> bool {
        self.queues.values().any(SenderQueue::has_waiting)
    }

    /// The messages whose attempts are under way.
    pub fn running(&self) -> impl Iterator<Item = &Message> {
        self.running.values().map(|(message, _)| message)
    }

    /// The next thing that the driver must do.
    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// When `poll_waiting` will next have a message, if nothing else happens.
    pub fn poll_timeout(&self, handling: Handling) -> Option<Tick> {
        let queues = self.queues.iter().filter(|(sender, _)| self.may_start(sender, handling));
        queues.filter_map(|(_, queue)| queue.ready_at(handling)).min()
    }

    /// The message that must run alone is at the front of its sender's queue until it starts.
    fn may_start(&self, sender: &Name, handling: Handling) -> bool {
        handling == Handling::Manual
            || self
                .alone
                .as_ref()
                .is_none_or(|it| it.lane.sender == *sender && self.running.is_empty())
    }

    fn conclude(&mut self, now: Tick, message: Message, end: End) {
        let id = message.arrival().copy_id();
        match end {
            End::Done => {
                self.forget(id);
                self.actions.push_back(Action::Acknowledge(message));
            }
            End::Settled => self.forget(id),
            End::Stopped => {
                let count = self.counts.entry(id).or_default();
                count.stops = count.stops.saturating_add(1);
                let pause = if count.stops > FREE_STOPS { FIRST_PAUSE } else { Duration::ZERO };
                self.save(&message);
                self.put_back(now + pause, message);
            }
            End::Abandoned => {
                let count = self.counts.entry(id).or_default();
                count.abandoned += 1;
                // Leaving a loop is ordinary, so the first time costs no pause.
                let pause = if count.made() == 1 { Duration::ZERO } else { pause(count.made()) };
                self.try_again(now, message, ABANDONED.into(), pause);
            }
            End::Failed { reason, .. } | End::GivenUp(reason) if message.reply_to().is_some() => {
                self.count_failure(&message, &reason);
                self.save(&message);
                self.actions.push_back(Action::ReplyWithError(message, reason));
            }
            End::Failed { reason, after } => {
                let made = self.count_failure(&message, &reason);
                self.try_again(now, message, reason, after.unwrap_or(pause(made)));
            }
            End::GivenUp(reason) if message.arrival().is_strict() => {
                self.conclude(now, message, End::Failed { reason, after: None });
            }
            End::GivenUp(reason) => {
                let made = self.count_failure(&message, &reason);
                self.save(&message);
                self.give_up(message, made, reason);
            }
        }
    }

    /// Returns how many attempts have been made.
    fn count_failure(&mut self, message: &Message, reason: &str) -> u32 {
        let count = self.counts.entry(message.arrival().copy_id()).or_default();
        count.failures = count.failures.saturating_add(1);
        count.reason = clip(reason).into();
        count.made()
    }

    fn try_again(&mut self, now: Tick, message: Message, reason: String, pause: Duration) {
        let made = self.counts.get(&message.arrival().copy_id()).map_or(0, Count::made);
        self.save(&message);
        if self.is_spent(&message, made) {
            return self.give_up(message, made, reason);
        }
        if !pause.is_zero() {
            self.actions.push_back(Action::LogFailure(message.clone(), reason, pause));
        }
        self.put_back(now.saturating_add(pause), message);
    }

    /// A strict lane never skips a message, so its attempts go on until it expires.
    fn is_spent(&self, message: &Message, made: u32) -> bool {
        made >= self.limit && !message.arrival().is_strict()
    }

    fn give_up(&mut self, message: Message, attempts: u32, reason: String) {
        if message.reply_to().is_some() {
            return self.actions.push_back(Action::ReplyWithError(message, reason));
        }
        self.edit(message.arrival().copy_sender(), |queue| queue.storing += 1);
        self.actions.push_back(Action::StoreDeadLetter { message, attempts, reason });
    }

    fn put_back(&mut self, from: Tick, message: Message) {
        // What was released from quarantine is in this consumer's own directory.
        if self.gives_back && !message.was_held() {
            let id = message.arrival().copy_id();
            let count = self.counts.remove(&id).unwrap_or_default();
            return self
                .actions
                .extend([Action::Release(id), Action::GiveBack(message, count, from)]);
        }
        let sender = message.arrival().copy_sender().clone();
        self.edit(&sender, |queue| queue.again.push_back((from, message)));
    }

    /// Takes a message out of those that wait to come again.
    fn withdraw(&mut self, message: &Message) {
        let sender = message.arrival().copy_sender();
        if self.queues.contains_key(sender) {
            self.edit(sender, |queue| queue.withdraw(&message.arrival().copy_id()));
        }
    }

    /// Has the record say what is so, in place of what `start` wrote in advance.
    fn save(&mut self, message: &Message) {
        let id = message.arrival().copy_id();
        self.actions.push_back(match self.counts.get(&id).filter(|count| count.failures > 0) {
            Some(count) => Action::Save(id, record(message, count.failures, &count.reason)),
            None => Action::Erase(id),
        });
    }

    /// A crash can still lose the acknowledgement. The record must not then make a dead letter of a
    /// message whose last attempt succeeded.
    fn forget(&mut self, id: MessageId) {
        let may_be_last = self.counts.remove(&id).is_some() || self.limit == 1;
        self.alone.take_if(|alone| *alone == id);
        self.actions.push_back(if may_be_last { Action::Erase(id) } else { Action::Release(id) });
    }

    /// Changes a sender's queue. The sender is paused for as long as any of its messages waits
    /// here, which bounds how many do.
    fn edit<T>(&mut self, sender: &Name, change: impl FnOnce(&mut SenderQueue) -> T) -> T {
        let queue = self.queues.entry(sender.clone()).or_default();
        let had_waiting = queue.has_waiting();
        let result = change(queue);
        if queue.has_waiting() != had_waiting {
            let action = if had_waiting { Action::Resume } else { Action::Pause };
            self.actions.push_back(action(sender.clone()));
        }
        if queue.is_empty() {
            self.queues.remove(sender);
        }
        result
    }
}

/// The pause after a message's `made` attempts.
pub(crate) fn pause(made: u32) -> Duration {
    FIRST_PAUSE.saturating_mul(2u32.saturating_pow(made.saturating_sub(1))).min(LONGEST_PAUSE)
}

fn record(message: &Message, failures: u32, reason: &str) -> Record {
    Record { failures, reason: reason.into(), expires_at: message.expires_at().into() }
}

impl Count {
    fn made(&self) -> u32 {
        self.failures.saturating_add(self.abandoned)
    }
}
