//! The ledger as it lies on disk: a record for the consumer, for each sender and for each lane, and
//! two for each idempotency key that is used up.

use bytes::{Buf, BufMut, Bytes};
use mirrornet_common::{
    Digest, Header, IdempotencyKey, LaneId, LaneKey, Malformed, Name, Timestamp, Verdict,
    wire::{Reader, put_text},
};

use super::marks::{Durability, Mark, Marks};

const CONSUMER: u8 = 0;
const SENDER: u8 = 1;
const LANE: u8 = 2;
const KEY: u8 = 3;
const KEY_EXPIRY: u8 = 4;
const SKIPPED: u8 = 16;
const FOLDED: u8 = 17;

/// One row of the ledger's store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record {
    /// The id by which relays know this state directory.
    Consumer(u128),
    /// What is left of this sender's expired lanes.
    Forgotten(Name, Forgotten),
    /// A lane that has not expired.
    Lane(LaneKey, LaneRecord),
    /// An idempotency key that is used up, and when it expires.
    Key(KeyHash, Timestamp),
    /// The same again, among its sender's in the order that they expire.
    KeyExpiry(UsedKey),
}

/// What stands for one sender's idempotency key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyHash(pub u128);

/// An idempotency key whose message was acknowledged.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct UsedKey {
    /// Whose key it is.
    pub sender: Name,
    /// When it is free again.
    pub expires_at: Timestamp,
    /// Which key it is.
    pub hash: KeyHash,
}

impl KeyHash {
    pub(crate) fn of(sender: &Name, key: &IdempotencyKey) -> Self {
        let mut text = Vec::new();
        put_text(&mut text, sender.as_str());
        put_text(&mut text, key.as_str());
        Self(Digest::of(&text).as_bytes().as_slice().get_u128())
    }

    /// The key that its [`Record::Key`] is stored under.
    pub fn record_key(self) -> Vec<u8> {
        [&[KEY], &self.0.to_be_bytes()[..]].concat()
    }
}

/// The latest times among some messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Times {
    /// When the last of them was sent.
    pub sent_at: Timestamp,
    /// When the last of them expires.
    pub expires_at: Timestamp,
}

/// What is left of a sender's forgotten lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Forgotten {
    /// They had expired by a majority of relays too.
    Confirmed(Times),
    /// Their greatest expiry. Release 0.1 wrote this by its own clock, or when it ran out of room.
    Unconfirmed(Timestamp),
}

/// What has become of each message of one lane.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LaneRecord {
    pub(super) times: Times,
    /// The first message that a strict lane lost.
    pub(super) failed_at: Option<u64>,
    pub(super) marks: Marks,
    /// Whether another consumer may have settled some of it. This is not written to disk.
    pub(super) inherited: bool,
}

impl Times {
    /// Whether a round may be one of these messages.
    pub(crate) fn covers(self, header: &Header) -> bool {
        header.sent_at <= self.sent_at && header.expires_at <= self.expires_at
    }

    pub(crate) fn latest(self, other: Self) -> Self {
        Self {
            sent_at: self.sent_at.max(other.sent_at),
            expires_at: self.expires_at.max(other.expires_at),
        }
    }
}

impl From<&Header> for Times {
    fn from(header: &Header) -> Self {
        Self { sent_at: header.sent_at, expires_at: header.expires_at }
    }
}

impl Forgotten {
    pub(crate) fn expiry(self) -> Timestamp {
        match self {
            Self::Confirmed(times) => times.expires_at,
            Self::Unconfirmed(expiry) => expiry,
        }
    }

    fn decode(value: &mut Reader<'_>) -> Result<Self, Malformed> {
        let expires_at = Timestamp(value.u64()?);
        if value.0.is_empty() {
            return Ok(Self::Unconfirmed(expires_at));
        }
        Ok(Self::Confirmed(Times { expires_at, sent_at: Timestamp(value.u64()?) }))
    }

    fn encode(self) -> Bytes {
        let mut out = self.expiry().0.to_be_bytes().to_vec();
        if let Self::Confirmed(times) = self {
            out.put_u64(times.sent_at.0);
        }
        out.into()
    }
}

impl Default for Forgotten {
    fn default() -> Self {
        Self::Confirmed(Times::default())
    }
}

impl Record {
    /// The lanes' keys are the first that sort after this.
    pub const LANES_START: &[u8] = &[LANE];

