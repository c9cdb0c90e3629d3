//! An application that serves its inbox: handlers that fail, stop and crash, and the driver of the
//! agent's [`Attempts`]. Storing a dead letter is modelled as a send that takes time and may fail.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
};

use mirrornet_agent::{
    Message, MessageExt,
    attempts::{Action, Attempts, End, Handling, Record},
};
use mirrornet_common::{MessageId, Name, Verdict};
use mirrornet_receiver::Receiver;

use crate::{
    coverage::Seen,
    env::{Env, ensure, ms},
    facts::{Facts, Work},
    world::{AgentIndex, Event, World},
};

pub(crate) struct Handlers {
    limit: u32,
    handling: Handling,
    attempts: Attempts,
    /// The counts of attempts in its state directory.
    journal: BTreeMap<MessageId, Record>,
    running: Vec<Message>,
    storing: Vec<Message>,
    /// Each sender's messages that have arrived and may still be tried, in order.
    lines: BTreeMap<Name, VecDeque<MessageId>>,
}

impl Handlers {
    pub fn new(env: &mut Env) -> Self {
        let limit = env.pick(&[1, 2, 3, 5]);
        Self {
            limit,
            handling: env.pick(&[Handling::Ordered, Handling::Ordered, Handling::Concurrent]),
            attempts: Attempts::new(limit, []),
            journal: BTreeMap::new(),
            running: Vec::new(),
            storing: Vec::new(),
            lines: BTreeMap::new(),
        }
    }

    /// Forgets all but what is in the state directory.
    fn restart(&mut self) {
        self.attempts = Attempts::new(self.limit, self.journal.clone());
        self.running.clear();
        self.storing.clear();
        self.lines.clear();
    }

    pub fn lose_state(&mut self) {
        self.journal.clear();
        self.restart();
    }

    fn leave_line(&mut self, message: &Message) {
        self.lines.entry(message.sender().clone()).or_default().retain(|id| *id != message.id());
    }
}

impl World {
    /// The application asks for a message, and starts a handler on it.
    pub fn serve(&mut self, agent: AgentIndex) {
        let now = self.env.now;
        let handling = self.handlers(agent).handling;
        loop {
            let message = if let Some(waited) =
                self.handlers(agent).attempts.poll_waiting(now, handling)
            {
                self.unless_lapsed(agent, waited)
            } else if let Some(new) = self.drive_receiver(agent, Receiver::poll_message).flatten() {
                self.check_delivery(agent, &new);
                if self.env.has_failed() {
                    return;
                }
                let handlers = self.handlers(agent);
                handlers.lines.entry(new.sender().clone()).or_default().push_back(new.id());
                handlers.attempts.handle_arrival(Message::from_arrival(new), handling)
            } else {
                self.consumers[agent].waiting = true;
                if let Some(at) = self.handlers(agent).attempts.poll_timeout(handling) {
                    self.env.at(at, Event::PauseEnds(agent, self.agents[agent].life));
                }
                return;
            };
            let started = message.and_then(|it| self.handlers(agent).attempts.start(it, handling));
            self.carry_out(agent);
            if let Some(message) = started {
                return self.begin_attempt(agent, message);
            }
        }
    }

    /// Ends any one of the attempts under way.
    pub fn end_attempt(&mut self, agent: AgentIndex) {
        let count = self.handlers(agent).running.len();
        let at = self.env.below(count);
        let message = self.handlers(agent).running.swap_remove(at);
        let end = self.draw_end(&message);
        self.env.log(format_args!("  the attempt at {} ends: {end:?}", message.id()));
        let work = work(&mut self.facts, &message);
        match &end {
            End::Done => work.is_handled = true,
            End::GivenUp(_) => work.is_hopeless = true,
            End::Stopped => work.attempts -= 1,
            _ => {}
        }
        work.failures += u32::from(matches!(end, End::Failed { .. } | End::GivenUp(_)));
        if end == End::Settled {
            self.settle(agent, message.arrival(), Verdict::rejected("no"));
            self.handlers(agent).attempts.handle_settled(&message);
            self.handlers(agent).leave_line(&message);
        }
        let now = self.env.now;
        self.handlers(agent).attempts.handle_end(now, &message.id(), end);
        self.carry_out(agent);
        self.wake_application(agent);
    }

    /// The send of any one dead letter has its outcome.
    pub fn finish_storing(&mut self, agent: AgentIndex) {
        let count = self.handlers(agent).storing.len();
        let at = self.env.below(count);
        let message = self.handlers(agent).storing.swap_remove(at);
        let is_stored = self.healed || !self.env.one_in(4);
        self.env.count(if is_stored { Seen::DeadLetter } else { Seen::DeadLetterRefused });
        work(&mut self.facts, &message).is_dead_letter |= is_stored;
        self.consumers[agent].dropped_some |= !is_stored;
        self.handlers(agent).attempts.handle_dead_letter(message, is_stored);
        self.carry_out(agent);
        self.wake_application(agent);
    }

    /// Ends the process, with or without the chance to close its inbox.
    pub fn stop_handlers(&mut self, agent: AgentIndex) {
        let is_killed = self.env.one_in(2);
        for message in mem::take(&mut self.handlers(agent).running) {
            self.env.count(if is_killed { Seen::HandlerKilled } else { Seen::HandlerStopped });
            let work = work(&mut self.facts, &message);
            work.attempts -= u32::from(!is_killed);
            work.failures += u32::from(is_killed);
        }
        if !is_killed {
            let now = self.env.now;
            self.handlers(agent).attempts.handle_close(now);
            self.carry_out(agent);
        }
        for message in mem::take(&mut self.handlers(agent).storing) {
            work(&mut self.facts, &message).is_dead_letter |= self.env.one_in(2);
        }
        self.handlers(agent).restart();
    }

