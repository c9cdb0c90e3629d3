//! Takes messages from the receiver, and chooses who gets each.

use mirrornet_common::{Arrival, MessageId, Now, Verdict};
use mirrornet_receiver::Receiver;

use super::{pacing::Pacing, seats::Seats};
use crate::{
    calls::{EarlyCancels, GIVEN_UP},
    pool::{signal::Task, tasks::Tasks, timing::Timing},
};

/// The dispatcher of a leader that shares.
#[derive(Debug, Default)]
pub(super) struct Dispatcher {
    /// The calls that were given up before they had a worker.
    cancels: EarlyCancels,
    pacing: Pacing,
    /// How many tasks it has handed out.
    served: u64,
}

impl Dispatcher {
    /// Gives a task to each member that has room, for as long as there are any. Says whether the
    /// leader's own member got one.
    pub(super) fn hand_out(
        &mut self,
        now: Now,
        timing: Timing,
        (tasks, seats): (&mut Tasks, &mut Seats),
        receiver: &mut Receiver,
    ) -> bool {
        let mut has_own_task = false;
        while seats.iter().any(|seat| seat.has_room(now.tick, timing)) {
            let pick = |arrival: &Arrival, losses| {
                let free = seats.iter().filter(|seat| seat.has_room(now.tick, timing));
                let able = free.filter(|seat| seat.can_run(arrival));
                able.min_by_key(|seat| seat.cost(losses)).map(|seat| seat.identity().id)
            };
            let Some((task, worker)) = tasks.next(pick) else {
                self.pacing.follow(now, tasks, receiver);
                let Some(arrival) = take_in(now, tasks, receiver) else { break };
                tasks.add(arrival);
                continue;
            };
            let id = task.arrival.copy_id();
            if self.cancels.remove(&id) {
                receiver.settle(now, &task.arrival, given_up(&task.arrival));
                tasks.remove(&id);
            } else if let Some(seat) = seats.get_mut(worker) {
                tasks.update(&id, |task| task.holder = Some(worker));
                self.served += 1;
                has_own_task |= seat.is_own();
                seat.give(task, self.served);
            }
        }
        has_own_task
    }

    pub(super) fn handle_cancel(&mut self, request: &MessageId) {
        self.cancels.insert(request);
    }

    pub(super) fn handle_settled(&mut self, id: &MessageId) {
        self.cancels.remove(id);
    }
}

/// The next message for the application of a leader that does not share. A sender's plain messages
/// wait while another consumer still has one of them, so that they keep their order.
pub(super) fn take_unshared(
    now: Now,
    tasks: &mut Tasks,
    seats: &Seats,
    receiver: &mut Receiver,
) -> Option<Task> {
    let is_free = |arrival: &Arrival| !seats.others_hold_any_of(arrival.copy_sender());
    loop {
        if let Some((task, ())) = tasks.next(|arrival, _| is_free(arrival).then_some(())) {
            tasks.remove(&task.arrival.copy_id());
            return Some(task);
        }
        let mut arrival = take_in(now, tasks, receiver)?;
        if tasks.is_empty() {
            return Some(arrival.into());
        }
        let is_next = arrival.reply_to().is_some()
            || is_free(&arrival) && !tasks.has_queued(arrival.copy_sender());
        match tasks.get(&arrival.copy_id()) {
            None if is_next => return Some(arrival.into()),
            // The application has it, and this copy is kept only to be settled.
            Some(task) if task.holder == Some(seats.own_id()) => *arrival.payload_mut() = ().into(),
            _ => {}
        }
        tasks.add(arrival);
    }
}

fn take_in(now: Now, tasks: &Tasks, receiver: &mut Receiver) -> Option<Arrival> {
    (!tasks.is_full()).then(|| receiver.poll_message(now))?
}

/// An acknowledgement would use up a request's key, though nothing has been done for it.
fn given_up(request: &Arrival) -> Verdict {
    request.key().map_or(Verdict::Accepted, |_| Verdict::rejected(GIVEN_UP))
}
