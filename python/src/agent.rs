//! An agent, from connecting to closing.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use mirrornet::{
    AgentBuilder, CloseError, ConnectError, Context, Ending, InboxOptions, Name, RequestOptions,
};
use parking_lot::Mutex;
use pyo3::{exceptions::PyValueError, prelude::*, pybacked::PyBackedBytes};
use tokio::sync::SetOnce;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    call::Call,
    failure::Failure,
    guard::{self, Quarantine, Questions},
    inbox::{Inbox, Queue},
    message::{Message, timestamp},
    payload,
    process::{Local, Process},
    sending::{Outcome, Sent, Submitted, Terms},
};

/// How long a dead relay can hold up an exception once nothing is left to send.
const ABORT_WAIT: Duration = Duration::from_millis(250);

/// It closes when told to, when the last thing that came from it is dropped, or at exit.
#[pyclass(frozen, module = "mirrornet._native")]
#[derive(Clone)]
pub struct Agent(Arc<Local<Shared>>);

struct Shared {
    life: Arc<Life>,
    inboxes: Mutex<HashMap<Option<Name>, Arc<Local<Queue>>>>,
    _close_on_drop: DropGuard,
}

/// What the task that closes the agent shares with its handles.
pub struct Life {
    pub agent: mirrornet::Agent,
    pub closing: CancellationToken,
    /// Whether the program itself closed it, and so has an exception if that went wrong.
    closed_by_program: AtomicBool,
    /// The failure of submitted messages, which only the first `close` raises.
    unsent: Mutex<Option<Failure>>,
    closed: SetOnce<Result<(), Failure>>,
}

/// The fields of `mirrornet._shared.Options`.
#[derive(FromPyObject)]
pub struct Options {
    key: Option<PathBuf>,
    state: Option<PathBuf>,
    timeout: Option<f64>,
    allow_unsafe_topology: bool,
    pins: Vec<String>,
    version: Option<String>,
    artifact: Option<String>,
    capabilities: Vec<String>,
    checks: Vec<Py<Questions>>,
    metrics: Option<String>,
}

/// The version, the artifact, the capabilities and the expiry.
type Card = (Option<String>, Option<String>, Vec<String>, Option<f64>);

#[pyfunction]
pub fn connect(topology: PathBuf, name: &str, options: Options) -> PyResult<Call> {
    let builder = mirrornet::Agent::builder(topology, name)
        .timeout(time_limit("timeout", options.timeout)?)
        .allow_unsafe_topology(options.allow_unsafe_topology);
    let checks = options.checks.iter().filter_map(|questions| questions.get().take_check());
    let builder = checks.fold(builder, AgentBuilder::check);
    let builder = options.key.iter().fold(builder, AgentBuilder::key);
    let builder = options.state.iter().fold(builder, AgentBuilder::state);
    let builder = options.pins.iter().map(String::as_str).fold(builder, AgentBuilder::pin);
    let builder = options.version.iter().fold(builder, AgentBuilder::version);
    let builder = options.artifact.iter().fold(builder, AgentBuilder::artifact);
    let builder = options.capabilities.iter().fold(builder, AgentBuilder::capability);
    let builder = options.metrics.iter().fold(builder, AgentBuilder::metrics);
    Ok(Call::new(async { Ok(Agent::start(builder.connect().await?)) }))
}

#[pymethods]
impl Agent {
    #[getter]
    fn name(&self) -> PyResult<&str> {
        Ok(self.0.get()?.life.agent.name().as_str())
    }

    fn relays(&self) -> PyResult<Vec<(String, Option<String>)>> {
        let relays = self.0.get()?.life.agent.relays().into_iter();
        Ok(relays.map(|status| (status.relay.to_string(), status.problem)).collect())
    }

    fn revision(&self) -> PyResult<Option<u64>> {
        Ok(self.0.get()?.life.agent.revision())
    }

    fn metrics_address(&self) -> PyResult<Option<(String, u16)>> {
        let address = self.0.get()?.life.agent.metrics_address();
        Ok(address.map(|address| (address.ip().to_string(), address.port())))
    }

    fn card(&self, agent: &str) -> PyResult<Option<Card>> {
        let card = self.0.get()?.life.agent.card(agent);
        Ok(card.map(|card| {
            let capabilities = card.capabilities.into_iter().collect();
            (card.version, card.artifact, capabilities, card.expires.map(timestamp))
        }))
    }

    fn reload(&self) -> Call {
        let this = self.clone();
        Call::unit(async move {
            Ok(this.open()?.life.agent.reload().await.map_err(ConnectError::Topology)?)
        })
    }

