//! What is to happen in a run, in order of time.

use std::{cmp::Reverse, collections::BinaryHeap};

use mirrornet_common::Tick;
use mirrornet_world::{AgentId, RelayId, Task};

use crate::facts::CallId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Action {
    /// One of the world's tasks has taken its time.
    Perform(Task),
    StartRelay(RelayId),
    StartReceiver(AgentId),
    /// A producer submits a few messages.
    Burst(AgentId),
    /// A producer lets go of its links to the homes that it has had no mail for lately.
    DropIdleHomes(AgentId),
    /// A consumer's application acts, unless the life that it had then has ended.
    Consume(AgentId, u32, ConsumerAction),
    Call(CallAction),
    Pool(PoolAction),
    /// An inbox for calls takes its messages.
    Receive(AgentId),
    Fault,
    /// An agent takes the next revision of the topology.
    ReviseAgent(AgentId),
    /// A relay takes the revision with this number.
    ReviseRelay(RelayId, usize),
    /// The liars take every relay that no consumer counts on any more.
    CompromiseRetired,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum ConsumerAction {
    Take,
    Acknowledge,
    EndAttempt,
    EndPause,
    FinishDeadLetter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum CallAction {
    /// The caller with this place among the callers begins a few calls.
    Begin(usize),
    Answer(CallId),
    Read(CallId),
    GiveUp(CallId),
    CrashServer,
    /// The caller that has this inbox crashes.
    CrashCaller(AgentId),
    Restart,
}

/// Each `(AgentId, u32)` is a host and its life. The action does nothing once that has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum PoolAction {
    Start(AgentId),
    Burst,
    Fault,
    Work((AgentId, u32), WorkerAction),
    Kill((AgentId, u32)),
    Resume((AgentId, u32)),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum WorkerAction {
    Serve,
    EndAttempt(u64),
    FinishDeadLetter(u64),
    BeginClosing,
    Close,
}

/// Actions that are due at the same time come in the order in which they were added.
#[derive(Default)]
pub(crate) struct Schedule {
    queue: BinaryHeap<Reverse<(Tick, u64, Action)>>,
    added: u64,
}

impl Schedule {
    pub(crate) fn at(&mut self, when: Tick, action: Action) {
        self.added += 1;
        self.queue.push(Reverse((when, self.added, action)));
    }

    pub(crate) fn next_due(&self) -> Option<Tick> {
        self.queue.peek().map(|Reverse((when, ..))| *when)
    }

    pub(crate) fn pop(&mut self) -> Option<Action> {
        self.queue.pop().map(|Reverse((.., action))| action)
    }
}
