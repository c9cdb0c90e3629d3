//! A message's payload in canonical form.

use std::{fmt, sync::Arc};

use bytes::Bytes;

use crate::{
    call::CallHeader,
    dead_letter::OriginalMessage,
    headers::{HeaderError, IdempotencyKey},
    id::MessageId,
    json,
    labels::{Context, Kind, Labels, Source, Tier},
    name::Address,
    protection::Permit,
};

/// What a payload is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Any bytes, unchanged.
    Bytes = 0,
    /// UTF-8, unchanged.
    Text = 1,
    /// JSON in the canonical form of RFC 8785.
    Json = 2,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Bytes => "bytes",
            Self::Text => "text",
            Self::Json => "json",
        })
    }
}

/// The bytes of a message, and their format. Strings convert into text, and byte vectors into
/// bytes. Cloning is cheap. Payloads are equal if their bytes and formats are, whatever their labels.
#[derive(Clone, Debug)]
pub struct Payload {
    pub(crate) format: Format,
    pub(crate) bytes: Bytes,
    /// Shared and boxed, since most payloads have none.
    pub(crate) labels: Option<Arc<Labels>>,
}

impl PartialEq for Payload {
    fn eq(&self, other: &Self) -> bool {
        self.format == other.format && self.bytes == other.bytes
    }
}

impl Eq for Payload {}

impl Payload {
    /// Checks `input` against `format`, and puts JSON into canonical form.
    pub fn new(format: Format, input: impl Into<Bytes>) -> Result<Self, PayloadError> {
        let input = input.into();
        let text = || {
            str::from_utf8(&input).map_err(|e| PayloadError::NotUtf8 { offset: e.valid_up_to() })
        };
        let bytes = match format {
            Format::Bytes => input,
            Format::Text => text().map(|_| input.clone())?,
            Format::Json => json::canonicalize(text()?)?.into(),
        };
        Ok(Self { format, bytes, labels: None })
    }

    /// A JSON payload, from any spelling of it.
    pub fn json(text: &str) -> Result<Self, PayloadError> {
        Ok(Self { format: Format::Json, bytes: json::canonicalize(text)?.into(), labels: None })
    }

    /// Whether it is bytes, text or JSON.
    pub fn format(&self) -> Format {
        self.format
    }

    /// The payload as it travels. JSON is in canonical form.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The payload as a string, if it is UTF-8. Text and JSON always are.
    pub fn as_str(&self) -> Option<&str> {
        str::from_utf8(&self.bytes).ok()
    }

    /// Names the contract that the payload keeps. Like every label, it stays with the payload when
    /// that is forwarded.
    #[must_use]
    pub fn with_kind(mut self, kind: Kind) -> Self {
        labels_mut(&mut self).kind = Some(kind);
        self
    }

    /// Declares something outside the network that the payload was made from, such as a web page.
    /// Its receiver trusts it no further than `tier`. The first 200 bytes of `name` are kept.
    #[must_use]
    pub fn with_source(mut self, name: &str, tier: Tier) -> Self {
        labels_mut(&mut self).provenance.add(Source::declared(name, tier));
        self
    }

    /// Declares a received message that the payload was made from, and so all of that one's sources.
    #[must_use]
    pub fn derived_from(mut self, other: impl AsRef<Self>) -> Self {
        for source in other.as_ref().sources() {
            labels_mut(&mut self).provenance.add(source.clone());
        }
        self
    }

    /// Binds the payload to a conversation.
    #[must_use]
    pub fn with_context(mut self, context: Context) -> Self {
        labels_mut(&mut self).context = Some(context);
        self
    }

    /// Gives the message a header, in place of any of that name. Headers are sealed with the
    /// payload, and do not stay with it when it is forwarded.
    pub fn with_header(mut self, name: &str, value: &str) -> Result<Self, HeaderError> {
        labels_mut(&mut self).attached.headers.insert(name, value)?;
        Ok(self)
    }