    fn send(&self, to: String, payload: &Bound<'_, PyAny>, terms: Terms) -> PyResult<Call> {
        let payload = payload::from_python(payload)?;
        Ok(self.call(|this| async move {
            Ok(Sent(this.inner()?.send_with(&to, payload, terms.into()).await?))
        }))
    }

    /// Its result is the call that has the outcome.
    fn submit(&self, to: String, payload: &Bound<'_, PyAny>, terms: Terms) -> PyResult<Call> {
        let payload = payload::from_python(payload)?;
        let this = self.clone();
        Ok(Call::new(async move {
            let pending = this.inner()?.submit_with(&to, payload, terms.into()).await?;
            Ok(this.call(|_| async { Ok(Submitted::from(pending.finished().await)) }))
        }))
    }

    fn send_each(
        &self,
        to: Vec<String>,
        payload: &Bound<'_, PyAny>,
        terms: Terms,
    ) -> PyResult<Call> {
        let payload = payload::from_python(payload)?;
        Ok(self.call(|this| async move {
            let results = this.inner()?.send_each_with(&to, payload, terms.into()).await;
            Ok(results.into_iter().map(Outcome::from).collect::<Vec<_>>())
        }))
    }

    fn request(
        &self,
        to: String,
        payload: &Bound<'_, PyAny>,
        timeout: Option<f64>,
    ) -> PyResult<Call> {
        let options = RequestOptions::default().timeout(time_limit("timeout", timeout)?);
        let payload = payload::from_python(payload)?;
        Ok(self.call(|this| async move {
            let reply = this.open()?.life.agent.request_with(&to, payload, options).await?;
            Ok(Message::new(reply, None))
        }))
    }

    fn reply(&self, request: &Message, payload: &Bound<'_, PyAny>) -> PyResult<Call> {
        let request = request.inner().clone();
        let payload = payload::from_python(payload)?;
        Ok(self.call(|this| async move {
            Ok(Sent(this.open()?.life.agent.reply(&request, payload).await?))
        }))
    }

    fn reply_error(&self, request: &Message, reason: String) -> Call {
        let request = request.inner().clone();
        self.call(|this| async move {
            Ok(Sent(this.open()?.life.agent.reply_error(&request, &reason).await?))
        })
    }

    fn quarantine(&self) -> PyResult<Quarantine> {
        Ok(Quarantine(self.0.get()?.life.agent.quarantine().clone()))
    }

    /// The inbox of that name, which starts to open unless it is open already.
    fn inbox(
        &self,
        name: Option<&str>,
        max_age: Option<f64>,
        attempts: Option<i64>,
        min_tier: Option<&str>,
        context: Option<PyBackedBytes>,
    ) -> PyResult<Inbox> {
        let min_tier = min_tier.map(guard::tier).transpose()?;
        let context = context.map(Context::of);
        let name: Option<Name> = name.map(str::parse).transpose().map_err(Failure::from)?;
        let max_age = max_age.map(|age| seconds("max_age", age)).transpose()?;
        let Shared { life, inboxes, .. } = self.open()?;
        let mut options = InboxOptions::default();
        if let Some(name) = &name {
            options = options.name(name.clone());
        }
        if let Some(max_age) = max_age {
            options = options.max_age(max_age);
        }
        let attempts = attempts.map(|given| {
            let problem =
                || PyValueError::new_err(format!("attempts must be 1 or more, not {given}"));
            u32::try_from(given.min(u32::MAX.into())).ok().filter(|&it| it > 0).ok_or_else(problem)
        });
        let attempts = attempts.transpose()?;
        let options = attempts.into_iter().fold(options, InboxOptions::attempts);
        let options = min_tier.into_iter().fold(options, InboxOptions::min_tier);
        let options = context.into_iter().fold(options, InboxOptions::context);
        let _entered = self.0.enter();
        let queue = {
            let mut inboxes = inboxes.lock();
            inboxes.retain(|_, queue| queue.get().is_ok_and(|queue| !queue.has_ended()));
            let open = || Queue::open(life.clone(), options, max_age);
            inboxes.entry(name).or_insert_with(open).clone()
        };
        if max_age.is_some() && queue.get()?.max_age != max_age {
            return Err(PyValueError::new_err("this inbox is open with another max_age"));
        }
        if attempts.is_some_and(|attempts| queue.get().is_ok_and(|it| it.attempts != attempts)) {
            return Err(PyValueError::new_err(
                "this inbox is open with another number of attempts",
            ));
        }
        let (own_tier, own_context) = queue.get()?.terms;
        if min_tier.or(own_tier) != own_tier || context.or(own_context) != own_context {
            return Err(PyValueError::new_err(
                "this inbox is open with another min_tier or context",
            ));
        }
        Ok(Inbox::new(queue, self.clone()))
    }

