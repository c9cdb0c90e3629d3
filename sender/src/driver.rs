//! Runs a sender's state machine on an agent's links, and hands each caller its outcome.

mod far;

use std::{
    collections::{HashMap, VecDeque},
    path::PathBuf,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use mirrornet_common::{
    Address, Content, Frame, Keyring, LaneId, LaneKey, MessageId, Name, Network, Now, Payload,
    RelayIndex, Tick,
};
use mirrornet_transport::{Alarm, LinkHandler, LinkWaker, Outage, now};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot},
    task::coop::unconstrained,
};

pub use self::far::FarSender;
use crate::{
    Counts, LaneOptions, Report, SendError, Sender, Sent,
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

/// The callers of every lane, whichever outlet it is with.
#[derive(Debug, Default)]
struct Desk {
    callers: HashMap<LaneId, Callers>,
    closed: bool,
    counts: Counts,
    /// When a caller began to submit, if the links have had no turn since.
    turn_began: Option<Tick>,
}

/// Who waits on each of a lane's messages, from number `first` on.
#[derive(Debug)]
struct Callers {
    to: Address,
    first: u64,
    waiting: VecDeque<Option<oneshot::Sender<Result<Report, SendError>>>>,
    open: bool,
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

    pub fn lane(self: &Arc<Self>, to: Address, options: LaneOptions) -> Result<Lane, SendError> {
        let (id, after) = (LaneId(rand::random()), self.anchors.get(&to));
        let State { outlets, desk } = &mut *self.state.lock();
        let outlet = outlets.get(At::HomeOf(&to.agent)).filter(|_| !desk.closed);
        let sender = &mut outlet.ok_or(SendError::Closed)?.sender;
        sender.open_lane(id, to.clone(), options, after)?;
        let (key, agent) = (LaneKey { id, sender: sender.name.clone() }, to.agent.clone());
        desk.callers.insert(id, Callers { to, first: 0, waiting: VecDeque::new(), open: true });
        Ok(Lane { driver: self.clone(), key, to: agent })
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

    /// Fails every send that is still waiting, and saves the anchors. It blocks briefly.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.desk.closed = true;
        state.desk.callers.clear();
        drop(state);
        self.room.notify_waiters();
        self.anchors.save();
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
        let result = call(outlet, desk, now());
        if outlet.sender.pinned < pinned {
            self.room.notify_waiters();
        }
        self.carry_out(outlet, desk);
        Some(result)
    }

    /// The same for a call that may touch every machine.
    fn drive_all(&self, call: impl FnOnce(&mut Outlets, Now)) {
        let State { outlets, desk } = &mut *self.state.lock();
        call(outlets, now());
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
            let Some(callers) = desk.callers.get_mut(&outcome.lane) else { continue };
            if outcome.anchor.is_some_and(|anchor| self.anchors.set(&callers.to, anchor)) {
                self.unsaved.notify_one();
            }
            for number in outcome.numbers {
                let caller = callers.waiting[(number - callers.first) as usize].take();
                // A caller may have stopped waiting.
                caller.map(|caller| caller.send(outcome.result.clone()));
            }
            while let Some(None) = callers.waiting.front() {
                callers.waiting.pop_front();
                callers.first += 1;
            }
            desk.forget_if_done(outcome.lane);
        }
        match &outlet.links {
            Some(links) => links.wake(outlet.sender.poll_wake()),
            None if outlet.wants_links() => self.demand.notify_one(),
            None => {}
        }
        self.alarm.ring_by(outlet.sender.poll_timeout());
    }
}

impl Desk {
    fn forget_if_done(&mut self, id: LaneId) {
        if self.callers.get(&id).is_some_and(|lane| !lane.open && lane.waiting.is_empty()) {
            self.callers.remove(&id);
        }
    }

