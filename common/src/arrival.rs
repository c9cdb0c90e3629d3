//! A message that a majority of relays voted for, as the receiver hands it on.

use std::{mem, sync::Arc};

use bytes::Bytes;

use crate::{
    call::CallHeader,
    dead_letter::OriginalMessage,
    digest::Digest,
    header::{Flags, Header},
    headers::{Headers, IdempotencyKey},
    id::MessageId,
    labels::Attachments,
    name::{Address, Name},
    payload::{Content, Payload, labels_mut},
    protection::Permit,
    time::Timestamp,
};

/// One accepted message. Cloning is cheap.
///
/// A dead letter, and one that is being retried, is a *copy* that an agent sent to itself. Its
/// [`id`](Self::id) and [`sender`](Self::sender) are those of its original, while relays and the
/// receiver know it by [`copy_id`](Self::copy_id). For any other message the two are the same.
#[derive(Clone, Debug)]
pub struct Arrival {
    number: u64,
    payload: Payload,
    envelope: Arc<Envelope>,
    /// They are kept apart, since plain messages have none.
    headers: Option<Arc<MessageHeaders>>,
}

/// What the messages that were voted on together have in common.
#[derive(Clone, Debug)]
pub struct Envelope {
    /// The header of their round, or of the first round if there were several.
    pub header: Header,
    /// The digest that the majority voted for.
    pub digest: Digest,
    /// The relays that had voted for that digest when the round was opened.
    pub agreed: Vec<Name>,
    /// The relays that had voted for another.
    pub dissented: Vec<Name>,
    /// Whether later messages of the lane were delivered first.
    pub late: bool,
}

/// All that it takes to settle a message, for a consumer that does not have it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MessageRef {
    /// The id under which the relays store it.
    pub id: MessageId,
    /// When its round was sent.
    pub sent_at: Timestamp,
    /// When its round expires.
    pub expires_at: Timestamp,
    /// The idempotency key that acknowledging it uses up.
    pub key: Option<IdempotencyKey>,
}

#[derive(Clone, Debug, Default)]
struct MessageHeaders {
    reply_to: Option<Address>,
    in_reply_to: Option<MessageId>,
    error: bool,
    permit: Option<Box<Permit>>,
    attached: Attachments,
    original: Option<Box<OriginalMessage>>,
    call: Option<CallHeader>,
}

impl Arrival {
    /// Makes message `number` of a lane, and drops the headers that its sender had no right to set.
    pub fn new(number: u64, content: Content, envelope: Arc<Envelope>) -> Self {
        let Content { mut payload, reply_to, in_reply_to, error, permit, original, call } = content;
        let sender = &envelope.header.lane.sender;
        // Otherwise a forward of the payload would carry a grant, a header or a key further.
        let labels = payload.labels.as_mut().filter(|it| it.attached != Attachments::default());
        let attached = labels.map(|labels| mem::take(&mut Arc::make_mut(labels).attached));
        // Otherwise a sender could have the receiver write to a third agent, in its own name.
        let reply_to = reply_to.filter(|address| address.agent == *sender);
        // Otherwise a sender could speak as any other.
        let original = original.filter(|_| envelope.header.to.agent == *sender);
        let is_plain = reply_to.is_none() && in_reply_to.is_none() && !error && call.is_none();
        let headers = (!is_plain || attached.is_some() || original.is_some()).then(|| {
            let attached = attached.unwrap_or_default();
            MessageHeaders { reply_to, in_reply_to, error, permit, attached, original, call }.into()
        });
        Self { number, payload, envelope, headers }
    }

    /// The same message, for its lane to go on without. It is late from now on, and no longer keeps
    /// the rest of its round in memory.
    #[must_use]
    pub fn set_aside(mut self) -> Self {
        Arc::make_mut(&mut self.envelope).late = true;
        self.payload.bytes = Bytes::copy_from_slice(&self.payload.bytes);
        self
    }

    /// The id under which it was first sent.
    pub fn id(&self) -> MessageId {
        self.original().map_or_else(|| self.copy_id(), |original| original.id.clone())
    }

    /// The agent that first sent it.
    pub fn sender(&self) -> &Name {
        self.original().map_or(self.copy_sender(), |original| &original.id.lane.sender)
    }

    /// When it was first sent, by its sender's clock.
    pub fn sent_at(&self) -> Timestamp {
        self.original().map_or(self.header().sent_at, |original| original.sent_at)
    }

