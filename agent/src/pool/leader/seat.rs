//! One member's session, as its leader has it: what the member holds, asks for and has finished.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use mirrornet_common::{Arrival, MessageId, Name, Now, Tick};

use crate::pool::{
    sequence::{Incoming, Outgoing},
    signal::{Body, Identity, Join, Order, Report, Task},
    timing::Timing,
};

#[derive(Debug)]
pub(super) struct Seat {
    identity: Identity,
    /// Whether the member is the leader's own, which sends no heartbeats.
    is_own: bool,
    session: u64,
    heard_at: Tick,
    echo: Now,
    /// Whether an order for it was lost, so that it must join again.
    is_broken: bool,
    reports: Incoming<Report>,
    orders: Outgoing<Order>,
    held: BTreeSet<MessageId>,
    /// The plain message that it holds of each sender, if it runs those one at a time.
    held_plain: BTreeMap<Name, MessageId>,
    is_ordered: bool,
    limit: u64,
    sent: u64,
    /// The place of its last task among all that the leader has handed out.
    served_at: u64,
    outcomes: u64,
    durable: u64,
    forgettable: u64,
    /// How many of its outcomes someone has waited for.
    hurried: u64,
    /// Whether it has yet to be told those counts. That waits for another signal, to share its round.
    is_owed_counts: bool,
}

impl Seat {
    pub(super) fn new(identity: Identity, join: &Join, now: Tick, is_own: bool) -> Self {
        Self {
            identity,
            is_own,
            session: join.session,
            heard_at: now,
            echo: join.sent,
            is_broken: false,
            reports: Incoming::new(),
            orders: Outgoing::new(),
            held: BTreeSet::new(),
            held_plain: BTreeMap::new(),
            is_ordered: false,
            limit: 0,
            sent: 0,
            served_at: 0,
            outcomes: join.outcomes.len() as u64,
            durable: 0,
            forgettable: 0,
            hurried: 0,
            is_owed_counts: false,
        }
    }

    // The session.

    pub(super) fn identity(&self) -> Identity {
        self.identity
    }

    pub(super) fn is_own(&self) -> bool {
        self.is_own
    }

    pub(super) fn session(&self) -> u64 {
        self.session
    }

    pub(super) fn heard_at(&self) -> Tick {
        self.heard_at
    }

    /// When the member sent its latest join or beat.
    pub(super) fn echo(&self) -> Now {
        self.echo
    }

    /// Takes note of a signal, and says whether its session can go on.
    pub(super) fn hear(&mut self, now: Tick, session: u64) -> bool {
        let can_go_on = self.session == session && !self.is_broken;
        if can_go_on {
            self.heard_at = now;
        }
        can_go_on
    }

    pub(super) fn handle_beat(&mut self, sent: Now) {
        if self.echo.tick < sent.tick {
            self.echo = sent;
        }
        self.tell_counts();
    }

    pub(super) fn handle_unsent(&mut self, session: u64) {
        self.is_broken |= self.session == session;
    }

    /// Takes a batch of reports, and returns those whose turn has come.
    pub(super) fn accept(&mut self, number: u64, reports: Vec<Report>) -> Vec<Report> {
        self.reports.accept(number, reports)
    }

    pub(super) fn order(&mut self, order: Order) {
        self.orders.items.push(order);
    }

    pub(super) fn take_orders(&mut self) -> Option<Body> {
        if !self.orders.items.is_empty() {
            self.tell_counts();
        }
        let (number, orders) = self.orders.take()?;
        Some(Body::Orders { session: self.session, number, orders })
    }

    // Its tasks.

    pub(super) fn handle_want(&mut self, limit: u64, is_ordered: bool) {
        self.limit = limit;
        self.is_ordered = is_ordered;
    }

    pub(super) fn has_room(&self, now: Tick, timing: Timing) -> bool {
        let is_heard = self.is_own || now < self.heard_at + timing.stale();
        self.sent < self.limit && is_heard && !self.is_broken
    }

    pub(super) fn can_run(&self, arrival: &Arrival) -> bool {
        arrival.reply_to().is_some() || !self.held_plain.contains_key(arrival.copy_sender())
    }

    /// The member with the least gets a task. If that kills its worker again, the leader had better
    /// live to count it. A new leader's first tasks may be what killed the last, so its turn is last.
    pub(super) fn cost(&self, losses: u32) -> (bool, usize, u64, bool) {
        (losses > 0 && self.is_own, self.held.len(), self.served_at, self.is_own)
    }

    pub(super) fn give(&mut self, task: Task, place: u64) {
        let id = task.arrival.copy_id();
        if self.is_ordered && task.arrival.reply_to().is_none() {
            self.held_plain.insert(id.lane.sender.clone(), id.clone());
        }
        self.held.insert(id);
        self.sent += 1;
        self.served_at = place;
        self.order(Order::Task(task));
    }

    /// Takes note of a task that it had before this session.
    pub(super) fn hold(&mut self, id: MessageId) {
        self.held.insert(id);
    }

    pub(super) fn held(&self) -> &BTreeSet<MessageId> {
        &self.held
    }

    pub(super) fn holds_any_of(&self, sender: &Name) -> bool {
        self.held.iter().any(|id| id.lane.sender == *sender)
    }

    /// Says whether it held the task.
    pub(super) fn release(&mut self, id: &MessageId) -> bool {
        if self.held_plain.get(&id.lane.sender) == Some(id) {
            self.held_plain.remove(&id.lane.sender);
        }
        self.held.remove(id)
    }

    // Its outcomes.

    pub(super) fn finish(&mut self, id: &MessageId) {
        self.outcomes += 1;
        self.release(id);
    }

    /// How many outcomes it has had, unless all are durable.
    pub(super) fn unconfirmed(&self) -> Option<u64> {
        (self.durable < self.outcomes).then_some(self.outcomes)
    }

    /// Someone waits for its outcomes so far to be durable.
    pub(super) fn hurry(&mut self) {
        self.hurried = self.outcomes;
        self.tell_counts();
    }

    /// The first `count` outcomes are durable, or it `may_forget` them too.
    pub(super) fn confirm(&mut self, count: u64, may_forget: bool) {
        let is_awaited = !may_forget && self.durable < self.hurried;
        match may_forget {
            true => self.forgettable = count,
            false => self.durable = count,
        }
        self.is_owed_counts = true;
        if is_awaited || self.is_own {
            self.tell_counts();
        }
    }

    fn tell_counts(&mut self) {
        if mem::take(&mut self.is_owed_counts) {
            self.order(Order::Confirmed { durable: self.durable, forgettable: self.forgettable });
        }
    }
}