    /// Submits a message, unless its caller must wait first.
    fn submit(
        &mut self,
        sender: &mut Sender,
        now: Now,
        key: &LaneKey,
        content: &Content,
    ) -> Result<Result<Pending, Hold>, SendError> {
        let callers = self.callers.get_mut(&key.id).filter(|_| !self.closed);
        let callers = callers.ok_or(SendError::Closed)?;
        if !sender.has_room(key.id) {
            return Ok(Err(Hold::Room));
        }
        if self.turn_began.take_if(|began| *began + TURN <= now.tick).is_some() {
            return Ok(Err(Hold::Turn));
        }
        self.turn_began.get_or_insert(now.tick);
        let id = key.message(sender.submit(now, key.id, content)?);
        let (caller, outcome) = oneshot::channel();
        // Cover traffic may have taken numbers since the last message.
        if callers.waiting.is_empty() {
            callers.first = id.number;
        }
        callers.waiting.resize_with((id.number - callers.first) as usize, || None);
        callers.waiting.push_back(Some(caller));
        Ok(Ok(Pending { id, outcome }))
    }
}

impl LinkHandler for Driver {
    fn handle_up(&self, relay: RelayIndex) {
        self.drive(At::Own, |outlet, _, _| outlet.sender.handle_up(relay));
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
}

impl Lane {
    /// Sends a message, and waits until it has got as far as the lane's options ask.
    pub async fn send(&self, payload: impl Into<Payload>) -> Result<Sent, SendError> {
        self.submit(payload).await?.await
    }

    /// Queues a message behind those submitted before it, and returns its outcome as a future.
    /// It waits only while 32 MiB of the lane's messages have no outcome yet. Messages that are
    /// queued together share rounds, which is what makes a busy lane fast.
    pub async fn submit(&self, payload: impl Into<Payload>) -> Result<Pending, SendError> {
        self.submit_content(payload.into().into()).await
    }

    /// Like [`submit`](Self::submit), with message headers.
    #[doc(hidden)]
    pub async fn submit_content(&self, content: Content) -> Result<Pending, SendError> {
        loop {
            let room = self.driver.room.notified();
            let submitted = self.driver.drive(At::HomeOf(&self.to), |outlet, desk, now| {
                desk.submit(&mut outlet.sender, now, &self.key, &content)
            });
            match submitted.ok_or(SendError::Closed)?? {
                Ok(pending) => return Ok(pending),
                Err(Hold::Room) => room.await,
                Err(Hold::Turn) => tokio::task::yield_now().await,
            }
        }
    }

    /// The id that the lane's first message has, or will have.
    #[doc(hidden)]
    pub fn first_id(&self) -> MessageId {
        self.key.message(0)
    }

    /// Fails the lane and lets go of its messages. Whatever has left may still arrive.
    #[doc(hidden)]
    pub fn abandon(&self) {
        self.driver
            .drive(At::HomeOf(&self.to), |outlet, _, _| outlet.sender.fail_from((self.key.id, 0)));
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        let State { outlets, desk } = &mut *self.driver.state.lock();
        outlets
            .get(At::HomeOf(&self.to))
            .into_iter()
            .for_each(|it| it.sender.close_lane(self.key.id));
        desk.callers.entry(self.key.id).and_modify(|callers| callers.open = false);
        desk.forget_if_done(self.key.id);
    }
}

/// The outcome of a submitted message. Dropping it does not call the message back.
#[derive(Debug)]
#[must_use = "only the outcome says whether the message was sent"]
pub struct Pending {
    id: MessageId,
    outcome: oneshot::Receiver<Result<Report, SendError>>,
}

impl Pending {
    /// The id that the receiver sees.
    pub fn id(&self) -> &MessageId {
        &self.id
    }
}

impl Future for Pending {
    type Output = Result<Sent, SendError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        // Collecting a round's outcomes is no reason to cut the next round short.
        let result = ready!(pin!(unconstrained(&mut self.outcome)).poll(cx))
            .unwrap_or(Err(SendError::Closed));
        Poll::Ready(result.map(|report| Sent { id: self.id.clone(), report }))
    }
}
