//! The native half of `mirrornet.Inbox`, with the attempts at messages that `serve` gives its
//! handlers and that a `for` loop makes.

use std::{
    iter,
    sync::{Arc, OnceLock},
};

use antidote::Mutex;
use futures_util::FutureExt;
use mirrornet::{Dispatcher, End, InboxError, Name, Notice, SendError, ServeOptions};
use pyo3::{
    exceptions::{PyException, PyGeneratorExit},
    prelude::*,
};

use crate::{
    call::Call,
    convert::{names, seconds, type_name},
    error::Error,
    handle::{InboxHandle, SharedInbox},
    message::Message,
    payload,
    process::ProcessLocal,
};

/// The most attempts that a server starts before the rest of its event loop has a turn.
const MAX_BATCH: usize = 128;

#[pyclass(frozen, module = "mirrornet._native")]
pub(crate) struct Inbox(pub InboxHandle);

#[pymethods]
impl Inbox {
    fn opened(&self) -> Call {
        let handle = self.0.clone();
        Call::unit(async move { handle.get()?.opened().await.map(drop) })
    }

    fn recv(&self, timeout: Option<f64>) -> PyResult<Call> {
        let handle = self.0.clone();
        let limit = timeout.map(|t| seconds("timeout", t)).transpose()?;
        Ok(Call::new(async move {
            let Some(limit) = limit else { return next_message(&handle).await };
            tokio::time::timeout(limit, next_message(&handle)).await.unwrap_or_else(|_| {
                Err(Error::new("Timeout", format!("no message came in {limit:?}")))
            })
        }))
    }

    fn iterate(&self) -> Loop {
        let options = ServeOptions::default().concurrency(usize::MAX);
        Loop { server: Server::new(self.0.clone(), options), current: Arc::default() }
    }

    fn serve(&self, concurrency: Option<usize>, allow: Option<Vec<String>>) -> PyResult<Server> {
        let mut options =
            concurrency.into_iter().fold(ServeOptions::default(), ServeOptions::concurrency);
        if let Some(allow) = allow {
            let names: Result<Vec<Name>, _> = allow.iter().map(|name| name.parse()).collect();
            options = options.allow(names.map_err(Error::from)?);
        }
        Ok(Server::new(self.0.clone(), options))
    }

    /// A loop ends quietly when its inbox closes, but not for being in the wrong process.
    fn raise_if_forked(&self) -> PyResult<()> {
        Ok(self.0.get().map(drop)?)
    }

    fn notices(&self) -> PyResult<Vec<(&'static str, String)>> {
        let all = self.0.get()?.inbox().map(mirrornet::Inbox::take_notices).into_iter().flatten();
        Ok(all.map(|notice| (notice_kind(&notice), notice.to_string())).collect())
    }

    fn dissent(&self) -> PyResult<Vec<(String, u64, Vec<String>)>> {
        let all = self.0.get()?.inbox().map(mirrornet::Inbox::dissent).into_iter().flatten();
        Ok(all.map(|one| (one.relay.to_string(), one.rounds, names(&one.senders))).collect())
    }

    /// Lets a worker's handlers finish, unless the call is dropped.
    fn drain(&self) -> Call {
        let handle = self.0.clone();
        Call::unit(async move {
            if let Some(inbox) = handle.get().ok().and_then(SharedInbox::inbox) {
                inbox.drain().await;
            }
            Ok(())
        })
    }

    fn close(&self) -> Call {
        self.0.close()
    }
}

async fn next_message(handle: &InboxHandle) -> Result<Message, Error> {
    let message = handle.get()?.ready().await?.recv().await?;
    Ok(Message::new(message, Some(handle.clone())))
}