    /// Makes it safe to send the message again. Of the messages that one agent sends to one address
    /// with one key, only one is delivered, and a repeated request joins the first one's call.
    #[must_use]
    pub fn with_idempotency_key(mut self, key: IdempotencyKey) -> Self {
        labels_mut(&mut self).attached.key = Some(key);
        self
    }

    /// The contract that it claims to keep.
    pub fn kind(&self) -> Option<&Kind> {
        self.labels.as_ref()?.kind.as_ref()
    }

    /// What it was derived from, the least trusted first, and at most 32. Where a topology declares
    /// tiers, a received payload's sender is among them.
    pub fn sources(&self) -> &[Source] {
        self.labels.as_ref().map_or(&[], |labels| labels.provenance.sources())
    }

    /// The conversation that it is bound to.
    pub fn context(&self) -> Option<Context> {
        self.labels.as_ref()?.context
    }
}

/// A payload's labels, which it stops sharing with its clones so that they can be changed.
pub fn labels_mut(payload: &mut Payload) -> &mut Labels {
    Arc::make_mut(payload.labels.get_or_insert_default())
}

/// The idempotency key that a payload was given.
pub fn key_of(payload: &Payload) -> Option<&IdempotencyKey> {
    payload.labels.as_ref()?.attached.key.as_ref()
}

impl AsRef<Self> for Payload {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl From<Bytes> for Payload {
    fn from(bytes: Bytes) -> Self {
        Self { format: Format::Bytes, bytes, labels: None }
    }
}

/// No bytes, for a handler that has nothing to say.
impl From<()> for Payload {
    fn from((): ()) -> Self {
        Bytes::new().into()
    }
}

impl From<Vec<u8>> for Payload {
    fn from(bytes: Vec<u8>) -> Self {
        Bytes::from(bytes).into()
    }
}

impl From<&[u8]> for Payload {
    fn from(bytes: &[u8]) -> Self {
        bytes.to_vec().into()
    }
}

impl From<String> for Payload {
    fn from(text: String) -> Self {
        Self { format: Format::Text, bytes: text.into(), labels: None }
    }
}

impl From<&str> for Payload {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

/// Gives a payload memory of its own, so that keeping it does not keep its whole round.
pub fn unshare_payload(payload: &mut Payload) {
    payload.bytes = Bytes::copy_from_slice(&payload.bytes);
}

/// Input that is not of the format it was declared to be.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PayloadError {
    /// Text or JSON is not UTF-8.
    #[error("text and JSON must be UTF-8, and the byte at offset {offset} is not")]
    NotUtf8 {
        /// How many bytes are valid before the first that is not.
        offset: usize,
    },
    /// JSON is not valid, or has no canonical form.
    #[error(transparent)]
    Json(#[from] json::JsonError),
}

/// A payload with its message headers: all that a round's body says about one message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Content {
    /// What the application sent.
    pub payload: Payload,
    /// Where a reply goes, if this is a request.
    pub reply_to: Option<Address>,
    /// The request that this answers, if it is a reply.
    pub in_reply_to: Option<MessageId>,
    /// Whether the payload says why a request failed, rather than answering it.
    pub error: bool,
    /// What a reply to this message must show a relay. On a reply, it is what its round shows.
    pub permit: Option<Box<Permit>>,
    /// The message that this is a copy of, if it is or was a dead letter.
    pub original: Option<Box<OriginalMessage>>,
    /// Its part in a call.
    pub call: Option<CallHeader>,
}

impl Content {
    /// A message that has only its part in a call to tell.
    pub fn of_call(call: CallHeader) -> Self {
        Self { call: Some(call), ..Payload::from(()).into() }
    }

    /// The idempotency key that its payload was given.
    pub fn key(&self) -> Option<&IdempotencyKey> {
        key_of(&self.payload)
    }
}

impl From<Payload> for Content {
    fn from(payload: Payload) -> Self {
        Self {
            payload,
            reply_to: None,
            in_reply_to: None,
            error: false,
            permit: None,
            original: None,
            call: None,
        }
    }
}
