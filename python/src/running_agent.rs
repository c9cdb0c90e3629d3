//! An agent with the task that closes it: when the program says so, on a drop, or at exit.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use antidote::Mutex;
use mirrornet::CloseError;
use mirrornet_agent::{AgentExt, Ending};
use pyo3::prelude::*;
use tokio::{sync::SetOnce, time::timeout};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::task_tracker::TaskTrackerToken,
};

use crate::{call::Call, error::Error, process::Process};

/// How long a dead relay can hold up an exception once nothing is left to send.
const ABORT_TIMEOUT: Duration = Duration::from_millis(250);

pub(crate) struct RunningAgent {
    pub agent: mirrornet::Agent,
    closing: CancellationToken,
    /// Whether the program itself closed it, and so gets an exception if that went wrong.
    closed_by_program: AtomicBool,
    /// The failure of submitted messages, which only the first `close` raises.
    unsent: Mutex<Option<Error>>,
    closed: SetOnce<Result<(), Error>>,
}

impl RunningAgent {
    /// Dropping the guard closes the agent.
    pub(crate) fn start(agent: mirrornet::Agent) -> (Arc<Self>, DropGuard) {
        let process = Process::current();
        let closing = process.exiting.child_token();
        let guard = closing.clone().drop_guard();
        let running = Arc::new(Self {
            agent,
            closing,
            closed_by_program: AtomicBool::new(false),
            unsent: Mutex::default(),
            closed: SetOnce::new(),
        });
        process.agents.spawn(running.clone().close_when_asked(process, process.undrained.token()));
        (running, guard)
    }

    pub(crate) fn is_closing(&self) -> bool {
        self.closing.is_cancelled()
    }

    /// The handlers that a closing agent waits for may go on using it.
    pub(crate) fn is_closed_to_use(&self) -> bool {
        self.is_closing() && !self.agent.must_drain()
    }

    /// Starts to close, which goes on whether or not the future is polled.
    pub(crate) fn close(self: Arc<Self>) -> impl Future<Output = Result<(), Error>> {
        self.begin_closing();
        async move {
            self.closed.wait().await.clone()?;
            self.unsent.lock().take().map_or(Ok(()), Err)
        }
    }

    /// Like [`close`](Self::close), for a program that is ending badly. The future waits for
    /// messages to be stored, but only briefly for the links to close.
    pub(crate) fn abort(self: Arc<Self>, interrupted: bool) -> impl Future<Output = ()> {
        self.begin_closing();
        let ending = if interrupted { Ending::Interrupted } else { Ending::Failed };
        let this = self.clone();
        let stopping = async move {
            this.agent.drain().await;
            this.agent.stop_sending(ending).await;
        };
        let stopped = Process::current().runtime().spawn(stopping);
        async move {
            stopped.await.ok();
            timeout(ABORT_TIMEOUT, self.closed.wait()).await.ok();
        }
    }

    fn begin_closing(&self) {
        self.closed_by_program.store(true, Relaxed);
        self.closing.cancel();
    }

    async fn close_when_asked(self: Arc<Self>, process: &Process, undrained: TaskTrackerToken) {
        tokio::select! {
            () = self.closing.cancelled() => {}
            () = process.draining.cancelled() => {}
        }
        // At exit no handler runs any more, and a drain that has begun and is dropped is over.
        tokio::select! {
            biased;
            () = self.agent.drain() => {}
            () = process.exiting.cancelled() => {}
        }
        drop(undrained);
        self.closing.cancelled().await;
        if process.has_raised.load(Relaxed) {
            self.agent.keep_keyed_calls();
        }
        let hurry = async {
            process.interrupted.cancelled().await;
            self.agent.stop_sending(Ending::Interrupted).await;
            std::future::pending().await
        };
        let closed = tokio::select! {
            closed = self.agent.close() => closed,
            never = hurry => never,
        };
        let closed = match closed {
            Err(error @ CloseError::Unsent(_)) => {
                *self.unsent.lock() = Some(error.into());
                process.has_unsent.fetch_or(!self.closed_by_program.load(Relaxed), Relaxed);
                Ok(())
            }
            closed => closed.map_err(Error::from),
        };
        self.closed.set(closed).ok();
    }
}

/// Lets the handlers of every worker in this process finish, if it has any workers.
#[pyfunction]
pub(crate) fn drain_all() -> Option<Call> {
    let process = Process::current();
    process.may_drain.load(Relaxed).then(|| {
        process.draining.cancel();
        process.undrained.close();
        Call::unit(async {
            process.undrained.wait().await;
            Ok(())
        })
    })
}

/// Closes every agent of this process. Its result says whether submitted messages failed with no
/// `close` to raise that.
#[pyfunction]
pub(crate) fn close_all(has_raised: bool, interrupted: bool) -> Call {
    let process = Process::current();
    process.has_raised.store(has_raised, Relaxed);
    if interrupted {
        process.interrupted.cancel();
    }
    process.exiting.cancel();
    process.agents.close();
    Call::new(async {
        process.agents.wait().await;
        Ok(process.has_unsent.load(Relaxed))
    })
}
