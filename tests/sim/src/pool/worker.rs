//! The application of one run of a consumer: its handlers, and the driver of its [`Attempts`].

use std::{cell::RefCell, collections::BTreeMap, mem, rc::Rc, time::Duration};

use mirrornet_agent::{
    End, Message, MessageExt,
    attempts::{Action, Attempts, Count, Handling, Record},
    pool::signal::Task,
};
use mirrornet_common::{MessageId, Now, Tick};
use mirrornet_world::ConsumerProcess;

use super::history::{Effect, History, Holder};
use crate::{
    coverage::Case,
    random::ms,
    run::Run,
    schedule::{self, PoolAction, WorkerAction},
};

/// How often a message is looked at again while its consumer may not start work.
const DOUBT_POLL: Duration = ms(100);

/// The counts of attempts in a state directory.
pub(super) type Journal = Rc<RefCell<BTreeMap<MessageId, Record>>>;

pub(super) struct Worker {
    pub holder: Holder,
    is_shared: bool,
    handling: Handling,
    room: usize,
    attempts: Attempts,
    journal: Journal,
    /// The term in which it last looked, and whether it has the journal in that.
    term: Option<u64>,
    has_journal: bool,
    /// The attempts under way and the dead letters being stored, by a number of their own.
    busy: BTreeMap<u64, (Message, Effect)>,
    begun: u64,
    /// When it will next ask for a task.
    serve_at: Option<Tick>,
    pub is_closing: bool,
    is_closed: bool,
}

impl Worker {
    pub(super) fn new(
        run: &mut Run,
        holder: Holder,
        is_shared: bool,
        handling: Handling,
        limit: u32,
        journal: Journal,
    ) -> Self {
        Self {
            holder,
            is_shared,
            handling,
            room: run.random.pick(&[1, 1, 2, 8]),
            attempts: Attempts::new(limit, is_shared),
            journal,
            term: None,
            has_journal: false,
            busy: BTreeMap::new(),
            begun: 0,
            serve_at: None,
            is_closing: false,
            is_closed: false,
        }
    }

    /// Has it ask for a task at that time, or sooner.
    pub(super) fn wake(&mut self, run: &mut Run, at: Tick) {
        if self.serve_at.is_none_or(|planned| at < planned) {
            self.serve_at = Some(at);
            self.schedule(run, at, WorkerAction::Serve);
        }
    }

    pub(super) fn act(&mut self, run: &mut Run, history: &mut History, action: WorkerAction) {
        self.follow_term(run);
        match action {
            _ if self.is_closed => return,
            WorkerAction::Serve => self.serve_at = None,
            WorkerAction::EndAttempt(number) => self.end_attempt(run, history, number),
            WorkerAction::FinishDeadLetter(number) => {
                let (message, _) = self.busy.remove(&number).expect("it is being stored");
                history.check_dead_letter(run, &message.id());
                self.attempts.handle_dead_letter(message, true);
            }
            WorkerAction::BeginClosing => {
                self.is_closing = true;
                self.call(run, |it, now| it.drive(now, |pool, _| pool.work().want_none(now.tick)));
                let at = run.now() + run.random.up_to(ms(500));
                self.schedule(run, at, WorkerAction::Close);
            }
            WorkerAction::Close => return self.close(run, history),
        }
        self.carry_out(run);
        self.serve(run, history);
    }

    fn serve(&mut self, run: &mut Run, history: &mut History) {
        let handling = self.handling;
        while !self.is_closing && self.attempts.running().count() < self.room {
            if self.is_shared && !self.attempts.has_waiting() {
                let room = self.room - self.attempts.running().count();
                let is_ordered = handling == Handling::Ordered;
                self.call(run, |it, now| {
                    it.drive(now, |pool, _| pool.work().want(now.tick, room, is_ordered))
                });
            }
            let message = if let Some(waited) = self.attempts.poll_waiting(run.now(), handling) {
                self.readmit(run, waited)
            } else if let Some(task) =
                self.call(run, |it, now| it.call(now, |it, receiver| it.poll_task(now, receiver)))
            {
                self.admit(run, task)
            } else {
                let pause_end = self.attempts.poll_timeout(handling);
                return pause_end.into_iter().for_each(|at| self.wake(run, at));
            };
            let started = message.and_then(|message| self.attempts.start(message, handling));
            self.carry_out(run);
            started.into_iter().for_each(|message| self.begin_attempt(run, history, message));
        }
    }

    fn admit(&mut self, run: &mut Run, Task { arrival, count, losses }: Task) -> Option<Message> {
        self.follow_term(run);
        if losses > 0 || count != Count::default() {
            self.attempts.add_earlier(arrival.copy_id(), count, losses);
        }
        self.attempts.handle_arrival(Message::from_arrival(arrival), self.handling)
    }

