//! An inbox, from opening to closing.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use mirrornet::{Context, InboxOptions, Name, Notice, ServeOptions, Tier};
use pyo3::prelude::*;
use tokio::sync::SetOnce;

use crate::{
    agent::{Agent, Life, seconds},
    call::Call,
    failure::Failure,
    message::{Message, names},
    process::Local,
    serve::{Loop, Server},
};

#[pyclass(frozen, module = "mirrornet._native")]
#[derive(Clone)]
pub struct Inbox {
    queue: Arc<Local<Queue>>,
    _keeps_open: Agent,
}

/// What all the handles to one address share.
pub struct Queue {
    pub max_age: Option<Duration>,
    pub attempts: u32,
    pub terms: (Option<Tier>, Option<Context>),
    life: Arc<Life>,
    opened: SetOnce<Result<mirrornet::Inbox, Failure>>,
    closing: AtomicBool,
}

#[pymethods]
impl Inbox {
    fn opened(&self) -> Call {
        let this = self.clone();
        Call::unit(async move { this.queue.get()?.opened().await.map(drop) })
    }

    fn recv(&self, timeout: Option<f64>) -> PyResult<Call> {
        let this = self.clone();
        let limit = timeout.map(|t| seconds("timeout", t)).transpose()?;
        Ok(Call::new(async move {
            let Some(limit) = limit else { return this.next().await };
            tokio::time::timeout(limit, this.next()).await.unwrap_or_else(|_| {
                Err(Failure::new("Timeout", format!("no message came in {limit:?}")))
            })
        }))
    }

    fn iterate(&self) -> Loop {
        Loop::new(self.clone())
    }

    fn serve(&self, concurrency: Option<usize>, allow: Option<Vec<String>>) -> PyResult<Server> {
        let mut options =
            concurrency.into_iter().fold(ServeOptions::default(), ServeOptions::concurrency);
        if let Some(allow) = allow {
            let names: Result<Vec<Name>, _> = allow.iter().map(|name| name.parse()).collect();
            options = options.allow(names.map_err(Failure::from)?);
        }
        Ok(Server::new(self.clone(), options))
    }

    /// A loop ends quietly when its inbox closes, but not for being in the wrong process.
    fn raise_if_forked(&self) -> PyResult<()> {
        Ok(self.queue.get().map(drop)?)
    }

    fn notices(&self) -> PyResult<Vec<(&'static str, String)>> {
        let notices = self.queue.get()?.inbox().map(mirrornet::Inbox::take_notices);
        Ok(notices.iter().flatten().map(|notice| (kind(notice), notice.to_string())).collect())
    }

    fn dissent(&self) -> PyResult<Vec<(String, u64, Vec<String>)>> {
        let all = self.queue.get()?.inbox().map(mirrornet::Inbox::dissent).into_iter().flatten();
        Ok(all.map(|one| (one.relay.to_string(), one.rounds, names(&one.senders))).collect())
    }

    /// Starts to close, which goes on whether or not the call is polled.
    fn close(&self) -> Call {
        Call::unit(Queue::close(self.queue.clone()))
    }
}

impl Inbox {
    pub fn new(queue: Arc<Local<Queue>>, agent: Agent) -> Self {
        Self { queue, _keeps_open: agent }
    }

    /// The inbox that a message of this one is settled with.
    pub fn inner(&self) -> Result<&mirrornet::Inbox, Failure> {
        Ok(self.queue.get()?.inbox().expect("an inbox that gave a message has opened"))
    }

    /// Waits until the inbox has opened, and fails once it or its agent has been told to close.
    pub async fn ready(&self) -> Result<&mirrornet::Inbox, Failure> {
        let queue = self.queue.get()?;
        let inbox = queue.opened().await?;
        if queue.closing.load(Relaxed) || queue.life.closing.is_cancelled() {
            return Err(Failure::closed("the inbox is closed"));
        }
        Ok(inbox)
    }

    async fn next(&self) -> Result<Message, Failure> {
        let message = self.ready().await?.recv().await?;
        Ok(Message::new(message, Some(self.clone())))
    }
}

impl Queue {
    pub fn open(
        life: Arc<Life>,
        options: InboxOptions,
        max_age: Option<Duration>,
    ) -> Arc<Local<Self>> {
        let queue = Arc::new(Local::new(Self {
            max_age,
            attempts: options.attempt_limit(),
            terms: options.terms(),
            life,
            opened: SetOnce::new(),
            closing: AtomicBool::new(false),
        }));
        let opening = queue.clone();
        tokio::spawn(async move {
            let Ok(queue) = opening.get() else { return };
            let opened = queue.life.agent.inbox_with(options).await;
            queue.opened.set(opened.map_err(Failure::from)).ok();
        });
        queue
    }

    pub fn has_ended(&self) -> bool {
        self.closing.load(Relaxed) || matches!(self.opened.get(), Some(Err(_)))
    }

    /// Starts to close, unless this is a forked child. The future waits until the state is free.
    pub fn close(this: Arc<Local<Self>>) -> impl Future<Output = Result<(), Failure>> {
        let closing = this.get().ok().map(|queue| {
            queue.closing.store(true, Relaxed);
            let _entered = this.enter();
            let this = this.clone();
            tokio::spawn(async move {
                let Ok(inbox) = this.get()?.opened().await else { return Ok(()) };
                Ok(inbox.close().await?)
            })
        });
        async {
            let Some(closing) = closing else { return Ok(()) };
            closing.await.map_err(|error| Failure::new("MirrorError", error))?
        }
    }

    fn inbox(&self) -> Option<&mirrornet::Inbox> {
        self.opened.get()?.as_ref().ok()
    }

    async fn opened(&self) -> Result<&mirrornet::Inbox, Failure> {
        self.opened.wait().await.as_ref().map_err(Failure::clone)
    }
}

fn kind(notice: &Notice) -> &'static str {
    match notice {
        Notice::Dissent { .. } => "dissent",
        Notice::Forged { .. } => "forged",
        Notice::Unreadable { .. } => "unreadable",
        Notice::Gap { .. } => "gap",
        Notice::Expired { .. } => "expired",
        Notice::Rejected { .. } => "rejected",
        Notice::Held { .. } => "held",
        Notice::Deferred { .. } => "deferred",
        Notice::LaneFailed { .. } => "lane_failed",
        Notice::Unconfirmed { .. } => "unconfirmed",
        Notice::SecondConsumer => "second_consumer",
        Notice::Dropped { .. } => "dropped",
        _ => "other",
    }
}
