//! An application's end of a receiver: asking for messages, waiting for them, and settling them.

use std::{mem, time::Duration};

use mirrornet_common::{Arrival, Now, Verdict};
use mirrornet_receiver::Receiver;
use mirrornet_world::{AgentId, ReceiverProcess};

use crate::{
    checks::receiving,
    run::Run,
    schedule::{Action, ConsumerAction},
};

/// The inbox of one run of a receiver.
pub(crate) struct Inbox {
    agent: AgentId,
    /// Whether the application is blocked on it, so that nothing happens until it is woken.
    is_waiting: bool,
    /// Whether the application has let a message go without a verdict.
    pub has_dropped_some: bool,
}

impl Inbox {
    pub(crate) fn new(agent: AgentId) -> Self {
        Self { agent, is_waiting: true, has_dropped_some: false }
    }

    /// Calls the receiver, if it is running.
    pub(crate) fn call<T>(
        &self,
        run: &mut Run,
        call: impl FnOnce(&mut Receiver, Now) -> T,
    ) -> Option<T> {
        run.world.call(self.agent, |it: &mut ReceiverProcess, now| call(&mut it.receiver, now))
    }

    /// The next message, which is checked. If there is none, the application now waits.
    pub(crate) fn take(&mut self, run: &mut Run) -> Option<Arrival> {
        let message = self.call(run, Receiver::poll_message).flatten();
        match &message {
            Some(message) => receiving::check_delivery(run, self.agent, message),
            None => self.is_waiting = true,
        }
        message.filter(|_| !run.report.has_failed())
    }

    pub(crate) fn settle(&self, run: &mut Run, message: &Arrival, verdict: Verdict) {
        run.report.log(format_args!("  {} is settled: {verdict:?}", message.id()));
        if let Some(facts) = run.facts.message_mut(&message.id()) {
            facts.given = Some(verdict.clone());
        }
        self.call(run, |receiver, now| receiver.settle(now, message, verdict));
    }

    /// Has an application that is waiting ask again, within `delay`.
    pub(crate) fn wake(&mut self, run: &mut Run, delay: Duration) {
        if mem::take(&mut self.is_waiting) {
            self.within(run, delay, ConsumerAction::Take);
        }
    }

    /// Has the application act at some time within `most`, unless it has been stopped by then.
    pub(crate) fn within(&self, run: &mut Run, most: Duration, action: ConsumerAction) {
        run.within(most, self.action(run, action));
    }

    pub(crate) fn action(&self, run: &Run, action: ConsumerAction) -> Action {
        Action::Consume(self.agent, run.world.agents[self.agent].life(), action)
    }
}
