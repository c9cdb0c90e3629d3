//! The one open inbox that all of an agent's Python objects for an address share.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use mirrornet::{Context, InboxOptions, Name, Tier};
use pyo3::prelude::*;
use tokio::sync::SetOnce;

use crate::{
    convert::value_error, error::Error, process::ProcessLocal, running_agent::RunningAgent,
};

/// The arguments of `Agent.inbox`, each of which may be left out.
#[derive(Clone)]
pub(crate) struct InboxArgs {
    pub name: Option<Name>,
    pub max_age: Option<Duration>,
    pub attempts: Option<u32>,
    pub min_tier: Option<Tier>,
    pub context: Option<Context>,
}

impl InboxArgs {
    fn options(&self) -> InboxOptions {
        let options =
            self.name.clone().into_iter().fold(InboxOptions::default(), InboxOptions::name);
        let options = self.max_age.into_iter().fold(options, InboxOptions::max_age);
        let options = self.attempts.into_iter().fold(options, InboxOptions::attempts);
        let options = self.min_tier.into_iter().fold(options, InboxOptions::min_tier);
        self.context.into_iter().fold(options, InboxOptions::context)
    }
}

pub(crate) struct SharedInbox {
    args: InboxArgs,
    agent: Arc<RunningAgent>,
    opened: SetOnce<Result<mirrornet::Inbox, Error>>,
    closing: AtomicBool,
}

impl SharedInbox {
    /// Starts to open the inbox, on a task of the current runtime.
    pub(crate) fn open(agent: Arc<RunningAgent>, args: InboxArgs) -> Arc<ProcessLocal<Self>> {
        let closing = AtomicBool::new(false);
        let shared =
            Arc::new(ProcessLocal::new(Self { args, agent, opened: SetOnce::new(), closing }));
        let opening = shared.clone();
        tokio::spawn(async move {
            let Ok(this) = opening.get() else { return };
            let opened = this.agent.agent().inbox_with(this.args.options()).await;
            this.opened.set(opened.map_err(Error::from)).ok();
        });
        shared
    }

    /// Refuses arguments that differ from those that the inbox was opened with.
    pub(crate) fn require_same(&self, given: &InboxArgs) -> PyResult<()> {
        fn differs<T: PartialEq>(given: Option<T>, own: Option<T>) -> bool {
            given.is_some() && given != own
        }
        let own = &self.args;
        let option = if differs(given.max_age, own.max_age) {
            "max_age"
        } else if given.attempts.is_some_and(|count| own.options().attempts(count) != own.options())
        {
            "number of attempts"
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

    pub(crate) fn has_ended(&self) -> bool {
        self.closing.load(Relaxed) || matches!(self.opened.get(), Some(Err(_)))
    }

    /// Starts to close, unless this is a forked child. The future waits until the state is free.
    pub(crate) fn close(this: Arc<ProcessLocal<Self>>) -> impl Future<Output = Result<(), Error>> {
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