    /// A message that has waited may start only if it is still this consumer's.
    fn readmit(&mut self, run: &mut Run, message: Message) -> Option<Message> {
        let arrival = message.arrival();
        if !self.call(run, |it, now| it.may_start(now)) {
            self.attempts.postpone(run.now() + DOUBT_POLL, message);
        } else if self.call(run, |it, now| {
            it.drive(now, |pool, receiver| pool.work().has_lapsed(now, arrival, receiver))
        }) {
            self.attempts.handle_settled(&message);
        } else {
            return Some(message);
        }
        None
    }

    fn begin_attempt(&mut self, run: &mut Run, history: &mut History, message: Message) {
        let effect = history.check_start(run, self.holder, message.arrival());
        if effect == Effect::KillsItsWorker {
            run.within(ms(20), schedule::Action::Pool(PoolAction::Kill(self.holder)));
        }
        let longest = ms(run.random.pick(&[5, 50, 50, 300, 300, 300, 300, 6000]));
        let end = run.now() + run.random.up_to(longest);
        let number = self.add_busy(message, effect);
        if effect != Effect::KillsItsWorker {
            self.schedule(run, end, WorkerAction::EndAttempt(number));
        }
    }

    fn end_attempt(&mut self, run: &mut Run, history: &mut History, number: u64) {
        let (message, effect) = self.busy.remove(&number).expect("it is under way");
        let end = match effect == Effect::AlwaysFails || run.random.one_in(10) {
            true => End::Failed { reason: "it failed".into(), after: None },
            false => End::Done,
        };
        run.report.log(format_args!("  the attempt at {} ends: {end:?}", message.id()));
        history.note_end(self.holder, &message.id(), &end);
        self.attempts.handle_end(run.now(), &message.id(), end);
    }

    /// Stops the handlers that have not finished in time, and closes the inbox.
    fn close(&mut self, run: &mut Run, history: &mut History) {
        self.is_closed = true;
        for message in self.attempts.running() {
            run.report.count(Case::HandlerStopped);
            history.note_end(self.holder, &message.id(), &End::Stopped);
        }
        self.attempts.handle_close(run.now());
        self.carry_out(run);
        self.call(run, |it, now| it.stop(now));
    }

    /// The journal goes with the state directory, which another consumer may have had meanwhile.
    fn follow_term(&mut self, run: &mut Run) {
        let process = run.world.agents[self.holder.0].process::<ConsumerProcess>();
        let process = process.expect("it is running");
        let term = process.pool().term();
        if mem::replace(&mut self.term, term) != term && !self.is_closing {
            let keeps_journal = self.has_journal && !process.has_state();
            let opens_journal = term.is_some() && process.has_state();
            self.has_journal = keeps_journal || opens_journal;
            if opens_journal {
                self.attempts.restore(self.journal.borrow().clone());
            }
        }
    }

    fn carry_out(&mut self, run: &mut Run) {
        while let Some(action) = self.attempts.poll_action() {
            match action {
                Action::Acknowledge(message) => {
                    self.call(run, |it, now| it.acknowledge(now, message.arrival()));
                }
                Action::StoreDeadLetter { message, .. } => {
                    let number = self.add_busy(message, Effect::AlwaysFails);
                    let at = run.now() + run.random.up_to(ms(50));
                    self.schedule(run, at, WorkerAction::FinishDeadLetter(number));
                }
                Action::ReplyWithError(..) => unreachable!("no task is a request"),
                Action::Save(id, record) if self.has_journal => {
                    self.journal.borrow_mut().insert(id, record);
                }
                Action::Erase(id) if self.has_journal => _ = self.journal.borrow_mut().remove(&id),
                Action::Save(..) | Action::Erase(_) | Action::Release(_) => {}
                Action::LogFailure(..) => {}
                Action::GiveBack(message, count, from) => {
                    run.report.count(Case::GivenBack);
                    self.call(run, |it, now| {
                        let pause = from.saturating_sub(now.tick);
                        it.drive(now, |pool, _| {
                            pool.work().give_back(now.tick, message.id(), count, pause)
                        });
                    });
                }
                Action::Pause(sender) => self.call(run, |it, now| {
                    it.call(now, |pool, receiver| {
                        pool.work().set_paused(now, &sender, true, receiver)
                    });
                }),
                Action::Resume(sender) => self.call(run, |it, now| {
                    it.call(now, |pool, receiver| {
                        pool.work().set_paused(now, &sender, false, receiver)
                    });
                }),
            }
        }
    }

    fn add_busy(&mut self, message: Message, effect: Effect) -> u64 {
        self.begun += 1;
        self.busy.insert(self.begun, (message, effect));
        self.begun
    }

    fn schedule(&self, run: &mut Run, at: Tick, action: WorkerAction) {
        run.schedule.at(at, schedule::Action::Pool(PoolAction::Work(self.holder, action)));
    }

    fn call<T>(&self, run: &mut Run, call: impl FnOnce(&mut ConsumerProcess, Now) -> T) -> T {
        run.world.call(self.holder.0, call).expect("it is running")
    }
}
