//! The calls of a run: each `caller` asks the one `server`, and all send through an `outbox`.
//!
//! Each of them is one process, so its hosts start and crash together. They stand in for the
//! library's asynchronous code, around its own `Answer` and `Window`.

mod caller;
mod outbox;
pub(crate) mod script;
mod server;

use mirrornet_common::Arrival;
use mirrornet_world::AgentId;

use self::{caller::Caller, server::Server};
use crate::{
    checks::receiving,
    consumer::Consumer,
    facts::CallId,
    run::Run,
    schedule::{Action, CallAction},
};

pub(crate) struct Calls {
    server: Server,
    callers: Vec<Caller>,
}

impl Calls {
    /// Adds their hosts to the world, and schedules the calls and the crashes.
    pub(crate) fn new(run: &mut Run) -> Self {
        let requests = Consumer::for_calls(run);
        let control = Consumer::for_calls(run);
        let replies: Vec<_> = (0..run.plan.callers).map(|_| Consumer::for_calls(run)).collect();
        let inboxes: Vec<_> = replies.iter().map(|it| it.agent).collect();
        let server = Server::new(run, requests, control);
        let callers = replies.into_iter().map(|it| Caller::new(run, it, &server)).collect();
        let length = run.plan.length;
        for _ in 0..2 + run.random.below(8) {
            let caller = run.random.below(run.plan.callers);
            run.within(length, Action::Call(CallAction::Begin(caller)));
        }
        for _ in 0..run.plan.faults.div_ceil(4) {
            let caller = run.random.below(run.plan.callers);
            let crashes = [CallAction::CrashServer, CallAction::CrashCaller(inboxes[caller])];
            let crash = run.random.pick(&crashes);
            run.within(length, Action::Call(crash));
        }
        Self { server, callers }
    }

    pub(crate) fn has_host(&self, agent: AgentId) -> bool {
        self.server.has_host(agent) || self.callers.iter().any(|caller| caller.has_host(agent))
    }

    /// Starts each process that is not running.
    pub(crate) fn start(&mut self, run: &mut Run) {
        self.server.start(run);
        self.callers.iter_mut().for_each(|caller| caller.start(run));
    }

    /// One of their machines has been called, so it may have outcomes, notices or messages.
    pub(crate) fn poll(&mut self, run: &mut Run, agent: AgentId) {
        receiving::check_receiver(run, agent);
        match self.callers.iter_mut().find(|caller| caller.has_host(agent)) {
            Some(caller) => caller.poll(run),
            None => self.server.poll(run),
        }
    }

    /// Takes every message that one of their inboxes has.
    pub(crate) fn receive(&mut self, run: &mut Run, agent: AgentId) {
        match self.callers.iter_mut().find(|caller| caller.has_host(agent)) {
            Some(caller) => caller.receive(run),
            None => self.server.receive(run),
        }
    }

    pub(crate) fn act(&mut self, run: &mut Run, action: CallAction) {
        match action {
            CallAction::Begin(caller) => self.callers[caller].begin_some(run),
            CallAction::Read(call) => self.callers.iter_mut().for_each(|it| it.read(run, call)),
            CallAction::GiveUp(call) => {
                self.callers.iter_mut().for_each(|it| it.give_up(run, call));
            }
            CallAction::Answer(call) => self.server.answer(run, call),
            CallAction::CrashServer => {
                self.server.kill(run);
                run.within(run.plan.outage, Action::Call(CallAction::Restart));
            }
            CallAction::CrashCaller(inbox) => {
                let callers = self.callers.iter_mut().filter(|it| it.has_host(inbox));
                callers.for_each(|caller| caller.kill(run));
                run.within(run.plan.outage, Action::Call(CallAction::Restart));
            }
            CallAction::Restart if run.facts.is_healed => {}
            CallAction::Restart => self.start(run),
        }
    }

    /// Stopped readers go on, and both ends time out of what nothing else would end.
    pub(crate) fn end_waits(&mut self, run: &mut Run) {
        self.callers.iter_mut().for_each(|caller| caller.end_waits(run));
        self.server.end_waits(run);
    }

    /// Ends their senders. Their inboxes acknowledge whatever still comes.
    pub(crate) fn stop(&mut self, run: &mut Run) {
        self.server.stop(run);
        self.callers.iter().for_each(|caller| caller.stop(run));
    }
}

/// Has a process crash in mid-stream, which one at a random time seldom does.
fn crash_at_times(run: &mut Run, one_in: usize, crash: CallAction) {
    if run.plan.faults > 0 && run.now() < run.plan.length && run.random.one_in(one_in) {
        run.schedule.at(run.now(), Action::Call(crash));
    }
}

/// The call that a message begins, or says that it belongs to.
fn call_of(run: &Run, message: &Arrival) -> CallId {
    let request = message.in_reply_to().cloned().unwrap_or_else(|| message.id());
    run.facts.calls.iter().position(|call| call.messages[0] == request).expect("it was called")
}
