//! The guard as Python sees it: checks that are Python functions, the quarantine, and grants.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use antidote::Mutex;
use mirrornet::{Candidate, Check, Headers, Held, IdempotencyKey, Verdict};
use pyo3::prelude::*;
use tokio::sync::{mpsc, oneshot};

use crate::{
    call::Call,
    convert::{Findings, findings, time_limit, timestamp},
    error::Error,
    payload::{self, Labelled, PayloadParts},
};

/// The messages that wait for one check. Python threads take them from here, since no Rust thread
/// may take the GIL. The queue ends when its agent is gone.
#[pyclass(frozen, module = "mirrornet._native")]
pub(crate) struct CheckQueue {
    check: Mutex<Option<Check>>,
    requests: Arc<tokio::sync::Mutex<mpsc::Receiver<CheckRequest>>>,
}

#[pymethods]
impl CheckQueue {
    #[new]
    fn new(name: &str, timeout: Option<f64>) -> PyResult<Self> {
        let (queue, requests) = mpsc::channel(1);
        let check = Check::new(name, move |candidate| {
            let queue = queue.clone();
            let (answer, verdict) = oneshot::channel();
            let answer = Arc::new(Mutex::new(Some(answer)));
            async move {
                queue.send(CheckRequest { candidate: Arc::new(candidate), answer }).await.ok();
                verdict.await.unwrap_or_else(|_| Verdict::Hold("the check gave no answer".into()))
            }
        });
        let check = Some(check.timeout(time_limit("check_timeout", timeout)?));
        Ok(Self { check: Mutex::new(check), requests: Arc::new(requests.into()) })
    }

    /// The next request whose time has not run out.
    fn next(&self) -> Call {
        let requests = self.requests.clone();
        Call::new(async move {
            let mut requests = requests.lock().await;
            while let Some(request) = requests.recv().await {
                if request.answer.lock().as_ref().is_some_and(|answer| !answer.is_closed()) {
                    return Ok(Some(request));
                }
            }
            Ok(None)
        })
    }
}

impl CheckQueue {
    /// The check that feeds this queue, for the agent to own.
    pub(crate) fn take_check(&self) -> Option<Check> {
        self.check.lock().take()
    }
}

/// One message for a check to judge.
#[pyclass(frozen, module = "mirrornet._native")]
#[derive(Clone)]
pub(crate) struct CheckRequest {
    candidate: Arc<Candidate>,
    answer: Arc<Mutex<Option<oneshot::Sender<Verdict>>>>,
}

#[pymethods]
impl CheckRequest {
    /// The id, the address, the tier, the payload and what came with it.
    fn candidate<'py>(
        &self,
        py: Python<'py>,
    ) -> (String, String, &'static str, PayloadParts<'py>, Attached) {
        let one = &self.candidate;
        let payload = payload::to_python(py, one.payload());
        let attached = attached(one.headers(), one.idempotency_key());
        (one.id().to_string(), one.to().to_string(), one.tier().as_str(), payload, attached)
    }

    fn answer(&self, action: &str, reason: String) {
        let verdict = match action {
            "pass" => Verdict::Pass,
            "flag" => Verdict::Flag(reason),
            "reject" => Verdict::Reject(reason),
            _ => Verdict::Hold(reason),
        };
        if let Some(answer) = self.answer.lock().take() {
            answer.send(verdict).ok();
        }
    }
}

/// The native half of `mirrornet.Quarantine`.
#[pyclass(frozen, module = "mirrornet._native")]
pub(crate) struct Quarantine(pub mirrornet::Quarantine);

/// The id, the address, the tier, the size, the time, the findings, and whether it is released.
type Summary = (String, String, &'static str, u64, f64, Findings, bool);

#[pymethods]
impl Quarantine {
    #[new]
    fn new(state: PathBuf) -> PyResult<Self> {
        let state = mirrornet_topology::path::resolve(&state)
            .map_err(|error| Error::new("ConfigError", format!("the state directory: {error}")))?;
        Ok(Self(mirrornet::Quarantine::open(state)))
    }

    fn all(&self, py: Python<'_>) -> PyResult<Vec<Summary>> {
        Ok(py.detach(|| self.0.list()).map_err(Error::from)?.iter().map(summary).collect())
    }

    fn show<'py>(
        &self,
        py: Python<'py>,
        id: &str,
    ) -> PyResult<(Summary, PayloadParts<'py>, Attached)> {
        let (held, payload) = py.detach(|| self.0.show(id)).map_err(Error::from)?;
        let attached = attached(&held.headers, held.idempotency_key.as_ref());
        Ok((summary(&held), payload::to_python(py, &payload), attached))
    }

    fn release(&self, py: Python<'_>, id: &str) -> PyResult<()> {
        Ok(py.detach(|| self.0.release(id)).map_err(Error::from)?)
    }

    fn discard(&self, py: Python<'_>, id: &str) -> PyResult<()> {
        Ok(py.detach(|| self.0.discard(id)).map_err(Error::from)?)
    }
}

fn summary(held: &Held) -> Summary {
    let Held { id, to, tier, size, held_at, released, .. } = held;
    let at = timestamp(*held_at);
    let findings = findings(&held.findings);
    (id.to_string(), to.to_string(), tier.as_str(), *size, at, findings, *released)
}

/// A message's headers and its idempotency key.
type Attached = (BTreeMap<String, String>, Option<String>);

fn attached(headers: &Headers, key: Option<&IdempotencyKey>) -> Attached {
    let headers = headers.iter().map(|(name, value)| (name.into(), value.into()));
    (headers.collect(), key.map(|key| key.as_str().into()))
}

/// The native half of `mirrornet.Grant`.
#[pyclass(frozen, module = "mirrornet._native")]
pub(crate) struct Grant(pub mirrornet::Grant);

#[pymethods]
impl Grant {
    /// The id, the issuer, the grantee, the scopes, the expiry, the steps and the depth.
    fn fields(&self) -> (String, &str, &str, Vec<&str>, f64, u32, u32) {
        let Self(it) = self;
        let issuer = it.issuer().as_str();
        let grantee = it.grantee().as_str();
        (it.id(), issuer, grantee, it.scopes(), timestamp(it.expires_at()), it.steps(), it.depth())
    }

    fn token(&self) -> String {
        self.0.to_string()
    }

    fn attach(&self, payload: &Labelled) -> Labelled {
        Labelled(self.0.attach(payload.0.clone()))
    }
}
