//! The native half of `mirrornet.Agent`.

use std::path::PathBuf;

use mirrornet::{
    AgentBuilder, ConnectError, Context, GrantOptions, RequestOptions, VerifyError, VerifyOptions,
};
use mirrornet_agent::{AgentExt, to_json};
use mirrornet_sender::Finished;
use pyo3::{prelude::*, pybacked::PyBackedBytes};
use tokio_util::sync::CancellationToken;

use crate::{
    attachments::Attachments,
    call::Call,
    convert::{seconds, tier, time_limit, timestamp, value_error},
    error::Error,
    guard::{CheckQueue, Grant, Quarantine},
    handle::{AgentHandle, InboxArgs},
    inbox::Inbox,
    inspect::PurgePreview,
    message::Message,
    sending::{Published, SendOptions, SendOutcome, Sent, Submitted},
    stream::Stream,
};

/// The fields of `mirrornet._connect.ConnectOptions`.
#[derive(FromPyObject)]
pub(crate) struct ConnectOptions {
    credentials: Option<String>,
    key: Option<PathBuf>,
    state: Option<PathBuf>,
    timeout: Option<f64>,
    allow_unsafe_topology: bool,
    pins: Vec<String>,
    version: Option<String>,
    artifact: Option<String>,
    capabilities: Vec<String>,
    checks: Vec<Py<CheckQueue>>,
    metrics: Option<String>,
}

/// The version, the artifact, the capabilities and the expiry.
type Card = (Option<String>, Option<String>, Vec<String>, Option<f64>);

#[pyfunction]
#[pyo3(signature = (topology, name, options))]
pub(crate) fn connect(
    topology: Option<PathBuf>,
    name: Option<&str>,
    options: ConnectOptions,
) -> PyResult<Call> {
    let builder = mirrornet::Agent::from_options(topology, name, options.credentials.as_deref())
        .timeout(time_limit("timeout", options.timeout)?)
        .allow_unsafe_topology(options.allow_unsafe_topology);
    let checks = options.checks.iter().filter_map(|queue| queue.get().take_check());
    let builder = checks.fold(builder, AgentBuilder::check);
    let builder = options.key.iter().fold(builder, AgentBuilder::key);
    let builder = options.state.iter().fold(builder, AgentBuilder::state);
    let builder = options.pins.iter().map(String::as_str).fold(builder, AgentBuilder::pin);
    let builder = options.version.iter().fold(builder, AgentBuilder::version);
    let builder = options.artifact.iter().fold(builder, AgentBuilder::artifact);
    let builder = options.capabilities.iter().fold(builder, AgentBuilder::capability);
    let builder = options.metrics.iter().fold(builder, AgentBuilder::metrics);
    Ok(Call::new(async { Ok(Agent(AgentHandle::new(builder.connect().await?))) }))
}

#[pyclass(frozen, module = "mirrornet._native")]
#[derive(Clone)]
pub(crate) struct Agent(AgentHandle);

#[pymethods]
impl Agent {
    #[getter]
    fn name(&self) -> PyResult<&str> {
        Ok(self.0.get()?.name().as_str())
    }

    fn relays(&self) -> PyResult<Vec<(String, Option<String>)>> {
        let relays = self.0.get()?.relays().into_iter();
        Ok(relays.map(|status| (status.relay.to_string(), status.problem)).collect())
    }

    fn revision(&self) -> PyResult<Option<u64>> {
        Ok(self.0.get()?.revision())
    }

    fn metrics_address(&self) -> PyResult<Option<(String, u16)>> {
        let address = self.0.get()?.metrics_address();
        Ok(address.map(|address| (address.ip().to_string(), address.port())))
    }

    fn card(&self, agent: &str) -> PyResult<Option<Card>> {
        let card = self.0.get()?.card(agent);
        Ok(card.map(|card| {
            let capabilities = card.capabilities.into_iter().collect();
            (card.version, card.artifact, capabilities, card.expires.map(timestamp))
        }))
    }

    fn reload(&self) -> Call {
        let agent = self.0.clone();
        Call::unit(async move { Ok(agent.open()?.reload().await.map_err(ConnectError::Topology)?) })
    }

    fn queues(&self, of: Option<String>) -> Call {
        let agent = self.0.clone();
        Call::new(async move { Ok(to_json(&agent.open()?.queues(of.as_deref()).await?)) })
    }

    fn who(&self) -> Call {
        let agent = self.0.clone();
        Call::new(async move { Ok(to_json(&agent.open()?.who().await?)) })
    }

