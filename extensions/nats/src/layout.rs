//! Version 1 of the subjects, streams and messages on a NATS route.

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use mirrornet_common::{
    Body, Frame, Name, Receipt, Vote,
    frame::{LENGTH_LEN, frame_len},
};

/// The header that holds a message's frame.
pub(crate) const FRAME: &str = "Mirror-Frame";
/// The header that holds it instead if it has shares. The other then holds a [`placeholder`].
pub(crate) const FRAME_WITH_SHARES: &str = "Mirror-Frame-With-Shares";
/// The inbox that a placeholder names, which nobody opens.
const PLACEHOLDER_INBOX: &str = "mirror1.awaiting-upgrade";
/// The headers that the server adds to a message that it has stored.
pub(crate) const SUBJECT: &str = "Nats-Subject";
pub(crate) const SEQUENCE: &str = "Nats-Sequence";

/// What an agent publishes, and what the server announces once it has stored that.
pub(crate) const PUT: &str = "mirror1.put";
pub(crate) const NEW: &str = "mirror1.new";
/// Where an agent's answers come.
pub(crate) const ANSWERS: &str = "mirror1.answer";

/// One of the three streams that each agent has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum StreamKind {
    Mail,
    Volatile,
    Receipts,
}

impl StreamKind {
    pub(crate) const ALL: [Self; 3] = [Self::Mail, Self::Volatile, Self::Receipts];

    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Mail => "mail",
            Self::Volatile => "volatile",
            Self::Receipts => "receipts",
        }
    }

    pub(crate) fn stream(self, owner: &Name) -> String {
        format!("mirror1_{}_{}", self.word(), token(owner))
    }

    /// Where `from` publishes for `to`. Either may be `*`, so both are tokens.
    pub(crate) fn subject(self, to: &str, from: &str) -> String {
        format!("{PUT}.{}.{to}.{from}", self.word())
    }
}

/// A stored message: its stream and its number there.
pub(crate) type Place = (StreamKind, u64);

/// A NATS message to publish, which expects an answer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Request {
    /// It names the stream, and what is wanted of it.
    pub subject: String,
    /// A vote or a receipt, in base 64.
    pub frame: Option<String>,
    /// What release 0.1 reads in place of a frame that it does not know.
    pub placeholder: Option<String>,
    /// A round's body, a query in JSON, or nothing.
    pub payload: Bytes,
}

impl Request {
    /// The names and values of its headers.
    pub(crate) fn headers(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let name = if self.placeholder.is_some() { FRAME_WITH_SHARES } else { FRAME };
        let frame = self.frame.as_deref().map(|frame| (name, frame));
        self.placeholder.as_deref().map(|value| (FRAME, value)).into_iter().chain(frame)
    }
}

/// All that an agent can ask of JetStream, and only of its own streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verb {
    Get,
    Delete,
    Info,
}

impl Verb {
    pub(crate) const ALL: [Self; 3] = [Self::Get, Self::Delete, Self::Info];

    /// The subject in the agent's account.
    pub(crate) fn subject(self, kind: StreamKind) -> String {
        let verb = match self {
            Self::Get => "get",
            Self::Delete => "delete",
            Self::Info => "info",
        };
        format!("mirror1.{verb}.{}", kind.word())
    }

    pub(crate) fn request(self, kind: StreamKind, query: impl Into<Bytes>) -> Request {
        Request { subject: self.subject(kind), payload: query.into(), ..Request::default() }
    }

    /// The subject that the server maps `subject` to.
    pub(crate) fn api(self, stream: &str) -> String {
        match self {
            Self::Get => format!("$JS.API.DIRECT.GET.{stream}"),
            Self::Delete => format!("$JS.API.STREAM.MSG.DELETE.{stream}"),
            Self::Info => format!("$JS.API.STREAM.INFO.{stream}"),
        }
    }
}

/// A name as one token of a subject, or a part of a stream's name. No name holds a `~`.
pub(crate) fn token(name: &Name) -> String {
    name.as_str().replace('.', "~")
}

/// Everything that is announced to `owner`.
pub(crate) fn announcements(owner: &Name) -> String {
    format!("{NEW}.*.{}.*", token(owner))
}

/// The stream and the publisher that a subject under `root` names, if it is addressed to `owner`.
pub(crate) fn origin(subject: &str, root: &str, owner: &Name) -> Option<(StreamKind, Name)> {
    let mut tokens = subject.strip_prefix(root)?.strip_prefix('.')?.split('.');
    let word = tokens.next()?;
    let to = tokens.next()?;
    let from = tokens.next()?;
    (to == token(owner) && tokens.next().is_none()).then_some(())?;
    let kind = StreamKind::ALL.into_iter().find(|kind| kind.word() == word)?;
    Some((kind, from.replace('~', ".").parse().ok()?))
}

/// A round's header value and payload. The body stays out of the header, so that an announcement,
/// which has no payload, is a whole vote.
pub(crate) fn pack_round(vote: &Vote) -> (String, Bytes) {
    let payload = vote.body.attached().cloned();
    let body = if payload.is_some() { Body::Stored } else { Body::Absent };
    (pack(&Frame::Vote(Vote { body, ..vote.witnessed() })), payload.unwrap_or_default())
}

/// Release 0.1 deletes a message whose frame it cannot read, and could reject this round if it were
/// shown it without its shares. What it leaves alone until it expires is a round for another inbox.
pub(crate) fn placeholder(vote: &Vote) -> Option<String> {
    vote.shares.first()?;
    let mut fields = vote.header.fields().clone();
    fields.to.inbox = PLACEHOLDER_INBOX.parse().ok();
    fields.extensions.clear();
    Some(pack_round(&Vote { header: fields.encode(), shares: Vec::new(), ..vote.clone() }).0)
}

/// The number of the latest polynomial that a vote has a share of.
pub(crate) fn latest_polynomial(vote: &Vote) -> Option<u16> {
    vote.shares.iter().map(|share| share.polynomial).max()
}

pub(crate) fn pack(frame: &Frame) -> String {
    STANDARD.encode(frame.encode().to_vec())
}

/// The round in a header value, if it is from the agent that the server let publish it.
pub(crate) fn unpack_round(value: &str, from: &Name, owner: &Name) -> Option<Vote> {
    let Frame::Vote(vote) = unpack(value)? else { return None };
    let is_as_addressed = vote.header.lane.sender == *from && vote.header.to.agent == *owner;
    (is_as_addressed && vote.body.attached().is_none()).then_some(vote)
}

/// The receipt in a header value, if it is from the agent that the server let publish it.
pub(crate) fn unpack_receipt(value: &str, from: &Name, owner: &Name) -> Option<Receipt> {
    let Frame::Receipt(receipt) = unpack(value)? else { return None };
    (receipt.to.agent == *from && receipt.lane.sender == *owner).then_some(receipt)
}

/// The receipt in a header value, if `owner` has left it for its own next consumer.
pub(crate) fn unpack_settled(value: &str, from: &Name, owner: &Name) -> Option<Receipt> {
    (from == owner).then_some(())?;
    let Frame::Settled(receipt) = unpack(value)? else { return None };
    (receipt.to.agent == *owner).then_some(receipt)
}

fn unpack(value: &str) -> Option<Frame> {
    let bytes = Bytes::from(STANDARD.decode(value).ok()?);
    let (length, rest) = bytes.split_first_chunk()?;
    (frame_len(*length).ok()? == rest.len()).then_some(())?;
    Frame::decode(bytes.slice(LENGTH_LEN..)).ok()
}
