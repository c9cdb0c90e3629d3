//! The frames in which an agent asks a relay what it holds. Their kinds are among those that are
//! safe to skip, so a relay that does not know them merely gives no answer.

use bytes::{BufMut, Bytes};

use super::Frame;
use crate::{Malformed, Timestamp, wire::Reader};

/// The bit of a relay's capabilities that says that it answers a [`question`].
pub const REPORTS_BACKLOG: u64 = 2;

const QUESTION: u8 = 0x04;
const ANSWER: u8 = 0x05;
const FAILING_DISK: u8 = 1;
const NO_ROOM: u8 = 2;
const NOT_HOME: u8 = 4;

pub fn question() -> Frame {
    Frame::Ignorable { kind: QUESTION, payload: Bytes::new() }
}

pub fn is_question(frame: &Frame) -> bool {
    matches!(frame, Frame::Ignorable { kind: QUESTION, .. })
}

/// A relay's own word on what it holds, as far as that concerns the agent that asked.
/// `None` is what it cannot tell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    /// What waits for the agent, in all of its inboxes.
    pub to: Option<Held>,
    /// What the agent has sent that has no receipt yet.
    pub from: Option<Held>,
    /// How full the relay is, by whichever of its limits is nearest.
    pub full_percent: Option<u8>,
    /// A write to its disk has failed in the last minute.
    pub failing_disk: bool,
    /// The agent has used up its share of the relay.
    pub no_room: bool,
    /// By the relay's topology the agent lives in another route set, so mail for it is refused.
    pub not_home: bool,
    pub clock: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Held {
    pub rounds: u64,
    /// Declared body bytes, so that a witness counts as a carrier does.
    pub bytes: u64,
}

impl Backlog {
    pub fn into_frame(self) -> Frame {
        let mut out = Vec::new();
        for held in [self.to, self.from] {
            out.put_u64(held.map_or(u64::MAX, |held| held.rounds));
            out.put_u64(held.map_or(u64::MAX, |held| held.bytes));
        }
        out.put_u8(self.full_percent.unwrap_or(u8::MAX));
        let flag = |set, bit| if set { bit } else { 0 };
        out.put_u8(
            flag(self.failing_disk, FAILING_DISK)
                | flag(self.no_room, NO_ROOM)
                | flag(self.not_home, NOT_HOME),
        );
        out.put_u64(self.clock.map_or(0, |clock| clock.0));
        Frame::Ignorable { kind: ANSWER, payload: out.into() }
    }

    /// The answer in a frame. One that is malformed is skipped like any frame of an unknown kind.
    pub fn of(frame: &Frame) -> Option<Self> {
        let Frame::Ignorable { kind: ANSWER, payload } = frame else { return None };
        Self::read(Reader(payload)).ok()
    }

    /// Bytes after the last field are a later release's.
    fn read(mut fields: Reader<'_>) -> Result<Self, Malformed> {
        let mut held = || {
            let held = Held { rounds: fields.u64()?, bytes: fields.u64()? };
            Ok((held.rounds != u64::MAX).then_some(held))
        };
        let (to, from) = (held()?, held()?);
        let (percent, flags, clock) = (fields.u8()?, fields.u8()?, fields.u64()?);
        Ok(Self {
            to,
            from,
            full_percent: (percent <= 100).then_some(percent),
            failing_disk: flags & FAILING_DISK != 0,
            no_room: flags & NO_ROOM != 0,
            not_home: flags & NOT_HOME != 0,
            clock: (clock != 0).then_some(Timestamp(clock)),
        })
    }
}
