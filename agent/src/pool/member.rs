//! A consumer as a worker: what it holds and asks for, and its session with the leader.
//!
//! It keeps each verdict until the relays have the receipt, so that a new leader can be told all
//! that it has done and is doing.

use std::{
    collections::{BTreeSet, VecDeque},
    mem,
    time::Duration,
};

use mirrornet_common::{MessageId, Now, PublicKey, Tick};
use mirrornet_receiver::Delivered;

use super::{
    event::Event,
    sequence::{Incoming, Outgoing},
    signal::{Answer, Body, Identity, Join, Order, Outcome, Report, Suspects, Task},
    timing::{Lease, Timing},
};
use crate::attempts::Count;

/// How long a report that nobody waits for may wait for another, which spares a round.
const REPORT_DELAY: Duration = Duration::from_millis(2);
/// A member that has so many seniors beats half as often, since it is not about to take over.
const JUNIOR_RANK: u32 = 16;

#[derive(Debug, Default)]
pub(super) struct Member {
    pub session: Option<Session>,
    sessions: u64,
    /// The tasks that the application has yet to take, each with the time that it came.
    ready: VecDeque<(Tick, Task)>,
    /// Those that it has taken.
    held: BTreeSet<MessageId>,
    /// Those of them that it took in an earlier session.
    carried_over: BTreeSet<MessageId>,
    /// How many more it has asked for.
    demand: u64,
    is_ordered: bool,
    /// Outcomes are numbered from 0. These are the ones from `forgotten` on.
    outcomes: VecDeque<Outcome>,
    forgotten: u64,
    durable: u64,
    /// How many outcomes someone has waited for.
    hurried: u64,
    is_closed: bool,
    is_leaving: bool,
    pub suspects: Suspects,
    pub first_at: Vec<PublicKey>,
}

#[derive(Debug)]
pub(super) struct Session {
    pub number: u64,
    pub leader: Identity,
    /// When the leader is last known to have been running.
    pub trusted_at: Tick,
    pub answer: Option<Box<Answer>>,
    /// When the join is due, until it has gone.
    join_at: Option<Tick>,
    beat_at: Tick,
    /// The number of the first outcome in the join.
    first_outcome: u64,
    received: u64,
    orders: Incoming<Order>,
    reports: Outgoing<Report>,
    report_at: Option<Tick>,
}

impl Member {
    // The application.

    /// Asks for enough tasks that `room` are ready or on their way.
    pub(super) fn want(&mut self, now: Tick, room: usize, is_ordered: bool) {
        if self.is_closed {
            return;
        }
        let demand = room.saturating_sub(self.ready.len()) as u64;
        if demand > self.demand || demand > 0 && is_ordered != self.is_ordered {
            let is_urgent = self.demand <= demand / 2;
            self.demand = demand;
            self.is_ordered = is_ordered;
            self.report_demand(now, is_urgent);
        }
    }

    /// Asks for no more, and gives back the tasks that have not been taken.
    pub(super) fn want_none(&mut self, now: Tick) {
        if mem::take(&mut self.demand) > 0 {
            self.report_demand(now, true);
        }
        for (_, Task { arrival, count, .. }) in mem::take(&mut self.ready) {
            let id = arrival.copy_id();
            self.report(now, Report::Returned { id, count, pause: Duration::ZERO }, true);
        }
    }

    pub(super) fn take_task(&mut self) -> Option<Task> {
        let (_, task) = self.ready.pop_front()?;
        let id = task.arrival.copy_id();
        self.carried_over.remove(&id);
        self.held.insert(id);
        Some(task)
    }

    pub(super) fn holds(&self, id: &MessageId) -> bool {
        self.held.contains(id)
    }

    pub(super) fn has_carried_over(&self, id: &MessageId) -> bool {
        self.carried_over.contains(id)
    }

    pub(super) fn holds_any(&self) -> bool {
        !self.held.is_empty()
    }

    /// Takes on messages that the application had straight from the receiver.
    pub(super) fn hold(&mut self, ids: impl Iterator<Item = MessageId>) {
        self.held.extend(ids);
    }

    /// Returns how many outcomes there have been.
    pub(super) fn finish(&mut self, now: Tick, outcome: Outcome) -> u64 {
        self.held.remove(&outcome.message.id);
        self.outcomes.push_back(outcome.clone());
        self.report(now, Report::Settled(outcome), self.is_ordered && self.demand > 0);
        self.forgotten + self.outcomes.len() as u64
    }

