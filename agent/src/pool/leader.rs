//! A consumer as the leader: which of its members has each task, and what has become of it.
//!
//! A candidate has members too, so that it knows what they hold before it hands anything out.

mod confirmations;
mod dispatcher;
mod pacing;
mod seat;
mod seats;
mod warning;

use std::{collections::BTreeSet, mem};

use mirrornet_common::{Arrival, CallHeader, MessageId, Now, Tick, Timestamp};
use mirrornet_receiver::{Delivered, Receiver};

use self::{
    confirmations::Confirmations,
    dispatcher::Dispatcher,
    seat::Seat,
    seats::{Seats, Status},
    warning::Warning,
};
use super::{
    event::Event,
    signal::{Body, ConsumerId, Identity, Join, Order, Outcome, Report, Task},
    tasks::Tasks,
    timing::Timing,
};

#[derive(Debug)]
pub(super) struct Leader {
    status: Status,
    /// When it began to receive at the address.
    active_since: Timestamp,
    /// Whether it has taken in the cancels that were waiting at the relays.
    has_heard_cancels: bool,
    /// Whether its members hold tasks that an earlier leader may have seen settled.
    has_doubtful_tasks: bool,
    seats: Seats,
    tasks: Tasks,
    dispatcher: Dispatcher,
    /// The outcomes that came before it was active.
    early_outcomes: Vec<Outcome>,
    confirmations: Confirmations,
    warning: Warning,
    sweep_at: Tick,
}

impl Leader {
    pub(super) fn new(own: Identity, is_shared: bool) -> Self {
        Self {
            status: Status { is_shared, ..Status::default() },
            active_since: Timestamp(0),
            has_heard_cancels: false,
            has_doubtful_tasks: false,
            seats: Seats::new(own),
            tasks: Tasks::default(),
            dispatcher: Dispatcher::default(),
            early_outcomes: Vec::new(),
            confirmations: Confirmations::default(),
            warning: Warning::default(),
            sweep_at: Tick::ZERO,
        }
    }

    /// The leader of an address that no other can know.
    pub(super) fn sole(own: Identity) -> Self {
        let status = Status { leads: true, ..Status::default() };
        Self { status, active_since: own.since, ..Self::new(own, false) }
    }

    /// The receiver has taken over the address.
    pub(super) fn activate(&mut self, now: Now, receiver: &mut Receiver) {
        self.status.leads = true;
        self.active_since = now.wall;
        for outcome in mem::take(&mut self.early_outcomes) {
            self.settle(now, outcome, receiver);
        }
        self.has_doubtful_tasks = self.seats.iter().any(|seat| !seat.held().is_empty());
        self.status.suspects = self.tasks.suspects(None);
        self.seats.answer_all(&self.status);
    }

    // How it stands.

    pub(super) fn is_active(&self) -> bool {
        self.status.leads
    }

    pub(super) fn is_shared(&self) -> bool {
        self.status.is_shared
    }

    /// Whether its own work waits for the relays to say what is settled, or to get word of it.
    pub(super) fn holds_work(&self) -> bool {
        self.has_doubtful_tasks || self.warning.holds_work_until().is_some()
    }

    /// Whether it waits for a commit, or for the relays to answer.
    pub(super) fn awaits_relays(&self) -> bool {
        self.has_doubtful_tasks || self.confirmations.is_under_way()
    }

    pub(super) fn tasks(&self) -> &Tasks {
        &self.tasks
    }

    pub(super) fn seats(&self) -> &Seats {
        &self.seats
    }

    // What members say.

    pub(super) fn handle_join(
        &mut self,
        now: Now,
        from: Identity,
        join: Join,
        receiver: &mut Receiver,
    ) {
        if self.seats.get_mut(from.id).is_some_and(|seat| join.session <= seat.session()) {
            return;
        }
        self.remove_member(from.id, false);
        let mut seat = Seat::new(from, &join, now.tick, from.id == self.seats.own_id());
        self.tasks.add_suspects(join.suspects);
        join.outcomes.into_iter().for_each(|outcome| self.settle(now, outcome, receiver));
        self.adopt(&mut seat, &join.held, receiver);
        self.seats.insert(seat);
        self.seats.answer(from.id, &self.status);
    }

    pub(super) fn handle_beat(&mut self, now: Tick, from: ConsumerId, session: u64, sent: Now) {
        let Some(seat) = self.seats.hear(now, from, session) else { return };
        seat.handle_beat(sent);
        self.seats.answer(from, &self.status);
    }

