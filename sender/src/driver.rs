//! Runs a sender's state machine on an agent's links, and hands each caller its outcome.

mod awake;
mod busy;
mod callers;
mod closing;
mod far;
mod unread;

use std::{path::PathBuf, sync::Arc, time::Duration};

use mirrornet_common::{
    Address, Content, Frame, Keyring, LaneId, LaneKey, MessageId, Name, Network, Now, Payload,
    RelayIndex, Tick, Timestamp,
};
use mirrornet_transport::{Alarm, LinkHandler, LinkWaker, Outage, now};
use parking_lot::Mutex;
use tokio::sync::Notify;

use self::{
    awake::AwakeClock,
    callers::{Callers, Method},
    closing::Phase,
};
pub use self::{
    callers::{Finished, Pending},
    closing::{BRIEF_PATIENCE, PATIENCE},
    far::FarSender,
};
use crate::{
    Counts, LaneOptions, SendError, Sender, Sent,
    anchors::Anchors,
    outlets::{At, FarNetworks, Outlet, Outlets},
};

/// The least time between two saves of the anchors. Closing saves them at once.
const SAVE_INTERVAL: Duration = Duration::from_millis(100);

/// How long a caller that submits without pause keeps its thread before the links get a turn. On a
/// runtime with one thread, a turn after every few messages would make every round a small one.
const TURN: Duration = Duration::from_micros(500);

/// A running sender.
#[derive(Debug)]
pub struct Driver {
    state: Mutex<State>,
    /// Notified when there is mail for a home that has no links.
    demand: Notify,
    alarm: Alarm,
    room: Notify,
    anchors: Anchors,
    unsaved: Notify,
}

#[derive(Debug)]
struct State {
    outlets: Outlets,
    desk: Desk,
}

/// What the outlets share.
#[derive(Debug, Default)]
struct Desk {
    callers: Callers,
    phase: Phase,
    clock: AwakeClock,
    counts: Counts,
    /// When a caller began to submit, if the links have had no turn since.
    turn_began: Option<Tick>,
}

/// What a caller must wait for before it submits.
enum Hold {
    Room,
    Turn,
}

impl Driver {
    /// A sender that keeps its anchors in `dir`. It needs [`Driver::run`] to be running.
    pub fn new(network: Arc<Network>, name: Name, dir: PathBuf, links: LinkWaker) -> Arc<Self> {
        let sender = Sender::new(network, name);
        Arc::new(Self {
            state: Mutex::new(State {
                outlets: Outlets::new(sender, links),
                desk: Desk::default(),
            }),
            demand: Notify::new(),
            alarm: Alarm::default(),
            room: Notify::new(),
            anchors: Anchors::new(dir),
            unsaved: Notify::new(),
        })
    }

    /// Runs the timers and saves the anchors, until it is dropped.
    pub async fn run(self: Arc<Self>) {
        let timers = async {
            loop {
                self.alarm.rung().await;
                self.drive_all(|outlets, now| {
                    outlets.iter_mut().for_each(|outlet| outlet.sender.handle_timeout(now));
                });
            }
        };
        let saves = async {
            loop {
                self.unsaved.notified().await;
                let this = self.clone();
                if tokio::task::spawn_blocking(move || this.anchors.save()).await.unwrap_or(false) {
                    self.unsaved.notify_one();
                }
                tokio::time::sleep(SAVE_INTERVAL).await;
            }
        };
        tokio::join!(timers, saves);
    }

    /// Opens a lane. It follows the messages to its address that are under way, or else the last
    /// that was reported as sent there.
    pub fn lane(self: &Arc<Self>, to: Address, options: LaneOptions) -> Result<Lane, SendError> {
        let id = LaneId(rand::random());
        let saved = self.anchors.get(&to);
        let State { outlets, desk } = &mut *self.state.lock();
        let outlet = outlets.get(At::HomeOf(&to.agent)).filter(|_| desk.phase < Phase::Closed);
        let sender = &mut outlet.ok_or(SendError::Closed)?.sender;
        // The last message under way may have been reported while the file was being read.
        let after = self.anchors.unsaved(&to).unwrap_or(saved);
        sender.open_lane(id, to.clone(), options.clone(), after)?;
        if let Some(earlier) = desk.callers.open(id, to.clone(), &options) {
            sender.follow(desk.clock.read(now()).tick, id, earlier);
        }
        let key = LaneKey { id, sender: sender.name.clone() };
        Ok(Lane { driver: self.clone(), key, to: to.agent, supervised: options.supervised })
    }