    pub(super) fn give_back(&mut self, now: Tick, id: MessageId, count: Count, pause: Duration) {
        if self.held.remove(&id) {
            self.report(now, Report::Returned { id, count, pause }, true);
        }
    }

    /// Whether a majority of relays has the receipts for the first `count` outcomes. If not, the
    /// leader is asked to see to that.
    pub(super) fn poll_durable(&mut self, now: Tick, count: u64) -> bool {
        if count > self.hurried.max(self.durable) {
            self.hurried = self.forgotten + self.outcomes.len() as u64;
            self.report(now, Report::Hurry, true);
        }
        count <= self.durable
    }

    pub(super) fn outcomes(&self) -> impl Iterator<Item = &Outcome> {
        self.outcomes.iter()
    }

    /// Its application has stopped, so it asks for no more.
    pub(super) fn close(&mut self) {
        self.is_closed = true;
    }

    /// Lets go of every task, and tells this leader and any later one.
    pub(super) fn leave(&mut self, now: Tick) {
        self.is_leaving = true;
        self.demand = 0;
        self.ready.clear();
        self.held.clear();
        self.report(now, Report::Leave, true);
    }

    // The leader.

    /// A signal of its session has come. However late that is, its leader is slow and not gone. But
    /// if this member has been paused itself, the signal may be very old.
    fn hear_leader(&mut self, now: Tick, timing: Timing, session: u64) {
        let own = self.session.as_mut().filter(|it| it.number == session);
        if let Some(own) = own.filter(|it| now < it.beat_at + timing.unit) {
            own.trusted_at = own.trusted_at.max(now);
        }
    }

    /// Begins a session at `join_at`. Tasks that were never taken are left to the new leader.
    pub(super) fn join(&mut self, leader: Identity, trusted_at: Tick, join_at: Tick) {
        self.ready.clear();
        self.carried_over.clone_from(&self.held);
        self.sessions += 1;
        self.session = Some(Session {
            number: self.sessions,
            leader,
            trusted_at,
            answer: None,
            join_at: Some(join_at),
            beat_at: join_at,
            first_outcome: self.forgotten,
            received: 0,
            orders: Incoming::new(),
            reports: Outgoing::new(),
            report_at: None,
        });
    }

    /// Whether a leader has answered recently enough for new work to start.
    pub(super) fn has_lease(&self, now: Now, timing: Timing) -> bool {
        let answer = self.session.as_ref().and_then(|session| session.answer.as_ref());
        answer.is_some_and(|answer| answer.leads && Lease::from(answer.echo, timing).holds(now))
    }

    pub(super) fn handle_answer(
        &mut self,
        now: Now,
        timing: Timing,
        answer: Box<Answer>,
        events: &mut Vec<Event>,
    ) {
        let had_lease = self.has_lease(now, timing);
        self.hear_leader(now.tick, timing, answer.session);
        self.keep_if_latest(answer);
        if !had_lease && self.has_lease(now, timing) {
            events.push(Event::Ready);
        }
    }

    fn keep_if_latest(&mut self, mut answer: Box<Answer>) {
        let Some(session) = self.session.as_mut().filter(|it| it.number == answer.session) else {
            return;
        };
        let order = |answer: &Answer| (answer.echo.tick, answer.leads);
        if session.answer.as_ref().is_some_and(|last| order(&answer) < order(last)) {
            return;
        }
        if answer.leads {
            self.suspects = mem::take(&mut answer.suspects);
            self.first_at.clear();
        }
        session.trusted_at = session.trusted_at.max(answer.echo.tick);
        session.answer = Some(answer);
    }

    pub(super) fn handle_orders(
        &mut self,
        now: Tick,
        timing: Timing,
        (session, number): (u64, u64),
        orders: Vec<Order>,
        events: &mut Vec<Event>,
    ) {
        self.hear_leader(now, timing, session);
        let Some(session) = self.session.as_mut().filter(|it| it.number == session) else { return };
        for order in session.orders.accept(number, orders) {
            match order {
                Order::Task(task) => {
                    session.received += 1;
                    self.demand = self.demand.saturating_sub(1);
                    self.ready.extend((!self.is_leaving).then_some((now, task)));
                    events.push(Event::Ready);
                }
                Order::Control(arrival) => events.push(Event::Control(arrival)),
                Order::Taken(id) if self.held.remove(&id) => events.push(Event::Taken(id)),
                Order::Taken(_) => {}
                Order::Confirmed { durable, forgettable } => {
                    self.durable = self.durable.max(session.first_outcome + durable);
                    while self.forgotten < session.first_outcome + forgettable
                        && self.outcomes.pop_front().is_some()
                    {
                        self.forgotten += 1;
                    }
                    events.push(Event::Confirmed);
                }
            }
        }
    }

