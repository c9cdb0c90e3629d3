//! A process that makes calls, and reads each one's [`Answer`] at its own pace.

use std::{collections::BTreeMap, mem};

use mirrornet_agent::calls::{Answer, Part};
use mirrornet_common::{Arrival, CallHeader, Content, Position, Verdict};
use mirrornet_world::{AgentId, ReceiverProcess};

use super::{
    call_of, crash_at_times,
    outbox::{CallOutcome, Outbox},
    script::{Script, draw_payload},
    server::Server,
};
use crate::{
    checks::calling,
    consumer::Consumer,
    coverage::Case,
    facts::{CallFacts, CallId},
    run::Run,
    schedule::{Action, CallAction},
};

pub(super) struct Caller {
    /// Its inbox, which has no disk.
    replies: Consumer,
    outbox: Outbox,
    server: AgentId,
    control: AgentId,
    /// One whose answer has ended stays, to show that nothing follows the end.
    calls: BTreeMap<CallId, Call>,
}

#[derive(Default)]
struct Call {
    answer: Answer,
    is_read_due: bool,
    /// Whether a message that it sent has failed, which ends it once all that has come is read.
    has_failed: bool,
    /// Whether it has yet to learn how far an earlier process had got.
    is_resuming: bool,
    /// The index in its latest bookmark.
    bookmarked: u64,
    /// The bookmarks, and the replies that have been read, which the relays must still keep.
    kept: Vec<Arrival>,
}

impl Caller {
    pub(super) fn new(run: &mut Run, replies: Consumer, server: &Server) -> Self {
        Self {
            outbox: Outbox::new(run, run.world.agents[replies.agent].name.clone()),
            replies,
            server: server.requests.agent,
            control: server.control.agent,
            calls: BTreeMap::new(),
        }
    }

    pub(super) fn has_host(&self, agent: AgentId) -> bool {
        [self.replies.agent, self.outbox.agent].contains(&agent)
    }

    pub(super) fn start(&mut self, run: &mut Run) {
        self.outbox.start(run);
        self.replies.start(run);
    }

    /// The next process rejoins the calls that have keys. The others end here.
    pub(super) fn kill(&mut self, run: &mut Run) {
        self.outbox.kill(run);
        self.replies.lose_state(run);
        for call in mem::take(&mut self.calls).into_keys() {
            let facts = &mut run.facts.calls[call];
            facts.has_ended |= !facts.script.is_keyed;
            if !facts.has_ended {
                self.calls.insert(call, Call { is_resuming: true, ..Call::default() });
            }
        }
    }

    pub(super) fn stop(&self, run: &mut Run) {
        run.world.stop_agent(self.outbox.agent);
    }

    /// Begins a few calls at once, so that their requests share a round.
    pub(super) fn begin_some(&mut self, run: &mut Run) {
        if self.outbox.is_running(run) {
            (0..run.random.pick(&[1, 1, 2, 4])).for_each(|_| self.begin(run));
        }
    }

    pub(super) fn receive(&mut self, run: &mut Run) {
        while let Some(reply) = self.replies.inbox.take(run) {
            let id = call_of(run, &reply);
            let facts = &run.facts.calls[id];
            let is_kept = facts.script.is_keyed && !facts.has_ended;
            if !is_kept {
                self.replies.inbox.settle(run, &reply, Verdict::Accepted);
            }
            let Some(call) = self.calls.get_mut(&id) else { continue };
            if let Some(CallHeader::Progress(reached)) = reply.call() {
                if call.is_resuming {
                    call.answer.handle_resume(reached);
                }
                call.kept.push(reply);
            } else {
                calling::count_overtaking(run, id, &reply);
                call.answer.handle_reply(reply);
                self.wake(run, id);
            }
        }
    }

    /// Takes its sender's outcomes, and ends its resuming once the relays have sent all they had.
    pub(super) fn poll(&mut self, run: &mut Run) {
        while let Some(CallOutcome { call, header, is_sent }) = self.outbox.poll_outcome(run) {
            let facts = &run.facts.calls[call];
            let is_keyed = facts.script.is_keyed;
            match header {
                _ if facts.has_ended => {}
                CallHeader::Progress(reached) if is_sent && is_keyed => {
                    self.handle_recorded(run, call, reached);
                }
                CallHeader::Request { .. } if !is_sent => {
                    self.calls.entry(call).and_modify(|call| call.has_failed = true);
                    self.wake(run, call);
                }
                _ => {}
            }
        }
        let host = &mut run.world.agents[self.replies.agent];
        let is_running = host.is_running();
        let process = host.process_mut::<ReceiverProcess>().filter(|_| is_running);
        if process.is_some_and(|it| it.receiver.poll_caught_up()) {
            self.ids().into_iter().for_each(|id| self.resume(run, id));
        }
    }

