//! What belongs to one process, and must not be touched in a child that is forked from it.

use std::{
    mem,
    sync::{LazyLock, OnceLock, atomic::AtomicBool},
};

use pyo3::{exceptions::PyOSError, prelude::*};
use tokio::runtime::{Builder, EnterGuard, Runtime};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{error::Error, log_buffer::LogBuffer};

/// The state of one process. A fork leaves it behind whole, since the child has none of its
/// threads, and any of them may have held a lock.
#[derive(Default)]
pub(crate) struct Process {
    runtime: OnceLock<Runtime>,
    pub logs: LogBuffer,
    /// One task for each agent, which ends when the agent has closed.
    pub agents: TaskTracker,
    /// Whether it has ever opened an inbox that drains.
    pub may_drain: AtomicBool,
    /// Cancelled when SIGTERM has every agent drain.
    pub draining: CancellationToken,
    /// A token for each agent that has yet to drain.
    pub undrained: TaskTracker,
    /// Cancelled when the process exits, which closes every agent.
    pub exiting: CancellationToken,
    /// Cancelled when it is Ctrl-C that ends the process.
    pub interrupted: CancellationToken,
    /// Whether it is an exception that ends the process.
    pub has_raised: AtomicBool,
    /// Whether submitted messages failed in an agent that the program never closed.
    pub has_unsent: AtomicBool,
    /// Set only in the child's copy.
    child: OnceLock<Box<Process>>,
}

impl Process {
    pub(crate) fn current() -> &'static Self {
        static FIRST: LazyLock<Process> = LazyLock::new(Process::default);
        let mut process = &*FIRST;
        while let Some(child) = process.child.get() {
            process = child;
        }
        process
    }

    /// One thread runs every link. Python, which hashes nothing and holds the GIL, is the slower.
    pub(crate) fn runtime(&self) -> &Runtime {
        self.runtime.get_or_init(|| {
            let mut builder = Builder::new_multi_thread();
            builder.worker_threads(1).thread_name("mirrornet").enable_all();
            builder.build().expect("the system refused a thread or a descriptor")
        })
    }
}

/// A value that is used, and dropped, only in the process that made it.
pub(crate) struct ProcessLocal<T> {
    process: &'static Process,
    value: Option<T>,
}

impl<T> ProcessLocal<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { process: Process::current(), value: Some(value) }
    }

    pub(crate) fn get(&self) -> Result<&T, Error> {
        let value = self.value.as_ref().filter(|_| self.process.child.get().is_none());
        value.ok_or_else(|| {
            Error::closed(
                "this agent belongs to the process that forked this one: connect again here",
            )
        })
    }

    /// Lets this thread start tasks and timers.
    pub(crate) fn enter(&self) -> EnterGuard<'static> {
        self.process.runtime().enter()
    }
}

impl<T> Drop for ProcessLocal<T> {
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
pub(crate) fn after_fork() -> PyResult<()> {
    Process::current().child.get_or_init(Box::default);
    // Otherwise parent and child would draw the same lane ids, and so the same message ids.
    rand::rng().reseed().map_err(|error| PyOSError::new_err(error.to_string()))
}
