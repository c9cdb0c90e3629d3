//! Frames as bytes: a four-byte length, a kind, and the kind's fields.
//!
//! This is the only module that uses bincode, and only on tuples of integers, arrays and strings,
//! so the bytes are the ones `docs/internals/protocol.md` lists whichever library writes them.

use bincode::config::{self, Config};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{
    Code, Frame, Hello, Reason, SubscriptionState, VERSION,
    backlog::Backlog,
    query::{self, Field},
    revision::{Introduction, RevisionFrame, offer_bytes, read_offer},
};
use crate::{
    Address, Body, Digest, Header, LaneId, LaneKey, Malformed, NetworkId, Receipt, RoundId, Share,
    Timestamp, Verdict, Vote,
    header::{MAX_BODY, MAX_COUNT, MAX_HEADER},
    wire::{self, Reader, inbox_text},
};

/// The bytes of a frame's length.
pub const LENGTH_LEN: usize = 4;
/// The most that a frame's length can say.
pub const MAX_FRAME: usize = MAX_BODY + 4 * MAX_HEADER;
const MAX_AUTHENTICATOR: usize = 256;

/// The top bit of a kind. A frame without it is skipped if it is unknown or malformed.
const MUST_UNDERSTAND: u8 = 0x80;

const KEEP_ALIVE: u8 = 0x00;
const INTRODUCTION: u8 = 0x01;
const OFFER: u8 = 0x02;
const PIECE: u8 = 0x03;
const BACKLOG_QUERY: u8 = 0x04;
const BACKLOG: u8 = 0x05;
const SETTLED: u8 = 0x06;
/// Release 0.1 skips it, so such a round waits until its receiver is upgraded.
const VOTE_WITH_SHARES: u8 = 0x07;
const QUERY: u8 = 0x08;
const RESPONSE: u8 = 0x09;
const PURGE: u8 = 0x0a;
const HELLO: u8 = 0x80;
const GOODBYE: u8 = 0x81;
const PING: u8 = 0x82;
const PONG: u8 = 0x83;
const PUT: u8 = 0x84;
const STORED: u8 = 0x85;
const REFUSED: u8 = 0x86;
const SUBSCRIBE: u8 = 0x87;
const UNSUBSCRIBE: u8 = 0x88;
const SUBSCRIPTION: u8 = 0x89;
const CREDIT: u8 = 0x8a;
const VOTE: u8 = 0x8b;
const FETCH: u8 = 0x8c;
const RECEIPT: u8 = 0x8d;
/// A relay that could not keep the shares must not say that it has stored the round.
const PUT_WITH_SHARES: u8 = 0x8e;

/// In the order of their numbers on the wire.
const SUBSCRIPTION_STATES: [SubscriptionState; 5] = [
    SubscriptionState::Alone,
    SubscriptionState::Shared,
    SubscriptionState::Replaced,
    SubscriptionState::Refused,
    SubscriptionState::Unknown,
];

/// A frame's bytes, in two pieces so that a round's body is never copied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Encoded {
    /// The length, the kind and the fields.
    pub head: Bytes,
    /// The bytes that run to the end of the frame, such as a body.
    pub tail: Bytes,
}

impl Encoded {
    /// Copies the two pieces into one.
    pub fn to_vec(&self) -> Vec<u8> {
        [&self.head[..], &self.tail[..]].concat()
    }
}

/// Why bytes are not a frame. Its text completes "it was sent ...".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    /// The length or a field is not valid.
    #[error("a malformed frame: {0}")]
    Malformed(#[from] Malformed),
    /// A hello names this version of the protocol.
    #[error("protocol version {0}, where this release speaks version {VERSION}")]
    Version(u16),
    /// The kind must be understood, and is not.
    #[error("a frame of kind {0:#04x}, which this release does not know")]
    UnknownKind(u8),
}

/// How many bytes follow a frame's length.
pub fn frame_len(length: [u8; LENGTH_LEN]) -> Result<usize, DecodeError> {
    match u32::from_be_bytes(length) as usize {
        len @ 1..=MAX_FRAME => Ok(len),
        _ => Err(Malformed("its length is zero or too large").into()),
    }
}

