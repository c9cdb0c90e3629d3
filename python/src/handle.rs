//! The references that Python objects have to an agent. It closes when the last one is dropped.

use std::{collections::HashMap, sync::Arc};

use mirrornet::Name;
use parking_lot::Mutex;
use pyo3::prelude::*;
use tokio_util::sync::DropGuard;

use crate::{
    call::Call,
    error::Error,
    process::ProcessLocal,
    running_agent::RunningAgent,
    shared_inbox::{InboxArgs, SharedInbox},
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
        Ok(self.0.get()?.running.agent())
    }

    /// The agent, unless it has been told to close.
    pub(crate) fn open(&self) -> Result<&mirrornet::Agent, Error> {
        if self.0.get()?.running.is_closing() {
            return Err(Error::closed("the agent is closed"));
        }
        self.get()
    }

    /// A call that keeps the agent open for as long as it runs.
    pub(crate) fn call<T, F>(&self, future: impl FnOnce(Self) -> F) -> Call
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
        T: for<'py> IntoPyObject<'py> + Clone + Send + Sync + 'static,
    {
        let future = future(self.clone());
        let this = self.clone();
        Call::new(async {
            let _keeps_open = this;
            future.await
        })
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
