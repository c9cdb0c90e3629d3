//! Frames made up from nothing: rounds that nobody sent, false answers and rubbish.

use std::{sync::LazyLock, time::Duration};

use bytes::Bytes;
use mirrornet_common::{
    Address, Body, Flags, Frame, Header, HeaderFields, LaneId, LaneKey, MAX_SHARES, Name, Network,
    Payload, Predecessor, Receipt, Share, Timestamp, Verdict, Vote,
    body::Builder,
    frame::{Code, Encoded, LENGTH_LEN, MAX_FRAME, Reason},
};

use crate::rng::HashRng;

/// The votes in one burst of a flood.
const FLOOD_VOTES: usize = 256;
/// The votes in a burst that comes alone.
const BURST_VOTES: u64 = 40;
/// What every invented body is cut from, so that it costs its sender no memory.
static FILLER: LazyLock<Bytes> = LazyLock::new(|| vec![0; MAX_FRAME].into());

/// The header of a new lane's first round, from any listed agent.
pub(crate) fn new_lane(
    network: &Network,
    to: &Address,
    now: Timestamp,
    rng: &mut HashRng,
) -> HeaderFields {
    let sender: Option<&Name> = network.agents.iter().nth(rng.below(network.agents.len().max(1)));
    HeaderFields {
        flags: Flags::default(),
        suite: network.protection.suite(),
        key_id: 0,
        network: network.id,
        lane: LaneKey { id: LaneId(rng.next_u128()), sender: sender.unwrap_or(&to.agent).clone() },
        to: to.clone(),
        first: 0,
        count: 1,
        part: 0,
        parts: 1,
        body_len: 0,
        sent_at: now,
        expires_at: now + network.limits.ttl.max(Duration::from_secs(1)),
        after: None,
        extensions: Vec::new(),
    }
}

/// A round of one message, which a receiver would deliver if it had a majority.
pub(crate) fn round(fields: HeaderFields) -> Vote {
    messages(HeaderFields { count: 1, part: 0, parts: 1, after: None, ..fields })
}

