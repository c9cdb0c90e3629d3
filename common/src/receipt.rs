//! What a receiver says became of a range of messages.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;

use crate::{
    header::MAX_COUNT,
    id::LaneKey,
    name::Address,
    wire::{Malformed, clip},
};

/// The receiver's last word on some messages. Repeating it changes nothing, and it says nothing
/// about any message outside its range.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Receipt {
    /// The lane that the messages came on.
    pub lane: LaneKey,
    /// The address that they were sent to.
    pub to: Address,
    /// The messages' numbers, of which there are at most [`MAX_COUNT`].
    pub numbers: Range<u64>,
    /// What became of every one of them.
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
    /// The application acknowledged it.
    Accepted,
    /// The receiver will never take it, for a reason of at most 255 bytes.
    Rejected(Arc<str>),
    /// Its time ran out before it was acknowledged.
    Expired,
}

impl Verdict {
    /// A rejection, with its reason clipped to fit a receipt.
    pub fn rejected(reason: &str) -> Self {
        Self::Rejected(clip(reason).into())
    }

    /// The status and reason that stand for this verdict on the wire and on disk.
    pub fn to_parts(&self) -> (u8, &str) {
        match self {
            Self::Accepted => (1, ""),
            Self::Rejected(reason) => (2, reason),
            Self::Expired => (3, ""),
        }
    }

    /// Reads what [`to_parts`](Self::to_parts) gives.
    pub fn from_parts(status: u8, reason: &str) -> Result<Self, Malformed> {
        match (status, reason.len()) {
            (1, 0) => Ok(Self::Accepted),
            (2, 0..=255) => Ok(Self::Rejected(reason.into())),
            (3, 0) => Ok(Self::Expired),
            _ => Err(Malformed("a receipt's status or reason is not valid")),
        }
    }
}