    /// See [`Sender::set_keys`].
    pub fn set_keys(&self, keys: &Keyring) {
        self.drive_all(|outlets, _| outlets.set_keys(keys));
    }

    /// Takes the network of the agent's own home, and those of all the others. Open lanes follow
    /// their recipients. See [`Sender::handle_network`].
    pub fn handle_networks(&self, own: Arc<Network>, far: FarNetworks) {
        self.drive_all(|outlets, now| outlets.handle_networks(now, own, far));
    }

    /// See [`Sender::stored_bytes`].
    pub fn stored_bytes(&self) -> u64 {
        self.state.lock().outlets.iter_mut().map(|outlet| outlet.sender.stored_bytes()).sum()
    }

    pub fn counts(&self) -> Counts {
        self.state.lock().desk.counts
    }

    /// Calls one machine, then carries out whatever that made due.
    fn drive<T>(
        &self,
        at: At<'_>,
        call: impl FnOnce(&mut Outlet, &mut Desk, Now) -> T,
    ) -> Option<T> {
        let State { outlets, desk } = &mut *self.state.lock();
        let outlet = outlets.get(at)?;
        let pinned = outlet.sender.pinned;
        let now = desk.clock.read(now());
        let result = call(outlet, desk, now);
        if outlet.sender.pinned < pinned {
            self.room.notify_waiters();
        }
        self.carry_out(outlet, desk);
        Some(result)
    }

    /// The same for a call that may touch every machine.
    fn drive_all(&self, call: impl FnOnce(&mut Outlets, Now)) {
        let State { outlets, desk } = &mut *self.state.lock();
        call(outlets, desk.clock.read(now()));
        self.room.notify_waiters();
        outlets.iter_mut().for_each(|outlet| self.carry_out(outlet, desk));
    }

    fn poll_frame_at(&self, at: At<'_>, relay: RelayIndex) -> Option<Frame> {
        self.drive(at, |outlet, desk, now| {
            desk.turn_began = None;
            outlet.sender.poll_frame(now, relay)
        })?
    }

    fn carry_out(&self, outlet: &mut Outlet, desk: &mut Desk) {
        while let Some(outcome) = outlet.sender.poll_outcome() {
            desk.counts.note(&outcome);
            if let Some(anchor) = outcome.anchor
                && let Some(to) = desk.callers.claim_anchor(outcome.lane)
                && self.anchors.set(&to, anchor)
            {
                self.unsaved.notify_one();
            }
            desk.callers.hand_out(&outcome);
        }
        match &outlet.links {
            Some(links) => links.wake(outlet.sender.poll_wake()),
            None if outlet.wants_links() => self.demand.notify_one(),
            None => {}
        }
        self.alarm.ring_by(outlet.sender.poll_timeout().map(|at| desk.clock.wake_at(at)));
    }
}

impl Desk {
    /// Submits a message, unless its caller must wait first.
    fn submit(
        &mut self,
        sender: &mut Sender,
        now: Now,
        lane: &Lane,
        content: &Content,
        method: Method,
    ) -> Result<Result<Pending, Hold>, SendError> {
        if self.phase >= if lane.supervised { Phase::Closed } else { Phase::Draining } {
            return Err(SendError::Closed);
        }
        if !sender.has_room(lane.key.id) {
            return Ok(Err(Hold::Room));
        }
        if self.turn_began.take_if(|began| *began + TURN <= now.tick).is_some() {
            return Ok(Err(Hold::Turn));
        }
        self.turn_began.get_or_insert(now.tick);
        let id = lane.key.message(sender.submit(now, lane.key.id, content)?);
        self.callers.add(id, method).map(Ok).ok_or(SendError::Closed)
    }
}

