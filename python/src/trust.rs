//! Grants, and the methods of an agent that use them.

use mirrornet::{GrantError, GrantOptions};
use pyo3::prelude::*;

use crate::{
    agent::{Agent, seconds},
    call::Call,
    failure::Failure,
    guard::Labelled,
    message::{Message, timestamp},
    verify::verify,
};

#[pyclass(frozen, module = "mirrornet._native")]
pub struct Grant(mirrornet::Grant);

#[pymethods]
impl Grant {
    /// The id, the issuer, the grantee, the scopes, the expiry, the steps and the depth.
    fn terms(&self) -> (String, &str, &str, Vec<&str>, f64, u32, u32) {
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

/// The methods of an agent that concern how far it trusts others.
#[pyclass(frozen, module = "mirrornet._native")]
pub struct Trust(Agent);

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
        let agent = self.0.clone();
        let message = message.inner().clone();
        Call::unit(async move { Ok(agent.inner()?.authorize(&message, &scope).await?) })
    }

    fn revoke(&self, id: String) -> Call {
        let agent = self.0.clone();
        Call::unit(async move { Ok(agent.inner()?.revoke(&id).await?) })
    }

    fn accept_revocation(&self, message: &Message) -> Call {
        let agent = self.0.clone();
        let message = message.inner().clone();
        Call::unit(async move { Ok(agent.inner()?.accept_revocation(&message).await?) })
    }

    fn verify(
        &self,
        to: Vec<String>,
        payload: &Bound<'_, PyAny>,
        agree: usize,
        timeout: Option<f64>,
        compare: Option<Py<PyAny>>,
    ) -> PyResult<Call> {
        verify(&self.0, to, payload, agree, timeout, compare)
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