/// A round with as many messages as its header says.
pub(crate) fn messages(fields: HeaderFields) -> Vote {
    let mut builder = Builder::with_capacity(32);
    (0..fields.count).for_each(|_| builder.push(&Payload::from(r#"{"invented":true}"#).into()));
    Vote::carrying(fields, builder.finish())
}

/// A real round, with its true body and signature, as the first of another lane.
pub(crate) fn transplant(real: &Vote, rng: &mut HashRng) -> Vote {
    let mut fields = real.header.fields().clone();
    fields.lane.id = LaneId(rng.next_u128());
    fields.first = 0;
    fields.after = None;
    Vote { header: fields.encode(), ..real.clone() }
}

/// Rounds to go with a real one: the next in its lane, one far ahead, and one in a new lane.
pub(crate) fn sequels(real: &Header, rng: &mut HashRng) -> [Vote; 3] {
    let fields = || real.fields().clone();
    let next = real.numbers().end;
    let lane = LaneKey { id: LaneId(rng.next_u128()), sender: real.lane.sender.clone() };
    [
        round(HeaderFields { first: next, ..fields() }),
        round(HeaderFields { first: next + (1 << 32), ..fields() }),
        round(HeaderFields { first: 0, lane, ..fields() }),
    ]
}

/// A round under a true header, as far as one part can have it.
pub(crate) fn substitute(real: &Header) -> Vote {
    messages(HeaderFields { part: 0, parts: 1, ..real.fields().clone() })
}

/// The round that follows a real one in its lane, with a life that is almost over.
pub(crate) fn expiring_sequel(real: &Header) -> Vote {
    let first = real.numbers().end;
    let expires_at = real.sent_at + Duration::from_millis(50);
    messages(HeaderFields { first, expires_at, part: 0, parts: 1, ..real.fields().clone() })
}

/// The first rounds of a new lane like a real one, which never expire.
pub(crate) fn burst(real: &Header, rng: &mut HashRng) -> Vec<Vote> {
    let mut fields = HeaderFields { expires_at: Timestamp(u64::MAX), ..real.fields().clone() };
    fields.lane.id = LaneId(rng.next_u128());
    (0..BURST_VOTES).map(|first| round(HeaderFields { first, ..fields.clone() })).collect()
}

/// A true header with one thing changed. The choice depends on the header alone.
pub(crate) fn alter(network: &Network, real: &Header) -> HeaderFields {
    let mut fields = real.fields().clone();
    match (fields.lane.id.0 >> 8).wrapping_add(fields.first.into()) % 9 {
        0 => fields.expires_at = fields.sent_at,
        1 => fields.expires_at = Timestamp(u64::MAX),
        2 => {
            let expires_at = fields.expires_at;
            fields.after = Some(Predecessor { lane: LaneId(7), number: 7, expires_at });
        }
        3 => {
            let other = network.agents.iter().find(|agent| **agent != real.lane.sender);
            fields.lane.sender = other.unwrap_or(&real.to.agent).clone();
        }
        4 => fields.lane.sender = "mallory".parse().expect("it is a valid name"),
        5 => fields.flags.0 ^= Flags::STRICT.0,
        6 => fields = HeaderFields { count: 4096, part: 0, parts: 1, ..fields },
        7 => fields = HeaderFields { count: 1, parts: fields.parts.saturating_add(1), ..fields },
        _ => fields.first += 1,
    }
    fields
}

/// One burst of a flood: a vote with a large body, and many with a small one or none.
pub(crate) fn flood(
    network: &Network,
    to: &Address,
    now: Timestamp,
    rng: &mut HashRng,
) -> Vec<Vote> {
    // Shares make a vote cost its receiver more memory, in any mode.
    let share =
        Share { polynomial: 0, threshold: 1, index: 1, value: [0; 32].into(), mac: [0; 16] };
    let vote = |nth: usize| {
        let (body_len, body) = match nth {
            0 => (256 << 10, Body::Attached(FILLER.slice(..256 << 10))),
            _ if nth.is_multiple_of(8) => (64, Body::Attached(FILLER.slice(..64))),
            _ => (512 << 10, rng.pick(&[Body::Stored, Body::Absent])),
        };
        let header = HeaderFields { body_len, ..new_lane(network, to, now, rng) }.encode();
        Vote { header, body_hash: rng.digest(), body, shares: vec![share.clone(); MAX_SHARES] }
    };
    (0..FLOOD_VOTES).map(vote).collect()
}

/// A receipt that the receiver never gave, or a refusal without cause.
pub(crate) fn false_answer(header: &Header, rng: &mut HashRng) -> Frame {
    if rng.below(2) == 0 {
        let code = rng.pick(&[Code::MAILBOX_FULL, Code::UNKNOWN_AGENT, Code::EXPIRY]);
        return Frame::Refused(header.round(), Reason::new(code, "a false refusal"));
    }
    let verdicts = [Verdict::Accepted, Verdict::rejected("a false rejection"), Verdict::Expired];
    Frame::Receipt(false_receipt(header, rng.pick(&verdicts)))
}

pub(crate) fn false_receipt(header: &Header, verdict: Verdict) -> Receipt {
    let lane = header.lane.clone();
    let to = header.to.clone();
    let numbers = header.numbers();
    Receipt { lane, to, numbers, verdict, authenticator: Bytes::new() }
}

/// Bytes in `frame`'s place that no agent can decode.
pub(crate) fn garble(frame: &Frame, rng: &mut HashRng) -> Encoded {
    let whole = frame.encode().to_vec();
    let kind = whole[LENGTH_LEN];
    let fields = &whole[LENGTH_LEN + 1..];
    let (len, kind, tail) = match rng.below(6) {
        0 => (0, kind, Bytes::new()),
        1 => (u32::MAX as usize, kind, Bytes::new()),
        2 => (fields.len() + 1, 0xff, Bytes::copy_from_slice(fields)),
        3 => (fields.len() / 4 + 1, kind, Bytes::copy_from_slice(&fields[..fields.len() / 4])),
        4 => (65, kind, vec![0xff; 64].into()),
        _ => (MAX_FRAME, kind, FILLER.slice(1..)),
    };
    Encoded { head: [&(len as u32).to_be_bytes()[..], &[kind]].concat().into(), tail }
}

/// A frame's bytes with one bit flipped, outside its length and its body.
pub(crate) fn flip_bit(frame: Encoded, rng: &mut HashRng) -> Encoded {
    let mut head = frame.head.to_vec();
    let at = LENGTH_LEN + rng.below(head.len() - LENGTH_LEN);
    head[at] ^= 1 << rng.below(8);
    Encoded { head: head.into(), ..frame }
}
