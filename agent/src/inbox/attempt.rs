//! Hands out attempts to whatever runs the handlers: [`Inbox::serve`], or a language's binding.

use std::{collections::BTreeSet, fmt, sync::Arc};

use mirrornet_common::{Name, Payload};
use mirrornet_receiver::{InboxError, Message};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use super::{Inbox, consumer::Consumer};
use crate::attempts::{End, Handling};

/// The terms on which an inbox is served.
///
/// By default requests run side by side, and one sender's plain messages run one at a time, in
/// order. At most 256 handlers run at once.
#[derive(Clone, Debug)]
pub struct ServeOptions {
    handling: Handling,
    limit: usize,
    allow: Option<BTreeSet<Name>>,
    pub(super) stop: CancellationToken,
}

impl Default for ServeOptions {
    fn default() -> Self {
        Self { handling: Handling::Ordered, limit: 256, allow: None, stop: Default::default() }
    }
}

impl ServeOptions {
    /// Runs this many handlers at once, and at least one, whatever their messages. They start in
    /// order, and with 1 they also end in order.
    pub fn concurrency(self, handlers: usize) -> Self {
        Self { handling: Handling::Concurrent, ..self.limit(handlers) }
    }

    /// Runs at most this many handlers at once, and keeps the default's order.
    pub fn limit(self, handlers: usize) -> Self {
        Self { limit: handlers.clamp(1, Semaphore::MAX_PERMITS), ..self }
    }

    /// Serves only these agents, which must be in the topology. All others' messages are rejected.
    pub fn allow(self, agents: impl IntoIterator<Item = Name>) -> Self {
        Self { allow: Some(agents.into_iter().collect()), ..self }
    }

    /// Once `stop` is cancelled no handler starts, and serving ends when the running ones have.
    pub fn until(self, stop: CancellationToken) -> Self {
        Self { stop, ..self }
    }
}

impl Inbox {
    /// Gives out attempts one by one, for a program that runs its handlers by itself.
    /// [`serve`](Self::serve) is simpler.
    pub fn dispatcher(&self, options: ServeOptions) -> Result<Dispatcher, InboxError> {
        // A misspelt name would have all of that agent's mail rejected.
        let network = self.0.network();
        if let Some(name) = options.allow.iter().flatten().find(|it| !network.agents.contains(*it))
        {
            let problem = format!("cannot allow {name}: the topology has no agent named {name}");
            return Err(InboxError::Guard(problem));
        }
        let room = Arc::new(Semaphore::new(options.limit));
        Ok(Dispatcher { consumer: self.0.clone(), options, room })
    }
}

/// Gives out an inbox's messages as there is room to handle them. See [`Inbox::dispatcher`].
pub struct Dispatcher {
    consumer: Arc<Consumer>,
    options: ServeOptions,
    room: Arc<Semaphore>,
}

impl Dispatcher {
    /// Waits until a handler can start. Cancelling the wait loses no message.
    pub async fn next(&self) -> Result<Attempt, InboxError> {
        loop {
            let room = tokio::select! {
                biased;
                room = self.room.clone().acquire_owned() => room.map_err(|_| InboxError::Closed)?,
                () = self.consumer.closing() => return Err(InboxError::Closed),
            };
            let message = self.consumer.next(self.options.handling).await?;
            let attempt =
                Attempt { consumer: self.consumer.clone(), message, end: None, _room: room };
            let sender = attempt.message.sender();
            if self.options.allow.as_ref().is_none_or(|allowed| allowed.contains(sender)) {
                return Ok(attempt);
            }
            let why = format!("{sender} is not in this inbox's allow list");
            let reason = format!("{} does not serve {sender}: {why}", attempt.message.to());
            match attempt.message.original() {
                Some(_) => attempt.end(End::Hopeless(reason)),
                None => attempt.reject(&reason),
            }
        }
    }
}

/// One attempt at a message. Dropping it is a stop: the message comes again, and the attempt does
/// not count. If the message is settled or retried meanwhile, that stands however the attempt ends.
pub struct Attempt {
    consumer: Arc<Consumer>,
    message: Message,
    end: Option<End>,
    _room: OwnedSemaphorePermit,
}

impl Attempt {
    pub fn message(&self) -> &Message {
        &self.message
    }

    /// Whether [`finish`](Self::finish) would send its reply.
    pub fn wants_reply(&self) -> bool {
        self.message.reply_to().is_some() && self.consumer.is_open(&self.message)
    }

    /// The work is finished. A plain message is acknowledged. A request is sent `reply`, and is
    /// acknowledged once that is stored.
    pub fn finish(self, reply: Payload) {
        if !self.wants_reply() {
            return self.end(End::Done);
        }
        let consumer = self.consumer.clone();
        consumer.answer(self.message.clone(), reply.into(), self);
    }

    /// Ends the attempt without a reply of the handler's.
    pub fn end(mut self, end: End) {
        self.end = Some(end);
    }

    pub(super) fn reject(&self, reason: &str) {
        self.consumer.reject(&self.message, reason);
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        self.consumer.end(&self.message, self.end.take().unwrap_or(End::Stopped));
    }
}

impl fmt::Debug for Dispatcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Dispatcher").field(self.consumer.inbox().address()).finish()
    }
}

impl fmt::Debug for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Attempt").field(&self.message.id()).field(&self.message.attempt()).finish()
    }
}