fn notice_kind(notice: &Notice) -> &'static str {
    match notice {
        Notice::Dissent { .. } | Notice::FalseShare { .. } => "dissent",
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

/// Gives out an inbox's messages as there is room to handle them.
#[pyclass(frozen, module = "mirrornet._native")]
#[derive(Clone)]
pub(crate) struct Server(Arc<ProcessLocal<LazyDispatcher>>);

/// The dispatcher is made once the inbox has opened.
struct LazyDispatcher {
    inbox: InboxHandle,
    options: ServeOptions,
    dispatcher: OnceLock<Result<Dispatcher, InboxError>>,
}

#[pymethods]
impl Server {
    /// Waits for an attempt, and gives it with the others that are ready.
    fn next(&self) -> Call {
        let this = self.clone();
        Call::new(async move {
            let dispatcher = this.dispatcher().await?;
            let first = dispatcher.next_of_many().await?;
            let attempts = iter::once(first).chain(dispatcher.ready(MAX_BATCH - 1)?);
            attempts.map(|attempt| this.wrap(attempt)).collect::<Result<Vec<_>, _>>()
        })
    }
}

impl Server {
    fn new(inbox: InboxHandle, options: ServeOptions) -> Self {
        let lazy = LazyDispatcher { inbox, options, dispatcher: OnceLock::new() };
        Self(Arc::new(ProcessLocal::new(lazy)))
    }

    async fn dispatcher(&self) -> Result<&Dispatcher, Error> {
        let LazyDispatcher { inbox, options, dispatcher } = self.0.get()?;
        let open = inbox.get()?.ready().await?;
        let dispatcher = dispatcher.get_or_init(|| open.dispatcher(options.clone()));
        Ok(dispatcher.as_ref().map_err(InboxError::clone)?)
    }

    fn wrap(&self, attempt: mirrornet::Attempt) -> Result<Attempt, Error> {
        let message = Message::new(attempt.message().clone(), Some(self.0.get()?.inbox.clone()));
        Ok(Attempt { message, running: Arc::new(ProcessLocal::new(Mutex::new(Some(attempt)))) })
    }
}

/// One attempt at a message. Only its first end counts, and dropping it is a stop.
#[pyclass(frozen, module = "mirrornet._native")]
#[derive(Clone)]
pub(crate) struct Attempt {
    running: Arc<ProcessLocal<Mutex<Option<mirrornet::Attempt>>>>,
    message: Message,
}

#[pymethods]
impl Attempt {
    fn message(&self) -> Message {
        self.message.clone()
    }

    /// Sends a chunk. If that cannot be done at once, it returns a call that waits for room, whose
    /// result says whether chunks are still wanted. Those of a plain message are dropped.
    fn send(&self, chunk: &Bound<'_, PyAny>) -> PyResult<Option<Call>> {
        if self.running.get()?.lock().is_none() || self.message.inner().is_cancelled() {
            return Ok(Some(Call::new(async { Ok(false) })));
        }
        if self.message.inner().reply_to().is_none() {
            return Ok(None);
        }
        let chunk = payload::from_python(chunk)?;
        let _entered = self.running.enter();
        if let Some(Ok(())) = self.message.inner().send_chunk(chunk.clone()).now_or_never() {
            return Ok(None);
        }
        let message = self.message.clone();
        Ok(Some(Call::new(async move {
            match message.inner().send_chunk(chunk).await {
                Ok(()) => Ok(true),
                Err(SendError::CallEnded) => Ok(false),
                Err(error) => Err(error.into()),
            }
        })))
    }

    /// What a handler returns must be a payload only if it is going to be sent.
    fn finish(&self, result: &Bound<'_, PyAny>) -> PyResult<()> {
        let wants_reply = self.running.get()?.lock().as_ref().is_some_and(|it| it.wants_reply());
        let reply = if wants_reply { payload::from_python(result)? } else { ().into() };
        if let Some(attempt) = self.take() {
            let _entered = self.running.enter();
            attempt.finish(reply);
        }
        Ok(())
    }

    fn fail(&self, error: &Bound<'_, PyAny>) {
        self.end(failed(error));
    }

    fn stop(&self) {
        self.end(End::Stopped);
    }

    fn skip_drain(&self) {
        if let Ok(running) = self.running.get() {
            running.lock().iter().for_each(mirrornet::Attempt::skip_drain);
        }
    }
}

impl Attempt {
    fn end(&self, end: End) {
        if let Some(attempt) = self.take() {
            let _entered = self.running.enter();
            attempt.end(end);
        }
    }

    /// In a forked child there is none, since the message is the parent's to settle.
    fn take(&self) -> Option<mirrornet::Attempt> {
        self.running.get().ok()?.lock().take()
    }
}

/// One `for` loop. Its attempt at a message succeeds when the loop asks for the next.
///
/// An iterator is not told how its loop ended. But CPython drops it as the loop is left, and during
/// an exception it does so with the error indicator set, which only native code can see.
#[pyclass(frozen, module = "mirrornet._native")]
pub(crate) struct Loop {
    server: Server,
    current: Arc<Mutex<Option<Attempt>>>,
}

#[pymethods]
impl Loop {
    fn next(&self) -> Call {
        self.end(|_| End::Done);
        let server = self.server.clone();
        let current = self.current.clone();
        Call::new(async move {
            let attempt = server.wrap(server.dispatcher().await?.next().await?)?;
            let message = attempt.message.clone();
            *current.lock() = Some(attempt);
            Ok(message)
        })
    }

    fn skip_drain(&self) {
        self.current.lock().iter().for_each(Attempt::skip_drain);
    }

    /// Says that the loop was left, and not why. A wrapper may have dropped the message unread.
    fn leave(&self) {
        self.end(|message| if message.was_read() { End::Abandoned } else { End::Stopped });
    }
}

impl Loop {
    fn end(&self, how: impl FnOnce(&Message) -> End) {
        let current = self.current.lock().take();
        if let Some(attempt) = current {
            attempt.end(how(&attempt.message));
        }
    }
}

impl Drop for Loop {
    fn drop(&mut self) {
        if self.current.lock().is_none() {
            return;
        }
        let raised = Python::try_attach(|py| {
            let error = PyErr::take(py)?;
            // Cancellation, Ctrl-C and an exit are no failures, and a generator's end says nothing.
            let end = if error.is_instance_of::<PyException>(py) {
                Some(failed(error.value(py)))
            } else {
                (!error.is_instance_of::<PyGeneratorExit>(py)).then_some(End::Stopped)
            };
            error.restore(py);
            end
        });
        match raised.flatten() {
            Some(end) => self.end(|_| end),
            None => self.leave(),
        }
    }
}

/// A failed attempt's reason is the exception's class and text, as a traceback ends with them.
fn failed(error: &Bound<'_, PyAny>) -> End {
    let class = type_name(error);
    let text = error.str().map(|text| text.to_string_lossy().into_owned()).unwrap_or_default();
    let reason = if text.is_empty() { class } else { format!("{class}: {text}") };
    End::Failed { reason, after: None }
}
