//! The process that answers every call, with a handler and a [`Window`] for each.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use mirrornet_agent::calls::Window;
use mirrornet_common::{Arrival, CallHeader, Content, Payload, Position, Verdict};
use mirrornet_world::AgentId;

use super::{
    call_of, crash_at_times,
    outbox::{CallOutcome, Outbox},
    script::{Conclusion, draw_payload},
};
use crate::{
    checks::calling,
    consumer::Consumer,
    coverage::Case,
    facts::CallId,
    run::Run,
    schedule::{Action, CallAction},
};

pub(super) struct Server {
    pub requests: Consumer,
    /// Where callers report their progress and give calls up. It has no disk.
    pub control: Consumer,
    outbox: Outbox,
    handlers: BTreeMap<CallId, Handler>,
    early_cancels: BTreeSet<CallId>,
}

struct Handler {
    request: Arrival,
    window: Window,
    /// How many of its replies have no outcome. The request is settled after the last.
    pending: usize,
    /// If one of them fails, it is rejected without waiting for the rest.
    verdict: Verdict,
}

impl Server {
    pub(super) fn new(run: &mut Run, requests: Consumer, control: Consumer) -> Self {
        let outbox = Outbox::new(run, run.world.agents[requests.agent].name.clone());
        Self {
            requests,
            control,
            outbox,
            handlers: BTreeMap::new(),
            early_cancels: BTreeSet::new(),
        }
    }

    pub(super) fn has_host(&self, agent: AgentId) -> bool {
        [self.requests.agent, self.control.agent, self.outbox.agent].contains(&agent)
    }

    pub(super) fn start(&mut self, run: &mut Run) {
        self.outbox.start(run);
        self.requests.start(run);
        self.control.start(run);
    }

    pub(super) fn kill(&mut self, run: &mut Run) {
        self.outbox.kill(run);
        self.requests.kill(run);
        self.control.lose_state(run);
        self.early_cancels.clear();
        for call in mem::take(&mut self.handlers).into_keys() {
            run.facts.calls[call].has_handler = false;
        }
    }

    pub(super) fn stop(&mut self, run: &mut Run) {
        run.world.stop_agent(self.outbox.agent);
        for handler in mem::take(&mut self.handlers).into_values() {
            self.requests.inbox.settle(run, &handler.request, Verdict::Accepted);
        }
    }

    pub(super) fn receive(&mut self, run: &mut Run) {
        while let Some(word) = self.control.inbox.take(run) {
            self.handle_word(run, &word);
            self.control.inbox.settle(run, &word, Verdict::Accepted);
        }
        while let Some(request) = self.requests.inbox.take(run) {
            self.handle_request(run, request);
        }
    }

    /// Takes the outcomes of its replies.
    pub(super) fn poll(&mut self, run: &mut Run) {
        while let Some(CallOutcome { call, is_sent, .. }) = self.outbox.poll_outcome(run) {
            let Some(handler) = self.handlers.get_mut(&call) else { continue };
            handler.pending -= 1;
            if !is_sent {
                handler.verdict = Verdict::rejected("its reply was not sent");
            }
            if !is_sent && run.facts.calls[call].has_handler {
                // As if from another run, so that the caller does not wait for the missing chunk.
                let at = Position { run: !handler.window.position().run, index: 0 };
                self.end_at(run, call, at, true);
            } else if (!is_sent || handler.pending == 0) && !run.facts.calls[call].has_handler {
                self.requests.inbox.settle(run, &handler.request, handler.verdict.clone());
                self.handlers.remove(&call);
            }
        }
    }

    /// Lets a handler send a few chunks, or its end.
    pub(super) fn answer(&mut self, run: &mut Run, call: CallId) {
        let script = run.facts.calls[call].script.clone();
        let is_running = run.facts.calls[call].has_handler;
        let Some(handler) = self.handlers.get_mut(&call).filter(|_| is_running) else { return };
        for _ in 0..run.random.pick(&[1, 1, 4]) {
            let at = handler.window.position();
            let Some(&size) = script.chunk_sizes.get(at.index as usize) else {
                if script.conclusion != Conclusion::Never {
                    self.end_at(run, call, at, script.conclusion == Conclusion::Error);
                }
                return;
            };
            if !handler.window.has_room() {
                return run.report.count(Case::WindowFull);
            }
            let payload = draw_payload(&mut run.random, size);
            handler.window.handle_sent(&payload);
            handler.pending += 1;
            let chunk = Content { call: Some(CallHeader::Chunk(at)), ..payload.into() };
            let id = self.outbox.post(run, run.facts.calls[call].reply_to, call, chunk);
            calling::check_chunk_sent(run, call, at.run, id);
        }
        crash_at_times(run, 30, CallAction::CrashServer);
        run.within(script.handler_pace, Action::Call(CallAction::Answer(call)));
    }

    /// Stops the handlers whose callers have gone without being heard.
    pub(super) fn end_waits(&mut self, run: &mut Run) {
        for call in 0..run.facts.calls.len() {
            if run.facts.calls[call].has_ended {
                self.cancel(run, call);
            }
        }
    }

    fn handle_request(&mut self, run: &mut Run, request: Arrival) {
        let call = call_of(run, &request);
        let facts = &mut run.facts.calls[call];
        if facts.script.conclusion == Conclusion::Refusal {
            return self.requests.inbox.settle(run, &request, Verdict::rejected("no"));
        }
        if self.early_cancels.remove(&call) || !run.world.agents[self.outbox.agent].is_running() {
            return self.requests.inbox.settle(run, &request, Verdict::Accepted);
        }
        if !facts.runs.is_empty() {
            run.report.count(Case::HandlerRanAgain);
        }
        facts.has_handler = true;
        let pace = facts.script.handler_pace;
        let window = Window::new(run.random.id() as u64);
        self.handlers
            .insert(call, Handler { request, window, pending: 0, verdict: Verdict::Accepted });
        run.within(pace, Action::Call(CallAction::Answer(call)));
    }

    fn handle_word(&mut self, run: &mut Run, word: &Arrival) {
        let call = call_of(run, word);
        match (word.call(), self.handlers.get_mut(&call)) {
            (Some(CallHeader::Progress(reached)), Some(handler)) => {
                let was_waiting = !handler.window.has_room();
                handler.window.handle_progress(reached);
                if was_waiting {
                    self.answer(run, call);
                }
            }
            (Some(CallHeader::Cancel), Some(_)) => {
                run.report.count(Case::HandlerCancelled);
                self.cancel(run, call);
            }
            (Some(CallHeader::Cancel), None) => _ = self.early_cancels.insert(call),
            _ => {}
        }
    }

    fn cancel(&mut self, run: &mut Run, call: CallId) {
        let is_running = run.facts.calls[call].has_handler;
        if let Some(handler) = self.handlers.get(&call).filter(|_| is_running) {
            self.end_at(run, call, handler.window.position(), true);
        }
    }

    fn end_at(&mut self, run: &mut Run, call: CallId, at: Position, error: bool) {
        self.handlers.entry(call).and_modify(|handler| handler.pending += 1);
        let end = Content { call: Some(CallHeader::End(at)), error, ..Payload::from("end").into() };
        let id = self.outbox.post(run, run.facts.calls[call].reply_to, call, end);
        let facts = &mut run.facts.calls[call];
        facts.has_handler = false;
        facts.runs.entry(at.run).or_default().end = Some(id);
    }
}
