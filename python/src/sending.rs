//! The options of a send, and what becomes of it.

use std::{collections::BTreeMap, sync::Arc};

use mirrornet::{Answer, LaneOptions, SendError, Wait};
use mirrornet_sender::Finished;
use pyo3::{prelude::*, types::PyString};

use crate::{
    convert::{instance, seconds, time_limit, value_error},
    error::Error,
};

/// The options of one send, from the tuple `(wait, timeout, ttl)`.
pub(crate) struct SendOptions(pub LaneOptions);

impl<'py> FromPyObject<'_, 'py> for SendOptions {
    type Error = PyErr;

    fn extract(tuple: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let (wait, timeout, ttl): (Bound<'py, PyString>, Option<f64>, Option<f64>) =
            tuple.extract()?;
        let wait = match wait.to_str()? {
            "stored" => Wait::Stored,
            "all" => Wait::All,
            "delivered" => Wait::Delivered,
            _ => {
                let problem = format!("wait must be 'stored', 'all' or 'delivered', not {wait:?}");
                return Err(value_error(mirrornet_common::secret::redact(&problem)));
            }
        };
        let ttl = ttl.map(|ttl| seconds("ttl", ttl)).transpose()?;
        let options = LaneOptions::default().wait(wait).timeout(time_limit("timeout", timeout)?);
        Ok(Self(ttl.into_iter().fold(options, LaneOptions::ttl)))
    }
}

/// A submitted message's outcome. It is read only when Python asks for the result, so
/// `Pending.done` does not excuse a failure.
#[derive(Clone)]
pub(crate) struct Submitted(pub Arc<Finished>);

impl<'py> IntoPyObject<'py> for Submitted {
    type Target = Sent;
    type Output = Bound<'py, Sent>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        Bound::new(py, Sent(self.0.read().map_err(Error::from)?))
    }
}

/// One address's outcome in `send_each`, where a failure is a value.
#[derive(Clone, IntoPyObject)]
pub(crate) enum SendOutcome {
    Sent(Sent),
    Failed(Error),
}

impl From<Result<mirrornet::Sent, SendError>> for SendOutcome {
    fn from(result: Result<mirrornet::Sent, SendError>) -> Self {
        result.map_or_else(|error| Self::Failed(error.into()), |sent| Self::Sent(Sent(sent)))
    }
}

/// It becomes a `mirrornet.Published`.
#[derive(Clone)]
pub(crate) struct Published(pub mirrornet::Published);

impl<'py> IntoPyObject<'py> for Published {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let sent = self.0.sent.into_iter().map(|(name, sent)| (name.to_string(), Sent(sent)));
        let failed = self.0.failed.into_iter();
        let failed = failed.map(|(name, error)| (name.to_string(), Error::from(error)));
        instance(py, "Published", (BTreeMap::from_iter(sent), BTreeMap::from_iter(failed)))
    }
}

#[pyclass(frozen, module = "mirrornet")]
#[derive(Clone)]
pub(crate) struct Sent(pub mirrornet::Sent);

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
            instance(py, "Route", (route.relay.as_str(), route.carrier, problem))
        });
        routes.collect()
    }

    fn __repr__(&self) -> String {
        let id = &self.0.id;
        let report = &self.0.report;
        format!("<Sent {id}, stored at {} of {}>", report.stored(), report.routes().len())
    }
}
