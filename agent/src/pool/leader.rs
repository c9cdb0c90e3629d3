//! A consumer as the leader: its members, and which of them has each task.
//!
//! A candidate has members too, so that it knows what they hold before it hands anything out.

mod pacing;
mod seat;
mod warning;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use mirrornet_common::{Arrival, CallHeader, MessageId, Now, Tick, Timestamp, Verdict};
use mirrornet_receiver::Receiver;

use self::{pacing::Pacing, seat::Seat, warning::Warning};
use super::{
    confirmations::Confirmations,
    signal::{Answer, Body, ConsumerId, Identity, Join, Order, Outcome, Report, Suspects, Task},
    tasks::Tasks,
    timing::Timing,
};
use crate::calls::{EarlyCancels, GIVEN_UP};

#[derive(Debug)]
pub(super) struct Leader {
    own: Identity,
    is_shared: bool,
    /// When it began to receive at the address, if it has.
    active_since: Option<Timestamp>,
    /// Whether it has taken in the cancels that were waiting at the relays.
    has_heard_cancels: bool,
    /// Whether its members hold tasks that an earlier leader may have seen settled.
    has_doubtful_tasks: bool,
    members: BTreeMap<ConsumerId, Seat>,
    tasks: Tasks,
    /// The outcomes that came before it was active.
    early_outcomes: Vec<Outcome>,
    cancels: EarlyCancels,
    pacing: Pacing,
    confirmations: Confirmations,
    wants_confirmation: bool,
    suspects: Suspects,
    warning: Warning,
    sweep_at: Tick,
    /// How many tasks it has handed out.
    served: u64,
    signals: Vec<(ConsumerId, Body)>,
    /// The members that it has just given up.
    lost: Vec<ConsumerId>,
}

impl Leader {
    pub(super) fn new(own: Identity, is_shared: bool) -> Self {
        Self {
            own,
            is_shared,
            active_since: None,
            has_heard_cancels: false,
            has_doubtful_tasks: false,
            members: BTreeMap::new(),
            tasks: Tasks::default(),
            early_outcomes: Vec::new(),
            cancels: EarlyCancels::default(),
            pacing: Pacing::default(),
            confirmations: Confirmations::default(),
            wants_confirmation: false,
            suspects: Suspects::new(),
            warning: Warning::default(),
            sweep_at: Tick::ZERO,
            served: 1,
            signals: Vec::new(),
            lost: Vec::new(),
        }
    }

    /// The leader of an address that no other can know.
    pub(super) fn sole(own: Identity) -> Self {
        Self { active_since: Some(own.since), ..Self::new(own, false) }
    }

    pub(super) fn is_active(&self) -> bool {
        self.active_since.is_some()
    }

    /// Whether it has yet to hear from the relays if its members' tasks are still unsettled.
    pub(super) fn has_doubtful_tasks(&self) -> bool {
        self.has_doubtful_tasks
    }

    /// Whether its own tasks wait for word of them to reach the relays.
    pub(super) fn is_warning(&self) -> bool {
        self.warning.holds_work_until().is_some()
    }

    pub(super) fn tasks(&self) -> &Tasks {
        &self.tasks
    }

    pub(super) fn has_others(&self) -> bool {
        self.others().next().is_some()
    }

    pub(super) fn has_member(&self, id: ConsumerId) -> bool {
        self.members.contains_key(&id)
    }

    /// The other members, each with its session and when it was last heard.
    pub(super) fn others(&self) -> impl Iterator<Item = (Identity, u64, Tick)> {
        let others = self.members.values().filter(|seat| !seat.is_own());
        others.map(|seat| (seat.identity(), seat.session(), seat.heard_at()))
    }

    /// Whether it waits for a commit, or for the relays to answer.
    pub(super) fn is_confirming(&self) -> bool {
        self.confirmations.is_under_way()
    }

    /// The receiver has taken over the address.
    pub(super) fn activate(&mut self, now: Now, receiver: &mut Receiver) {
        self.active_since = Some(now.wall);
        for outcome in mem::take(&mut self.early_outcomes) {
            self.settle(now, outcome, receiver);
        }
        self.has_doubtful_tasks = self.members.values().any(|seat| !seat.held().is_empty());
        self.suspects = self.tasks.suspects(None);
        self.answer_all();
    }

    // What members say.

