//! Asking several agents, and comparing their answers.

use mirrornet::{VerifyError, VerifyOptions};
use pyo3::prelude::*;
use tokio_util::sync::CancellationToken;

use crate::{
    agent::{Agent, time_limit},
    call::Call,
    failure::Failure,
    message::Message,
    payload,
};

/// Why there is no agreement, the ids of the held answers, and the agents that gave none.
type Discord = (String, Vec<String>, Vec<(String, Failure)>);

/// `compare` runs on the Python thread that polls the call. If it raises, the call fails.
pub fn verify(
    agent: &Agent,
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
        let verifying = agent.inner()?.verify(&to, payload, agree, options);
        let outcome = raised.run_until_cancelled(verifying).await;
        let replies = |all: &[mirrornet::Message]| all.iter().map(reply).collect::<Vec<_>>();
        match outcome.ok_or_else(|| Failure::new("MirrorError", "the comparison raised"))? {
            Ok(verified) => Ok((replies(verified.agreed()), replies(verified.others()), None)),
            Err(error) => Ok((Vec::new(), Vec::new(), Some(discord(error)?))),
        }
    }))
}

fn reply(message: &mirrornet::Message) -> Message {
    Message::new(message.clone(), None)
}

fn discord(error: VerifyError) -> Result<Discord, Failure> {
    let text = error.to_string();
    match error {
        VerifyError::NoAgreement { held, failed, .. } => {
            let failed = failed.into_iter().map(|(agent, why)| (agent.to_string(), why.into()));
            Ok((text, held.iter().map(ToString::to_string).collect(), failed.collect()))
        }
        VerifyError::BadArgument(_) => Err(Failure::new("ConfigError", text)),
        _ => Err(Failure::new("StateError", text)),
    }
}