    fn trace(&self, id: String) -> Call {
        let agent = self.0.clone();
        Call::new(async move { Ok(to_json(&agent.open()?.trace(&id).await?)) })
    }

    fn preview_purge(&self, to: String, sender: Option<String>) -> Call {
        let agent = self.0.clone();
        Call::new(async move {
            Ok(PurgePreview(agent.open()?.preview_purge(&to, sender.as_deref()).await?.into()))
        })
    }

    fn purge(&self, preview: &PurgePreview) -> Call {
        let agent = self.0.clone();
        let preview = preview.0.clone();
        Call::new(async move { Ok(to_json(&agent.open()?.purge(&preview).await?)) })
    }

    fn send(
        &self,
        to: String,
        payload: &Bound<'_, PyAny>,
        attachments: Attachments<'_>,
        options: SendOptions,
    ) -> PyResult<Call> {
        let payload = attachments.attach_to(payload)?;
        let agent = self.0.clone();
        Ok(Call::new(async move {
            let sent = agent.open()?.send_with(&to, payload, options.0).await?;
            Ok(Sent(sent))
        }))
    }

    /// Its result is the call that has the outcome.
    fn submit(
        &self,
        to: String,
        payload: &Bound<'_, PyAny>,
        attachments: Attachments<'_>,
        options: SendOptions,
    ) -> PyResult<Call> {
        let payload = attachments.attach_to(payload)?;
        let agent = self.0.clone();
        Ok(Call::new(async move {
            let pending = agent.open()?.submit_with(&to, payload, options.0).await?;
            Ok(Call::new(async move {
                let _keeps_open = agent;
                Ok(Submitted(Finished::wait(pending).await.into()))
            }))
        }))
    }

    fn send_each(
        &self,
        to: Vec<String>,
        payload: &Bound<'_, PyAny>,
        attachments: Attachments<'_>,
        options: SendOptions,
    ) -> PyResult<Call> {
        let payload = attachments.attach_to(payload)?;
        let agent = self.0.clone();
        Ok(Call::new(async move {
            let results = agent.open()?.send_each_with(&to, payload, options.0).await;
            Ok(results.into_iter().map(SendOutcome::from).collect::<Vec<_>>())
        }))
    }

    fn publish(
        &self,
        topic: String,
        payload: &Bound<'_, PyAny>,
        attachments: Attachments<'_>,
        options: SendOptions,
    ) -> PyResult<Call> {
        let payload = attachments.attach_to(payload)?;
        let agent = self.0.clone();
        Ok(Call::new(async move {
            Ok(Published(agent.open()?.publish_with(&topic, payload, options.0).await?))
        }))
    }

    fn request(
        &self,
        to: String,
        payload: &Bound<'_, PyAny>,
        attachments: Attachments<'_>,
        timeout: Option<f64>,
    ) -> PyResult<Call> {
        let options = RequestOptions::default().timeout(time_limit("timeout", timeout)?);
        let payload = attachments.attach_to(payload)?;
        let agent = self.0.clone();
        Ok(Call::new(async move {
            let reply = agent.open()?.request_with(&to, payload, options).await?;
            Ok(Message::new(reply, None))
        }))
    }

    fn stream(
        &self,
        to: String,
        payload: &Bound<'_, PyAny>,
        attachments: Attachments<'_>,
        timeout: Option<f64>,
    ) -> PyResult<Stream> {
        let options = RequestOptions::default().timeout(time_limit("timeout", timeout)?);
        Ok(Stream::new(self.0.clone(), to, attachments.attach_to(payload)?, options))
    }

    fn reply(
        &self,
        request: &Message,
        payload: &Bound<'_, PyAny>,
        attachments: Attachments<'_>,
    ) -> PyResult<Call> {
        let request = request.inner().clone();
        let payload = attachments.attach_to(payload)?;
        let agent = self.0.clone();
        Ok(Call::new(async move { Ok(Sent(agent.open()?.reply(&request, payload).await?)) }))
    }

    fn reply_error(&self, request: &Message, reason: String) -> Call {
        let request = request.inner().clone();
        let agent = self.0.clone();
        Call::new(async move { Ok(Sent(agent.open()?.reply_error(&request, &reason).await?)) })
    }

    fn quarantine(&self) -> PyResult<Quarantine> {
        Ok(Quarantine(self.0.get()?.quarantine().clone()))
    }

