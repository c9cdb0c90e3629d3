//! The message header that gives a message its part in a call. Calls share lanes and rounds, so
//! all that is particular to one call stands here and not in a round's header.

use std::time::Duration;

use bytes::BufMut;

use crate::{
    time::Timestamp,
    wire::{Malformed, Reader},
};

/// The reason with which a receiver rejects a request whose idempotency key it has finished with.
/// Its caller then looks for the first request's reply.
pub const REPEATED: &str = "it repeats a call that has ended";

/// What a message is to its call. All but a request name that request by `in_reply_to`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallHeader {
    /// It begins a call.
    Request {
        /// When its caller stops waiting for the first reply.
        deadline: Timestamp,
        /// How long its caller waits for each reply, in whole milliseconds.
        timeout: Duration,
        /// Whether its caller takes chunks.
        is_streamed: bool,
    },
    /// It is a piece of the answer, and more follows.
    Chunk(Position),
    /// It is a handler's result or error, after that many chunks.
    End(Position),
    /// The caller has dealt with that many chunks.
    Progress(Position),
    /// The caller has given the call up.
    Cancel,
    /// It only keeps the number of a message that was called back before it left.
    Withdrawn,
}

/// A place in a call's answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    /// A random number that tells one run of the handler from another.
    pub run: u64,
    /// How many chunks come before this place.
    pub index: u64,
}

impl CallHeader {
    /// Whether a receiver that skips the header still takes the message for what it is.
    pub(crate) fn is_optional(self) -> bool {
        matches!(self, Self::Request { .. } | Self::End(_))
    }

    pub(crate) fn put(self, out: &mut Vec<u8>) {
        let (role, fields) = match self {
            Self::Request { deadline, timeout, is_streamed } => {
                (1 + u8::from(is_streamed), Some([deadline.0, (Timestamp(0) + timeout).0]))
            }
            Self::Chunk(at) => (3, Some([at.run, at.index])),
            Self::End(at) => (4, Some([at.run, at.index])),
            Self::Progress(at) => (5, Some([at.run, at.index])),
            Self::Cancel => (6, None),
            Self::Withdrawn => (7, None),
        };
        out.put_u8(role);
        fields.into_iter().flatten().for_each(|field| out.put_u64(field));
    }

    pub(crate) fn read(value: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(match value.u8()? {
            role @ (1 | 2) => Self::Request {
                deadline: Timestamp(value.u64()?),
                timeout: Duration::from_millis(value.u64()?),
                is_streamed: role == 2,
            },
            3 => Self::Chunk(Position::read(value)?),
            4 => Self::End(Position::read(value)?),
            5 => Self::Progress(Position::read(value)?),
            6 => Self::Cancel,
            7 => Self::Withdrawn,
            _ => return Err(Malformed("its part in a call is unknown to this release")),
        })
    }
}

impl Position {
    fn read(value: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(Self { run: value.u64()?, index: value.u64()? })
    }
}
