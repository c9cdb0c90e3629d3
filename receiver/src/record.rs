//! The ledger as it lies on disk: a record for the consumer, for each sender and for each lane.

use bytes::{BufMut, Bytes};
use mirrornet_common::{
    LaneId, LaneKey, Malformed, Name, Timestamp, Verdict,
    wire::{Reader, put_text},
};

use crate::spans::{Mark, Spans, Sync};

const CONSUMER: u8 = 0;
const SENDER: u8 = 1;
const LANE: u8 = 2;
const SKIPPED: u8 = 16;
const FOLDED: u8 = 17;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record {
    /// The id by which relays know this state directory.
    Consumer(u128),
    /// The greatest expiry among a sender's forgotten lanes.
    Forgotten(Name, Timestamp),
    Lane(LaneKey, LaneRecord),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LaneRecord {
    /// When the last of its messages expires.
    pub(crate) expires_at: Timestamp,
    /// The first message that a strict lane lost.
    pub(crate) failed_at: Option<u64>,
    pub(crate) spans: Spans,
}

impl Record {
    pub fn decode(key: &[u8], value: &[u8]) -> Result<Self, Malformed> {
        let (mut key, mut value) = (Reader(key), Reader(value));
        let record = match key.u8()? {
            CONSUMER => Self::Consumer(value.u128()?),
            SENDER => Self::Forgotten(key.name()?, Timestamp(value.u64()?)),
            LANE => {
                let lane = LaneKey { id: LaneId(key.u128()?), sender: key.name()? };
                Self::Lane(lane, LaneRecord::decode(&mut value)?)
            }
            _ => return Err(Malformed("a record is of an unknown kind")),
        };
        key.finish().and(value.finish()).map(|()| record)
    }

    /// The record's key and value.
    pub fn encode(&self) -> (Vec<u8>, Bytes) {
        match self {
            Self::Consumer(id) => (vec![CONSUMER], id.to_be_bytes().to_vec().into()),
            Self::Forgotten(sender, expiry) => {
                let mut key = vec![SENDER];
                put_text(&mut key, sender.as_str());
                (key, expiry.0.to_be_bytes().to_vec().into())
            }
            Self::Lane(lane, record) => (lane_key(lane), record.encode()),
        }
    }
}

pub(crate) fn lane_key(lane: &LaneKey) -> Vec<u8> {
    let mut key = vec![LANE];
    key.put_u128(lane.id.0);
    put_text(&mut key, lane.sender.as_str());
    key
}

impl LaneRecord {
    pub(crate) fn encode(&self) -> Bytes {
        let mut out = Vec::new();
        out.put_u64(self.expires_at.0);
        out.put_u64(self.failed_at.unwrap_or(u64::MAX));
        for (span, mark) in self.spans.iter() {
            let (status, reason) = match mark {
                Mark::Released => continue,
                Mark::Skipped | Mark::Straggling => (SKIPPED, ""),
                Mark::Folded => (FOLDED, ""),
                Mark::Settled(verdict, _) => verdict.to_parts(),
            };
            out.put_u64(span.start);
            out.put_u64(span.end);
            out.put_u8(status);
            put_text(&mut out, reason);
        }
        out.into()
    }

    fn decode(value: &mut Reader<'_>) -> Result<Self, Malformed> {
        let expires_at = Timestamp(value.u64()?);
        let failed_at = Some(value.u64()?).filter(|&number| number != u64::MAX);
        let (mut spans, mut end) = (Spans::default(), 0);
        while !value.0.is_empty() {
            let span = value.u64()?..value.u64()?;
            let mark = match (value.u8()?, value.text()?) {
                (SKIPPED, "") => Mark::Skipped,
                (FOLDED, "") => Mark::Folded,
                (status, why) => Mark::Settled(Verdict::from_parts(status, why)?, Sync::Durable),
            };
            if span.is_empty() || span.start < end {
                return Err(Malformed("a lane's ranges are out of order"));
            }
            end = span.end;
            spans.mark(span, &mark, |_| true);
        }
        Ok(Self { expires_at, failed_at, spans })
    }
}
