//! A process's sender, with the unordered lanes that its calls share.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
    time::Duration,
};

use mirrornet_common::{CallHeader, Content, LaneId, MessageId, Name};
use mirrornet_sender::Wait;
use mirrornet_world::{AgentId, PendingWrite, SenderProcess};

use super::script::LARGE;
use crate::{
    checks::sending,
    coverage::Case,
    facts::{CallId, LaneSettings, MessageFacts},
    producer::{call_sender, open_lane, start_sender},
    run::Run,
};

pub(super) struct Outbox {
    pub agent: AgentId,
    /// The shared lane to each inbox.
    lanes: BTreeMap<AgentId, LaneId>,
    outcomes: VecDeque<CallOutcome>,
}

/// What became of one of a call's messages.
pub(super) struct CallOutcome {
    pub call: CallId,
    pub header: CallHeader,
    pub is_sent: bool,
}

impl Outbox {
    pub(super) fn new(run: &mut Run, name: Name) -> Self {
        Self { agent: run.add_agent(name), lanes: BTreeMap::new(), outcomes: VecDeque::new() }
    }

    pub(super) fn is_running(&self, run: &Run) -> bool {
        run.world.agents[self.agent].is_running()
    }

    pub(super) fn start(&self, run: &mut Run) {
        if !self.is_running(run) {
            start_sender(run, self.agent);
        }
    }

    pub(super) fn kill(&mut self, run: &mut Run) {
        run.world.kill_agent(self.agent, PendingWrite::Lost);
        self.lanes.clear();
        self.outcomes.clear();
    }

    /// Queues one of a call's messages. The first is its request, which the others name.
    pub(super) fn post(
        &mut self,
        run: &mut Run,
        to: AgentId,
        call: CallId,
        content: Content,
    ) -> MessageId {
        let header = content.call.expect("it is part of a call");
        let in_reply_to = run.facts.calls[call].messages.first().cloned();
        let content = Content { in_reply_to, ..content };
        let is_large = content.payload.bytes().len() > LARGE;
        let lane = if is_large { self.open(run, to, header) } else { self.shared(run, to, header) };
        let number = call_sender(run, self.agent, |it, now| it.submit(now, lane, &content));
        if is_large {
            call_sender(run, self.agent, |it, _| it.close_lane(lane));
        }
        let facts = MessageFacts::new(content.payload.bytes().clone(), run.now());
        let lane = run.facts.lanes.get_mut(&lane).expect("the lane is open");
        lane.messages.push(MessageFacts { call: Some((call, header)), ..facts });
        let id = lane.key.message(number.expect("an open lane takes a message"));
        run.report.log(format_args!("  {id} is posted for call {call}: {header:?}"));
        run.facts.calls[call].messages.push(id.clone());
        id
    }

    /// Gives up a call's request, and says whether it may have left.
    pub(super) fn withdraw(&mut self, run: &mut Run, call: CallId) -> bool {
        self.check_outcomes(run);
        let id = run.facts.calls[call].messages[0].clone();
        let has_left =
            call_sender(run, self.agent, |it, now| it.withdraw(now.tick, id.lane.id, id.number));
        let request = run.facts.message_mut(&id).expect("it was posted");
        request.is_withdrawn_unsent = !has_left;
        // It must get no outcome from now on.
        request.sent.get_or_insert(false);
        has_left
    }

    pub(super) fn poll_outcome(&mut self, run: &mut Run) -> Option<CallOutcome> {
        self.check_outcomes(run);
        self.outcomes.pop_front()
    }

    fn check_outcomes(&mut self, run: &mut Run) {
        let process = run.world.agents[self.agent].process_mut::<SenderProcess>();
        for outcome in process.map(|it| mem::take(&mut it.outcomes)).unwrap_or_default() {
            for number in outcome.numbers.clone() {
                sending::check_outcome(run, &outcome, number);
                let message = &run.facts.lanes[&outcome.lane].messages[number as usize];
                let (call, header) = message.call.expect("it is part of a call");
                let is_sent = outcome.result.is_ok();
                self.outcomes.push_back(CallOutcome { call, header, is_sent });
            }
        }
    }

    /// The lane that calls share, which is now and then replaced.
    fn shared(&mut self, run: &mut Run, to: AgentId, header: CallHeader) -> LaneId {
        if let Some(&lane) = self.lanes.get(&to) {
            if !run.random.one_in(25) {
                return lane;
            }
            if matches!(header, CallHeader::Chunk(at) if at.index > 0) {
                run.report.count(Case::LaneReplacedInStream);
            }
            call_sender(run, self.agent, |it, _| it.close_lane(lane));
        }
        let lane = self.open(run, to, header);
        self.lanes.insert(to, lane);
        lane
    }

    fn open(&self, run: &mut Run, to: AgentId, header: CallHeader) -> LaneId {
        let (wait, timeout) = match header {
            CallHeader::Request { .. } => (Wait::Delivered, Duration::MAX),
            _ => (Wait::Stored, run.plan.network.limits.ttl),
        };
        let settings = LaneSettings {
            wait,
            timeout,
            ttl: None,
            volatile: false,
            strict: false,
            unordered: true,
        };
        let id = LaneId(run.random.id());
        open_lane(run, id, self.agent, to, settings, None);
        id
    }
}
