//! The network that stories run on, and rounds made by hand for it.

use std::{ops::Range, time::Duration};

use bytes::Bytes;
use mirrornet_common::{
    Body, Digest, Flags, HeaderFields, LaneId, LaneKey, Network, NetworkId, Payload, Predecessor,
    Protection, Receipt, Verdict, Vote, body::Builder,
};

use crate::{clock::START, keys::with_keys};

const NETWORK: &str = "stories";

/// A network of relays `r1` to `rK` and the agents alice, bob, carol and dave.
pub fn network(k: usize) -> Network {
    Network::numbered(NETWORK, k, &["alice", "bob", "carol", "dave"]).expect("k is odd")
}

/// The same under `protection`, with each agent's first key listed.
pub fn protected(k: usize, protection: Protection) -> Network {
    with_keys(network(k), protection)
}

/// A header for message `first` of a lane to bob. It follows nothing, and lives for an hour.
pub fn fields(sender: &str, lane: u128, first: u64) -> HeaderFields {
    HeaderFields {
        flags: Flags::default(),
        suite: 0,
        key_id: 0,
        network: NetworkId::of(NETWORK),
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

/// Message `number` of alice's lane 1, whose text is its number and which follows the one before.
pub fn nth(number: u64) -> Vote {
    numbered(number, Flags::default())
}

/// The same on a strict lane.
pub fn strict_nth(number: u64) -> Vote {
    numbered(number, Flags::STRICT)
}

/// An unsigned receipt for some of the messages of a round's lane.
pub fn receipt(round: &Vote, numbers: Range<u64>, verdict: Verdict) -> Receipt {
    let lane = round.header.lane.clone();
    Receipt { lane, to: round.header.to.clone(), numbers, verdict, authenticator: Bytes::new() }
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

fn numbered(number: u64, flags: Flags) -> Vote {
    let fields = HeaderFields { flags, ..fields("alice", 1, number) };
    let fields = if number == 0 { fields } else { after(1, number - 1, fields) };
    round(fields, &[&number.to_string()])
}