    /// When it expires, which for a request is sooner than its round does.
    pub fn expires_at(&self) -> Timestamp {
        match self.call() {
            Some(CallHeader::Request { deadline, .. }) => deadline.min(self.header().expires_at),
            _ => self.header().expires_at,
        }
    }

    /// The digest that was voted on when it was first sent.
    pub fn first_digest(&self) -> Digest {
        self.original().map_or(self.envelope.digest, |original| original.digest)
    }

    /// The id under which the relays store this copy.
    pub fn copy_id(&self) -> MessageId {
        self.header().lane.message(self.number)
    }

    /// The agent that sent this copy.
    pub fn copy_sender(&self) -> &Name {
        &self.header().lane.sender
    }

    /// This copy's number on its lane.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// The address that this copy was sent to.
    pub fn to(&self) -> &Address {
        &self.header().to
    }

    /// The header of the round that carried this copy.
    pub fn header(&self) -> &Header {
        &self.envelope.header
    }

    /// How the vote on this copy went.
    pub fn envelope(&self) -> &Envelope {
        &self.envelope
    }

    /// Whether later messages of its lane were delivered before it.
    pub fn is_late(&self) -> bool {
        self.envelope.late
    }

    /// Whether its lane fails rather than skip a message.
    pub fn is_strict(&self) -> bool {
        self.header().flags.has(Flags::STRICT)
    }

    /// Whether relays keep it in memory only.
    pub fn is_volatile(&self) -> bool {
        self.header().flags.has(Flags::VOLATILE)
    }

    /// Its payload, with every label that a forward keeps.
    pub fn payload(&self) -> &Payload {
        &self.payload
    }

    /// Lets its recipient add to the payload's labels.
    pub fn payload_mut(&mut self) -> &mut Payload {
        &mut self.payload
    }

    /// Where its sender waits for a reply, if it is a request.
    pub fn reply_to(&self) -> Option<&Address> {
        self.headers.as_ref()?.reply_to.as_ref()
    }

    /// The request that it claims to answer.
    pub fn in_reply_to(&self) -> Option<&MessageId> {
        self.headers.as_ref()?.in_reply_to.as_ref()
    }

    /// Whether its payload says why a request failed.
    pub fn is_error(&self) -> bool {
        self.headers.as_ref().is_some_and(|headers| headers.error)
    }

    /// What a reply to it must show the relays.
    pub fn permit(&self) -> Option<&Permit> {
        self.headers.as_ref()?.permit.as_deref()
    }

    /// The token that was attached to it, which has not been verified.
    pub fn grant_token(&self) -> Option<&Bytes> {
        self.headers.as_ref()?.attached.grant.as_ref()
    }

    /// The headers that its sender's application gave it.
    pub fn headers(&self) -> &Headers {
        self.headers.as_ref().map_or(Headers::EMPTY, |headers| &headers.attached.headers)
    }

    /// Its idempotency key.
    pub fn key(&self) -> Option<&IdempotencyKey> {
        self.headers.as_ref()?.attached.key.as_ref()
    }

    /// The key of a plain message or a request. The rest of a call has one only to name that call,
    /// and a dead letter is the very message that used its key.
    pub fn key_to_use(&self) -> Option<&IdempotencyKey> {
        self.key().filter(|_| {
            matches!(self.call(), None | Some(CallHeader::Request { .. }))
                && self.in_reply_to().is_none()
                && self.original().is_none()
        })
    }

    /// What another consumer needs to settle this copy.
    pub fn to_ref(&self) -> MessageRef {
        let header = self.header();
        let key = self.key_to_use().cloned();
        MessageRef {
            id: self.copy_id(),
            sent_at: header.sent_at,
            expires_at: header.expires_at,
            key,
        }
    }

    /// Its part in a call.
    pub fn call(&self) -> Option<CallHeader> {
        self.headers.as_ref()?.call
    }

    /// The message that it is a copy of, if it is or was a dead letter.
    pub fn original(&self) -> Option<&OriginalMessage> {
        self.headers.as_ref()?.original.as_deref()
    }

    /// Its payload and headers as they would be written into a round, with all that was attached.
    pub fn content(&self) -> Content {
        let MessageHeaders { reply_to, in_reply_to, error, permit, attached, original, call } =
            self.headers.as_deref().cloned().unwrap_or_default();
        let mut payload = self.payload.clone();
        if attached != Attachments::default() {
            labels_mut(&mut payload).attached = attached;
        }
        Content { payload, reply_to, in_reply_to, error, permit, original, call }
    }
}