    fn inbox(
        &self,
        name: Option<&str>,
        max_age: Option<f64>,
        attempts: Option<i64>,
        shared_and_drain: (bool, Option<f64>),
        min_tier: Option<&str>,
        context: Option<PyBackedBytes>,
    ) -> PyResult<Inbox> {
        let (is_shared, drain) = shared_and_drain;
        let args = InboxArgs {
            min_tier: min_tier.map(tier).transpose()?,
            context: context.map(Context::of),
            name: name.map(str::parse).transpose().map_err(Error::from)?,
            max_age: max_age.map(|age| seconds("max_age", age)).transpose()?,
            attempts: attempts.map(attempt_count).transpose()?,
            is_shared,
            drain: drain.map(|limit| seconds("drain", limit)).transpose()?,
        };
        self.0.inbox(args).map(Inbox)
    }

    fn grant(
        &self,
        to: &str,
        scopes: Vec<String>,
        ttl: f64,
        steps: i64,
        depth: i64,
        under: Option<&Grant>,
    ) -> PyResult<Grant> {
        // A number that does not fit is out of range, and the library says what the range is.
        let [steps, depth] = [steps, depth].map(|n| n.try_into().unwrap_or(u32::MAX));
        let options = GrantOptions::default().ttl(seconds("ttl", ttl)?).steps(steps).depth(depth);
        let options = under.into_iter().fold(options, |options, under| options.under(&under.0));
        Ok(Grant(self.0.open()?.grant(to, &scopes, options).map_err(Error::from)?))
    }

    fn grant_in(&self, message: &Message) -> PyResult<Grant> {
        Ok(Grant(self.0.open()?.grant_in(message.inner()).map_err(Error::from)?))
    }

    fn read_grant(&self, token: &str) -> PyResult<Grant> {
        Ok(Grant(self.0.open()?.read_grant(token).map_err(Error::from)?))
    }

    fn authorize(&self, message: &Message, scope: String) -> Call {
        let agent = self.0.clone();
        let message = message.inner().clone();
        Call::unit(async move { Ok(agent.open()?.authorize(&message, &scope).await?) })
    }

    fn revoke(&self, id: String) -> Call {
        let agent = self.0.clone();
        Call::unit(async move { Ok(agent.open()?.revoke(&id).await?) })
    }

    fn accept_revocation(&self, message: &Message) -> Call {
        let agent = self.0.clone();
        let message = message.inner().clone();
        Call::unit(async move { Ok(agent.open()?.accept_revocation(&message).await?) })
    }

    /// `compare` runs on the Python thread that polls the call. If it raises, the call fails.
    fn verify(
        &self,
        to: Vec<String>,
        payload: &Bound<'_, PyAny>,
        attachments: Attachments<'_>,
        agree: usize,
        timeout: Option<f64>,
        compare: Option<Py<PyAny>>,
    ) -> PyResult<Call> {
        let agent = self.0.clone();
        let payload = attachments.attach_to(payload)?;
        let mut options = VerifyOptions::default().timeout(time_limit("timeout", timeout)?);
        let raised = CancellationToken::new();
        if let Some(compare) = compare {
            let raised = raised.clone();
            options = options.compare(move |one, other| {
                let pair = (as_reply(one), as_reply(other));
                let same = Python::attach(|py| compare.call1(py, pair)?.is_truthy(py));
                same.inspect_err(|_| raised.cancel()).unwrap_or(false)
            });
        }
        Ok(Call::new(async move {
            let verifying = agent.open()?.verify(&to, payload, agree, options);
            let outcome = raised.run_until_cancelled(verifying).await;
            let replies = |all: &[mirrornet::Message]| all.iter().map(as_reply).collect::<Vec<_>>();
            match outcome.ok_or_else(|| Error::new("MirrorError", "the comparison raised"))? {
                Ok(verified) => Ok((replies(verified.agreed()), replies(verified.others()), None)),
                Err(error) => Ok((Vec::new(), Vec::new(), Some(disagreement(error)?))),
            }
        }))
    }

    fn keep_keyed_calls(&self) {
        self.0.get().map(AgentExt::keep_keyed_calls).ok();
    }

    fn close(&self) -> Call {
        self.0.close()
    }

    fn abort(&self, interrupted: bool) -> Call {
        self.0.abort(interrupted)
    }
}

fn attempt_count(given: i64) -> PyResult<u32> {
    if given < 1 {
        return Err(value_error(format!("attempts must be 1 or more, not {given}")));
    }
    Ok(given.try_into().unwrap_or(u32::MAX))
}

/// Why there is no agreement, the ids of the held answers, and the agents that gave none.
type Disagreement = (String, Vec<String>, Vec<(String, Error)>);

fn as_reply(message: &mirrornet::Message) -> Message {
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
