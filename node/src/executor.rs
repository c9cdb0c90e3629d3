//! What belongs to one JavaScript thread: the calls to poll again, and the agents to close.

use std::{
    mem,
    sync::{Arc, LazyLock},
    task::{Context, Poll, Wake, Waker},
    time::Duration,
};

use antidote::Mutex;
use napi::{
    Env, Status,
    bindgen_prelude::Object,
    threadsafe_function::{ThreadsafeFunction, ThreadsafeFunctionCallMode},
};
use napi_derive::napi;
use tokio::{
    runtime::{Builder, Runtime},
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{call::Call, logging};

/// How long the agents get to close once a signal is ending the process.
const SIGNAL_TIMEOUT: Duration = Duration::from_secs(3);

/// One thread runs every link of the process, and outlives any worker.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    logging::start();
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(1).thread_name("mirrornet").enable_all();
    builder.build().expect("the system refused a thread or a descriptor")
});

/// A function of no arguments that any thread can call, and that does not keep Node alive.
type WeakCallback = ThreadsafeFunction<(), (), (), Status, false, true>;

#[napi]
pub(crate) struct Executor {
    woken: Arc<Mutex<WokenCalls>>,
    agents: Agents,
}

#[napi]
impl Executor {
    /// `wake` is called when [`take_woken`](Self::take_woken) has something to give.
    #[napi(constructor)]
    pub fn new(env: Env, wake: WeakCallback) -> napi::Result<Self> {
        // Finalizers too drop values that start tasks, so the thread stays in the runtime for good.
        mem::forget(RUNTIME.enter());
        let woken = Arc::new(Mutex::new(WokenCalls { ids: Vec::new(), wake: Some(wake) }));
        let agents = Agents::default();
        // A worker that is terminated gets no `exit` event.
        env.add_env_cleanup_hook((woken.clone(), agents.clone()), |(woken, agents)| {
            woken.lock().wake = None;
            agents.failed.cancel();
            agents.close();
        })?;
        Ok(Self { woken, agents })
    }

    /// Advances a call without waiting. If it has ended, that fills in `outcome` and returns true.
    #[napi(catch_unwind)]
    pub fn poll(&self, call: &mut Call, id: i64, mut outcome: Object<'_>) -> napi::Result<bool> {
        let waker = Waker::from(Arc::new(CallWaker { id, woken: self.woken.clone() }));
        match call.poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(fill) => fill(&mut outcome).map(|()| true),
            Poll::Pending => Ok(false),
        }
    }

    /// The ids of the calls that are worth polling again.
    #[napi]
    pub fn take_woken(&self) -> Vec<i64> {
        mem::take(&mut self.woken.lock().ids)
    }

    /// Has every agent give out no more messages, and waits for the handlers of its workers.
    #[napi]
    pub fn drain(&self) -> Call {
        let agents = self.agents.clone();
        Call::new(async move {
            agents.draining.cancel();
            agents.undrained.close();
            agents.undrained.wait().await;
            Ok(())
        })
    }

    /// Closes every agent, and blocks until that is done.
    #[napi]
    pub fn exit(&self, has_failed: bool, is_interrupted: bool) {
        if has_failed {
            self.agents.failed.cancel();
        }
        if is_interrupted {
            self.agents.interrupted.cancel();
        }
        self.agents.close();
    }
}

impl Executor {
    pub(crate) fn agents(&self) -> Agents {
        self.agents.clone()
    }
}

/// How the agents of a thread learn of its end, and how it waits for theirs.
#[derive(Clone, Default)]
pub(crate) struct Agents {
    /// One task for each agent, which ends when the agent has closed.
    pub open: TaskTracker,
    /// A token for each agent that has yet to drain.
    pub undrained: TaskTracker,
    /// Cancelled when a signal has every agent drain.
    pub draining: CancellationToken,
    /// Cancelled when the thread exits, which closes every agent.
    pub exiting: CancellationToken,
    /// Cancelled before that if it ends badly.
    pub failed: CancellationToken,
    /// Cancelled before that if a signal ends it.
    pub interrupted: CancellationToken,
}

impl Agents {
    fn close(&self) {
        self.exiting.cancel();
        self.open.close();
        let limit = if self.interrupted.is_cancelled() { SIGNAL_TIMEOUT } else { Duration::MAX };
        RUNTIME.block_on(async { timeout(limit, self.open.wait()).await.ok() });
    }
}

struct WokenCalls {
    ids: Vec<i64>,
    /// It is gone once the thread has ended.
    wake: Option<WeakCallback>,
}

struct CallWaker {
    id: i64,
    woken: Arc<Mutex<WokenCalls>>,
}

impl Wake for CallWaker {
    fn wake(self: Arc<Self>) {
        let WokenCalls { ids, wake: Some(wake) } = &mut *self.woken.lock() else { return };
        ids.push(self.id);
        if ids.len() == 1 {
            wake.call((), ThreadsafeFunctionCallMode::NonBlocking);
        }
    }
}
