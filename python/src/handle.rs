//! The references that Python objects have to an agent and its inboxes. The agent closes when the
//! last one is dropped.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use antidote::Mutex;
use mirrornet::{Context, InboxOptions, Name, Tier};
use pyo3::prelude::*;
use tokio::sync::SetOnce;
use tokio_util::sync::DropGuard;

use crate::{
    call::Call,
    convert::value_error,
    error::Error,
    process::{Process, ProcessLocal},
    running_agent::RunningAgent,
};

#[derive(Clone)]
pub(crate) struct AgentHandle(Arc<ProcessLocal<AgentWithInboxes>>);

struct AgentWithInboxes {
    running: Arc<RunningAgent>,
    inboxes: Mutex<HashMap<Option<Name>, Arc<ProcessLocal<SharedInbox>>>>,
    _close_on_drop: DropGuard,
}

impl AgentHandle {
    pub(crate) fn new(agent: mirrornet::Agent) -> Self {
        let (running, _close_on_drop) = RunningAgent::start(agent);
        let inboxes = Mutex::default();
        Self(Arc::new(ProcessLocal::new(AgentWithInboxes { running, inboxes, _close_on_drop })))
    }

    /// The agent, even if it is closed.
    pub(crate) fn get(&self) -> Result<&mirrornet::Agent, Error> {
        Ok(&self.0.get()?.running.agent)
    }

    /// The agent, unless it has been told to close and has no handlers to wait for.
    pub(crate) fn open(&self) -> Result<&mirrornet::Agent, Error> {
        if self.0.get()?.running.is_closed_to_use() {
            return Err(Error::closed("the agent is closed"));
        }
        self.get()
    }

    /// The inbox of that name, which starts to open unless it is open already.
    pub(crate) fn inbox(&self, args: InboxArgs) -> PyResult<InboxHandle> {
        self.open()?;
        let AgentWithInboxes { running, inboxes, .. } = self.0.get()?;
        let _entered = self.0.enter();
        let shared = {
            let mut inboxes = inboxes.lock();
            inboxes.retain(|_, shared| shared.get().is_ok_and(|shared| !shared.has_ended()));
            let open = || SharedInbox::open(running.clone(), args.clone());
            inboxes.entry(args.name.clone()).or_insert_with(open).clone()
        };
        shared.get()?.require_same(&args)?;
        Process::current().may_drain.fetch_or(!args.options().drain_limit().is_zero(), Relaxed);
        Ok(InboxHandle { shared, _keeps_open: self.clone() })
    }

    /// Starts to close, which goes on whether or not the call is polled. In a forked child there
    /// is nothing to close.
    pub(crate) fn close(&self) -> Call {
        match self.0.get() {
            Ok(agent) => Call::unit(agent.running.clone().close()),
            Err(_) => Call::unit(async { Ok(()) }),
        }
    }

    /// Like [`close`](Self::close), when an exception is on its way, which this does not replace.
    /// The call waits for the inboxes' state to be written.
    pub(crate) fn abort(&self, interrupted: bool) -> Call {
        let Ok(AgentWithInboxes { running, inboxes, .. }) = self.0.get() else {
            return self.close();
        };
        let inboxes: Vec<_> = inboxes.lock().values().cloned().map(SharedInbox::close).collect();
        let aborted = running.clone().abort(interrupted);
        Call::unit(async move {
            aborted.await;
            for inbox in inboxes {
                inbox.await?;
            }
            Ok(())
        })
    }
}

#[derive(Clone)]
pub(crate) struct InboxHandle {
    shared: Arc<ProcessLocal<SharedInbox>>,
    _keeps_open: AgentHandle,
}

impl InboxHandle {
    pub(crate) fn get(&self) -> Result<&SharedInbox, Error> {
        self.shared.get()
    }

    /// Starts to close, which goes on whether or not the call is polled.
    pub(crate) fn close(&self) -> Call {
        Call::unit(SharedInbox::close(self.shared.clone()))
    }
}

/// The arguments of `Agent.inbox`, each of which may be left out.
#[derive(Clone)]
pub(crate) struct InboxArgs {
    pub name: Option<Name>,
    pub max_age: Option<Duration>,
    pub attempts: Option<u32>,
    pub is_shared: bool,
    pub drain: Option<Duration>,
    pub min_tier: Option<Tier>,
    pub context: Option<Context>,
}

