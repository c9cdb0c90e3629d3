//! What belongs to one process, and must not be touched in a child that is forked from it.

use std::{
    mem,
    sync::{
        LazyLock, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use pyo3::{exceptions::PyOSError, prelude::*};
use tokio::runtime::{Builder, EnterGuard, Runtime};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{call::Call, failure::Failure, logs::Logs};

/// The state of one process. A fork leaves it behind whole, since the child has none of its
/// threads, and any of them may have held a lock.
#[derive(Default)]
pub struct Process {
    runtime: OnceLock<Runtime>,
    pub logs: Logs,
    /// One task for each agent, which ends when the agent has closed.
    pub agents: TaskTracker,
    pub exiting: CancellationToken,
    /// Cancelled when it is Ctrl-C that ends the process.
    pub interrupted: CancellationToken,
    /// Whether submitted messages failed in an agent that the program never closed.
    pub has_unsent: AtomicBool,
    /// Set only in the child's copy.
    child: OnceLock<Box<Process>>,
}

impl Process {
    pub fn current() -> &'static Self {
        static FIRST: LazyLock<Process> = LazyLock::new(Process::default);
        let mut process = &*FIRST;
        while let Some(child) = process.child.get() {
            process = child;
        }
        process
    }

    /// One thread runs every link. Python, which hashes nothing and holds the GIL, is the slower.
    pub fn runtime(&self) -> &Runtime {
        self.runtime.get_or_init(|| {
            let mut builder = Builder::new_multi_thread();
            builder.worker_threads(1).thread_name("mirrornet").enable_all();
            builder.build().expect("the system refused a thread or a descriptor")
        })
    }
}

/// A value that is used, and dropped, only in the process that made it.
pub struct Local<T> {
    process: &'static Process,
    value: Option<T>,
}

impl<T> Local<T> {
    pub fn new(value: T) -> Self {
        Self { process: Process::current(), value: Some(value) }
    }

    pub fn get(&self) -> Result<&T, Failure> {
        let value = self.value.as_ref().filter(|_| self.process.child.get().is_none());
        value.ok_or_else(|| {
            Failure::closed(
                "this agent belongs to the process that forked this one: connect again here",
            )
        })
    }

    /// Lets this thread start tasks and timers.
    pub fn enter(&self) -> EnterGuard<'static> {
        self.process.runtime().enter()
    }
}

impl<T> Drop for Local<T> {
    fn drop(&mut self) {
        if self.process.child.get().is_some() {
            return mem::forget(self.value.take());
        }
        let _entered = self.enter();
        self.value = None;
    }
}

/// Starts afresh in a child.
#[pyfunction]
pub fn after_fork() -> PyResult<()> {
    Process::current().child.get_or_init(Box::default);
    // Otherwise parent and child would draw the same lane ids, and so the same message ids.
    rand::rng().reseed().map_err(|error| PyOSError::new_err(error.to_string()))
}

/// Closes every agent of this process. Its result says whether submitted messages failed with no
/// `close` to raise that.
#[pyfunction]
pub fn close_all(interrupted: bool) -> Call {
    let process = Process::current();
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
