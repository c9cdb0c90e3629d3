//! Lets Python functions be the guard's checks. Python threads take their work from a queue, since
//! no Rust thread may take the GIL.

use std::sync::Arc;

use mirrornet::{Candidate, Check, Verdict};
use parking_lot::Mutex;
use pyo3::prelude::*;
use tokio::sync::{mpsc, oneshot};

use crate::{
    call::Call,
    convert::time_limit,
    payload::{self, PayloadParts},
};

/// The messages that wait for one check. The queue ends when its agent is gone.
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
        Ok(Self { check: check.into(), requests: Arc::new(requests.into()) })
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
    /// The id, the address, the tier and the payload.
    fn candidate<'py>(&self, py: Python<'py>) -> (String, String, &'static str, PayloadParts<'py>) {
        let one = &self.candidate;
        let payload = payload::to_python(py, one.payload());
        (one.id().to_string(), one.to().to_string(), one.tier().as_str(), payload)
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
