//! The lanes that Python's sends go on, and what becomes of a send.

use std::{
    collections::HashMap,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use mirrornet::{Answer, Lane, LaneOptions, Pending, SendError, Wait};
use parking_lot::Mutex;
use pyo3::{exceptions::PyValueError, prelude::*, types::PyString};

use crate::{
    agent::{Life, seconds},
    failure::Failure,
};

/// The most lanes kept for reuse, at about 1 KB each. Past it the idle ones are closed.
const KEPT_LANES: usize = 4096;

/// The options of one send, from the tuple `(wait, timeout, ttl)`.
#[derive(Clone, Copy, PartialEq)]
pub struct Terms {
    wait: Wait,
    timeout: Duration,
    ttl: Option<Duration>,
}

impl<'py> FromPyObject<'_, 'py> for Terms {
    type Error = PyErr;

    fn extract(tuple: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let (wait, timeout, ttl): (Bound<'py, PyString>, f64, Option<f64>) = tuple.extract()?;
        let wait = match wait.to_str()? {
            "stored" => Wait::Stored,
            "all" => Wait::All,
            "delivered" => Wait::Delivered,
            _ => {
                let problem = format!("wait must be 'stored', 'all' or 'delivered', not {wait:?}");
                return Err(PyValueError::new_err(problem));
            }
        };
        let ttl = ttl.map(|ttl| seconds("ttl", ttl)).transpose()?;
        Ok(Self { wait, timeout: seconds("timeout", timeout)?, ttl })
    }
}

/// The newest lane to each address. Other terms open another, which follows the last message that
/// was reported as sent there; going back to an older lane would lose that order.
#[derive(Default)]
pub struct Lanes(Mutex<HashMap<String, (Terms, Arc<Lane>)>>);

impl Lanes {
    pub fn get(
        &self,
        agent: &mirrornet::Agent,
        to: &str,
        terms: Terms,
    ) -> Result<Arc<Lane>, SendError> {
        let mut lanes = self.0.lock();
        if let Some((_, lane)) = lanes.get(to).filter(|(kept, _)| *kept == terms) {
            return Ok(lane.clone());
        }
        if lanes.len() >= KEPT_LANES {
            lanes.retain(|_, (_, lane)| Arc::strong_count(lane) > 1);
        }
        let mut options = LaneOptions::default().wait(terms.wait).timeout(terms.timeout);
        if let Some(ttl) = terms.ttl {
            options = options.ttl(ttl);
        }
        let lane = Arc::new(agent.lane(to, options)?);
        lanes.insert(to.into(), (terms, lane.clone()));
        Ok(lane)
    }
}

/// A submitted message's outcome. If it is dropped unread, the agent sees the message through
/// before it closes, and logs a failure.
pub struct Unawaited {
    pending: Option<Pending>,
    life: Arc<Life>,
}

impl Unawaited {
    pub fn new(pending: Pending, life: Arc<Life>) -> Self {
        Self { pending: Some(pending), life }
    }
}

impl Future for Unawaited {
    type Output = Result<Sent, Failure>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let pending = self.pending.as_mut().expect("a finished call is not polled");
        let result = ready!(Pin::new(pending).poll(cx));
        self.pending = None;
        Poll::Ready(Ok(Sent(result?)))
    }
}

impl Drop for Unawaited {
    fn drop(&mut self) {
        let Some(pending) = self.pending.take() else { return };
        let mut watch = Box::pin(async {
            let id = pending.id().clone();
            if let Err(error) = pending.await {
                tracing::error!("message {id}, whose outcome nobody awaited, failed: {error}");
            }
        });
        if watch.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
            self.life.unawaited.spawn(watch);
        }
    }
}

#[derive(Clone, IntoPyObject)]
pub enum Outcome {
    Sent(Sent),
    Failed(Failure),
}

#[pyclass(frozen, module = "mirrornet")]
#[derive(Clone)]
pub struct Sent(pub mirrornet::Sent);

#[pymethods]
impl Sent {
    #[getter]
    fn id(&self) -> String {
        self.0.id.to_string()
    }

    #[getter]
    fn stored(&self) -> usize {
        self.0.report.stored()
    }

    #[getter]
    fn delivered(&self) -> bool {
        self.0.report.delivered()
    }

    #[getter]
    fn routes<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let routes = self.0.report.routes().iter().map(|route| {
            let problem = (route.answer != Answer::Stored).then(|| route.answer.to_string());
            crate::instance(py, "Route", (route.relay.as_str(), route.carrier, problem))
        });
        routes.collect()
    }

    fn __repr__(&self) -> String {
        let (id, report) = (&self.0.id, &self.0.report);
        format!("<Sent {id}, stored at {} of {}>", report.stored(), report.routes().len())
    }
}
