//! Runs a sender's state machine on an agent's links, and hands each caller its outcome.

mod awake;
mod busy;
mod callers;
mod observer;
mod pending;
mod unread;

use std::{path::PathBuf, sync::Arc, time::Duration};

use antidote::Mutex;
use mirrornet_common::{
    Address, Arrival, CallHeader, Content, Frame, Home, Keyring, LaneId, LaneKey, MessageId, Name,
    Network, Now, PublicKey, Tick, Timestamp,
};
use mirrornet_transport::{Alarm, LinkHandler, LinkWaker, Outage, now};
use tokio::{
    sync::{Notify, futures::Notified},
    time::sleep,
};

pub(crate) use self::unread::Method;
use self::{
    awake::AwakeClock,
    callers::{Callers, Earlier},
    observer::Untold,
};
pub use self::{
    observer::{Observer, Posted},
    pending::{Finished, Pending},
};
use crate::{
    anchors::Anchors,
    counts::Counts,
    machine::Sender,
    options::LaneOptions,
    outcome::{SendError, Unsent},
};

/// How long the relays may store nothing before a program that is ending gives its messages up.
pub const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);
/// The same for a program that was interrupted, or that cannot be kept waiting.
pub const BRIEF_DRAIN_TIMEOUT: Duration = Duration::from_secs(3);
/// How often a closing sender looks at what it has left.
const DRAIN_POLL: Duration = Duration::from_millis(5);
/// The least time between two saves of the anchors. Closing saves them at once.
const SAVE_INTERVAL: Duration = Duration::from_millis(100);
/// A save of many files is followed by a longer pause. The publisher of a large topic would
/// otherwise sync more files each second, and for more seconds.
const SAVE_PAUSE_EACH: Duration = Duration::from_millis(10);
const MAX_SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// How long a caller that submits without pause keeps its thread before the links get a turn. On a
/// runtime with one thread, a turn after every few messages would make every round a small one.
const TIME_SLICE: Duration = Duration::from_micros(500);

/// A running sender.
#[derive(Debug)]
pub struct Driver {
    state: Mutex<DriverState>,
    links: LinkWaker,
    anchors: Anchors,
    alarm: Alarm,
    /// Notified when the sender wants links to another home.
    demand: Notify,
    /// Notified when a lane that was full may have room.
    room: Notify,
    /// Notified when there are anchors to save.
    unsaved: Notify,
    /// Notified when there are outcomes to tell observers.
    untold: Notify,
}

#[derive(Debug)]
struct DriverState {
    sender: Sender,
    callers: Callers,
    phase: Phase,
    clock: AwakeClock,
    counts: Counts,
    /// When a caller began to submit, if the links have had no turn since.
    slice_began: Option<Tick>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Open,
    /// Only supervised lanes take new messages.
    Draining,
    /// Nothing more is waited for.
    Drained,
    Closed,
}

/// What came of trying to submit a message.
enum Submission {
    Queued(Pending),
    WaitForRoom,
    YieldToLinks,
}

