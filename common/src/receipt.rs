//! What a receiver says became of a range of messages.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;

use crate::{Address, LaneKey, Malformed, header::MAX_COUNT};

/// The receiver's last word on some messages. Repeating it changes nothing, and it says nothing
/// about any message outside its range.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub lane: LaneKey,
    pub to: Address,
    /// At most [`MAX_COUNT`] numbers.
    pub numbers: Range<u64>,
    pub verdict: Verdict,
    /// The receiver's proof, in a suite that has one. Relays pass it on unread.
    pub authenticator: Bytes,
}

impl Receipt {
    /// As many receipts as it takes to cover `numbers`.
    pub fn covering(
        lane: &LaneKey,
        to: &Address,
        numbers: Range<u64>,
        verdict: &Verdict,
    ) -> impl Iterator<Item = Self> {
        let end = numbers.end;
        numbers.step_by(MAX_COUNT as usize).map(move |start| Self {
            lane: lane.clone(),
            to: to.clone(),
            numbers: start..end.min(start.saturating_add(MAX_COUNT.into())),
            verdict: verdict.clone(),
            authenticator: Bytes::new(),
        })
    }
}

/// What became of a message.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Accepted,
    /// With a reason of at most 255 bytes.
    Rejected(Arc<str>),
    Expired,
}

impl Verdict {
    pub fn rejected(reason: &str) -> Self {
        Self::Rejected(crate::wire::clip(reason).into())
    }

    /// The status and reason that stand for this verdict on the wire and on disk.
    pub fn to_parts(&self) -> (u8, &str) {
        match self {
            Self::Accepted => (1, ""),
            Self::Rejected(reason) => (2, reason),
            Self::Expired => (3, ""),
        }
    }

    pub fn from_parts(status: u8, reason: &str) -> Result<Self, Malformed> {
        match (status, reason.len()) {
            (1, 0) => Ok(Self::Accepted),
            (2, 0..=255) => Ok(Self::Rejected(reason.into())),
            (3, 0) => Ok(Self::Expired),
            _ => Err(Malformed("a receipt's status or reason is not valid")),
        }
    }
}