    pub(super) fn handle_join(
        &mut self,
        now: Now,
        from: Identity,
        join: Join,
        receiver: &mut Receiver,
    ) {
        if self.members.get(&from.id).is_some_and(|seat| join.session <= seat.session()) {
            return;
        }
        self.remove_member(from.id, false);
        let mut seat = Seat::new(from, &join, now.tick, from.id == self.own.id);
        self.tasks.add_suspects(join.suspects);
        join.outcomes.into_iter().for_each(|outcome| self.settle(now, outcome, receiver));
        // Once its own application has one of a sender's messages, it must have the rest in order.
        let ids = join.held.iter().flat_map(|(lane, run)| run.clone().map(|it| lane.message(it)));
        let resumed = ids.filter(|id| self.has_taken_over(id, receiver));
        let resumed: BTreeSet<_> = resumed.map(|id| id.lane.sender).collect();
        for (lane, numbers) in join.held {
            for id in numbers.map(|number| lane.message(number)) {
                let is_taken = self.tasks.get(&id).is_some_and(|task| task.holder.is_some())
                    || resumed.contains(&id.lane.sender)
                    || self.active_since.is_some() && self.is_gone(&id, receiver);
                if is_taken {
                    seat.order(Order::Taken(id));
                } else {
                    self.tasks.update(&id, |task| task.holder = Some(from.id));
                    seat.hold(id);
                }
            }
        }
        self.members.insert(from.id, seat);
        self.answer(from.id);
    }

    pub(super) fn handle_beat(&mut self, now: Tick, from: ConsumerId, session: u64, sent: Now) {
        let Some(seat) = self.hear(now, from, session) else { return };
        seat.handle_beat(sent);
        self.answer(from);
    }

