//! Labels, checks that Python answers, and the quarantine.

use std::{path::PathBuf, sync::Arc};

use mirrornet::{Candidate, Check, Context, Finding, Held, Kind, Payload, Tier, Verdict};
use parking_lot::Mutex;
use pyo3::{exceptions::PyValueError, prelude::*, pybacked::PyBackedBytes, types::PyBytes};
use tokio::sync::{mpsc, oneshot};

use crate::{
    agent::time_limit,
    call::Call,
    failure::Failure,
    message::{Message, timestamp},
    payload,
};

#[pyfunction]
pub fn frame(content: &str, source: &str) -> String {
    mirrornet::frame(content, source)
}

/// A payload that has been given labels.
#[pyclass(frozen, module = "mirrornet._native")]
pub struct Labelled(pub Payload);

#[pymethods]
impl Labelled {
    #[new]
    fn new(
        payload: &Bound<'_, PyAny>,
        kind: Option<&str>,
        sources: Vec<(String, String)>,
        derived_from: Vec<Bound<'_, Message>>,
        context: Option<PyBackedBytes>,
    ) -> PyResult<Self> {
        let kind = kind.map(str::parse::<Kind>).transpose().map_err(bad_value)?;
        let mut payload = kind.into_iter().fold(payload::from_python(payload)?, Payload::with_kind);
        for (name, text) in sources {
            payload = payload.with_source(&name, tier(&text)?);
        }
        for message in derived_from {
            payload = payload.derived_from(message.get().inner());
        }
        Ok(Self(context.map(Context::of).into_iter().fold(payload, Payload::with_context)))
    }
}

/// A payload's bytes, format, kind, context and sources.
pub type Parts<'py> = (Bound<'py, PyBytes>, String, Labels);
pub type Labels = (Option<String>, Option<String>, Vec<(String, &'static str, bool)>);
pub type Findings = Vec<(String, String)>;

pub fn labels(payload: &Payload) -> Labels {
    let sources = payload.sources().iter();
    (
        payload.kind().map(Kind::to_string),
        payload.context().as_ref().map(Context::to_string),
        sources.map(|one| (one.name().into(), one.tier().as_str(), one.is_agent())).collect(),
    )
}

pub fn findings(findings: &[Finding]) -> Findings {
    findings.iter().map(|one| (one.check.clone(), one.reason.clone())).collect()
}

pub fn tier(text: &str) -> PyResult<Tier> {
    text.parse().map_err(bad_value)
}

/// The queue of messages that one check is asked about. It ends when its agent is gone.
#[pyclass(frozen, module = "mirrornet._native")]
pub struct Questions {
    check: Mutex<Option<Check>>,
    queue: Arc<tokio::sync::Mutex<mpsc::Receiver<Question>>>,
}

#[pymethods]
impl Questions {
    #[new]
    fn new(name: &str, timeout: Option<f64>) -> PyResult<Self> {
        let (ask, queue) = mpsc::channel(1);
        let check = Check::new(name, move |candidate| {
            let ask = ask.clone();
            let (answer, verdict) = oneshot::channel();
            async move {
                ask.send(Question(Arc::new((candidate, Mutex::new(Some(answer)))))).await.ok();
                verdict.await.unwrap_or_else(|_| Verdict::Hold("the check gave no answer".into()))
            }
        });
        let check = Some(check.timeout(time_limit("check_timeout", timeout)?));
        Ok(Self { check: check.into(), queue: Arc::new(queue.into()) })
    }

    /// The next question whose time has not run out.
    fn next(&self) -> Call {
        let queue = self.queue.clone();
        Call::new(async move {
            let mut queue = queue.lock().await;
            while let Some(question) = queue.recv().await {
                if question.0.1.lock().as_ref().is_some_and(|answer| !answer.is_closed()) {
                    return Ok(Some(question));
                }
            }
            Ok(None)
        })
    }
}

impl Questions {
    pub fn take_check(&self) -> Option<Check> {
        self.check.lock().take()
    }
}

#[pyclass(frozen, module = "mirrornet._native")]
#[derive(Clone)]
pub struct Question(Arc<(Candidate, Mutex<Option<oneshot::Sender<Verdict>>>)>);

#[pymethods]
impl Question {
    /// The id, the address, the tier and the payload.
    fn candidate<'py>(&self, py: Python<'py>) -> (String, String, &'static str, Parts<'py>) {
        let one = &self.0.0;
        (one.id().to_string(), one.to().to_string(), one.tier().as_str(), parts(py, one.payload()))
    }

    fn answer(&self, action: &str, reason: String) {
        let verdict = match action {
            "pass" => Verdict::Pass,
            "flag" => Verdict::Flag(reason),
            "reject" => Verdict::Reject(reason),
            _ => Verdict::Hold(reason),
        };
        if let Some(answer) = self.0.1.lock().take() {
            answer.send(verdict).ok();
        }
    }
}

#[pyclass(frozen, module = "mirrornet._native")]
pub struct Quarantine(pub mirrornet::Quarantine);

/// The id, the address, the tier, the size, the time, the findings, and whether it is released.
type Summary = (String, String, &'static str, u64, f64, Findings, bool);

#[pymethods]
impl Quarantine {
    #[new]
    fn new(state: PathBuf) -> PyResult<Self> {
        let state = mirrornet_topology::path::resolve(&state).map_err(|error| {
            Failure::new("ConfigError", format!("the state directory: {error}"))
        })?;
        Ok(Self(mirrornet::Quarantine::open(state)))
    }

    fn all(&self, py: Python<'_>) -> PyResult<Vec<Summary>> {
        Ok(py.detach(|| self.0.list()).map_err(Failure::from)?.iter().map(summary).collect())
    }

    fn show<'py>(&self, py: Python<'py>, id: &str) -> PyResult<(Summary, Parts<'py>)> {
        let (held, payload) = py.detach(|| self.0.show(id)).map_err(Failure::from)?;
        Ok((summary(&held), parts(py, &payload)))
    }

    fn release(&self, py: Python<'_>, id: &str) -> PyResult<()> {
        Ok(py.detach(|| self.0.release(id)).map_err(Failure::from)?)
    }

    fn discard(&self, py: Python<'_>, id: &str) -> PyResult<()> {
        Ok(py.detach(|| self.0.discard(id)).map_err(Failure::from)?)
    }
}

fn summary(held: &Held) -> Summary {
    let Held { id, to, tier, size, held_at, released, .. } = held;
    let at = timestamp(*held_at);
    let findings = findings(&held.findings);
    (id.to_string(), to.to_string(), tier.as_str(), *size, at, findings, *released)
}

fn parts<'py>(py: Python<'py>, payload: &Payload) -> Parts<'py> {
    (PyBytes::new(py, payload.bytes()), payload.format().to_string(), labels(payload))
}

fn bad_value(error: impl ToString) -> PyErr {
    PyValueError::new_err(error.to_string())
}
