//! `Agent.verify`, which asks several agents and compares their answers.

use mirrornet::{VerifyError, VerifyOptions};
use pyo3::prelude::*;
use tokio_util::sync::CancellationToken;

use crate::{
    call::Call, convert::time_limit, error::Error, handle::AgentHandle, message::Message, payload,
};

/// Why there is no agreement, the ids of the held answers, and the agents that gave none.
type Disagreement = (String, Vec<String>, Vec<(String, Error)>);

/// `compare` runs on the Python thread that polls the call. If it raises, the call fails.
pub(crate) fn verify(
    agent: &AgentHandle,
    to: Vec<String>,
    payload: &Bound<'_, PyAny>,
    agree: usize,
    timeout: Option<f64>,
    compare: Option<Py<PyAny>>,
) -> PyResult<Call> {
    let agent = agent.clone();
    let payload = payload::from_python(payload)?;
    let mut options = VerifyOptions::default().timeout(time_limit("timeout", timeout)?);
    let raised = CancellationToken::new();
    if let Some(compare) = compare {
        let raised = raised.clone();
        options = options.compare(move |one, other| {
            let pair = (reply(one), reply(other));
            let same = Python::attach(|py| compare.call1(py, pair)?.is_truthy(py));
            same.inspect_err(|_| raised.cancel()).unwrap_or(false)
        });
    }
    Ok(Call::new(async move {
        let verifying = agent.open()?.verify(&to, payload, agree, options);
        let outcome = raised.run_until_cancelled(verifying).await;
        let replies = |all: &[mirrornet::Message]| all.iter().map(reply).collect::<Vec<_>>();
        match outcome.ok_or_else(|| Error::new("MirrorError", "the comparison raised"))? {
            Ok(verified) => Ok((replies(verified.agreed()), replies(verified.others()), None)),
            Err(error) => Ok((Vec::new(), Vec::new(), Some(disagreement(error)?))),
        }
    }))
}

fn reply(message: &mirrornet::Message) -> Message {
    Message::new(message.clone(), None)
}

fn disagreement(error: VerifyError) -> Result<Disagreement, Error> {
    let text = error.to_string();
    match error {
        VerifyError::NoAgreement { held, failed, .. } => {
            let failed = failed.into_iter().map(|(agent, why)| (agent.to_string(), why.into()));
            Ok((text, held.iter().map(ToString::to_string).collect(), failed.collect()))
        }
        VerifyError::BadArgument(_) => Err(Error::new("ConfigError", text)),
        _ => Err(Error::new("StateError", text)),
    }
}
