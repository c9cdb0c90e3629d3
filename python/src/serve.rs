//! Attempts at messages: those that `serve` gives its handlers, and those of a `for` loop.

use std::sync::{Arc, OnceLock};

use mirrornet::{Dispatcher, End, InboxError, ServeOptions};
use parking_lot::Mutex;
use pyo3::{
    exceptions::{PyException, PyGeneratorExit},
    prelude::*,
};

use crate::{
    call::Call, failure::Failure, inbox::Inbox, message::Message, payload, process::Local,
};

/// Gives out an inbox's messages as there is room to handle them.
#[pyclass(frozen, module = "mirrornet._native")]
#[derive(Clone)]
pub struct Server(Arc<Local<Shared>>);

struct Shared {
    inbox: Inbox,
    options: ServeOptions,
    dispatcher: OnceLock<Result<Dispatcher, InboxError>>,
}

#[pymethods]
impl Server {
    fn next(&self) -> Call {
        let this = self.clone();
        Call::new(async move { this.next_attempt().await })
    }
}

impl Server {
    pub fn new(inbox: Inbox, options: ServeOptions) -> Self {
        Self(Arc::new(Local::new(Shared { inbox, options, dispatcher: OnceLock::new() })))
    }

    async fn next_attempt(&self) -> Result<Attempt, Failure> {
        let Shared { inbox, options, dispatcher } = self.0.get()?;
        let open = inbox.ready().await?;
        let dispatcher = dispatcher.get_or_init(|| open.dispatcher(options.clone()));
        let dispatcher = dispatcher.as_ref().map_err(InboxError::clone)?;
        let attempt = dispatcher.next().await?;
        let message = Message::new(attempt.message().clone(), Some(inbox.clone()));
        Ok(Attempt { message, running: Arc::new(Local::new(Mutex::new(Some(attempt)))) })
    }
}

/// One attempt at a message. Only its first end counts, and dropping it is a stop.
#[pyclass(frozen, module = "mirrornet._native")]
#[derive(Clone)]
pub struct Attempt {
    running: Arc<Local<Mutex<Option<mirrornet::Attempt>>>>,
    message: Message,
}

#[pymethods]
impl Attempt {
    fn message(&self) -> Message {
        self.message.clone()
    }

    /// What a handler returns must be a payload only if it is going to be sent.
    fn finish(&self, result: &Bound<'_, PyAny>) -> PyResult<()> {
        let wants_reply = self.running.get()?.lock().as_ref().is_some_and(|it| it.wants_reply());
        let reply = if wants_reply { payload::from_python(result)? } else { ().into() };
        if let Some(attempt) = self.take() {
            attempt.finish(reply);
        }
        Ok(())
    }

    fn fail(&self, error: &Bound<'_, PyAny>) {
        self.end(failure(error));
    }

    fn stop(&self) {
        self.end(End::Stopped);
    }
}

impl Attempt {
    fn end(&self, end: End) {
        if let Some(attempt) = self.take() {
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
pub struct Loop {
    server: Server,
    in_hand: Arc<Mutex<Option<Attempt>>>,
}

#[pymethods]
impl Loop {
    fn next(&self) -> Call {
        self.end(|_| End::Done);
        let server = self.server.clone();
        let in_hand = self.in_hand.clone();
        Call::new(async move {
            let attempt = server.next_attempt().await?;
            let message = attempt.message.clone();
            *in_hand.lock() = Some(attempt);
            Ok(message)
        })
    }

    /// Says that the loop was left, and not why. A wrapper may have dropped the message unread.
    fn leave(&self) {
        self.end(|message| if message.was_read() { End::Abandoned } else { End::Stopped });
    }
}

impl Loop {
    pub fn new(inbox: Inbox) -> Self {
        let server = Server::new(inbox, ServeOptions::default().concurrency(usize::MAX));
        Self { server, in_hand: Arc::default() }
    }

    fn end(&self, how: impl FnOnce(&Message) -> End) {
        let in_hand = self.in_hand.lock().take();
        if let Some(attempt) = in_hand {
            attempt.end(how(&attempt.message));
        }
    }
}

impl Drop for Loop {
    fn drop(&mut self) {
        if self.in_hand.lock().is_none() {
            return;
        }
        let raised = Python::try_attach(|py| {
            let error = PyErr::take(py)?;
            // Cancellation, Ctrl-C and an exit are no failures, and a generator's end says nothing.
            let end = if error.is_instance_of::<PyException>(py) {
                Some(failure(error.value(py)))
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

/// Its reason is the exception's class and text, as the last line of a traceback has them.
fn failure(error: &Bound<'_, PyAny>) -> End {
    let class = error.get_type().name().map(|name| name.to_string()).unwrap_or_default();
    let text = error.str().map(|text| text.to_string_lossy().into_owned()).unwrap_or_default();
    End::Failed {
        reason: if text.is_empty() { class } else { format!("{class}: {text}") },
        after: None,
    }
}