    pub fn wake_application(&mut self, agent: AgentIndex) {
        if mem::take(&mut self.consumers[agent].waiting) {
            self.env.at(self.env.now, Event::Take(agent, self.agents[agent].life));
        }
    }

    fn unless_lapsed(&mut self, agent: AgentIndex, message: Message) -> Option<Message> {
        if !self
            .drive_receiver(agent, |receiver, now| receiver.has_lapsed(now, message.arrival()))?
        {
            return Some(message);
        }
        self.env.count(Seen::LapsedInPause);
        self.handlers(agent).attempts.handle_settled(&message);
        self.handlers(agent).leave_line(&message);
        None
    }

    fn begin_attempt(&mut self, agent: AgentIndex, message: Message) {
        let id = message.id();
        let handlers = self.handlers(agent);
        let limit = handlers.limit;
        let is_next = handlers.lines[message.sender()].front() == Some(&id);
        let in_turn = is_next || handlers.handling != Handling::Ordered;
        let is_alone = handlers.running.iter().all(|other| other.id() != id);
        ensure!(self.env, Order, in_turn, "{id} overtook a message that may still be tried");
        ensure!(self.env, Once, is_alone, "{id} is in two hands");
        let work = work(&mut self.facts, &message);
        let has_attempts = work.failures < limit || message.arrival().is_strict();
        ensure!(self.env, AttemptLimit, has_attempts, "{id} is tried after {limit} failures");
        work.attempts += 1;
        if message.attempt() > 1 {
            self.env.count(Seen::TriedAgain);
        }
        self.handlers(agent).running.push(message);
        let life = self.agents[agent].life;
        self.env.within(ms(200), Event::AttemptEnds(agent, life));
        self.env.at(self.env.now, Event::Take(agent, life));
    }

    /// A few messages fail every time. Until the recovery, so may any attempt.
    fn draw_end(&mut self, message: &Message) -> End {
        let id = message.id();
        let failed = |after| End::Failed { reason: "it failed".into(), after };
        if id.lane.id.0.wrapping_add(id.number.into()).is_multiple_of(24)
            && !message.arrival().is_strict()
        {
            return failed(None);
        }
        match (!self.healed).then(|| self.env.below(20)) {
            Some(0..=3) => failed(None),
            Some(4) => failed(Some(self.env.up_to(ms(2000)))),
            Some(5) => End::GivenUp("it cannot be read".into()),
            Some(6) => End::Abandoned,
            Some(7) => End::Stopped,
            Some(8) => End::Settled,
            _ => End::Done,
        }
    }

    fn carry_out(&mut self, agent: AgentIndex) {
        while let Some(action) = self.handlers(agent).attempts.poll_action() {
            match action {
                Action::Acknowledge(message) => {
                    let Work { is_handled, is_dead_letter, .. } = *work(&mut self.facts, &message);
                    let id = message.id();
                    let is_finished = is_handled || is_dead_letter;
                    ensure!(self.env, Finished, is_finished, "{id} is neither handled nor stored");
                    self.handlers(agent).leave_line(&message);
                    self.settle(agent, message.arrival(), Verdict::Accepted);
                }
                Action::StoreDeadLetter { message, .. } => self.store_dead_letter(agent, message),
                Action::ReplyWithError(..) => unreachable!("no message is a request"),
                Action::LogFailure(..) => {}
                Action::Save(id, record) => drop(self.handlers(agent).journal.insert(id, record)),
                // The record of a settled message may stay.
                Action::Release(_) if self.env.one_in(2) => {}
                Action::Release(id) => {
                    self.handlers(agent).journal.remove(&id);
                    self.facts.message_mut(&id).into_iter().for_each(|it| it.work.failures = 0);
                }
                Action::Erase(id) => drop(self.handlers(agent).journal.remove(&id)),
                Action::Pause(sender) => {
                    self.drive_receiver(agent, |receiver, now| receiver.pause(now, &sender));
                }
                Action::Resume(sender) => {
                    self.drive_receiver(agent, |receiver, now| receiver.resume(now, &sender));
                }
            }
        }
    }

    fn store_dead_letter(&mut self, agent: AgentIndex, message: Message) {
        let limit = self.handlers(agent).limit;
        let Work { attempts, is_hopeless, .. } = *work(&mut self.facts, &message);
        let is_due = (attempts >= limit || is_hopeless) && !message.arrival().is_strict();
        let id = message.id();
        ensure!(self.env, AttemptLimit, is_due, "{id} is given up after {attempts} of {limit}");
        self.handlers(agent).leave_line(&message);
        self.handlers(agent).storing.push(message);
        self.env.within(ms(500), Event::DeadLetterSent(agent, self.agents[agent].life));
    }

    fn handlers(&mut self, agent: AgentIndex) -> &mut Handlers {
        self.consumers[agent].handlers.as_mut().expect("this consumer serves its inbox")
    }
}

fn work<'a>(facts: &'a mut Facts, message: &Message) -> &'a mut Work {
    &mut facts.message_mut(&message.id()).expect("only what was sent is delivered").work
}
