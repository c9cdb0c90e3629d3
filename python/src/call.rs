//! Futures that Python polls on its own threads.

use std::{pin::Pin, sync::Arc, task::Poll};

use antidote::Mutex;
use futures_util::FutureExt;
use pyo3::{IntoPyObjectExt, exceptions::PyRuntimeError, prelude::*};

use crate::{
    error::Error,
    process::ProcessLocal,
    wakeup::{TaskWaker, Wakeup},
};

/// Makes a call's result into a Python object, or raises it.
type ToPython = Arc<dyn Fn(Python<'_>) -> PyResult<Py<PyAny>> + Send + Sync>;

/// An operation in progress. It advances only while it is polled, so one that is abandoned takes
/// nothing with it. Any number of threads and event loops can wait for it.
#[pyclass(frozen, generic, module = "mirrornet._native")]
#[derive(Clone)]
pub(crate) struct Call(Arc<ProcessLocal<Task>>);

struct Task {
    progress: Mutex<Progress>,
    task_waker: Arc<TaskWaker>,
}

enum Progress {
    Running(Pin<Box<dyn Future<Output = ToPython> + Send>>),
    Done(ToPython),
    Cancelled,
}

impl Call {
    pub(crate) fn new<T>(future: impl Future<Output = Result<T, Error>> + Send + 'static) -> Self
    where
        T: for<'py> IntoPyObject<'py> + Clone + Send + Sync + 'static,
    {
        let future = future.map(|result| {
            Arc::new(move |py: Python<'_>| match &result {
                Ok(value) => value.clone().into_py_any(py),
                Err(error) => Err(error.clone().into()),
            }) as ToPython
        });
        let progress = Mutex::new(Progress::Running(Box::pin(future)));
        Self(Arc::new(ProcessLocal::new(Task { progress, task_waker: Arc::default() })))
    }

    /// A call whose result is `None`.
    pub(crate) fn unit(future: impl Future<Output = Result<(), Error>> + Send + 'static) -> Self {
        Self::new(async { future.await.map(|()| None::<bool>) })
    }
}

#[pymethods]
impl Call {
    /// Advances the call without waiting, and says whether it has its result.
    fn poll(&self) -> PyResult<bool> {
        let Task { progress, task_waker } = self.0.get()?;
        let _entered = self.0.enter();
        let mut progress = progress.lock();
        let Progress::Running(future) = &mut *progress else { return Ok(true) };
        let Poll::Ready(outcome) = task_waker.poll(|context| future.as_mut().poll(context)) else {
            return Ok(false);
        };
        *progress = Progress::Done(outcome);
        Ok(true)
    }

    /// Has `wakeup` woken with `token`, once, when the call is worth polling again.
    fn watch(&self, wakeup: &Wakeup, token: u64) -> PyResult<()> {
        self.0.get()?.task_waker.watch(wakeup, token);
        Ok(())
    }

    fn result(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        // Making the object can run Python code and so switch threads: the lock is free by then.
        let outcome = match &*self.0.get()?.progress.lock() {
            Progress::Done(outcome) => outcome.clone(),
            _ => return Err(PyRuntimeError::new_err("the call has no result")),
        };
        outcome(py)
    }

    /// Drops the future at once, rather than when the last traceback that names the call goes.
    fn cancel(&self) {
        if let Ok(task) = self.0.get() {
            let _entered = self.0.enter();
            *task.progress.lock() = Progress::Cancelled;
        }
    }
}