impl Driver {
    /// A sender that keeps its anchors in `dir`. It needs [`Driver::run`] to be running.
    pub fn new(network: Arc<Network>, name: Name, dir: PathBuf, links: LinkWaker) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::new(DriverState {
                sender: Sender::new(network, name),
                callers: Callers::default(),
                phase: Phase::Open,
                clock: AwakeClock::default(),
                counts: Counts::default(),
                slice_began: None,
            }),
            links,
            anchors: Anchors::new(dir),
            alarm: Alarm::default(),
            demand: Notify::new(),
            room: Notify::new(),
            unsaved: Notify::new(),
            untold: Notify::new(),
        })
    }

    /// Runs the timers, saves the anchors and calls the observers, until it is dropped.
    pub async fn run(self: Arc<Self>) {
        let timers = async {
            loop {
                self.alarm.rung().await;
                self.drive(|state, now| state.sender.handle_timeout(now));
            }
        };
        let saves = async {
            loop {
                self.unsaved.notified().await;
                let files = self.anchors.unsaved_count() as u32;
                let this = self.clone();
                if tokio::task::spawn_blocking(move || this.anchors.save()).await.unwrap_or(false) {
                    self.unsaved.notify_one();
                }
                sleep((SAVE_PAUSE_EACH * files).clamp(SAVE_INTERVAL, MAX_SAVE_INTERVAL)).await;
            }
        };
        let observers = async {
            loop {
                self.untold.notified().await;
                self.tell_observers();
            }
        };
        tokio::join!(timers, saves, observers);
    }

    /// Ends when a message that [needed room](Posted::NeedsRoom) may have it. It watches from this
    /// call on, before it is first polled.
    pub fn room(&self) -> Notified<'_> {
        self.room.notified()
    }

    /// Is told of each request and each call's end that the agent takes. See [`Sender::expect`].
    pub fn note_taken(&self, taken: &Arrival) {
        let round = taken.header();
        if round.count > 1 && taken.number() == round.first {
            self.drive(|state, now| state.sender.expect(now.tick, round.count));
        }
    }

    /// Gives up a posted message, whose observer is then never called. See [`Sender::withdraw`].
    pub fn withdraw(&self, id: &MessageId) -> bool {
        let (has_left, _observer) = self.drive(|state, now| {
            (state.sender.withdraw(now.tick, id.lane.id, id.number), state.callers.withdraw(id))
        });
        has_left
    }

    /// See [`Sender::set_keys`].
    pub fn set_keys(&self, keys: &Keyring) {
        self.drive(|state, _| state.sender.set_keys(keys, rand::random()));
    }

    /// See [`Sender::handle_networks`].
    pub fn handle_networks(&self, networks: &[Arc<Network>]) {
        self.drive(|state, now| state.sender.handle_networks(now, networks));
    }

    /// Waits until the sender may [want links](Self::wants_links) to another home. Only one task may wait.
    pub async fn demand(&self) {
        self.demand.notified().await;
    }

    /// See [`Sender::wants_links`].
    pub fn wants_links(&self, home: &Home) -> bool {
        self.state.lock().sender.wants_links(home)
    }

    /// See [`Sender::drop_idle_homes`].
    pub fn drop_idle_homes(&self) {
        self.drive(|state, _| state.sender.drop_idle_homes());
    }

    /// See [`Sender::stored_bytes`].
    pub fn stored_bytes(&self) -> u64 {
        self.state.lock().sender.stored_bytes()
    }

    /// How the sends have ended so far.
    pub fn counts(&self) -> Counts {
        self.state.lock().counts
    }

    /// Takes no more messages, waits for the outcome of each that was submitted, and then does as
    /// [`drain`](Self::drain) does for the sends that are left.
    pub async fn finish(&self) {
        self.enter(Phase::Draining);
        while self.state.lock().waits_for_submitted() {
            sleep(DRAIN_POLL).await;
        }
        self.drain(DRAIN_TIMEOUT).await;
    }

    /// Takes no more messages, and waits until those that it has are stored, or until none has
    /// been for `timeout`. After that nothing waits in [`finish`](Self::finish) either.
    pub async fn drain(&self, timeout: Duration) {
        self.enter(Phase::Draining);
        self.flush(timeout, |_, options| !options.supervised).await;
        self.enter(Phase::Drained);
    }

    /// Whether [`drain`](Self::drain) would have anything to wait for.
    pub fn has_unstored(&self) -> bool {
        self.state.lock().unstored_progress(|_, options| !options.supervised).is_some()
    }

    /// Fails every send that is still waiting, and saves the anchors. It blocks briefly. The error
    /// is for the submitted messages that failed unread, and is given once.
    pub fn close(&self) -> Result<(), Unsent> {
        self.enter(Phase::Closed);
        let unsent = {
            let DriverState { sender, callers, .. } = &mut *self.state.lock();
            callers.close_all(|id| !sender.has_unstored(id))
        };
        self.tell_observers();
        self.anchors.save();
        unsent.map_or(Ok(()), Err)
    }

    pub(crate) fn open_lane(
        &self,
        to: Address,
        options: LaneOptions,
    ) -> Result<LaneKey, SendError> {
        let id = LaneId(rand::random());
        let saved = self.anchors.get(&to);
        self.drive(|state, now| {
            if state.phase == Phase::Closed {
                return Err(SendError::Closed);
            }
            // The last message under way may have been reported while the file was being read.
            let after = self.anchors.unsaved(&to).unwrap_or(saved);
            let key = state.sender.open_lane(id, to.clone(), options.clone(), after)?;
            if let Some(earlier) = state.callers.open(id, to, &options) {
                state.sender.follow(now.tick, id, earlier);
            }
            Ok(key)
        })
    }

    pub(crate) async fn submit(
        &self,
        lane: &LaneKey,
        supervised: bool,
        content: Content,
        method: Method,
    ) -> Result<Pending, SendError> {
        loop {
            let room = self.room.notified();
            match self.drive(|state, now| state.submit(now, lane, supervised, &content, method))? {
                Submission::Queued(pending) => return Ok(pending),
                Submission::WaitForRoom => room.await,
                Submission::YieldToLinks => tokio::task::yield_now().await,
            }
        }
    }

    pub(crate) fn post(
        &self,
        lane: &LaneKey,
        content: &Content,
        observer: Option<Arc<dyn Observer>>,
    ) -> Result<Posted, SendError> {
        // It is only borrowed, so that it is never dropped with the lock held.
        self.drive(|state, now| state.post(now, lane, content, observer.as_ref()))
    }

    /// Waits until some lanes have all their messages stored, or have had none stored for `timeout`.
    pub(crate) async fn flush(
        &self,
        timeout: Duration,
        pick: impl Fn(LaneId, &LaneOptions) -> bool,
    ) {
        let began = self.state.lock().clock.read(now()).tick;
        let is_worth_waiting = || {
            let mut state = self.state.lock();
            let now = state.clock.read(now()).tick;
            state
                .unstored_progress(&pick)
                .is_some_and(|at| now.saturating_sub(at.max(began)) < timeout)
        };
        while is_worth_waiting() {
            sleep(DRAIN_POLL).await;
        }
    }

    pub(crate) fn abandon_lane(&self, id: LaneId) {
        self.drive(|state, now| state.sender.abandon_lane(now.tick, id));
    }

    pub(crate) fn close_lane(&self, id: LaneId) {
        let mut state = self.state.lock();
        state.sender.close_lane(id);
        state.callers.close(id);
    }

    fn tell_observers(&self) {
        let untold = self.state.lock().callers.take_untold();
        untold.into_iter().for_each(Untold::tell);
    }

    fn enter(&self, phase: Phase) {
        let mut state = self.state.lock();
        state.phase = state.phase.max(phase);
        self.room.notify_waiters();
    }

    /// Calls the machine, then carries out whatever that made due.
    fn drive<T>(&self, call: impl FnOnce(&mut DriverState, Now) -> T) -> T {
        let state = &mut *self.state.lock();
        let now = state.clock.read(now());
        let result = call(state, now);
        while let Some(outcome) = state.sender.poll_outcome() {
            state.counts.note(&outcome);
            if let Some(anchor) = outcome.anchor
                && let Some(to) = state.callers.claim_anchor(outcome.lane, anchor)
                && self.anchors.set(&to, anchor)
            {
                self.unsaved.notify_one();
            }
            state.callers.hand_out(&outcome);
            if state.callers.has_untold() {
                self.untold.notify_one();
            }
        }
        self.links.wake(std::iter::from_fn(|| state.sender.poll_wake()));
        if state.sender.poll_room() {
            self.room.notify_waiters();
        }
        if state.sender.poll_demand() {
            self.demand.notify_one();
        }
        self.alarm.ring_by(state.sender.poll_timeout().map(|at| state.clock.wake_at(at)));
        result
    }
}

