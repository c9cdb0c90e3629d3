//! A received message, as the application has it.

use std::{sync::Arc, time::SystemTime};

use futures_util::future::OptionFuture;
use mirrornet_common::{
    Address, Arrival, Digest, Headers, IdempotencyKey, MessageId, Name, Payload, labels::Tier,
};
use mirrornet_guard::{Finding, Incoming};
use mirrornet_sender::SendError;

use crate::{
    attempts::Count,
    pool::{membership::TakenMessages, signal::Task},
    replies::RunningCall,
};

/// A delivered message. Until it is acknowledged, it comes again whenever its inbox is reopened.
#[derive(Clone, Debug)]
pub struct Message {
    pub(crate) incoming: Incoming,
    pub(crate) attempt: u32,
    /// Why the guard refused it, if it is a retried dead letter that must be stored as one again.
    /// Such a message goes as far as the inbox's attempts, and never reaches the application.
    pub(crate) refusal: Option<Box<str>>,
    /// Its call, if it is a request that an inbox has taken.
    pub(crate) call: Option<Arc<RunningCall>>,
    /// The attempts that other workers have made at it, and how many were lost while they held it.
    pub(crate) earlier: Option<Box<(Count, u32)>>,
    /// Where it would be listed if another consumer took it from this one.
    pub(crate) taken: Option<Arc<TakenMessages>>,
}

impl Message {
    /// Its id, which is the same each time that it comes, even after it has been a dead letter.
    pub fn id(&self) -> MessageId {
        self.arrival().id()
    }

    /// The agent that sent it. For a dead letter, that is the agent that first sent it.
    pub fn sender(&self) -> &Name {
        self.arrival().sender()
    }

    /// Which attempt at the message this is, counting from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// The address that it was sent to.
    pub fn to(&self) -> &Address {
        self.arrival().to()
    }

    /// Its bytes, format and labels.
    pub fn payload(&self) -> &Payload {
        self.arrival().payload()
    }

    /// The headers that its sender gave it. An agent that has contracts gets only a `traceparent`.
    pub fn headers(&self) -> &Headers {
        self.incoming.headers()
    }

    /// The idempotency key that its sender gave it. An agent that has contracts is not shown it.
    pub fn idempotency_key(&self) -> Option<&IdempotencyKey> {
        self.incoming.idempotency_key()
    }

    /// When it left, by its sender's clock.
    pub fn sent_at(&self) -> SystemTime {
        self.arrival().sent_at().into()
    }

    /// When its time to live runs out. For a request, that is when its caller stops waiting.
    pub fn expires_at(&self) -> SystemTime {
        self.arrival().expires_at().into()
    }

    /// Where its sender waits for a reply, if it is a request. It is always an address of the
    /// sender's own.
    pub fn reply_to(&self) -> Option<&Address> {
        self.arrival().reply_to()
    }

    /// Whether it is a request whose caller takes [chunks](Self::send_chunk) as they come.
    pub fn wants_stream(&self) -> bool {
        self.call.as_ref().is_some_and(|call| call.is_streamed())
    }

    /// Sends a piece of the reply to this request. It waits while the caller has 1,024 chunks or
    /// 1 MiB still to read. The handler's result ends the stream, and is its last chunk unless it
    /// is empty.
    ///
    /// A caller that did not ask for a stream gets one reply: text and bytes joined end to end, or
    /// an array of JSON values. For a plain message, chunks are dropped as a result is.
    pub async fn send_chunk(&self, chunk: impl Into<Payload>) -> Result<(), SendError> {
        match &self.call {
            Some(call) => call.send_chunk(chunk.into()).await,
            None => Ok(()),
        }
    }

    /// Whether its work is no longer wanted. A request's caller may have given up, or not been heard
    /// from in time. Any message may have gone to another consumer while this one was cut off.
    pub fn is_cancelled(&self) -> bool {
        self.call.as_ref().is_some_and(|call| call.is_cancelled()) || self.is_taken()
    }