    pub(super) fn handle_reports(
        &mut self,
        now: Now,
        (from, session, number): (ConsumerId, u64, u64),
        reports: Vec<Report>,
        receiver: &mut Receiver,
    ) {
        let Some(seat) = self.seats.hear(now.tick, from, session) else { return };
        for report in seat.accept(number, reports) {
            let Some(seat) = self.seats.get_mut(from) else { return };
            match report {
                Report::Want { limit, is_ordered } => seat.handle_want(limit, is_ordered),
                Report::Settled(outcome) => {
                    seat.finish(&outcome.message.id);
                    self.settle(now, outcome, receiver);
                }
                Report::Returned { id, count, pause } => {
                    if seat.release(&id) {
                        let pause_end = (!pause.is_zero()).then(|| now.tick.saturating_add(pause));
                        self.tasks.put_back(&id, count, pause_end);
                    }
                }
                Report::Hurry => {
                    seat.hurry();
                    self.confirmations.want();
                }
                Report::Leave => {
                    self.remove_member(from, false);
                    self.seats.dismiss(from, session);
                }
            }
        }
    }

    /// An order could not be sent. The member keeps its tasks until it joins again, or times out.
    pub(super) fn handle_unsent(&mut self, to: ConsumerId, session: u64) {
        if let Some(seat) = self.seats.get_mut(to) {
            seat.handle_unsent(session);
        }
    }

    // What callers say.

    /// Passes a caller's progress or cancel on, and says whether it was for another member.
    pub(super) fn forward_control(&mut self, control: &Arrival) -> bool {
        let Some(id) = self.tasks.call_of(control) else { return false };
        if self.is_shared() && control.call() == Some(CallHeader::Cancel) {
            self.dispatcher.handle_cancel(&id);
        }
        let holder = self.tasks.get(&id).and_then(|task| task.holder);
        let seat = holder.and_then(|id| self.seats.get_mut(id)).filter(|seat| !seat.is_own());
        seat.map(|seat| seat.order(Order::Control(control.clone()))).is_some()
    }

    /// It has taken in the cancels that were waiting at the relays.
    pub(super) fn handle_cancels_heard(&mut self) {
        self.has_heard_cancels |= self.is_active();
    }

    /// Whether a request may have been given up while nobody was receiving.
    pub(super) fn may_be_cancelled(&self, request: &Arrival) -> bool {
        !self.has_heard_cancels && request.sent_at() < self.active_since
    }

    // What it does.

    /// The next message for its own application, if it does not share.
    pub(super) fn take_unshared(&mut self, now: Now, receiver: &mut Receiver) -> Option<Task> {
        dispatcher::take_unshared(now, &mut self.tasks, &self.seats, receiver)
    }

    /// Does all that is due.
    pub(super) fn advance(
        &mut self,
        now: Now,
        timing: Timing,
        receiver: &mut Receiver,
        events: &mut Vec<Event>,
    ) {
        if self.sweep_at <= now.tick {
            self.sweep_at = now.tick + timing.beat();
            self.sweep(now, receiver);
        }
        for id in self.seats.silent(now.tick, timing) {
            self.remove_member(id, true);
            events.push(Event::Lost(id));
        }
        if !self.is_active() {
            return;
        }
        let ends_doubt = self.has_doubtful_tasks && receiver.is_handed_over();
        if ends_doubt {
            self.recall_settled(receiver);
        }
        self.tasks.end_pauses(now.tick);
        if self.is_shared() && self.has_heard_cancels {
            self.hand_out(now, timing, receiver);
        }
        self.confirmations.advance(now, timing, &mut self.seats, receiver);
        let has_own_work = !self.is_shared() && self.tasks.queued_senders().next().is_some();
        if self.warning.poll_given(now.tick) || ends_doubt || has_own_work {
            events.push(Event::Ready);
        }
    }

    /// The signals for its members.
    pub(super) fn take_signals(&mut self) -> Vec<(ConsumerId, Body)> {
        self.seats.take_signals()
    }

    pub(super) fn poll_timeout(&self, timing: Timing) -> Option<Tick> {
        let has_work = self.seats.iter().any(|seat| !seat.is_own() || seat.unconfirmed().is_some())
            || !self.tasks.is_empty()
            || !self.confirmations.is_idle();
        let timeouts = [
            has_work.then_some(self.sweep_at),
            self.warning.holds_work_until(),
            self.seats.poll_timeout(timing),
            self.tasks.next_pause_end().filter(|_| self.is_active()),
        ];
        timeouts.into_iter().flatten().min()
    }

