//! What the application does with its consumer's pool: it asks for tasks, and says what became of them.
//!
//! A leader that does not share has its messages *direct* from the receiver, and they leave no trace
//! here. Every other message is held by the consumer's member.

use std::time::Duration;

use mirrornet_common::{Arrival, MessageId, Name, Now, Tick, Verdict};
use mirrornet_receiver::Receiver;

use super::reception::Reception;
use crate::{
    attempts::Count,
    pool::{leader::Leader, member::Member, signal::Outcome},
};

/// The parts of a [`Pool`](super::Pool) that its application works, for one call.
#[derive(Debug)]
pub struct Work<'a> {
    member: &'a mut Member,
    leader: &'a mut Leader,
    reception: &'a mut Reception,
    is_following: bool,
}

impl<'a> Work<'a> {
    pub(super) fn new(
        member: &'a mut Member,
        leader: &'a mut Leader,
        reception: &'a mut Reception,
        is_following: bool,
    ) -> Self {
        Self { member, leader, reception, is_following }
    }

    /// Asks a pool for enough tasks that `room` are ready or on their way. An application that
    /// `is_ordered` is given one plain message of each sender at a time.
    pub fn want(&mut self, now: Tick, room: usize, is_ordered: bool) {
        if self.leader.is_shared() {
            self.member.want(now, room, is_ordered);
        }
    }

    /// Asks for no more tasks, and gives back those that have not been taken.
    pub fn want_none(&mut self, now: Tick) {
        self.member.want_none(now);
    }

    /// Whether a message's verdict is simply for the receiver.
    pub fn is_direct(&self, message: &Arrival) -> bool {
        let is_known = || {
            let id = message.copy_id();
            self.member.holds(&id) || self.leader.tasks().get(&id).is_some()
        };
        let knows_any = self.member.holds_any() || !self.leader.tasks().is_empty();
        !self.leader.is_shared() && self.leader.is_active() && !(knows_any && is_known())
    }

    /// Gives a message that is not direct its verdict. Returns what `poll_durable` is to be asked,
    /// unless this consumer `has_state` or leads: the receiver's next commit then holds the verdict.
    pub fn settle(
        &mut self,
        now: Now,
        outcome: Outcome,
        has_state: bool,
        receiver: &mut Receiver,
    ) -> Option<u64> {
        let is_leading = self.leader.is_active();
        let keeps_state = has_state && !self.is_following;
        if !is_leading && keeps_state {
            receiver.settle_elsewhere(now, &outcome.message, outcome.verdict.clone());
        }
        let count = self.member.finish(now.tick, outcome);
        (!is_leading && !keeps_state).then_some(count)
    }

    /// Whether the relays have the receipts for the first `count` verdicts.
    pub fn poll_durable(&mut self, now: Tick, count: u64) -> bool {
        self.member.poll_durable(now, count)
    }

    /// Leaves a task to the next worker that asks once `pause` is over.
    pub fn give_back(&mut self, now: Tick, id: MessageId, count: Count, pause: Duration) {
        self.member.give_back(now, id, count, pause);
    }

    /// Whether this consumer has a message, and has given it no verdict yet.
    pub fn is_unsettled(&self, message: &Arrival, receiver: &Receiver) -> bool {
        let id = message.copy_id();
        if self.is_direct(message) { receiver.is_released(&id) } else { self.member.holds(&id) }
    }

    /// Whether a message that has waited must not start after all. It may have been taken by another
    /// consumer. If it has expired or its strict lane has failed, this settles it.
    pub fn has_lapsed(&mut self, now: Now, message: &Arrival, receiver: &mut Receiver) -> bool {
        if !self.is_unsettled(message, receiver) {
            return true;
        }
        let id = message.copy_id();
        let has_not_come_again =
            self.leader.tasks().get(&id).is_some_and(|it| it.arrival.is_none());
        // Its leader may not know that another has settled it meanwhile.
        let is_unvouched = self.is_following && self.member.has_carried_over(&id);
        if is_unvouched || has_not_come_again && receiver.may_be_settled(&id) {
            // If the relays still have it, it is handed out afresh.
            self.member.give_back(now.tick, id, Count::default(), Duration::ZERO);
            return true;
        }
        let has_lapsed = receiver.has_lapsed(now, message);
        if has_lapsed && !self.is_direct(message) {
            let verdict = Verdict::Expired;
            self.member.finish(
                now.tick,
                Outcome { message: message.to_ref(), verdict, is_undelivered: false },
            );
        }
        has_lapsed
    }

    /// Holds a sender's messages back, or lets them come again. A worker just stops asking.
    pub fn set_paused(
        &mut self,
        now: Now,
        sender: &Name,
        is_paused: bool,
        receiver: &mut Receiver,
    ) {
        if is_paused && !self.leader.is_shared() {
            self.reception.pause(now, sender, receiver);
        } else {
            self.reception.resume(now, sender, receiver);
        }
    }

    /// Takes a caller's progress or cancel, and says whether it has gone to another consumer.
    pub fn forward_control(&mut self, control: &Arrival) -> bool {
        self.leader.forward_control(control)
    }

    /// The cancels that were waiting at the relays when `term` began have been taken in.
    pub fn handle_cancels_heard(&mut self, term: u64) {
        if self.reception.terms() == term {
            self.leader.handle_cancels_heard();
        }
    }

    /// Whether a request may have been given up while nobody was receiving, which is not known yet.
    pub fn may_be_cancelled(&self, request: &Arrival) -> bool {
        self.leader.may_be_cancelled(request)
    }
}