impl Frame {
    /// The whole frame, length included.
    pub fn encode(&self) -> Encoded {
        match self {
            Self::Hello(h) => {
                let quotas = (h.max_message, h.mailbox_rounds, h.mailbox_bytes);
                put(HELLO, (VERSION, h.network.0, h.clock.0, h.capabilities, quotas, &h.software))
            }
            Self::Goodbye(reason) => put(GOODBYE, (reason.code.0, &reason.text)),
            Self::Ping(token) => put(PING, token),
            Self::Pong(token) => put(PONG, token),
            Self::Put(vote) => put_vote(PUT, PUT_WITH_SHARES, vote),
            Self::Stored(id) => put(STORED, round_fields(id)),
            Self::Refused(id, why) => put(REFUSED, (round_fields(id), why.code.0, &why.text)),
            Self::Subscribe { inbox, consumer } => put(SUBSCRIBE, (inbox_text(inbox), consumer)),
            Self::Unsubscribe { inbox } => put(UNSUBSCRIBE, inbox_text(inbox)),
            Self::Subscription { inbox, state } => {
                put(SUBSCRIPTION, (inbox_text(inbox), *state as u8))
            }
            Self::Credit { inbox, bytes } => put(CREDIT, (inbox_text(inbox), bytes)),
            Self::Vote(vote) => put_vote(VOTE, VOTE_WITH_SHARES, vote),
            Self::Fetch(id) => put(FETCH, round_fields(id)),
            Self::Receipt(receipt) => put_receipt(RECEIPT, receipt),
            Self::Settled(receipt) => put_receipt(SETTLED, receipt),
            Self::KeepAlive => put(KEEP_ALIVE, ()),
            Self::Revision(RevisionFrame::Introduction(introduction)) => {
                put_with_tail(INTRODUCTION, (), introduction.to_bytes())
            }
            Self::Revision(RevisionFrame::Offer(offer)) => {
                put_with_tail(OFFER, (), offer_bytes(offer))
            }
            Self::Revision(RevisionFrame::Piece(text)) => put_with_tail(PIECE, (), text.clone()),
            Self::BacklogQuery { histogram_end: None } => put(BACKLOG_QUERY, ()),
            Self::BacklogQuery { histogram_end: Some(end) } => put(BACKLOG_QUERY, end.0),
            Self::Backlog(backlog) => put_with_tail(BACKLOG, (), backlog.to_bytes()),
            Self::Query(token, query) => put_with_tail(QUERY, token, query.to_bytes()),
            Self::Response(token, response) => put_with_tail(RESPONSE, token, response.to_bytes()),
            Self::Purge(purge) => put_with_tail(PURGE, (), purge.to_bytes()),
            Self::Ignorable { kind, payload } => put_with_tail(*kind, (), payload.clone()),
        }
    }

    /// The frame whose bytes after the length are `frame`. A body shares `frame`'s memory.
    pub fn decode(frame: Bytes) -> Result<Self, DecodeError> {
        let (&kind, fields) = frame.split_first().ok_or(Malformed("it is empty"))?;
        Ok(match kind {
            HELLO => Self::Hello(hello(fields)?),
            GOODBYE => Self::Goodbye(reason(read_all(fields)?)?),
            PING => Self::Ping(read_all(fields)?),
            PONG => Self::Pong(read_all(fields)?),
            PUT => Self::Put(vote(&frame, fields)?),
            PUT_WITH_SHARES => Self::Put(vote_with_shares(&frame, fields)?),
            STORED => Self::Stored(round(read_all(fields)?)?),
            REFUSED => {
                let (id, why) = read_all(fields)?;
                Self::Refused(round(id)?, reason(why)?)
            }
            SUBSCRIBE => {
                let (inbox, consumer) = read_all(fields)?;
                Self::Subscribe { inbox: wire::inbox(inbox)?, consumer }
            }
            UNSUBSCRIBE => Self::Unsubscribe { inbox: wire::inbox(read_all(fields)?)? },
            SUBSCRIPTION => {
                let (inbox, state): (_, u8) = read_all(fields)?;
                let state = SUBSCRIPTION_STATES.get(usize::from(state));
                let state = *state.ok_or(Malformed("a subscription's state is unknown"))?;
                Self::Subscription { inbox: wire::inbox(inbox)?, state }
            }
            CREDIT => {
                let (inbox, bytes) = read_all(fields)?;
                Self::Credit { inbox: wire::inbox(inbox)?, bytes }
            }
            VOTE => Self::Vote(vote(&frame, fields)?),
            FETCH => Self::Fetch(round(read_all(fields)?)?),
            RECEIPT => Self::Receipt(receipt(fields)?),
            _ if kind & MUST_UNDERSTAND != 0 => return Err(DecodeError::UnknownKind(kind)),
            _ => {
                let payload = frame.slice(1..);
                skippable(kind, &payload).unwrap_or(Self::Ignorable { kind, payload })
            }
        })
    }