impl LinkHandler for Driver {
    fn handle_up(&self, relay: PublicKey) {
        self.drive(|state, _| state.sender.handle_up(relay));
    }

    fn handle_clock(&self, relay: PublicKey, clock: Timestamp) {
        self.drive(|state, now| state.sender.handle_clock(now, relay, clock));
    }

    fn handle_down(&self, relay: PublicKey, outage: &Outage) {
        self.drive(|state, now| state.sender.handle_down(now, relay, outage));
    }

    fn handle_frame(&self, relay: PublicKey, frame: Frame) {
        self.drive(|state, now| state.sender.handle_frame(now, relay, frame));
    }

    fn poll_frame(&self, relay: PublicKey) -> Option<Frame> {
        self.drive(|state, now| {
            state.slice_began = None;
            state.sender.poll_frame(now, relay)
        })
    }
}

impl DriverState {
    fn submit(
        &mut self,
        now: Now,
        lane: &LaneKey,
        supervised: bool,
        content: &Content,
        method: Method,
    ) -> Result<Submission, SendError> {
        if self.phase >= if supervised { Phase::Closed } else { Phase::Draining } {
            return Err(SendError::Closed);
        }
        if !self.sender.has_room(lane.id) {
            return Ok(Submission::WaitForRoom);
        }
        if self.slice_began.take_if(|began| *began + TIME_SLICE <= now.tick).is_some() {
            return Ok(Submission::YieldToLinks);
        }
        self.slice_began.get_or_insert(now.tick);
        let id = lane.message(self.sender.submit(now, lane.id, content)?);
        self.callers.add(id, method).map(Submission::Queued).ok_or(SendError::Closed)
    }

    fn post(
        &mut self,
        now: Now,
        lane: &LaneKey,
        content: &Content,
        observer: Option<&Arc<dyn Observer>>,
    ) -> Result<Posted, SendError> {
        if self.phase == Phase::Closed {
            return Err(SendError::Closed);
        }
        let is_control = matches!(content.call, Some(CallHeader::Progress(_) | CallHeader::Cancel));
        if !is_control && !self.sender.has_room_for_call(lane.id, content.payload.bytes().len()) {
            return Ok(Posted::NeedsRoom);
        }
        if self.sender.is_full(lane.id) {
            return Ok(Posted::NeedsNewLane);
        }
        let is_request = matches!(content.call, Some(CallHeader::Request { .. }));
        let is_in_order = match self.callers.earlier_than_next(lane.id) {
            None => false,
            Some(Earlier::Lane(earlier)) if is_request => self.sender.catch_up(lane.id, earlier),
            Some(Earlier::Sent(anchor)) => self.sender.start_after(lane.id, anchor),
            Some(_) => true,
        };
        if !is_in_order {
            return Ok(Posted::NeedsNewLane);
        }
        let id = lane.message(self.sender.submit(now, lane.id, content)?);
        observer.inspect(|&observer| self.callers.add_observer(&id, observer.clone()));
        Ok(Posted::Queued(id))
    }

    fn waits_for_submitted(&self) -> bool {
        self.phase < Phase::Drained && self.callers.has_submitted()
    }

    fn unstored_progress(&self, pick: impl Fn(LaneId, &LaneOptions) -> bool) -> Option<Tick> {
        self.sender.unstored_progress(pick).filter(|_| self.phase < Phase::Drained)
    }
}
