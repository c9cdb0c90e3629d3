//! Frames made up from nothing: rounds that nobody sent, false answers and rubbish.

use std::{sync::LazyLock, time::Duration};

use bytes::Bytes;
use mirrornet_common::{
    Address, Body, Flags, Frame, Header, HeaderFields, LaneId, LaneKey, Name, Network, Payload,
    Receipt, Timestamp, Verdict, Vote,
    body::Builder,
    frame::{Code, Encoded, LENGTH_LEN, MAX_FRAME, Reason},
};

use crate::dice::Dice;

/// The votes in one burst of a flood.
const FLOOD_VOTES: usize = 256;
/// What every invented body is cut from, so that it costs its sender no memory.
static FILLER: LazyLock<Bytes> = LazyLock::new(|| vec![0; MAX_FRAME].into());

/// The header of a new lane's first round, from any listed agent.
pub(crate) fn new_lane(
    network: &Network,
    to: &Address,
    now: Timestamp,
    dice: &mut Dice,
) -> HeaderFields {
    let sender: Option<&Name> = network.agents.iter().nth(dice.below(network.agents.len().max(1)));
    HeaderFields {
        flags: Flags::default(),
        suite: network.protection.suite(),
        key_id: 0,
        network: network.id,
        lane: LaneKey { id: LaneId(dice.roll()), sender: sender.unwrap_or(&to.agent).clone() },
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
pub(crate) fn transplant(real: &Vote, dice: &mut Dice) -> Vote {
    let mut fields = real.header.fields().clone();
    (fields.lane.id, fields.first, fields.after) = (LaneId(dice.roll()), 0, None);
    Vote { header: fields.encode(), ..real.clone() }
}

/// Rounds to go with a real one: the next in its lane, one far ahead, and one in a new lane.
pub(crate) fn sequels(real: &Header, dice: &mut Dice) -> [Vote; 3] {
    let fields = || real.fields().clone();
    let next = real.numbers().end;
    let lane = LaneKey { id: LaneId(dice.roll()), sender: real.lane.sender.clone() };
    [
        round(HeaderFields { first: next, ..fields() }),
        round(HeaderFields { first: next + (1 << 32), ..fields() }),
        round(HeaderFields { first: 0, lane, ..fields() }),
    ]
}

/// One burst of a flood: a vote with a large body, and many with a small one or none.
pub(crate) fn flood(network: &Network, to: &Address, now: Timestamp, dice: &mut Dice) -> Vec<Vote> {
    let vote = |nth: usize| {
        let (body_len, body) = match nth {
            0 => (256 << 10, Body::Attached(FILLER.slice(..256 << 10))),
            _ if nth.is_multiple_of(8) => (64, Body::Attached(FILLER.slice(..64))),
            _ => (512 << 10, dice.pick(&[Body::Stored, Body::Absent])),
        };
        let header = HeaderFields { body_len, ..new_lane(network, to, now, dice) }.encode();
        Vote { header, body_hash: dice.digest(), body }
    };
    (0..FLOOD_VOTES).map(vote).collect()
}

/// A receipt that the receiver never gave, or a refusal without cause.
pub(crate) fn false_answer(header: &Header, dice: &mut Dice) -> Frame {
    if dice.below(2) == 0 {
        let code = dice.pick(&[Code::MAILBOX_FULL, Code::UNKNOWN_AGENT, Code::EXPIRY]);
        return Frame::Refused(header.round(), Reason::new(code, "a false refusal"));
    }
    let verdicts = [Verdict::Accepted, Verdict::rejected("a false rejection"), Verdict::Expired];
    Frame::Receipt(false_receipt(header, dice.pick(&verdicts)))
}

pub(crate) fn false_receipt(header: &Header, verdict: Verdict) -> Receipt {
    let lane = header.lane.clone();
    let to = header.to.clone();
    let numbers = header.numbers();
    Receipt { lane, to, numbers, verdict, authenticator: Bytes::new() }
}

/// Bytes in `frame`'s place that no agent can decode.
pub(crate) fn garble(frame: &Frame, dice: &mut Dice) -> Encoded {
    let whole = frame.encode().to_vec();
    let kind = whole[LENGTH_LEN];
    let fields = &whole[LENGTH_LEN + 1..];
    let (len, kind, tail) = match dice.below(6) {
        0 => (0, kind, Bytes::new()),
        1 => (u32::MAX as usize, kind, Bytes::new()),
        2 => (fields.len() + 1, 0xff, Bytes::copy_from_slice(fields)),
        3 => (fields.len() / 4 + 1, kind, Bytes::copy_from_slice(&fields[..fields.len() / 4])),
        4 => (65, kind, vec![0xff; 64].into()),
        _ => (MAX_FRAME, kind, FILLER.slice(1..)),
    };
    Encoded { head: [&(len as u32).to_be_bytes()[..], &[kind]].concat().into(), tail }
}