    /// Whether its kind is safe to skip, so that a side with no use for it goes on.
    pub fn is_skippable(&self) -> bool {
        matches!(
            self,
            Self::KeepAlive
                | Self::Revision(_)
                | Self::BacklogQuery { .. }
                | Self::Backlog(_)
                | Self::Settled(_)
                | Self::Query(..)
                | Self::Response(..)
                | Self::Purge(_)
                | Self::Ignorable { .. }
        )
    }
}

/// Reads a frame that is safe to skip, unless it is unknown or malformed.
fn skippable(kind: u8, payload: &Bytes) -> Option<Frame> {
    let mut fields = Reader(payload);
    Some(match kind {
        KEEP_ALIVE => Frame::KeepAlive,
        INTRODUCTION => {
            Frame::Revision(RevisionFrame::Introduction(Introduction::read(fields).ok()?.into()))
        }
        OFFER => Frame::Revision(RevisionFrame::Offer(read_offer(fields).ok()?.into())),
        PIECE => Frame::Revision(RevisionFrame::Piece(payload.clone())),
        BACKLOG_QUERY => Frame::BacklogQuery { histogram_end: fields.u64().ok().map(Timestamp) },
        BACKLOG => Frame::Backlog(Backlog::read(fields).ok()?.into()),
        SETTLED => Frame::Settled(receipt(payload).ok()?),
        VOTE_WITH_SHARES => Frame::Vote(vote_with_shares(payload, payload).ok()?),
        QUERY => Frame::Query(fields.u64().ok()?, Box::new(query::read(&mut fields).ok()?)),
        RESPONSE => Frame::Response(fields.u64().ok()?, Box::new(query::read(&mut fields).ok()?)),
        PURGE => Frame::Purge(query::read(&mut fields).ok()?),
        _ => return None,
    })
}

type RoundFields<'a> = (u128, u64, u16, &'a str);

fn round_fields(id: &RoundId) -> RoundFields<'_> {
    (id.first.lane.id.0, id.first.number, id.part, id.first.lane.sender.as_str())
}

fn round((id, first, part, sender): RoundFields<'_>) -> Result<RoundId, Malformed> {
    let lane = LaneKey { id: LaneId(id), sender: wire::name(sender)? };
    Ok(RoundId { first: lane.message(first), part })
}

fn hello(fields: &[u8]) -> Result<Hello, DecodeError> {
    // The version comes first in every version, whatever follows it.
    let (version, fields) = read_prefix(fields)?;
    if version != VERSION {
        return Err(DecodeError::Version(version));
    }
    let (network, clock, capabilities, quotas, software) = read_all(fields)?;
    let (max_message, mailbox_rounds, mailbox_bytes) = quotas;
    Ok(Hello {
        network: NetworkId(network),
        clock: Timestamp(clock),
        capabilities,
        max_message,
        mailbox_rounds,
        mailbox_bytes,
        software: short(software)?,
    })
}

fn reason((code, text): (u16, &str)) -> Result<Reason, Malformed> {
    Ok(Reason { code: Code(code), text: short(text)? })
}

fn short(text: &str) -> Result<String, Malformed> {
    if text.len() > 255 { Err(Malformed("text is longer than 255 bytes")) } else { Ok(text.into()) }
}

fn put_vote(kind: u8, kind_with_shares: u8, vote: &Vote) -> Encoded {
    let (presence, tail) = match &vote.body {
        Body::Absent => (0u8, Bytes::new()),
        Body::Stored => (1, Bytes::new()),
        Body::Attached(body) => (2, body.clone()),
    };
    let fields = (&vote.header.bytes()[..], vote.body_hash.0, presence);
    let mut head = start(if vote.shares.is_empty() { kind } else { kind_with_shares });
    if !vote.shares.is_empty() {
        Share::put_all(&vote.shares, &mut head);
    }
    finish(head, fields, tail)
}

