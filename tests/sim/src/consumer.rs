//! A consumer: an application that receives, and the state directory of its receiver.

use std::time::Duration;

use mirrornet_common::{Arrival, Verdict};
use mirrornet_world::{AgentId, LedgerDisk, PendingWrite, ReceiverProcess};

use crate::{
    coverage::Case,
    handlers::Handlers,
    inbox::Inbox,
    plan::{ConsumerPlan, FaultLevel},
    random::ms,
    run::Run,
    schedule::ConsumerAction,
};

pub(crate) struct Consumer {
    pub agent: AgentId,
    disk: LedgerDisk,
    pub inbox: Inbox,
    /// How long the application takes over a message.
    pace: Duration,
    /// Whether it sometimes acknowledges late, or never.
    is_careless: bool,
    unacknowledged: Vec<Arrival>,
    /// An application that has these leaves it to the agent to settle its messages.
    handlers: Option<Handlers>,
}

impl Consumer {
    /// Adds the host of the plan's next consumer to the world.
    pub(crate) fn new(run: &mut Run) -> Self {
        let name = run.plan.consumers[run.world.agents.len()].address.agent.clone();
        let agent = run.add_agent(name);
        let has_faults = run.plan.fault_level != FaultLevel::None;
        let random = &mut run.random;
        Self {
            agent,
            disk: LedgerDisk::new(random.id()),
            inbox: Inbox::new(agent),
            pace: ms(if has_faults { random.pick(&[0, 0, 10, 400]) } else { 0 }),
            is_careless: has_faults && random.one_in(2),
            unacknowledged: Vec::new(),
            handlers: (has_faults && random.one_in(3)).then(|| Handlers::new(random)),
        }
    }

    /// The same for one that leaves its inbox to a caller or a server.
    pub(crate) fn for_calls(run: &mut Run) -> Self {
        Self { handlers: None, ..Self::new(run) }
    }

    /// Starts its receiver, unless that is running.
    pub(crate) fn start(&mut self, run: &mut Run) {
        if run.world.agents[self.agent].is_running() {
            return;
        }
        self.disk.runs_in_memory = Some(run.random.pick(&[1, 3, 250_000]));
        let network = run.home(self.agent, self.agent).network.clone();
        let ConsumerPlan { address, max_age } = &run.plan.consumers[self.agent];
        let disk = self.disk.clone();
        let process =
            ReceiverProcess::new(network, address.clone(), run.random.id(), *max_age, disk);
        run.world.start_agent(self.agent, process);
    }

    /// Kills its process. A commit that was under way has happened wholly or not at all.
    pub(crate) fn kill(&mut self, run: &mut Run) {
        let write = if run.random.one_in(3) { PendingWrite::Kept } else { PendingWrite::Lost };
        self.kill_with(run, write);
    }

    /// Kills its process, and gives it an empty state directory.
    pub(crate) fn lose_state(&mut self, run: &mut Run) {
        self.kill_with(run, PendingWrite::Lost);
        self.disk = LedgerDisk::new(run.random.id());
        self.handlers.iter_mut().for_each(Handlers::lose_state);
        let lanes = run.facts.lanes.values_mut().filter(|lane| lane.consumer == self.agent);
        for message in lanes.flat_map(|lane| &mut lane.messages) {
            message.lost_verdicts = message.durable.len();
            message.attempts.failures = 0;
        }
    }

    /// Reopens the inbox if the application has dropped a message, which must then come again.
    pub(crate) fn restart_if_careless(&mut self, run: &mut Run) {
        if self.inbox.has_dropped_some {
            self.kill_with(run, PendingWrite::Lost);
            self.start(run);
        }
    }

    /// The receiver has a message, where it had none.
    pub(crate) fn wake(&mut self, run: &mut Run) {
        self.inbox.wake(run, self.pace);
    }

    pub(crate) fn act(&mut self, run: &mut Run, action: ConsumerAction) {
        match (&mut self.handlers, action) {
            (Some(handlers), _) => handlers.act(run, &mut self.inbox, action),
            (None, ConsumerAction::Acknowledge) => {
                let any = run.random.below(self.unacknowledged.len());
                let message = self.unacknowledged.swap_remove(any);
                self.acknowledge(run, &message);
            }
            (None, _) => self.take(run),
        }
    }

    fn kill_with(&mut self, run: &mut Run, write: PendingWrite) {
        if let Some(handlers) = &mut self.handlers {
            handlers.stop(run, &self.inbox);
        }
        let host = &run.world.agents[self.agent];
        let is_writing =
            host.is_running() && host.process().is_some_and(ReceiverProcess::is_writing);
        if is_writing && write == PendingWrite::Lost {
            run.report.count(Case::CommitLost);
        }
        run.world.kill_agent(self.agent, write);
        self.inbox = Inbox::new(self.agent);
        self.unacknowledged.clear();
    }

    /// Asks for a message, and acknowledges it at once, later or never.
    fn take(&mut self, run: &mut Run) {
        let Some(message) = self.inbox.take(run) else { return };
        self.inbox.within(run, self.pace, ConsumerAction::Take);
        match (self.is_careless && !run.facts.is_healed).then(|| run.random.below(8)) {
            Some(0) => {
                run.report.count(Case::AckNever);
                self.inbox.has_dropped_some = true;
            }
            Some(1..=3) => {
                run.report.count(Case::AckLate);
                self.unacknowledged.push(message);
                self.inbox.within(run, ms(3000), ConsumerAction::Acknowledge);
            }
            _ => self.acknowledge(run, &message),
        }
    }

    fn acknowledge(&self, run: &mut Run, message: &Arrival) {
        let verdict =
            if run.random.one_in(15) { Verdict::rejected("no") } else { Verdict::Accepted };
        self.inbox.settle(run, message, verdict);
    }
}