    /// Starts to close, which goes on whether or not the call is polled. In a forked child there
    /// is nothing to close.
    fn close(&self) -> Call {
        let Ok(Shared { life, .. }) = self.0.get() else { return Call::unit(async { Ok(()) }) };
        let life = life.clone();
        life.closed_by_program.store(true, Relaxed);
        life.closing.cancel();
        Call::unit(async move {
            life.closed.wait().await.clone()?;
            life.unsent.lock().take().map_or(Ok(()), Err)
        })
    }

    /// Like `close`, with an exception on its way, which it does not replace. It waits for
    /// messages to be stored and for the inboxes' state, but only briefly for the links to close.
    fn abort(&self, interrupted: bool) -> Call {
        let Ok(Shared { life, inboxes, .. }) = self.0.get() else { return self.close() };
        let life = life.clone();
        let inboxes: Vec<_> = inboxes.lock().values().cloned().map(Queue::close).collect();
        life.closed_by_program.store(true, Relaxed);
        life.closing.cancel();
        let ending = if interrupted { Ending::Interrupted } else { Ending::Failed };
        let stopping = life.clone();
        let stopped = Process::current()
            .runtime()
            .spawn(async move { stopping.agent.stop_sending(ending).await });
        Call::unit(async move {
            stopped.await.ok();
            tokio::time::timeout(ABORT_WAIT, life.closed.wait()).await.ok();
            for inbox in inboxes {
                inbox.await?;
            }
            Ok(())
        })
    }
}

impl Agent {
    fn start(agent: mirrornet::Agent) -> Self {
        let process = Process::current();
        let life = Arc::new(Life {
            agent,
            closing: process.exiting.child_token(),
            closed_by_program: AtomicBool::new(false),
            unsent: Mutex::default(),
            closed: SetOnce::new(),
        });
        process.agents.spawn(life.clone().close_when_asked(process));
        Self(Arc::new(Local::new(Shared {
            _close_on_drop: life.closing.clone().drop_guard(),
            life,
            inboxes: Mutex::default(),
        })))
    }

    /// A call that keeps the agent open for as long as it runs.
    fn call<T, F>(&self, future: impl FnOnce(Self) -> F) -> Call
    where
        F: Future<Output = Result<T, Failure>> + Send + 'static,
        T: for<'py> IntoPyObject<'py> + Clone + Send + Sync + 'static,
    {
        let future = future(self.clone());
        let this = self.clone();
        Call::new(async {
            let _open = this;
            future.await
        })
    }

    pub fn inner(&self) -> Result<&mirrornet::Agent, Failure> {
        Ok(&self.open()?.life.agent)
    }

    fn open(&self) -> Result<&Shared, Failure> {
        let shared = self.0.get()?;
        if shared.life.closing.is_cancelled() {
            return Err(Failure::closed("the agent is closed"));
        }
        Ok(shared)
    }
}

impl Life {
    async fn close_when_asked(self: Arc<Self>, process: &Process) {
        self.closing.cancelled().await;
        let hurry = async {
            process.interrupted.cancelled().await;
            self.agent.stop_sending(Ending::Interrupted).await;
            std::future::pending().await
        };
        let closed = tokio::select! {
            closed = self.agent.close() => closed,
            never = hurry => never,
        };
        let closed = match closed {
            Err(error @ CloseError::Unsent(_)) => {
                *self.unsent.lock() = Some(error.into());
                process.has_unsent.fetch_or(!self.closed_by_program.load(Relaxed), Relaxed);
                Ok(())
            }
            closed => closed.map_err(Failure::from),
        };
        self.closed.set(closed).ok();
    }
}

/// A timeout from Python, where `None` and infinity are no limit.
pub fn time_limit(name: &str, value: Option<f64>) -> PyResult<Duration> {
    seconds(name, value.unwrap_or(f64::INFINITY))
}

/// A number of seconds from Python. Infinity is a century, which every clock can still add.
pub fn seconds(name: &str, value: f64) -> PyResult<Duration> {
    const CENTURY: f64 = 100.0 * 365.0 * 86_400.0;
    if value.is_nan() || value < 0.0 {
        return Err(PyValueError::new_err(format!(
            "{name} must be 0 or more seconds, not {value}"
        )));
    }
    Ok(Duration::from_secs_f64(value.min(CENTURY)))
}