    pub(super) fn handle_reports(
        &mut self,
        now: Now,
        (from, session, number): (ConsumerId, u64, u64),
        reports: Vec<Report>,
        receiver: &mut Receiver,
    ) {
        let Some(seat) = self.hear(now.tick, from, session) else { return };
        for report in seat.accept(number, reports) {
            let Some(seat) = self.members.get_mut(&from) else { return };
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
                    self.wants_confirmation = true;
                }
                Report::Leave => {
                    self.remove_member(from, false);
                    self.signals.push((from, Body::Redirect { session, leader: None }));
                }
            }
        }
    }

    /// An order could not be sent. The member keeps its tasks until it joins again, or times out.
    pub(super) fn handle_unsent(&mut self, to: ConsumerId, session: u64) {
        if let Some(seat) = self.members.get_mut(&to) {
            seat.handle_unsent(session);
        }
    }

    /// Passes a caller's progress or cancel on, and says whether it was for another member.
    pub(super) fn forward_control(&mut self, control: &Arrival) -> bool {
        let Some(id) = self.tasks.call_of(control) else { return false };
        if self.is_shared && control.call() == Some(CallHeader::Cancel) {
            self.cancels.insert(&id);
        }
        let holder = self.tasks.get(&id).and_then(|task| task.holder);
        let seat = holder.filter(|id| *id != self.own.id).and_then(|id| self.members.get_mut(&id));
        seat.map(|seat| seat.order(Order::Control(control.clone()))).is_some()
    }

    /// It has taken in the cancels that were waiting at the relays.
    pub(super) fn handle_cancels_heard(&mut self) {
        self.has_heard_cancels |= self.is_active();
    }

    /// Whether a request may have been given up while nobody was receiving.
    pub(super) fn may_be_cancelled(&self, request: &Arrival) -> bool {
        !self.has_heard_cancels && self.active_since.is_some_and(|since| request.sent_at() < since)
    }

    // Handing out tasks.

    /// The next message for the application of a leader that does not share. A sender's plain
    /// messages wait while another consumer still has one of them, so that they keep their order.
    pub(super) fn take_unshared(&mut self, now: Now, receiver: &mut Receiver) -> Option<Task> {
        loop {
            let Self { tasks, members, own, .. } = self;
            let is_free = |arrival: &Arrival| {
                let mut others = members.values().filter(|seat| !seat.is_own());
                !others.any(|seat| seat.holds_any_of(arrival.copy_sender()))
            };
            if let Some((task, ())) = tasks.next(|arrival, _| is_free(arrival).then_some(())) {
                tasks.remove(&task.arrival.copy_id());
                return Some(task);
            }
            let mut arrival = (!tasks.is_full()).then(|| receiver.poll_message(now))??;
            if tasks.is_empty() {
                return Some(arrival.into());
            }
            let is_next = arrival.reply_to().is_some()
                || is_free(&arrival) && !tasks.has_queued(arrival.copy_sender());
            match tasks.get(&arrival.copy_id()) {
                None if is_next => return Some(arrival.into()),
                // The application has it, and this copy is kept only to be settled.
                Some(task) if task.holder == Some(own.id) => *arrival.payload_mut() = ().into(),
                _ => {}
            }
            tasks.add(arrival);
        }
    }

    /// Gives a task to each member that has room, for as long as there are any.
    fn hand_out(&mut self, now: Now, timing: Timing, receiver: &mut Receiver) {
        while self.members.values().any(|seat| seat.has_room(now.tick, timing)) {
            let Self { tasks, members, .. } = self;
            let pick = |arrival: &Arrival, losses| {
                let free = members.values().filter(|seat| seat.has_room(now.tick, timing));
                let able = free.filter(|seat| seat.can_run(arrival));
                able.min_by_key(|seat| seat.cost(losses)).map(|seat| seat.identity().id)
            };
            if let Some((task, worker)) = tasks.next(pick) {
                self.give(now, task, worker, receiver);
                continue;
            }
            self.pacing.follow(now, &self.tasks, receiver);
            let next = (!self.tasks.is_full()).then(|| receiver.poll_message(now));
            let Some(arrival) = next.flatten() else { return };
            self.tasks.add(arrival);
        }
    }

    fn give(&mut self, now: Now, task: Task, worker: ConsumerId, receiver: &mut Receiver) {
        let arrival = &task.arrival;
        let id = arrival.copy_id();
        if self.cancels.remove(&id) {
            // An acknowledgement would use up its key, though nothing has been done for it.
            let verdict = arrival.key().map_or(Verdict::Accepted, |_| Verdict::rejected(GIVEN_UP));
            receiver.settle(now, arrival, verdict);
            self.tasks.remove(&id);
            return;
        }
        if worker == self.own.id && self.has_others() {
            self.warning.handle_own_task();
        }
        let Some(seat) = self.members.get_mut(&worker) else { return };
        self.tasks.update(&id, |task| task.holder = Some(worker));
        self.served += 1;
        seat.give(task, self.served);
    }

    // Time passes.

    /// Does all that is due, and says whether a task has come to wait for its own application.
    pub(super) fn advance(&mut self, now: Now, timing: Timing, receiver: &mut Receiver) -> bool {
        if self.sweep_at <= now.tick {
            self.sweep_at = now.tick + timing.beat();
            self.sweep(now, receiver);
        }
        let silent = self.others().filter(|(_, _, at)| *at + timing.takeover() <= now.tick);
        for id in silent.map(|(member, ..)| member.id).collect::<Vec<_>>() {
            self.remove_member(id, true);
            self.lost.push(id);
        }
        if self.active_since.is_none() {
            return false;
        }
        let ends_doubt = self.has_doubtful_tasks && receiver.is_handed_over();
        if ends_doubt {
            self.recall_settled(receiver);
        }
        self.tasks.end_pauses(now.tick);
        if self.is_shared && self.has_heard_cancels {
            self.hand_out(now, timing, receiver);
        }
        if self.warning.poll_due(now.tick, timing) {
            self.suspects = self.tasks.suspects(Some(self.own.id));
            self.answer_all();
        }
        self.confirm(now, timing, receiver);
        self.warning.poll_given(now.tick)
            || ends_doubt
            || !self.is_shared && self.tasks.queued_senders().next().is_some()
    }

    pub(super) fn take_lost(&mut self) -> Vec<ConsumerId> {
        mem::take(&mut self.lost)
    }

    /// The signals for its members.
    pub(super) fn take_signals(&mut self) -> Vec<(ConsumerId, Body)> {
        for (&id, seat) in &mut self.members {
            self.signals.extend(seat.take_orders().map(|orders| (id, orders)));
        }
        mem::take(&mut self.signals)
    }

    pub(super) fn poll_timeout(&self, timing: Timing) -> Option<Tick> {
        let has_work = self.members.len() > 1
            || !self.tasks.is_empty()
            || !self.confirmations.is_idle()
            || self.members.values().any(|seat| seat.unconfirmed().is_some());
        let timeouts = [
            has_work.then_some(self.sweep_at),
            self.warning.holds_work_until(),
            self.others().map(|(_, _, heard_at)| heard_at + timing.takeover()).min(),
            self.tasks.next_pause_end().filter(|_| self.active_since.is_some()),
        ];
        timeouts.into_iter().flatten().min()
    }

    fn sweep(&mut self, now: Now, receiver: &mut Receiver) {
        if self.active_since.is_some() {
            self.wants_confirmation = true;
            self.tasks.drop_lapsed(|arrival| receiver.has_lapsed(now, arrival));
            if !self.tasks.is_empty() && receiver.poll_caught_up() {
                self.tasks.drop_counts();
            }
            self.suspects = self.tasks.suspects(self.is_shared.then_some(self.own.id));
        }
    }

    fn confirm(&mut self, now: Now, timing: Timing, receiver: &mut Receiver) {
        let durable = self.confirmations.poll_durable(now, timing, receiver);
        let forgettable = self.confirmations.poll_forgettable(now.tick);
        let durable = durable.into_iter().flatten().map(|it| (it, false));
        for ((id, session, count), may_forget) in
            durable.chain(forgettable.into_iter().flatten().map(|it| (it, true)))
        {
            if let Some(seat) = self.members.get_mut(&id).filter(|it| it.session() == session) {
                seat.confirm(count, may_forget);
            }
        }
        if !self.confirmations.is_under_way() && mem::take(&mut self.wants_confirmation) {
            let seats = self.members.iter();
            let counts = seats.filter_map(|(&id, it)| Some((id, it.session(), it.unconfirmed()?)));
            self.confirmations.begin(counts.collect(), receiver);
            self.confirmations.poll_durable(now, timing, receiver);
        }
    }

    // The steps that these are made of.

    /// The seat of a session that can go on. The member of any other is told to join again.
    fn hear(&mut self, now: Tick, from: ConsumerId, session: u64) -> Option<&mut Seat> {
        if self.members.get_mut(&from).is_some_and(|seat| seat.hear(now, session)) {
            return self.members.get_mut(&from);
        }
        self.signals.push((from, Body::Redirect { session, leader: Some(self.own) }));
        None
    }

    fn answer_all(&mut self) {
        self.members.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.answer(id));
    }

    fn answer(&mut self, to: ConsumerId) {
        let Some(seat) = self.members.get(&to) else { return };
        let answer = Answer {
            session: seat.session(),
            echo: seat.echo(),
            leads: self.active_since.is_some(),
            is_shared: self.is_shared,
            rank: self.others().filter(|(other, ..)| *other < seat.identity()).count() as u32,
            suspects: self.suspects.clone(),
        };
        self.signals.push((to, Body::Answer(answer.into())));
    }

    /// Whether a message that no member holds is settled, or with the leader's own application.
    fn is_gone(&self, id: &MessageId, receiver: &Receiver) -> bool {
        let is_waiting = self.tasks.get(id).is_some_and(|task| task.arrival.is_some());
        !is_waiting && (receiver.is_settled(id) || !self.is_shared && receiver.is_released(id))
    }

    /// Whether the application of a leader that does not share has a message, and has yet to settle it.
    fn has_taken_over(&self, id: &MessageId, receiver: &Receiver) -> bool {
        self.is_active()
            && !self.is_shared
            && self.tasks.get(id).is_none_or(|task| task.arrival.is_none())
            && receiver.is_released(id)
    }

    /// Takes any member's verdict, since the work is done. Another that holds the task is stopped.
    fn settle(&mut self, now: Now, outcome: Outcome, receiver: &mut Receiver) {
        let id = &outcome.message.id;
        let task = self.tasks.remove(id).unwrap_or_default();
        self.cancels.remove(id);
        if let Some(seat) = task.holder.and_then(|holder| self.members.get_mut(&holder))
            && seat.release(id)
        {
            seat.order(Order::Taken(id.clone()));
        }
        if self.active_since.is_none() {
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
        for seat in self.members.values_mut() {
            let settled = seat.held().iter().filter(|id| receiver.is_settled(id));
            for id in settled.cloned().collect::<Vec<_>>() {
                self.tasks.remove(&id);
                seat.release(&id);
                seat.order(Order::Taken(id));
            }
        }
    }

    /// Ends a session, and lets its tasks wait for another worker.
    fn remove_member(&mut self, id: ConsumerId, is_lost: bool) {
        let Some(seat) = self.members.remove(&id) else { return };
        for id in seat.held() {
            self.tasks.update(id, |task| {
                task.holder = None;
                task.losses += u32::from(is_lost);
            });
        }
    }
}