fn vote_with_shares(frame: &Bytes, fields: &[u8]) -> Result<Vote, Malformed> {
    let mut fields = Reader(fields);
    let shares = Share::read_all(&mut fields)?;
    Ok(Vote { shares, ..vote(frame, fields.0)? })
}

fn vote(frame: &Bytes, fields: &[u8]) -> Result<Vote, Malformed> {
    let ((header, hash, presence), tail): ((&[u8], _, u8), _) = read_prefix(fields)?;
    // A header outlives its body, so it gets memory of its own.
    let header = Header::parse(Bytes::copy_from_slice(header))?;
    let body = match (presence, tail.len()) {
        (0, 0) => Body::Absent,
        (1, 0) => Body::Stored,
        (2, len) if len == header.body_len as usize => Body::Attached(frame.slice_ref(tail)),
        _ => return Err(Malformed("a body does not match its header")),
    };
    Ok(Vote { header, body_hash: Digest(hash), body, shares: Vec::new() })
}

fn put_receipt(kind: u8, receipt: &Receipt) -> Encoded {
    let Receipt { lane, to, numbers, verdict, authenticator } = receipt;
    let range = (numbers.start, (numbers.end - numbers.start) as u32);
    let names = (lane.sender.as_str(), to.agent.as_str(), inbox_text(&to.inbox));
    put_with_tail(kind, (lane.id.0, range, names, verdict.to_parts()), authenticator.clone())
}

fn receipt(fields: &[u8]) -> Result<Receipt, Malformed> {
    let ((lane, (first, count), names, (status, why)), authenticator) = read_prefix(fields)?;
    let (sender, agent, inbox) = names;
    let end = u64::checked_add(first, u32::into(count));
    let end = end.filter(|_| (1..=MAX_COUNT).contains(&count));
    if authenticator.len() > MAX_AUTHENTICATOR {
        return Err(Malformed("a receipt's authenticator is too long"));
    }
    Ok(Receipt {
        lane: LaneKey { id: LaneId(lane), sender: wire::name(sender)? },
        to: Address { agent: wire::name(agent)?, inbox: wire::inbox(inbox)? },
        numbers: first..end.ok_or(Malformed("a receipt's range is empty or too large"))?,
        verdict: Verdict::from_parts(status, why)?,
        authenticator: Bytes::copy_from_slice(authenticator),
    })
}

fn layout() -> impl Config {
    config::standard().with_big_endian().with_fixed_int_encoding().with_limit::<MAX_FRAME>()
}

fn put(kind: u8, fields: impl Serialize) -> Encoded {
    put_with_tail(kind, fields, Bytes::new())
}

fn put_with_tail(kind: u8, fields: impl Serialize, tail: Bytes) -> Encoded {
    finish(start(kind), fields, tail)
}

/// The first bytes of a frame, with room for its length.
fn start(kind: u8) -> Vec<u8> {
    let is_round = matches!(kind, PUT | PUT_WITH_SHARES | VOTE | VOTE_WITH_SHARES);
    let mut head = Vec::with_capacity(if is_round { 448 } else { 224 });
    head.extend([0, 0, 0, 0, kind]);
    head
}

fn finish(mut head: Vec<u8>, fields: impl Serialize, tail: Bytes) -> Encoded {
    bincode::serde::encode_into_std_write(fields, &mut head, layout())
        .expect("writing to memory cannot fail");
    let len = (head.len() - LENGTH_LEN + tail.len()) as u32;
    head[..LENGTH_LEN].copy_from_slice(&len.to_be_bytes());
    Encoded { head: head.into(), tail }
}

/// Reads fields from the front of `bytes`, and returns the rest too.
fn read_prefix<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<(T, &'a [u8]), Malformed> {
    let (fields, len) = bincode::serde::borrow_decode_from_slice(bytes, layout())
        .map_err(|_| Malformed("its fields are cut short or not valid"))?;
    Ok((fields, &bytes[len..]))
}

/// Reads fields that must fill `bytes`.
fn read_all<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, Malformed> {
    let (fields, rest) = read_prefix(bytes)?;
    Reader(rest).finish()?;
    Ok(fields)
}