impl InboxArgs {
    fn options(&self) -> InboxOptions {
        let options =
            self.name.clone().into_iter().fold(InboxOptions::default(), InboxOptions::name);
        let options = self.max_age.into_iter().fold(options, InboxOptions::max_age);
        let options = self.attempts.into_iter().fold(options, InboxOptions::attempts);
        let options = if self.is_shared { options.shared() } else { options };
        let options = self.drain.into_iter().fold(options, InboxOptions::drain);
        let options = self.min_tier.into_iter().fold(options, InboxOptions::min_tier);
        self.context.into_iter().fold(options, InboxOptions::context)
    }
}

/// The one open inbox that all of an agent's Python objects for an address share.
pub(crate) struct SharedInbox {
    args: InboxArgs,
    agent: Arc<RunningAgent>,
    opened: SetOnce<Result<mirrornet::Inbox, Error>>,
    closing: AtomicBool,
}

impl SharedInbox {
    /// Starts to open the inbox, on a task of the current runtime.
    fn open(agent: Arc<RunningAgent>, args: InboxArgs) -> Arc<ProcessLocal<Self>> {
        let closing = AtomicBool::new(false);
        let shared =
            Arc::new(ProcessLocal::new(Self { args, agent, opened: SetOnce::new(), closing }));
        let opening = shared.clone();
        tokio::spawn(async move {
            let Ok(this) = opening.get() else { return };
            let opened = this.agent.agent.inbox_with(this.args.options()).await;
            this.opened.set(opened.map_err(Error::from)).ok();
        });
        shared
    }

    /// Refuses arguments that differ from those that the inbox was opened with.
    fn require_same(&self, given: &InboxArgs) -> PyResult<()> {
        fn differs<T: PartialEq>(given: Option<T>, own: Option<T>) -> bool {
            given.is_some() && given != own
        }
        let own = &self.args;
        let option = if differs(given.max_age, own.max_age) {
            "max_age"
        } else if given.attempts.is_some_and(|count| own.options().attempts(count) != own.options())
        {
            "number of attempts"
        } else if given.is_shared && !own.is_shared {
            "value of shared"
        } else if given.drain.is_some_and(|limit| limit != own.options().drain_limit()) {
            "drain"
        } else if differs(given.min_tier, own.min_tier) || differs(given.context, own.context) {
            "min_tier or context"
        } else {
            return Ok(());
        };
        Err(value_error(format!("this inbox is open with another {option}")))
    }

    /// The inbox, if it has opened.
    pub(crate) fn inbox(&self) -> Option<&mirrornet::Inbox> {
        self.opened.get()?.as_ref().ok()
    }

    pub(crate) async fn opened(&self) -> Result<&mirrornet::Inbox, Error> {
        self.opened.wait().await.as_ref().map_err(Error::clone)
    }

    /// Like [`opened`](Self::opened), and fails once the inbox or its agent has been told to close.
    pub(crate) async fn ready(&self) -> Result<&mirrornet::Inbox, Error> {
        let inbox = self.opened().await?;
        if self.closing.load(Relaxed) || self.agent.is_closing() {
            return Err(Error::closed("the inbox is closed"));
        }
        Ok(inbox)
    }

    fn has_ended(&self) -> bool {
        self.closing.load(Relaxed) || matches!(self.opened.get(), Some(Err(_)))
    }

    /// Starts to close, unless this is a forked child. The future waits until the state is free.
    fn close(this: Arc<ProcessLocal<Self>>) -> impl Future<Output = Result<(), Error>> {
        let closing = this.get().ok().map(|shared| {
            shared.closing.store(true, Relaxed);
            let _entered = this.enter();
            let this = this.clone();
            tokio::spawn(async move {
                let Ok(inbox) = this.get()?.opened().await else { return Ok(()) };
                Ok(inbox.close().await?)
            })
        });
        async {
            let Some(closing) = closing else { return Ok(()) };
            closing.await.map_err(|error| Error::new("MirrorError", error))?
        }
    }
}
