//! Hands out attempts to whatever runs the handlers: `Inbox::serve`, or a language's binding.

use std::{fmt, sync::Arc};

use mirrornet_common::Payload;
use mirrornet_guard::AllowList;
use mirrornet_receiver::InboxError;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{consumer::Consumer, options::ServeOptions};
use crate::{
    attempts::{End, Handling},
    message::Message,
};

/// Gives out an inbox's messages as there is room to handle them. See
/// [`Inbox::dispatcher`](crate::Inbox::dispatcher).
pub struct Dispatcher {
    consumer: Arc<Consumer>,
    handling: Handling,
    allow: Option<AllowList>,
    room: Arc<Semaphore>,
}

impl Dispatcher {
    pub(super) fn new(consumer: Arc<Consumer>, options: ServeOptions) -> Result<Self, InboxError> {
        let allow = options.allow.map(|agents| AllowList::new(agents, &consumer.guarded.network()));
        Ok(Self {
            allow: allow.transpose().map_err(InboxError::UnknownAgent)?,
            consumer,
            handling: options.handling,
            room: Arc::new(Semaphore::new(options.limit)),
        })
    }

    /// Waits until a handler can start. Cancelling the wait loses no message.
    pub async fn next(&self) -> Result<Attempt, InboxError> {
        loop {
            let room = tokio::select! {
                biased;
                room = self.room.clone().acquire_owned() => room.map_err(|_| InboxError::Closed)?,
                () = self.consumer.closing.cancelled() => return Err(InboxError::Closed),
            };
            let message = self.consumer.next(self.handling).await?;
            let attempt =
                Attempt { consumer: self.consumer.clone(), message, end: None, _room: room };
            match self.allow.as_ref().and_then(|list| list.objection(&attempt.message.incoming)) {
                Some(reason) => attempt.refuse(reason),
                None => return Ok(attempt),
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
    /// The message to handle, whose [`attempt`](Message::attempt) counts this one.
    pub fn message(&self) -> &Message {
        &self.message
    }

    /// Whether [`finish`](Self::finish) would send its reply.
    pub fn wants_reply(&self) -> bool {
        self.message.reply_to().is_some() && self.consumer.is_running(&self.message)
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

    /// Ends the attempt because the message's sender is not entitled to have it handled.
    pub(super) fn refuse(self, reason: String) {
        match self.message.incoming.may_be_rejected() {
            true => self.reject(&reason),
            false => self.end(End::GivenUp(reason)),
        }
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