    /// Whether it has gone to another consumer.
    pub(crate) fn is_taken(&self) -> bool {
        self.taken.as_ref().is_some_and(|taken| taken.contains(self.arrival()))
    }

    /// Waits until it [is cancelled](Self::is_cancelled).
    /// [`serve`](crate::Inbox::serve) watches for that by itself, and drops the handler's future.
    pub async fn cancelled(&self) {
        let given_up = OptionFuture::from(self.call.as_ref().map(|call| call.cancelled()));
        let taken = OptionFuture::from(self.taken.as_ref().map(|it| it.wait_for(self.arrival())));
        tokio::select! {
            Some(()) = given_up => {}
            Some(()) = taken => {}
            else => std::future::pending().await,
        }
    }

    /// The request that it answers, if it is a reply.
    pub fn in_reply_to(&self) -> Option<&MessageId> {
        self.arrival().in_reply_to()
    }

    /// Whether it is a reply whose payload says why the request failed. A caller gets such a reply
    /// as an error, so only one that was released from quarantine comes as a message.
    pub fn is_error(&self) -> bool {
        self.arrival().is_error()
    }

    /// Whether it was sent on a volatile lane, whose messages relays keep in memory only.
    pub fn is_volatile(&self) -> bool {
        self.arrival().is_volatile()
    }

    /// The digest that was voted on. Messages that travelled in one round share it.
    pub fn digest(&self) -> Digest {
        self.arrival().envelope().digest
    }

    /// The relays that had voted for it by the time it was delivered.
    pub fn agreed(&self) -> &[Name] {
        &self.arrival().envelope().agreed
    }

    /// The relays that had voted for something else by then. Delivery waits for no more than a
    /// majority, so later dissent is only in the inbox's own record.
    pub fn dissented(&self) -> &[Name] {
        &self.arrival().envelope().dissented
    }

    /// Whether later messages of its lane have gone before it.
    pub fn is_late(&self) -> bool {
        self.arrival().is_late()
    }

    /// Its effective tier, which is the lowest of its sender's in this agent's topology and those
    /// of its [`sources`](Payload::sources).
    pub fn tier(&self) -> Tier {
        self.incoming.tier()
    }

    /// What checks had against it. For a released message, that includes why it was held.
    pub fn flags(&self) -> &[Finding] {
        self.incoming.findings()
    }

    /// Whether it was held in quarantine, and released.
    pub fn was_held(&self) -> bool {
        self.incoming.was_held()
    }

    pub(crate) fn new(incoming: Incoming) -> Self {
        Self { incoming, attempt: 1, refusal: None, call: None, earlier: None, taken: None }
    }

    pub(crate) fn from_task(Task { arrival, count, losses }: Task) -> Self {
        let has_history = losses > 0 || count != Count::default();
        Self { earlier: has_history.then(|| (count, losses).into()), ..Self::from_arrival(arrival) }
    }

    pub(crate) fn size(&self) -> usize {
        self.payload().bytes().len()
    }
}

/// Converts between a [`Message`] and what the receiver gave, for code that drives the state
/// machines by itself, as the simulator does.
pub trait MessageExt {
    /// The first attempt at a message that the guard has not seen.
    fn from_arrival(arrival: Arrival) -> Self;

    /// The message as the receiver accepted it.
    fn arrival(&self) -> &Arrival;
}

impl MessageExt for Message {
    fn from_arrival(arrival: Arrival) -> Self {
        Self::new(Incoming::new(arrival))
    }

    fn arrival(&self) -> &Arrival {
        self.incoming.arrival()
    }
}

impl AsRef<Payload> for Message {
    fn as_ref(&self) -> &Payload {
        self.payload()
    }
}

/// Sending a received message on is a forward, which keeps its kind, context and sources.
impl From<&Message> for Payload {
    fn from(message: &Message) -> Self {
        message.payload().clone()
    }
}
