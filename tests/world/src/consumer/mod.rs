//! The process of one of an address's consumers, which can be paused.

mod inbox;
mod links;
mod membership;
mod outbox;

use std::{mem, sync::Arc};

use mirrornet_agent::pool::{
    Event, Pool,
    signal::{Outcome, Recipient, Signal},
};
use mirrornet_common::{Address, Arrival, Frame, Network, Now, PublicKey, Tick, Verdict};
use mirrornet_receiver::Receiver;
use mirrornet_transport::Outage;

pub use self::inbox::StateDir;
use self::{
    links::SharedLinks,
    membership::{MAIN, Membership},
};
use crate::Process;

/// One run of a consumer: the production [`Pool`], with the receivers and the sender that it needs.
pub struct ConsumerProcess {
    membership: Membership,
    is_paused: bool,
    /// What has come while it was paused.
    unread: Vec<Input>,
    next_network: Option<Arc<Network>>,
}

type Input = Box<dyn FnOnce(&mut SharedLinks, Now)>;

impl ConsumerProcess {
    /// `run` is an id for this run alone. With no `dir`, it keeps its state in memory.
    pub fn new(
        now: Now,
        network: Arc<Network>,
        address: Address,
        run: u128,
        is_shared: bool,
        dir: Option<StateDir>,
    ) -> Self {
        let membership = Membership::new(now, network, address, run, is_shared, dir);
        Self { membership, is_paused: false, unread: Vec::new(), next_network: None }
    }

    /// Its state machine.
    pub fn pool(&self) -> &Pool {
        &self.membership.pool
    }

    /// Whether it may start new work.
    pub fn may_start(&self, now: Now) -> bool {
        self.pool().may_start(now, &self.membership.links.inboxes[MAIN].process.receiver)
    }

    /// Whether it has the lock on its state directory.
    pub fn has_state(&self) -> bool {
        self.membership.links.inboxes[MAIN].lock_id().is_some()
    }

    /// Makes one of the application's calls that need no `advance`.
    pub fn call<T>(&mut self, now: Now, call: impl FnOnce(&mut Pool, &mut Receiver) -> T) -> T {
        let Membership { pool, links, .. } = &mut self.membership;
        let result = call(pool, links.inboxes[MAIN].receiver());
        self.membership.run(now);
        result
    }

    /// Makes any other of its calls.
    pub fn drive<T>(&mut self, now: Now, call: impl FnOnce(&mut Pool, &mut Receiver) -> T) -> T {
        let result = self.membership.drive(now, call);
        self.membership.run(now);
        result
    }

    /// Acknowledges a message.
    pub fn acknowledge(&mut self, now: Now, message: &Arrival) {
        let verdict = Verdict::Accepted;
        if self.membership.pool.work().is_direct(message) {
            self.call(now, |_, receiver| receiver.settle(now, message, verdict));
            return;
        }
        let outcome = Outcome { message: message.to_ref(), verdict, is_undelivered: false };
        let has_state = self.has_state();
        self.drive(now, |pool, receiver| pool.work().settle(now, outcome, has_state, receiver));
    }

    /// What the application has been told since the last call.
    pub fn take_events(&mut self) -> Vec<Event> {
        mem::take(&mut self.membership.events)
    }

    /// The signals that it has sent since the last call.
    pub fn take_sent(&mut self) -> Vec<(Recipient, Signal)> {
        mem::take(&mut self.membership.sent)
    }

    /// Takes the next revision of the topology, once it is not paused.
    pub fn change_network(&mut self, now: Now, next: Arc<Network>) {
        self.next_network = Some(next);
        self.handle(now, |_, _| ());
    }

    /// A paused process reads nothing and writes nothing, and its timers wait.
    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
        self.membership.links.wake_all();
    }

    /// Closes its inbox, and begins to leave the pool.
    pub fn stop(&mut self, now: Now) {
        self.membership.stop(now);
        self.membership.run(now);
    }

    /// Whether it has left, so that the process can exit.
    pub fn has_ended(&self) -> bool {
        self.membership.has_ended()
    }

    /// The process is about to end, which unlocks its state directory.
    pub fn drop_lock(&self) {
        self.membership.links.inboxes[MAIN].drop_lock();
    }

    fn handle(&mut self, now: Now, input: impl FnOnce(&mut SharedLinks, Now) + 'static) {
        self.unread.push(Box::new(input));
        if self.is_paused {
            return;
        }
        for input in mem::take(&mut self.unread) {
            input(&mut self.membership.links, now);
            self.membership.run(now);
        }
        if let Some(next) = self.next_network.take() {
            self.membership.links.change_network(now, next);
            self.membership.run(now);
        }
    }
}

impl Process for ConsumerProcess {
    fn handle_up(&mut self, now: Now, relay: PublicKey) {
        self.handle(now, move |links, now| links.handle_up(now, relay));
    }

    fn handle_down(&mut self, now: Now, relay: PublicKey, outage: &Outage) {
        let outage = outage.clone();
        self.handle(now, move |links, now| links.handle_down(now, relay, &outage));
    }

    fn handle_frame(&mut self, now: Now, relay: PublicKey, frame: Frame) {
        self.handle(now, move |links, now| links.handle_frame(now, relay, frame));
    }

    fn handle_timeout(&mut self, now: Now) {
        self.handle(now, |links, now| links.handle_timeout(now));
    }

    fn poll_relays(&mut self) -> Option<Vec<PublicKey>> {
        self.membership.links.poll_relays()
    }

    fn poll_frame(&mut self, now: Now, relay: PublicKey) -> Option<Frame> {
        if self.is_paused {
            return None;
        }
        let frame = self.membership.links.poll_frame(now, relay)?;
        // An inbox's last frame lets it go on with leaving.
        if matches!(frame, Frame::Unsubscribe { .. }) {
            self.membership.run(now);
        }
        Some(frame)
    }

    fn poll_wake(&mut self) -> Vec<PublicKey> {
        self.membership.links.poll_wake()
    }

    fn poll_timeout(&self) -> Option<Tick> {
        let timeouts = [self.membership.links.poll_timeout(), self.membership.poll_timeout()];
        timeouts.into_iter().flatten().min().filter(|_| !self.is_paused)
    }
}
