//! An application that serves its inbox: handlers that fail, stop and crash, and the driver of the
//! agent's [`Attempts`]. Storing a dead letter is modelled as a send that takes time and may fail.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
    time::Duration,
};

use mirrornet_agent::{
    Message, MessageExt,
    attempts::{Action, Attempts, End, Handling, Record},
};
use mirrornet_common::{MessageId, Name, Verdict};

use crate::{
    coverage::Case,
    facts::{AttemptFacts, MessageFacts},
    inbox::Inbox,
    random::{Random, ms},
    report::ensure,
    run::Run,
    schedule::ConsumerAction,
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
    queues: BTreeMap<Name, VecDeque<MessageId>>,
}

impl Handlers {
    pub(crate) fn new(random: &mut Random) -> Self {
        let limit = random.pick(&[1, 2, 3, 5]);
        Self {
            limit,
            handling: random.pick(&[Handling::Ordered, Handling::Ordered, Handling::Concurrent]),
            attempts: Attempts::new(limit, false),
            journal: BTreeMap::new(),
            running: Vec::new(),
            storing: Vec::new(),
            queues: BTreeMap::new(),
        }
    }

    pub(crate) fn act(&mut self, run: &mut Run, inbox: &mut Inbox, action: ConsumerAction) {
        match action {
            ConsumerAction::Take => return self.serve(run, inbox),
            ConsumerAction::EndAttempt => self.end_attempt(run, inbox),
            ConsumerAction::FinishDeadLetter => self.finish_dead_letter(run, inbox),
            ConsumerAction::EndPause | ConsumerAction::Acknowledge => {}
        }
        inbox.wake(run, Duration::ZERO);
    }

    /// Ends the process, with or without the chance to close its inbox.
    pub(crate) fn stop(&mut self, run: &mut Run, inbox: &Inbox) {
        let is_killed = run.random.one_in(2);
        for message in mem::take(&mut self.running) {
            run.report.count(if is_killed { Case::HandlerKilled } else { Case::HandlerStopped });
            let facts = facts_of(run, &message);
            facts.begun -= u32::from(!is_killed);
            facts.failures += u32::from(is_killed);
        }
        if !is_killed {
            self.attempts.handle_close(run.now());
            self.carry_out(run, inbox);
        }
        for message in mem::take(&mut self.storing) {
            let is_stored = run.random.one_in(2);
            facts_of(run, &message).is_dead_letter |= is_stored;
        }
        self.attempts = Attempts::new(self.limit, false);
        self.attempts.restore(self.journal.clone());
        self.queues.clear();
    }

    /// Empties the state directory of a process that has been stopped.
    pub(crate) fn lose_state(&mut self) {
        self.journal.clear();
        self.attempts = Attempts::new(self.limit, false);
    }

    /// Asks for a message, and starts a handler on it.
    fn serve(&mut self, run: &mut Run, inbox: &mut Inbox) {
        loop {
            let message = if let Some(waited) = self.attempts.poll_waiting(run.now(), self.handling)
            {
                self.unless_lapsed(run, inbox, waited)
            } else if let Some(new) = inbox.take(run) {
                self.queues.entry(new.sender().clone()).or_default().push_back(new.id());
                self.attempts.handle_arrival(Message::from_arrival(new), self.handling)
            } else {
                if let Some(at) = self.attempts.poll_timeout(self.handling) {
                    let action = inbox.action(run, ConsumerAction::EndPause);
                    run.schedule.at(at, action);
                }
                return;
            };
            let started = message.and_then(|message| self.attempts.start(message, self.handling));
            self.carry_out(run, inbox);
            if let Some(message) = started {
                return self.begin_attempt(run, inbox, message);
            }
        }
    }

    fn unless_lapsed(&mut self, run: &mut Run, inbox: &Inbox, message: Message) -> Option<Message> {
        if !inbox.call(run, |receiver, now| receiver.has_lapsed(now, message.arrival()))? {
            return Some(message);
        }
        run.report.count(Case::LapsedInPause);
        facts_of(run, &message).failures = 0;
        self.attempts.handle_settled(&message);
        self.dequeue(&message);
        None
    }

    fn begin_attempt(&mut self, run: &mut Run, inbox: &Inbox, message: Message) {
        let id = message.id();
        let limit = self.limit;
        let is_next = self.queues[message.sender()].front() == Some(&id);
        let is_in_turn = is_next || self.handling != Handling::Ordered;
        ensure!(run, Order, is_in_turn, "{id} overtook a message that may still be tried");
        let is_alone = self.running.iter().all(|other| other.id() != id);
        ensure!(run, Once, is_alone, "two handlers have {id}");
        let has_attempts =
            facts_of(run, &message).failures < limit || message.arrival().is_strict();
        ensure!(run, AttemptLimit, has_attempts, "{id} is tried after {limit} failures");
        facts_of(run, &message).begun += 1;
        if message.attempt() > 1 {
            run.report.count(Case::TriedAgain);
        }
        self.running.push(message);
        inbox.within(run, ms(200), ConsumerAction::EndAttempt);
        inbox.within(run, Duration::ZERO, ConsumerAction::Take);
    }