    /// Reads what [`encode`](Self::encode) wrote.
    pub fn decode(key: &[u8], value: &[u8]) -> Result<Self, Malformed> {
        let mut key = Reader(key);
        let mut value = Reader(value);
        let record = match key.u8()? {
            CONSUMER => Self::Consumer(value.u128()?),
            SENDER => Self::Forgotten(key.name()?, Forgotten::decode(&mut value)?),
            LANE => {
                let lane = LaneKey { id: LaneId(key.u128()?), sender: key.name()? };
                Self::Lane(lane, LaneRecord::decode(std::mem::take(&mut value.0))?)
            }
            KEY => Self::Key(KeyHash(key.u128()?), Timestamp(value.u64()?)),
            KEY_EXPIRY => Self::KeyExpiry(UsedKey {
                sender: key.name()?,
                expires_at: Timestamp(key.u64()?),
                hash: KeyHash(key.u128()?),
            }),
            _ => return Err(Malformed("a record is of an unknown kind")),
        };
        key.finish().and(value.finish()).map(|()| record)
    }

    /// The record's key and value.
    pub fn encode(&self) -> (Vec<u8>, Bytes) {
        match self {
            Self::Consumer(id) => (vec![CONSUMER], id.to_be_bytes().to_vec().into()),
            Self::Forgotten(sender, forgotten) => {
                let mut key = vec![SENDER];
                put_text(&mut key, sender.as_str());
                (key, forgotten.encode())
            }
            Self::Lane(lane, record) => (lane_key(lane), record.encode()),
            Self::Key(hash, expires_at) => {
                (hash.record_key(), expires_at.0.to_be_bytes().to_vec().into())
            }
            Self::KeyExpiry(used) => {
                let mut key = key_expiries_start(&used.sender);
                key.put_u64(used.expires_at.0);
                key.put_u128(used.hash.0);
                (key, Bytes::new())
            }
        }
    }
}

/// How the key of each [`Record::KeyExpiry`] of one sender begins.
pub fn key_expiries_start(sender: &Name) -> Vec<u8> {
    let mut key = vec![KEY_EXPIRY];
    put_text(&mut key, sender.as_str());
    key
}

/// The key that a lane's record is stored under.
pub fn lane_key(lane: &LaneKey) -> Vec<u8> {
    let mut key = vec![LANE];
    key.put_u128(lane.id.0);
    put_text(&mut key, lane.sender.as_str());
    key
}

impl LaneRecord {
    pub(crate) fn encode(&self) -> Bytes {
        let mut out = Vec::new();
        out.put_u64(self.times.expires_at.0);
        out.put_u64(self.failed_at.unwrap_or(u64::MAX));
        for (run, mark) in self.marks.iter() {
            let (status, reason) = match mark {
                Mark::Released => continue,
                Mark::Skipped | Mark::ReleasedLate => (SKIPPED, ""),
                Mark::Folded => (FOLDED, ""),
                Mark::Settled(verdict, _) => verdict.to_parts(),
            };
            out.put_u64(run.start);
            out.put_u64(run.end);
            out.put_u8(status);
            put_text(&mut out, reason);
        }
        if self.times.sent_at != self.times.expires_at {
            out.put_u64(self.times.sent_at.0);
        }
        out.into()
    }

    /// Reads the value that is stored under a [`lane_key`].
    pub fn decode(value: &[u8]) -> Result<Self, Malformed> {
        let mut value = Reader(value);
        let expires_at = Timestamp(value.u64()?);
        let failed_at = Some(value.u64()?).filter(|&number| number != u64::MAX);
        let mut marks = Marks::default();
        let mut end = 0;
        while value.0.len() > size_of::<u64>() {
            let run = value.u64()?..value.u64()?;
            let mark = match (value.u8()?, value.text()?) {
                (SKIPPED, "") => Mark::Skipped,
                (FOLDED, "") => Mark::Folded,
                (status, why) => {
                    Mark::Settled(Verdict::from_parts(status, why)?, Durability::Durable)
                }
            };
            if run.is_empty() || run.start < end {
                return Err(Malformed("a lane's ranges are out of order"));
            }
            end = run.end;
            marks.set(run, mark);
        }
        marks.shrink();
        let sent_at = if value.0.is_empty() { expires_at } else { Timestamp(value.u64()?) };
        Ok(Self { times: Times { sent_at, expires_at }, failed_at, marks, inherited: false })
    }
}