impl LinkHandler for Driver {
    fn handle_up(&self, relay: RelayIndex) {
        self.drive(At::Own, |outlet, _, _| outlet.sender.handle_up(relay));
    }

    fn handle_clock(&self, relay: RelayIndex, clock: Timestamp) {
        self.drive(At::Own, |outlet, _, now| outlet.sender.handle_clock(now, relay, clock));
    }

    fn handle_down(&self, relay: RelayIndex, outage: &Outage) {
        self.drive(At::Own, |outlet, _, now| outlet.sender.handle_down(now, relay, outage));
    }

    fn handle_frame(&self, relay: RelayIndex, frame: Frame) {
        self.drive(At::Own, |outlet, _, now| outlet.sender.handle_frame(now, relay, frame));
    }

    fn poll_frame(&self, relay: RelayIndex) -> Option<Frame> {
        self.poll_frame_at(At::Own, relay)
    }
}

/// An ordered stream of messages to one address. Dropping it abandons nothing already submitted.
#[derive(Debug)]
pub struct Lane {
    driver: Arc<Driver>,
    key: LaneKey,
    to: Name,
    supervised: bool,
}

impl Lane {
    /// Sends a message, and waits until it has got as far as the lane's options ask.
    pub async fn send(&self, payload: impl Into<Payload>) -> Result<Sent, SendError> {
        self.send_content(payload.into().into()).await
    }

    /// Queues a message behind those submitted before it, and returns its outcome as a future.
    /// It waits only while 32 MiB of the lane's messages have no outcome yet. Messages that are
    /// queued together share rounds, which is what makes a busy lane fast.
    pub async fn submit(&self, payload: impl Into<Payload>) -> Result<Pending, SendError> {
        self.submit_content(payload.into().into()).await
    }

    /// Like [`send`](Self::send), with message headers.
    #[doc(hidden)]
    pub async fn send_content(&self, content: Content) -> Result<Sent, SendError> {
        self.queue(content, Method::Send).await?.await
    }

    /// Like [`submit`](Self::submit), with message headers.
    #[doc(hidden)]
    pub async fn submit_content(&self, content: Content) -> Result<Pending, SendError> {
        self.queue(content, Method::Submit).await
    }

    /// Waits until the lane's messages are stored, or none has been for a few seconds.
    #[doc(hidden)]
    pub async fn flush(&self) {
        self.driver.flush(BRIEF_PATIENCE, |lane| lane.key.id == self.key.id).await;
    }

    /// The id that the lane's first message has, or will have.
    #[doc(hidden)]
    pub fn first_id(&self) -> MessageId {
        self.key.message(0)
    }

    /// Fails the lane and lets go of its messages. Whatever has left may still arrive.
    #[doc(hidden)]
    pub fn abandon(&self) {
        self.driver.drive(At::HomeOf(&self.to), |outlet, _, now| {
            outlet.sender.fail_from(now.tick, (self.key.id, 0))
        });
    }

    async fn queue(&self, content: Content, method: Method) -> Result<Pending, SendError> {
        loop {
            let room = self.driver.room.notified();
            let submitted = self.driver.drive(At::HomeOf(&self.to), |outlet, desk, now| {
                desk.submit(&mut outlet.sender, now, self, &content, method)
            });
            match submitted.ok_or(SendError::Closed)?? {
                Ok(pending) => return Ok(pending),
                Err(Hold::Room) => room.await,
                Err(Hold::Turn) => tokio::task::yield_now().await,
            }
        }
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        let State { outlets, desk } = &mut *self.driver.state.lock();
        outlets
            .get(At::HomeOf(&self.to))
            .into_iter()
            .for_each(|it| it.sender.close_lane(self.key.id));
        desk.callers.close(self.key.id);
    }
}