    // The steps that these are made of.

    fn hand_out(&mut self, now: Now, timing: Timing, receiver: &mut Receiver) {
        let Self { dispatcher, tasks, seats, warning, status, .. } = self;
        if dispatcher.hand_out(now, timing, (tasks, seats), receiver) && seats.has_others() {
            warning.handle_own_task();
        }
        if warning.poll_due(now.tick, timing) {
            status.suspects = tasks.suspects(Some(seats.own_id()));
            seats.answer_all(status);
        }
    }

    fn sweep(&mut self, now: Now, receiver: &mut Receiver) {
        if !self.is_active() {
            return;
        }
        self.confirmations.want();
        self.tasks.drop_lapsed(|arrival| receiver.has_lapsed(now, arrival));
        if !self.tasks.is_empty() && receiver.poll_caught_up() {
            self.tasks.drop_counts();
        }
        self.status.suspects = self.tasks.suspects(self.is_shared().then_some(self.seats.own_id()));
    }

    /// Lets a member that joins keep the messages that it holds, but for those that another has.
    fn adopt(&mut self, seat: &mut Seat, held: &Delivered, receiver: &Receiver) {
        let ids = held.iter().flat_map(|(lane, run)| run.clone().map(|it| lane.message(it)));
        // Once its own application has one of a sender's messages, it must have the rest in order.
        let resumed = ids.clone().filter(|id| self.has_taken_over(id, receiver));
        let resumed: BTreeSet<_> = resumed.map(|id| id.lane.sender).collect();
        for id in ids {
            let is_taken = self.tasks.get(&id).is_some_and(|task| task.holder.is_some())
                || resumed.contains(&id.lane.sender)
                || self.is_unqueued(&id) && receiver.is_settled(&id);
            if is_taken {
                seat.order(Order::Taken(id));
            } else {
                self.tasks.update(&id, |task| task.holder = Some(seat.identity().id));
                seat.hold(id);
            }
        }
    }

    /// Whether the application of a leader that does not share has a message, and has yet to settle it.
    fn has_taken_over(&self, id: &MessageId, receiver: &Receiver) -> bool {
        !self.is_shared() && self.is_unqueued(id) && receiver.is_released(id)
    }

    /// Whether it receives at the address, and has no copy of a message among its tasks.
    fn is_unqueued(&self, id: &MessageId) -> bool {
        self.is_active() && self.tasks.get(id).is_none_or(|task| task.arrival.is_none())
    }

    /// Takes any member's verdict, since the work is done. Another that holds the task is stopped.
    fn settle(&mut self, now: Now, outcome: Outcome, receiver: &mut Receiver) {
        let id = &outcome.message.id;
        let task = self.tasks.remove(id).unwrap_or_default();
        self.dispatcher.handle_settled(id);
        if let Some(holder) = task.holder {
            self.seats.recall(holder, id);
        }
        if !self.is_active() {
            return self.early_outcomes.push(outcome);
        }
        let Some(arrival) = task.arrival else {
            receiver.settle_elsewhere(now, &outcome.message, outcome.verdict);
            return;
        };
        receiver.settle(now, &arrival, outcome.verdict);
        if outcome.is_undelivered && arrival.is_strict() {
            receiver.fail_strict_lane(now, &arrival);
            self.tasks.drop_lapsed(|arrival| receiver.has_lapsed(now, arrival));
        }
    }

    /// Stops the work on tasks that another consumer settled while their holders were out of touch.
    fn recall_settled(&mut self, receiver: &Receiver) {
        self.has_doubtful_tasks = false;
        let held = self.seats.iter().flat_map(Seat::held);
        let settled: Vec<_> = held.filter(|id| receiver.is_settled(id)).cloned().collect();
        for id in settled {
            if let Some(holder) = self.tasks.remove(&id).and_then(|task| task.holder) {
                self.seats.recall(holder, &id);
            }
        }
    }

    /// Ends a session, and lets its tasks wait for another worker.
    fn remove_member(&mut self, id: ConsumerId, is_lost: bool) {
        let Some(seat) = self.seats.remove(id) else { return };
        for id in seat.held() {
            self.tasks.update(id, |task| {
                task.holder = None;
                task.losses += u32::from(is_lost);
            });
        }
    }
}
