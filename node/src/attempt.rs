//! The attempts at messages that `serve` gives its handlers, and that a loop makes.

use std::sync::Arc;

use mirrornet::{End, SendError};
use napi_derive::napi;

use crate::{call::Call, inbox::OpenInbox, message::Message, payload::Outgoing};

/// Gives out an inbox's messages as there is room to handle them.
#[napi]
pub(crate) struct Dispatcher {
    dispatcher: Option<Arc<mirrornet::Dispatcher>>,
    inbox: Arc<OpenInbox>,
}

impl Dispatcher {
    pub(crate) fn new(dispatcher: mirrornet::Dispatcher, inbox: Arc<OpenInbox>) -> Self {
        Self { dispatcher: Some(dispatcher.into()), inbox }
    }
}

#[napi]
impl Dispatcher {
    /// Waits for an attempt. With `many`, a worker asks its pool for all that it has room for.
    #[napi]
    pub fn next(&self, many: bool) -> Call {
        let dispatcher = self.dispatcher.clone();
        let inbox = self.inbox.clone();
        Call::new(async move {
            let dispatcher = dispatcher.ok_or(mirrornet::InboxError::Closed)?;
            let next = async {
                Ok(if many { dispatcher.next_of_many().await? } else { dispatcher.next().await? })
            };
            let attempt = inbox.unless_stopped(next).await?;
            let message = Message::new(attempt.message().clone(), Some(inbox));
            Ok((Attempt { attempt: Some(attempt) }, message))
        })
    }

    /// A worker then asks its pool for nothing more.
    #[napi]
    pub fn close(&mut self) {
        self.dispatcher = None;
    }
}

/// One attempt at a message. Only its first end counts.
#[napi]
pub(crate) struct Attempt {
    attempt: Option<mirrornet::Attempt>,
}

#[napi]
impl Attempt {
    #[napi]
    pub fn wants_reply(&self) -> bool {
        self.attempt.as_ref().is_some_and(mirrornet::Attempt::wants_reply)
    }

    /// Sends a chunk. The call's result says whether chunks are still wanted.
    #[napi]
    pub fn send(&self, chunk: Outgoing) -> Call {
        let message = self.attempt.as_ref().map(|attempt| attempt.message().clone());
        let chunk = chunk.parse();
        Call::new(async move {
            let Some(message) = message else { return Ok(false) };
            match message.send_chunk(chunk?).await {
                Ok(()) => Ok(true),
                Err(SendError::CallEnded) => Ok(false),
                Err(error) => Err(error.into()),
            }
        })
    }

    /// The call fails, and the attempt goes on, if `reply` is no payload.
    #[napi]
    pub fn finish(&mut self, reply: Outgoing) -> Call {
        let finished = reply.parse().map(|reply| {
            if let Some(attempt) = self.attempt.take() {
                attempt.finish(reply);
            }
        });
        Call::new(async { finished })
    }

    #[napi]
    pub fn done(&mut self) {
        self.end(End::Done);
    }

    #[napi]
    pub fn fail(&mut self, reason: String) {
        self.end(End::Failed { reason, after: None });
    }

    #[napi]
    pub fn abandon(&mut self) {
        self.end(End::Abandoned);
    }

    #[napi]
    pub fn stop(&mut self) {
        self.end(End::Stopped);
    }
}

impl Attempt {
    fn end(&mut self, end: End) {
        if let Some(attempt) = self.attempt.take() {
            attempt.end(end);
        }
    }
}
