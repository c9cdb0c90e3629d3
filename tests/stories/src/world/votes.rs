//! Rounds made by hand, for what no honest sender or relay would send.

use std::time::Duration;

use mirrornet_common::{
    Body, Digest, Flags, HeaderFields, LaneId, LaneKey, NetworkId, Payload, Predecessor, Vote,
    body::Builder,
};

use super::START;

/// A header for message `first` of a lane to bob. It follows nothing, and lives for an hour.
pub fn fields(sender: &str, lane: u128, first: u64) -> HeaderFields {
    HeaderFields {
        flags: Flags::default(),
        suite: 0,
        key_id: 0,
        network: NetworkId::of("stories"),
        lane: LaneKey { id: LaneId(lane), sender: sender.parse().unwrap() },
        to: "bob".parse().unwrap(),
        first,
        count: 1,
        part: 0,
        parts: 1,
        body_len: 0,
        sent_at: START,
        expires_at: START + Duration::from_secs(3600),
        after: None,
        extensions: Vec::new(),
    }
}

/// The same header, following message `number` of `lane`.
pub fn after(lane: u128, number: u64, fields: HeaderFields) -> HeaderFields {
    let before = Predecessor { lane: LaneId(lane), number, expires_at: fields.expires_at };
    HeaderFields { after: Some(before), ..fields }
}

/// A carrier's copy of a round of these messages.
pub fn round(fields: HeaderFields, texts: &[&str]) -> Vote {
    let mut body = Builder::with_capacity(0);
    texts.iter().for_each(|&text| body.push(&Payload::from(text).into()));
    Vote::carrying(HeaderFields { count: texts.len() as u32, ..fields }, body.finish())
}

/// A vote with the last byte of its body changed, or its hash if it comes without one. A carrier
/// goes on claiming the true hash.
pub fn forged(vote: Vote) -> Vote {
    let Some(mut body) = vote.body.attached().map(|body| body.to_vec()) else {
        return Vote { body_hash: Digest::of(b"forged"), ..vote };
    };
    *body.last_mut().unwrap() ^= 1;
    Vote { body: Body::Attached(body.into()), ..vote }
}
