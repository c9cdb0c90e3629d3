//! The native half of `Inbox`.

use std::sync::Arc;

use mirrornet::{Context, InboxOptions, Name, ServeOptions, Tier};
use napi_derive::napi;
use tokio::sync::SetOnce;
use tokio_util::sync::CancellationToken;

use crate::{
    attempt::Dispatcher,
    call::Call,
    convert::{count, duration},
    error::{Failure, Fallible},
    message::Message,
    running_agent::AgentHandle,
};

#[napi(object, object_to_js = false)]
pub(crate) struct InboxArgs {
    pub shared: Option<bool>,
    pub attempts: Option<f64>,
    pub drain: Option<f64>,
    pub max_age: Option<f64>,
    pub min_tier: Option<String>,
    pub context: Option<String>,
}

impl InboxArgs {
    fn parse(self, name: Option<String>) -> Fallible<InboxOptions> {
        let name = name.map(|name| name.parse::<Name>()).transpose()?;
        let tier = self.min_tier.map(|tier| tier.parse::<Tier>()).transpose();
        let tier = tier.map_err(Failure::bad_option)?;
        let attempts = count("attempts", self.attempts)?;
        let drain = duration("drain", self.drain)?;
        let max_age = duration("maxAge", self.max_age)?;

        let options = name.into_iter().fold(InboxOptions::default(), InboxOptions::name);
        let options = if self.shared == Some(true) { options.shared() } else { options };
        let options = attempts.into_iter().fold(options, InboxOptions::attempts);
        let options = drain.into_iter().fold(options, InboxOptions::drain);
        let options = max_age.into_iter().fold(options, InboxOptions::max_age);
        let options = tier.into_iter().fold(options, InboxOptions::min_tier);
        Ok(self.context.map(Context::of).into_iter().fold(options, InboxOptions::context))
    }
}

#[napi]
pub(crate) struct Inbox {
    inbox: Arc<OpenInbox>,
}

impl Inbox {
    /// Starts to open. If that fails, so does every use.
    pub(crate) fn open(agent: AgentHandle, name: Option<String>, args: InboxArgs) -> Self {
        let options = args.parse(name);
        let stopped = agent.stopped.child_token();
        let inbox = Arc::new(OpenInbox { agent, opened: SetOnce::new(), stopped });
        let this = inbox.clone();
        tokio::spawn(async move {
            let open = async { Ok(this.agent.open()?.inbox_with(options?).await?) };
            this.opened.set(open.await).ok();
        });
        Self { inbox }
    }
}

#[napi]
impl Inbox {
    #[napi]
    pub fn has_failed(&self) -> bool {
        matches!(self.inbox.opened.get(), Some(Err(_)))
    }

    #[napi]
    pub fn recv(&self, timeout: Option<f64>) -> Call {
        let inbox = self.inbox.clone();
        Call::new(async move {
            let next = inbox.unless_stopped(async { Ok(inbox.opened().await?.recv().await?) });
            let message = match duration("timeout", timeout)? {
                None => next.await?,
                Some(limit) => tokio::time::timeout(limit, next).await.map_err(|_| {
                    Failure::new("Timeout", format!("no message came in {limit:?}"))
                })??,
            };
            Ok(Message::new(message, Some(inbox)))
        })
    }

    #[napi]
    pub fn dispatcher(&self, concurrency: Option<f64>, allow: Option<Vec<String>>) -> Call {
        let inbox = self.inbox.clone();
        Call::new(async move {
            let mut options = ServeOptions::default();
            if let Some(handlers) = count("concurrency", concurrency)? {
                options = options.concurrency(handlers as usize);
            }
            if let Some(allow) = allow {
                let names: Result<Vec<Name>, _> = allow.iter().map(|name| name.parse()).collect();
                options = options.allow(names?);
            }
            let dispatcher = inbox.opened().await?.dispatcher(options)?;
            Ok(Dispatcher::new(dispatcher, inbox))
        })
    }

    /// Starts to close, which goes on whether or not the call is polled.
    #[napi]
    pub fn close(&self) -> Call {
        let this = self.inbox.clone();
        let closing = tokio::spawn(async move {
            let Ok(inbox) = this.opened().await else { return Ok(()) };
            inbox.drain().await;
            this.stopped.cancel();
            inbox.close().await
        });
        Call::new(async { Ok(closing.await.map_err(|it| Failure::new("MirrorError", it))??) })
    }
}

/// An inbox that is open or opening, which its messages refer to.
pub(crate) struct OpenInbox {
    agent: AgentHandle,
    opened: SetOnce<Fallible<mirrornet::Inbox>>,
    /// Cancelled once it or its agent is closing and has drained.
    pub stopped: CancellationToken,
}

impl OpenInbox {
    /// The inbox, if it has opened.
    pub(crate) fn get(&self) -> Option<&mirrornet::Inbox> {
        self.opened.get()?.as_ref().ok()
    }

    pub(crate) async fn unless_stopped<T>(
        &self,
        work: impl Future<Output = Fallible<T>>,
    ) -> Fallible<T> {
        tokio::select! {
            biased;
            () = self.stopped.cancelled() => Err(Failure::closed("inbox")),
            done = work => done,
        }
    }

    async fn opened(&self) -> Fallible<&mirrornet::Inbox> {
        self.opened.wait().await.as_ref().map_err(Failure::clone)
    }
}
