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

    /// Waits until a handler can start. Cancelling the wait loses no message. A worker asks its pool
    /// for this one message, so that none waits for a program that takes them one at a time.
    pub async fn next(&self) -> Result<Attempt, InboxError> {
        self.next_of(|| 1).await
    }

    /// Like [`next`](Self::next), for a program that starts every attempt at once. A worker asks for
    /// as many messages as it has room for.
    pub async fn next_of_many(&self) -> Result<Attempt, InboxError> {
        self.next_of(|| self.room.available_permits() + 1).await
    }

    async fn next_of(&self, wanted: impl Fn() -> usize) -> Result<Attempt, InboxError> {
        loop {
            let room = tokio::select! {
                biased;
                room = self.room.clone().acquire_owned() => room.map_err(|_| InboxError::Closed)?,
                () = self.consumer.closing.cancelled() => return Err(InboxError::Closed),
            };
            let message = self.consumer.next(self.handling, &wanted).await?;
            if let Some(attempt) = self.begin(message, room) {
                return Ok(attempt);
            }
        }
    }

    /// The attempts that can start without waiting, up to `limit`. Taking them together costs less.
    pub fn ready(&self, limit: usize) -> Result<Vec<Attempt>, InboxError> {
        let limit = limit.min(self.room.available_permits()).try_into().unwrap_or(u32::MAX);
        let Ok(mut room) = self.room.clone().try_acquire_many_owned(limit) else {
            return Ok(Vec::new());
        };
        let mut started = Vec::new();
        let result = self.consumer.try_next_many(self.handling, room.num_permits(), &mut started);
        // After an error they are dropped, which is a stop.
        let attempts = started.into_iter().filter_map(|it| self.begin(it, room.split(1)?));
        let attempts = attempts.collect();
        result.map(|()| attempts)
    }

    /// Waits until the inbox, which is closing, waits for no attempt any more.
    pub(super) async fn drained(&self) {
        self.consumer.drain.over.cancelled().await;
    }

    /// The attempt at a message that the consumer has given out, unless its sender is not allowed.
    fn begin(&self, message: Message, room: OwnedSemaphorePermit) -> Option<Attempt> {
        message.call.iter().for_each(|call| call.restart());
        let consumer = self.consumer.clone();
        let attempt = Attempt { consumer, message, end: Some(End::Stopped), _room: room };
        let objection = self.allow.as_ref().and_then(|it| it.objection(&attempt.message.incoming));
        let Some(reason) = objection else { return Some(attempt) };
        attempt.refuse(reason);
        None
    }
}

/// One attempt at a message. Dropping it is a stop: the message comes again, and the attempt does
/// not count. If the message is settled or retried meanwhile, that stands however the attempt ends.
///
/// Whoever runs it should stop once its message is [cancelled](Message::cancelled), and drop it.
/// Such a request does not come again. Nor does one that has begun to stream: its caller gets an error.
pub struct Attempt {
    consumer: Arc<Consumer>,
    message: Message,
    /// How it ends when it is dropped. One whose reply is on its way ends once that is stored.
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
        self.message.call.as_ref().is_some_and(|call| {
            !self.message.is_cancelled()
                && (self.consumer.is_running(&self.message) || call.is_in_mid_stream())
        })
    }

    /// The work is finished. A plain message is acknowledged. A request is sent `reply`, and is
    /// acknowledged once that is stored.
    pub fn finish(mut self, reply: Payload) {
        if !self.wants_reply() {
            return self.end(End::Done);
        }
        let is_sent = self.consumer.answer(self.message.clone(), reply.into());
        self.end = (!is_sent).then_some(End::Done);
    }

    /// Ends the attempt without a reply of the handler's.
    pub fn end(mut self, end: End) {
        self.end = Some(end);
    }

    /// Has no [drain](crate::Inbox::drain) wait for this attempt. That is for a handler which closes
    /// its own inbox or agent, and would wait for itself.
    pub fn skip_drain(&self) {
        self.consumer.skip_drain(&self.message);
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

impl Drop for Dispatcher {
    fn drop(&mut self) {
        self.consumer.membership().want_none();
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        if let Some(end) = self.end.take() {
            self.consumer.end(&self.message, end);
        }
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