    /// Ends any one of the attempts under way.
    fn end_attempt(&mut self, run: &mut Run, inbox: &Inbox) {
        let message = self.running.swap_remove(run.random.below(self.running.len()));
        let end = draw_end(run, &message);
        run.report.log(format_args!("  the attempt at {} ends: {end:?}", message.id()));
        let facts = facts_of(run, &message);
        match &end {
            End::Done => facts.is_handled = true,
            End::GivenUp(_) => facts.is_given_up = true,
            End::Stopped => facts.begun -= 1,
            _ => {}
        }
        facts.failures += u32::from(matches!(end, End::Failed { .. } | End::GivenUp(_)));
        if end == End::Settled {
            inbox.settle(run, message.arrival(), Verdict::rejected("no"));
            self.attempts.handle_settled(&message);
            self.dequeue(&message);
        }
        self.attempts.handle_end(run.now(), &message.id(), end);
        self.carry_out(run, inbox);
    }

    fn begin_dead_letter(&mut self, run: &mut Run, inbox: &Inbox, message: Message) {
        let id = message.id();
        let limit = self.limit;
        let AttemptFacts { begun, is_given_up, .. } = *facts_of(run, &message);
        let is_due = (begun >= limit || is_given_up) && !message.arrival().is_strict();
        ensure!(run, AttemptLimit, is_due, "{id} is given up after {begun} of {limit}");
        self.dequeue(&message);
        self.storing.push(message);
        inbox.within(run, ms(500), ConsumerAction::FinishDeadLetter);
    }

    /// Gives the send of any one dead letter its outcome.
    fn finish_dead_letter(&mut self, run: &mut Run, inbox: &mut Inbox) {
        let message = self.storing.swap_remove(run.random.below(self.storing.len()));
        let is_stored = run.facts.is_healed || !run.random.one_in(4);
        run.report.count(if is_stored { Case::DeadLetter } else { Case::DeadLetterRefused });
        facts_of(run, &message).is_dead_letter |= is_stored;
        inbox.has_dropped_some |= !is_stored;
        self.attempts.handle_dead_letter(message, is_stored);
        self.carry_out(run, inbox);
    }

    fn carry_out(&mut self, run: &mut Run, inbox: &Inbox) {
        while let Some(action) = self.attempts.poll_action() {
            match action {
                Action::Acknowledge(message) => {
                    let id = message.id();
                    let AttemptFacts { is_handled, is_dead_letter, .. } = *facts_of(run, &message);
                    let is_finished = is_handled || is_dead_letter;
                    ensure!(run, Finished, is_finished, "{id} is neither handled nor stored");
                    self.dequeue(&message);
                    inbox.settle(run, message.arrival(), Verdict::Accepted);
                }
                Action::StoreDeadLetter { message, .. } => {
                    self.begin_dead_letter(run, inbox, message)
                }
                Action::ReplyWithError(..) => unreachable!("no message is a request"),
                Action::GiveBack(..) => unreachable!("the consumer is in no pool"),
                Action::LogFailure(..) => {}
                Action::Save(id, record) => _ = self.journal.insert(id, record),
                // The record of a settled message may stay.
                Action::Release(_) if run.random.one_in(2) => {}
                Action::Release(id) | Action::Erase(id) => self.erase(run, &id),
                Action::Pause(sender) => _ = inbox.call(run, |it, now| it.pause(now, &sender)),
                Action::Resume(sender) => _ = inbox.call(run, |it, now| it.resume(now, &sender)),
            }
        }
    }

    /// A message whose record was rightly erased starts afresh if a crash loses its verdict.
    fn erase(&mut self, run: &mut Run, id: &MessageId) {
        self.journal.remove(id);
        let Some(MessageFacts { given, attempts, .. }) = run.facts.message_mut(id) else { return };
        if given.is_some() || attempts.is_handled || attempts.is_dead_letter {
            attempts.failures = 0;
        }
    }

    fn dequeue(&mut self, message: &Message) {
        self.queues.entry(message.sender().clone()).or_default().retain(|id| *id != message.id());
    }
}

/// A few messages fail every time. Until the recovery, so may any attempt.
fn draw_end(run: &mut Run, message: &Message) -> End {
    let id = message.id();
    let failed = |after| End::Failed { reason: "it failed".into(), after };
    if id.lane.id.0.wrapping_add(id.number.into()).is_multiple_of(24)
        && !message.arrival().is_strict()
    {
        return failed(None);
    }
    match (!run.facts.is_healed).then(|| run.random.below(20)) {
        Some(0..=3) => failed(None),
        Some(4) => failed(Some(run.random.up_to(ms(2000)))),
        Some(5) => End::GivenUp("it cannot be read".into()),
        Some(6) => End::Abandoned,
        Some(7) => End::Stopped,
        Some(8) => End::Settled,
        _ => End::Done,
    }
}

fn facts_of<'a>(run: &'a mut Run, message: &Message) -> &'a mut AttemptFacts {
    &mut run.facts.message_mut(&message.id()).expect("only what was sent is delivered").attempts
}
