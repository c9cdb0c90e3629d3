//! A message that a majority of relays agreed on.

mod guarded;

use std::{sync::Arc, time::SystemTime};

use bytes::Bytes;
use mirrornet_common::{
    Address, Content, Digest, Flags, Header, MessageId, Name, OriginalMessage, Payload,
    guard::{Finding, Tier},
    protection::Permit,
};

/// A delivered message. Until it is acknowledged, it comes again whenever its inbox is reopened.
#[derive(Clone, Debug)]
pub struct Message {
    pub(crate) number: u64,
    pub(crate) payload: Payload,
    pub(crate) origin: Arc<Origin>,
    /// Boxed, since most messages have none.
    headers: Option<Box<Headers>>,
    /// The most that it can be trusted, whatever its sources.
    ceiling: Tier,
    attempt: u32,
}

#[derive(Clone, Debug, Default)]
struct Headers {
    reply_to: Option<Address>,
    in_reply_to: Option<MessageId>,
    error: bool,
    permit: Option<Box<Permit>>,
    grant: Option<Bytes>,
    original: Option<Box<OriginalMessage>>,
    /// The rest is the guard's word, and never the sender's.
    flags: Vec<Finding>,
    released: bool,
    asked: bool,
}

/// What the messages of one unit have in common.
#[derive(Debug)]
pub(crate) struct Origin {
    pub header: Header,
    pub digest: Digest,
    pub agreed: Vec<Name>,
    pub dissented: Vec<Name>,
    pub late: bool,
}

impl Message {
    /// It is the same each time that the message comes, even after it has been a dead letter.
    pub fn id(&self) -> MessageId {
        self.original().map_or_else(|| self.copy_id(), |original| original.id.clone())
    }

    pub fn sender(&self) -> &Name {
        &self.original().map_or(&self.origin.header.lane, |original| &original.id.lane).sender
    }

    /// Which attempt at the message this is, counting from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    pub fn to(&self) -> &Address {
        &self.origin.header.to
    }

    pub fn payload(&self) -> &Payload {
        &self.payload
    }

    /// When it left, by its sender's clock.
    pub fn sent_at(&self) -> SystemTime {
        self.original().map_or(self.origin.header.sent_at, |original| original.sent_at).into()
    }

    /// When its time to live runs out. For a request, that is when its caller stops waiting.
    pub fn expires_at(&self) -> SystemTime {
        self.origin.header.expires_at.into()
    }

    /// Where its sender waits for a reply, if it is a request. It is always an address of the
    /// sender's own.
    pub fn reply_to(&self) -> Option<&Address> {
        self.headers.as_ref()?.reply_to.as_ref()
    }

    /// The request that it answers, if it is a reply.
    pub fn in_reply_to(&self) -> Option<&MessageId> {
        self.headers.as_ref()?.in_reply_to.as_ref()
    }

    /// Whether it is a reply whose payload says why the request failed.
    #[doc(hidden)]
    pub fn is_error(&self) -> bool {
        self.headers.as_ref().is_some_and(|headers| headers.error)
    }

    /// The digest that was voted on. Messages that travelled in one round share it.
    pub fn digest(&self) -> Digest {
        self.origin.digest
    }

    /// The relays that had voted for it by the time it was delivered.
    pub fn agreed(&self) -> &[Name] {
        &self.origin.agreed
    }

    /// The relays that had voted for something else by then. Delivery waits for no more than a
    /// majority, so later dissent is only in the inbox's own record.
    pub fn dissented(&self) -> &[Name] {
        &self.origin.dissented
    }

    /// Whether later messages of its lane have gone before it.
    pub fn is_late(&self) -> bool {
        self.origin.late
    }

    pub(crate) fn new(number: u64, content: Content, origin: Arc<Origin>) -> Self {
        let Content { mut payload, reply_to, in_reply_to, error, permit, original } = content;
        let sender = &origin.header.lane.sender;
        let grant = payload.take_grant_token();
        // Otherwise a sender could have the receiver write to a third agent, in its own name.
        let reply_to = reply_to.filter(|address| address.agent == *sender);
        // Otherwise a sender could speak as any other.
        let original = original.filter(|_| origin.header.to.agent == *sender);
        let is_plain = reply_to.is_none() && in_reply_to.is_none() && !error;
        let headers = (!is_plain || grant.is_some() || original.is_some()).then(|| {
            Headers { reply_to, in_reply_to, error, permit, grant, original, ..Headers::default() }
                .into()
        });
        Self { number, payload, origin, headers, ceiling: Tier::default(), attempt: 1 }
    }
}

/// What the agent needs in order to count attempts and keep dead letters.
#[doc(hidden)]
impl Message {
    /// The id under which the relays hold it. That is not its `id` if it is or was a dead letter.
    pub fn copy_id(&self) -> MessageId {
        self.origin.header.lane.message(self.number)
    }

    /// The agent that sent this copy.
    pub fn copy_sender(&self) -> &Name {
        &self.origin.header.lane.sender
    }

    pub fn original(&self) -> Option<&OriginalMessage> {
        self.headers.as_ref()?.original.as_deref()
    }

    pub fn is_strict(&self) -> bool {
        self.origin.header.flags.has(Flags::STRICT)
    }

    pub fn is_volatile(&self) -> bool {
        self.origin.header.flags.has(Flags::VOLATILE)
    }

    pub fn at_attempt(self, attempt: u32) -> Self {
        Self { attempt, ..self }
    }
}
