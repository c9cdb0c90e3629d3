//! Futures that Python polls on its own threads, and the descriptor that tells it when to.

use std::{
    io::{self, Read, Write},
    mem,
    os::{fd::AsRawFd, unix::net::UnixStream},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
};

use parking_lot::Mutex;
use pyo3::{IntoPyObjectExt, exceptions::PyRuntimeError, prelude::*};

use crate::{error::Error, process::ProcessLocal};

/// Makes a call's result into a Python object, or raises it.
type ToPython = Arc<dyn Fn(Python<'_>) -> PyResult<Py<PyAny>> + Send + Sync>;

/// An operation in progress. It advances only while it is polled, so one that is abandoned takes
/// nothing with it. Any number of threads and event loops can wait for it.
#[pyclass(frozen, generic, module = "mirrornet._native")]
#[derive(Clone)]
pub(crate) struct Call(Arc<ProcessLocal<Task>>);

struct Task {
    progress: Mutex<CallState>,
    task_waker: Arc<TaskWaker>,
}

enum CallState {
    Running(Pin<Box<dyn Future<Output = ToPython> + Send>>),
    Done(ToPython),
    Cancelled,
}

impl Call {
    pub(crate) fn new<T>(future: impl Future<Output = Result<T, Error>> + Send + 'static) -> Self
    where
        T: for<'py> IntoPyObject<'py> + Clone + Send + Sync + 'static,
    {
        let future = async {
            let result = future.await;
            Arc::new(move |py: Python<'_>| match &result {
                Ok(value) => value.clone().into_py_any(py),
                Err(error) => Err(error.clone().into()),
            }) as ToPython
        };
        let progress = Mutex::new(CallState::Running(Box::pin(future)));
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
        let CallState::Running(future) = &mut *progress else { return Ok(true) };
        let waker = Waker::from(task_waker.clone());
        // A future that only yields is polled again here, so that it keeps its place among others.
        for _ in 0..2 {
            task_waker.0.lock().woken = false;
            if let Poll::Ready(outcome) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                *progress = CallState::Done(outcome);
                waker.wake();
                return Ok(true);
            }
            if !task_waker.0.lock().woken {
                break;
            }
        }
        Ok(false)
    }

    /// Has `wakeup` woken with `token`, once, when the call is worth polling again.
    fn watch(&self, wakeup: &Wakeup, token: u64) -> PyResult<()> {
        let mut watchers = self.0.get()?.task_waker.0.lock();
        if watchers.woken {
            wakeup.wake(token);
        } else {
            watchers.wakeups.push((wakeup.clone(), token));
        }
        Ok(())
    }

    fn result(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        // Making the object can run Python code and so switch threads: the lock is free by then.
        let outcome = match &*self.0.get()?.progress.lock() {
            CallState::Done(outcome) => outcome.clone(),
            _ => return Err(PyRuntimeError::new_err("the call has no result")),
        };
        outcome(py)
    }

    /// Drops the future at once, rather than when the last traceback that names the call goes.
    fn cancel(&self) {
        if let Ok(task) = self.0.get() {
            let _entered = self.0.enter();
            *task.progress.lock() = CallState::Cancelled;
        }
    }
}

#[derive(Default)]
struct TaskWaker(Mutex<Watchers>);

#[derive(Default)]
struct Watchers {
    /// Whether the call has been woken since it was last polled.
    woken: bool,
    wakeups: Vec<(Wakeup, u64)>,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        let mut watchers = self.0.lock();
        watchers.woken = true;
        watchers.wakeups.drain(..).for_each(|(wakeup, token)| wakeup.wake(token));
    }
}

/// A descriptor that is readable while some calls are worth polling. However many there are, it
/// wakes its thread or event loop once.
#[pyclass(frozen, module = "mirrornet._native")]
#[derive(Clone)]
pub(crate) struct Wakeup(Arc<TokenQueue>);

struct TokenQueue {
    tokens: Mutex<Vec<u64>>,
    reader: UnixStream,
    writer: UnixStream,
}

#[pymethods]
impl Wakeup {
    #[new]
    fn new() -> io::Result<Self> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        writer.set_nonblocking(true)?;
        Ok(Self(Arc::new(TokenQueue { tokens: Mutex::default(), reader, writer })))
    }

    fn fileno(&self) -> i32 {
        self.0.reader.as_raw_fd()
    }

    /// The tokens that it has been woken with since the last call.
    fn take(&self) -> Vec<u64> {
        // Reading first means that a token which this call misses leaves a byte behind it.
        (&self.0.reader).read_exact(&mut [0]).ok();
        mem::take(&mut self.0.tokens.lock())
    }
}

impl Wakeup {
    fn wake(&self, token: u64) {
        let mut tokens = self.0.tokens.lock();
        tokens.push(token);
        let is_first = tokens.len() == 1;
        drop(tokens);
        if is_first {
            // It fails only when the socket is full, and so readable already.
            (&self.0.writer).write_all(&[0]).ok();
        }
    }
}