    /// Gives back the tasks that nobody has come for, and says whether there were any.
    pub(super) fn return_untaken(&mut self, now: Tick, timing: Timing) -> bool {
        let is_overdue = self.ready.front().is_some_and(|(at, _)| *at + timing.beat() <= now);
        if is_overdue {
            self.want_none(now);
        }
        is_overdue
    }

    /// The next signal for the leader. A leader that `is_self` needs no beats, and no waits.
    pub(super) fn poll_signal(&mut self, now: Now, timing: Timing, is_self: bool) -> Option<Body> {
        let session = self.session.as_mut()?;
        if session.join_at.take_if(|at| *at <= now.tick).is_some() {
            session.beat_at = now.tick + timing.beat();
            return self.begin_session(now);
        }
        // Anything that overtook the join would be turned away.
        let answer = session.answer.as_ref()?;
        let lag = now.tick.saturating_sub(answer.echo.tick);
        let interval = session.beat_interval(timing);
        if session.report_at.take_if(|at| is_self || *at <= now.tick).is_some()
            && let Some((number, reports)) = session.reports.take()
        {
            // A beat that is nearly due shares their round, as its answer does that of the next task.
            if session.beat_at <= now.tick + interval / 2 {
                session.beat_at = session.beat_at.min(now.tick);
            }
            return Some(Body::Reports { session: session.number, number, reports });
        }
        (!is_self && session.beat_at <= now.tick).then(|| {
            // A leader that is behind gets fewer, so that it can catch up.
            session.beat_at = now.tick + (lag / 2).clamp(interval, timing.stale());
            Body::Beat { session: session.number, sent: now }
        })
    }

    pub(super) fn poll_timeout(&self, timing: Timing, is_self: bool) -> Option<Tick> {
        let session = self.session.as_ref()?;
        let is_talking = session.answer.is_some() && !is_self;
        let timeouts = [
            session.join_at,
            session.report_at.filter(|_| is_talking),
            is_talking.then_some(session.beat_at),
            self.ready.front().map(|(at, _)| *at + timing.beat()),
        ];
        timeouts.into_iter().flatten().min()
    }

    fn begin_session(&mut self, now: Now) -> Option<Body> {
        let join = Join {
            session: self.session.as_ref()?.number,
            sent: now,
            held: runs_of(&self.held),
            outcomes: self.outcomes.iter().cloned().collect(),
            suspects: self.suspects.clone(),
            first_at: self.first_at.clone(),
        };
        if self.demand > 0 {
            self.report_demand(now.tick, true);
        }
        if self.hurried > self.durable {
            self.report(now.tick, Report::Hurry, true);
        }
        if self.is_leaving {
            self.report(now.tick, Report::Leave, true);
        }
        Some(Body::Join(join.into()))
    }

    fn report_demand(&mut self, now: Tick, is_urgent: bool) {
        let limit = self.session.as_ref().map_or(0, |session| session.received) + self.demand;
        self.report(now, Report::Want { limit, is_ordered: self.is_ordered }, is_urgent);
    }

    /// A join that is still to go will say it all.
    fn report(&mut self, now: Tick, report: Report, is_urgent: bool) {
        let Some(session) = self.session.as_mut().filter(|it| it.join_at.is_none()) else { return };
        session.reports.items.push(report);
        let due = if is_urgent { now } else { now + REPORT_DELAY };
        session.report_at = Some(session.report_at.map_or(due, |at| at.min(due)));
    }
}

impl Session {
    pub(super) fn beat_interval(&self, timing: Timing) -> Duration {
        if self.rank() < JUNIOR_RANK { timing.beat() } else { timing.unit }
    }

    /// When the member stops waiting for a silent leader. The longest-running goes first.
    pub(super) fn gives_up_at(&self, timing: Timing) -> Tick {
        self.trusted_at + timing.lease() + timing.beat() * (u32::BITS - self.rank().leading_zeros())
    }

    fn rank(&self) -> u32 {
        self.answer.as_ref().map_or(0, |answer| answer.rank)
    }
}

fn runs_of(ids: &BTreeSet<MessageId>) -> Delivered {
    let mut runs = Delivered::new();
    for id in ids {
        match runs.last_mut() {
            Some((lane, run)) if *lane == id.lane && run.end == id.number => run.end += 1,
            _ => runs.push((id.lane.clone(), id.number..id.number + 1)),
        }
    }
    runs
}
