//! An agent with the task that closes it: when the program says so, on a drop, or at exit.

use std::{ops::Deref, sync::Arc};

use mirrornet::CloseError;
use mirrornet_agent::{AgentExt, Ending};
use tokio::sync::SetOnce;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

use crate::{
    error::{Failure, Fallible},
    executor::Agents,
    sending::Turns,
};

/// A reference that JavaScript has to an agent, which closes when the last one is dropped.
#[derive(Clone)]
pub(crate) struct AgentHandle {
    running: Arc<RunningAgent>,
    _close_on_drop: Arc<DropGuard>,
}

impl AgentHandle {
    pub(crate) fn new(agent: mirrornet::Agent, agents: &Agents) -> Self {
        let running = Arc::new(RunningAgent {
            agent,
            turns: Turns::default(),
            sends: TaskTracker::new(),
            closing: agents.exiting.child_token(),
            stopped: CancellationToken::new(),
            closed: SetOnce::new(),
        });
        let undrained = agents.undrained.token();
        agents.open.spawn(running.clone().close_when_asked(agents.clone(), undrained));
        Self { _close_on_drop: running.closing.clone().drop_guard().into(), running }
    }
}

impl Deref for AgentHandle {
    type Target = RunningAgent;

    fn deref(&self) -> &RunningAgent {
        &self.running
    }
}

pub(crate) struct RunningAgent {
    pub agent: mirrornet::Agent,
    pub turns: Turns,
    /// The sends under way, whose outcomes closing waits for.
    pub sends: TaskTracker,
    /// Cancelled to close it.
    pub closing: CancellationToken,
    /// Cancelled once it is closing and has drained. From then on it takes no more work.
    pub stopped: CancellationToken,
    pub closed: SetOnce<Fallible<()>>,
}

impl RunningAgent {
    /// The agent, unless it has stopped.
    pub(crate) fn open(&self) -> Fallible<&mirrornet::Agent> {
        if self.stopped.is_cancelled() {
            return Err(Failure::closed("agent"));
        }
        Ok(&self.agent)
    }

    async fn close_when_asked(self: Arc<Self>, agents: Agents, undrained: TaskTrackerToken) {
        agents.draining.run_until_cancelled(self.closing.cancelled()).await;
        // At exit no handler runs any more, and a drain that has begun and is dropped is over.
        tokio::select! {
            biased;
            () = self.agent.drain() => {}
            () = agents.exiting.cancelled() => {}
        }
        drop(undrained);
        self.closing.cancelled().await;
        if agents.failed.is_cancelled() {
            self.agent.keep_keyed_calls();
        }
        self.stopped.cancel();
        self.sends.close();
        agents.interrupted.run_until_cancelled(self.sends.wait()).await;
        // The sends that are left were aborted or interrupted, so they need only be stored.
        let (closed, ()) =
            tokio::join!(self.agent.close(), self.agent.stop_sending(Ending::Failed));
        let closed = match closed {
            Err(CloseError::Unsent(_)) => Ok(()),
            closed => closed.map_err(Failure::from),
        };
        self.closed.set(closed).ok();
    }
}