    /// Reads one part of an answer, if the call is this caller's.
    pub(super) fn read(&mut self, run: &mut Run, id: CallId) {
        let Some(call) = self.calls.get_mut(&id) else { return };
        call.is_read_due = false;
        let facts = &run.facts.calls[id];
        if call.is_resuming || facts.is_stopped() {
            return;
        }
        let is_keyed = facts.script.is_keyed && !facts.has_ended;
        // Asking for the next chunk finishes with the last.
        let finished = call.answer.position().filter(|at| is_keyed && at.index > call.bookmarked);
        if let Some(at) = finished {
            call.bookmarked = at.index;
            let bookmark = Content::of_call(CallHeader::Progress(at));
            self.outbox.post(run, self.replies.agent, id, bookmark);
        }
        let Some(part) = call.answer.poll_part() else {
            if call.has_failed {
                run.report.count(Case::RequestFailed);
                self.give_up(run, id);
            }
            return;
        };
        calling::check_part(run, id, &part);
        if let Part::Chunk(reply) | Part::End(reply) = &part {
            call.kept.extend(is_keyed.then(|| reply.clone()));
        }
        if !matches!(part, Part::Chunk(_)) {
            self.end(run, id);
        } else if !is_keyed && let Some(reached) = call.answer.poll_progress() {
            self.outbox.post(
                run,
                self.control,
                id,
                Content::of_call(CallHeader::Progress(reached)),
            );
        }
        self.wake(run, id);
    }

    /// Ends a call before its answer has, if it is this caller's.
    pub(super) fn give_up(&mut self, run: &mut Run, id: CallId) {
        let is_open = !run.facts.calls[id].has_ended && self.outbox.is_running(run);
        if let Some(call) = self.calls.get_mut(&id).filter(|_| is_open) {
            call.answer.handle_close();
            self.end(run, id);
            self.calls.remove(&id);
        }
    }

    /// Stopped readers go on, and the calls that have lost a message time out.
    pub(super) fn end_waits(&mut self, run: &mut Run) {
        for id in self.ids() {
            if calling::is_excused(run, &run.facts.calls[id]) {
                self.give_up(run, id);
            } else if run.facts.calls[id].is_stopped() {
                run.report.count(Case::ReaderStopped);
                self.wake(run, id);
            }
            run.facts.calls[id].script.stops_after = None;
        }
    }

    fn begin(&mut self, run: &mut Run) {
        let id = run.facts.calls.len();
        let script = Script::draw(&mut run.random);
        run.report.log(format_args!("  call {id} begins: {script:?}"));
        let Script { timeout, gives_up_after, .. } = script;
        let deadline = run.world.agents[self.outbox.agent].clock.read(run.world.now).wall + timeout;
        let request = Content {
            reply_to: Some(run.plan.consumers[self.replies.agent].address.clone()),
            call: Some(CallHeader::Request { deadline, timeout, is_streamed: true }),
            ..draw_payload(&mut run.random, script.request_size).into()
        };
        run.facts.calls.push(CallFacts::new(script, self.replies.agent));
        self.calls.insert(id, Call::default());
        self.outbox.post(run, self.server, id, request);
        match gives_up_after {
            Some(delay) if delay.is_zero() => self.give_up(run, id),
            Some(delay) => run.schedule.at(run.now() + delay, Action::Call(CallAction::GiveUp(id))),
            None => {}
        }
    }

    fn resume(&mut self, run: &mut Run, id: CallId) {
        let Some(call) = self.calls.get_mut(&id).filter(|call| call.is_resuming) else { return };
        call.is_resuming = false;
        let reached = call.answer.position();
        calling::check_resumption(run, id, reached);
        if let Some(reached) = reached.filter(|at| at.index > 0) {
            call.bookmarked = reached.index;
            self.release(run, id, reached);
        }
        self.wake(run, id);
    }

    /// A bookmark or a report has been stored. A report only repeats an earlier bookmark.
    fn handle_recorded(&mut self, run: &mut Run, id: CallId, reached: Position) {
        if reached.index > run.facts.calls[id].recorded {
            self.release(run, id, reached);
            crash_at_times(run, 10, CallAction::CrashCaller(self.replies.agent));
        }
    }

    /// Acknowledges what lies before a bookmark that the relays have, and tells the handler.
    fn release(&mut self, run: &mut Run, id: CallId, reached: Position) {
        let recorded = &mut run.facts.calls[id].recorded;
        *recorded = reached.index.max(*recorded);
        let call = self.calls.get_mut(&id).expect("the call has not ended");
        let is_spent = |reply: &mut Arrival| match reply.call() {
            Some(CallHeader::Chunk(at) | CallHeader::Progress(at)) => at.index < reached.index,
            _ => false,
        };
        for reply in call.kept.extract_if(.., is_spent).chain(call.answer.poll_unwanted()) {
            self.replies.inbox.settle(run, &reply, Verdict::Accepted);
        }
        self.outbox.post(run, self.control, id, Content::of_call(CallHeader::Progress(reached)));
    }

    /// Withdraws the request, and tells the handler if it may be running.
    fn end(&mut self, run: &mut Run, id: CallId) {
        let call = self.calls.get_mut(&id).expect("the call is this caller's");
        run.facts.calls[id].has_ended = true;
        if !self.outbox.withdraw(run, id) {
            run.report.count(Case::WithdrawnUnsent);
        } else if !call.answer.has_end() {
            self.outbox.post(run, self.control, id, Content::of_call(CallHeader::Cancel));
        }
        if run.facts.calls[id].script.is_keyed {
            call.answer.handle_close();
            for reply in call.kept.drain(..).chain(call.answer.poll_unwanted()) {
                self.replies.inbox.settle(run, &reply, Verdict::Accepted);
            }
        }
    }

    fn wake(&mut self, run: &mut Run, id: CallId) {
        if self.calls.get_mut(&id).is_some_and(|call| !mem::replace(&mut call.is_read_due, true)) {
            run.within(run.facts.calls[id].script.reader_pace, Action::Call(CallAction::Read(id)));
        }
    }

    fn ids(&self) -> Vec<CallId> {
        self.calls.keys().copied().collect()
    }
}
