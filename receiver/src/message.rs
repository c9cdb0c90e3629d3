//! A message that a majority of relays agreed on.

mod guarded;

use std::{
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use bytes::Bytes;
use mirrornet_common::{
    Address, Content, Digest, Header, MessageId, Name, Payload,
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
}

#[derive(Clone, Debug, Default)]
struct Headers {
    reply_to: Option<Address>,
    in_reply_to: Option<MessageId>,
    error: bool,
    permit: Option<Box<Permit>>,
    grant: Option<Bytes>,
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
    pub fn id(&self) -> MessageId {
        self.origin.header.lane.message(self.number)
    }

    pub fn sender(&self) -> &Name {
        &self.origin.header.lane.sender
    }

    pub fn to(&self) -> &Address {
        &self.origin.header.to
    }

    pub fn payload(&self) -> &Payload {
        &self.payload
    }

    /// When it left, by its sender's clock.
    pub fn sent_at(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_millis(self.origin.header.sent_at.0)
    }

    /// When its time to live runs out. For a request, that is when its caller stops waiting.
    pub fn expires_at(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_millis(self.origin.header.expires_at.0)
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
        let Content { mut payload, reply_to, in_reply_to, error, permit } = content;
        let grant = payload.take_grant_token();
        // Otherwise a sender could have the receiver write to a third agent, in its own name.
        let reply_to = reply_to.filter(|address| address.agent == origin.header.lane.sender);
        let headers = (reply_to.is_some() || in_reply_to.is_some() || error || grant.is_some())
            .then(|| Headers { reply_to, in_reply_to, error, permit, grant, ..Headers::default() });
        Self { number, payload, origin, headers: headers.map(Box::new), ceiling: Tier::default() }
    }
}
