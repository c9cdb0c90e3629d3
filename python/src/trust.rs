//! Grants, verification by several agents, and the frame for a prompt.

use mirrornet::{GrantError, GrantOptions, VerifyError, VerifyOptions};
use pyo3::prelude::*;
use tokio_util::sync::CancellationToken;

use crate::{
    agent::{Agent, seconds},
    call::Call,
    failure::Failure,
    guard::Labelled,
    message::{Message, timestamp},
    payload,
};

#[pyfunction]
pub fn frame(content: &str, source: &str) -> String {
    mirrornet::frame(content, source)
}

#[pyclass(frozen, module = "mirrornet._native")]
pub struct Grant(mirrornet::Grant);

#[pymethods]
impl Grant {
    /// The id, the issuer, the grantee, the scopes, the expiry, the steps and the depth.
    fn terms(&self) -> (String, &str, &str, Vec<&str>, f64, u32, u32) {
        let Self(it) = self;
        let (issuer, grantee) = (it.issuer().as_str(), it.grantee().as_str());
        (it.id(), issuer, grantee, it.scopes(), timestamp(it.expires_at()), it.steps(), it.depth())
    }

    fn token(&self) -> String {
        self.0.to_string()
    }

    fn attach(&self, payload: &Labelled) -> Labelled {
        Labelled(self.0.attach(payload.0.clone()))
    }
}

/// The methods of an agent that concern how far it trusts others.
#[pyclass(frozen, module = "mirrornet._native")]
pub struct Trust(Agent);

/// Why there is no agreement, the ids of the held answers, and the agents that gave none.
type Discord = (String, Vec<String>, Vec<(String, Failure)>);

#[pymethods]
impl Trust {
    #[new]
    fn new(agent: &Agent) -> Self {
        Self(agent.clone())
    }

    fn grant(
        &self,
        to: &str,
        scopes: Vec<String>,
        limits: (f64, i64, i64),
        under: Option<&Grant>,
    ) -> PyResult<Grant> {
        // A number that does not fit is out of range, and the library says what the range is.
        let [steps, depth] = [limits.1, limits.2].map(|n| n.try_into().unwrap_or(u32::MAX));
        let options =
            GrantOptions::default().ttl(seconds("ttl", limits.0)?).steps(steps).depth(depth);
        let options = under.into_iter().fold(options, |options, under| options.under(&under.0));
        Ok(Grant(self.0.inner()?.grant(to, &scopes, options).map_err(Failure::from)?))
    }

    fn grant_in(&self, message: &Message) -> PyResult<Grant> {
        Ok(Grant(self.0.inner()?.grant_in(message.inner()).map_err(Failure::from)?))
    }

    fn read_grant(&self, token: &str) -> PyResult<Grant> {
        Ok(Grant(self.0.inner()?.read_grant(token).map_err(Failure::from)?))
    }

    fn authorize(&self, message: &Message, scope: String) -> Call {
        let (agent, message) = (self.0.clone(), message.inner().clone());
        Call::unit(async move { Ok(agent.inner()?.authorize(&message, &scope).await?) })
    }

    fn revoke(&self, id: String) -> Call {
        let agent = self.0.clone();
        Call::unit(async move { Ok(agent.inner()?.revoke(&id).await?) })
    }

    fn accept_revocation(&self, message: &Message) -> Call {
        let (agent, message) = (self.0.clone(), message.inner().clone());
        Call::unit(async move { Ok(agent.inner()?.accept_revocation(&message).await?) })
    }

    /// `compare` runs on the Python thread that polls the call. If it raises, the call fails.
    fn verify(
        &self,
        to: Vec<String>,
        payload: &Bound<'_, PyAny>,
        agree: usize,
        timeout: f64,
        compare: Option<Py<PyAny>>,
    ) -> PyResult<Call> {
        let (agent, payload) = (self.0.clone(), payload::from_python(payload)?);
        let mut options = VerifyOptions::default().timeout(seconds("timeout", timeout)?);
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

impl From<GrantError> for Failure {
    fn from(error: GrantError) -> Self {
        let class = match error {
            GrantError::BadArgument(_) => "ConfigError",
            GrantError::State { .. } => "StateError",
            _ => "Denied",
        };
        Self::new(class, error)
    }
}
