//! The frames in which an agent asks a relay what it holds. Their kinds are among those that are
//! safe to skip, so a relay that does not know them merely gives no answer.

use bytes::{BufMut, Bytes};

use super::Frame;
use crate::{
    Address, Malformed, Name, Timestamp,
    wire::{Extension, Reader, put_address, put_text},
};

/// The bit of a relay's capabilities that says that it answers a [`question`].
pub const REPORTS_BACKLOG: u64 = 2;

const QUESTION: u8 = 0x04;
const ANSWER: u8 = 0x05;
const FAILING_DISK: u8 = 1;
const NO_ROOM: u8 = 2;
const NOT_HOME: u8 = 4;
/// The kinds of an answer's extensions.
const FULL_MAILBOX: u16 = 1;
const HISTOGRAM: u16 = 2;

/// With a time, it also asks for the [`Histogram`] that ends then.
pub fn question(end: Option<Timestamp>) -> Frame {
    let payload = end.map(|end| end.0.to_be_bytes().to_vec());
    Frame::Ignorable { kind: QUESTION, payload: payload.map_or_else(Bytes::new, Bytes::from) }
}

/// The end of the histogram that a question asks for.
pub fn histogram_end(frame: &Frame) -> Option<Timestamp> {
    let Frame::Ignorable { kind: QUESTION, payload } = frame else { return None };
    Reader(payload).u64().ok().map(Timestamp)
}

pub fn is_question(frame: &Frame) -> bool {
    matches!(frame, Frame::Ignorable { kind: QUESTION, .. })
}

/// A relay's own word on what it holds, as far as that concerns the agent that asked.
/// `None` is what it cannot tell.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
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
    /// A mailbox from the agent or to it that takes no more, if there is one.
    pub full_mailbox: Option<Mailbox>,
    pub histogram: Option<Histogram>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mailbox {
    pub from: Name,
    pub to: Address,
}

/// How many rounds a relay has on disk, anyone's, by when they were sent. The relays of a set
/// should have the same rounds, so a count below the others' shows a relay that lacks some.
///
/// Each of the [`Self::SCALES`] has [`Self::PERIODS`] counts, for the last whole periods of its
/// length before `end`, newest first. Mail is thus counted more coarsely as it ages.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Histogram {
    pub end: Timestamp,
    pub counts: Box<[u32; Self::LEN]>,
}

impl Histogram {
    /// The periods' lengths in milliseconds, from 64 ms to 12 days, as powers of two. The longest
    /// reach back further than any ttl.
    pub const SCALES: [u8; 7] = [6, 10, 14, 18, 22, 26, 30];
    pub const PERIODS: usize = 32;
    pub const LEN: usize = Self::SCALES.len() * Self::PERIODS;

    fn extension(&self) -> Extension {
        let mut value = Vec::new();
        value.put_u64(self.end.0);
        self.counts.iter().for_each(|&count| value.put_u32(count));
        Extension { kind: HISTOGRAM, value: value.into() }
    }

    fn read(mut value: Reader<'_>) -> Result<Self, Malformed> {
        let end = Timestamp(value.u64()?);
        let mut counts = Box::new([0; Self::LEN]);
        for count in counts.iter_mut() {
            *count = value.u32()?;
        }
        Ok(Self { end, counts })
    }
}

impl Mailbox {
    fn extension(&self) -> Extension {
        let mut value = Vec::new();
        put_text(&mut value, self.from.as_str());
        put_address(&mut value, &self.to);
        Extension { kind: FULL_MAILBOX, value: value.into() }
    }

    fn read(mut value: Reader<'_>) -> Result<Self, Malformed> {
        Ok(Self { from: value.name()?, to: value.address()? })
    }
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
        self.full_mailbox.iter().for_each(|mailbox| mailbox.extension().put(&mut out));
        self.histogram.iter().for_each(|histogram| histogram.extension().put(&mut out));
        Frame::Ignorable { kind: ANSWER, payload: out.into() }
    }

    /// The answer in a frame. One that is malformed is skipped like any frame of an unknown kind.
    pub fn of(frame: &Frame) -> Option<Self> {
        let Frame::Ignorable { kind: ANSWER, payload } = frame else { return None };
        Self::read(Reader(payload)).ok()
    }

    /// Extensions of other kinds, and bytes that are no extensions, are a later release's.
    fn read(mut fields: Reader<'_>) -> Result<Self, Malformed> {
        let mut held = || {
            let held = Held { rounds: fields.u64()?, bytes: fields.u64()? };
            Ok((held.rounds != u64::MAX).then_some(held))
        };
        let to = held()?;
        let from = held()?;
        let percent = fields.u8()?;
        let flags = fields.u8()?;
        let clock = fields.u64()?;
        let extensions = fields.extensions().unwrap_or_default();
        let value = |kind| Some(Reader(&extensions.iter().find(|it| it.kind == kind)?.value));
        Ok(Self {
            to,
            from,
            full_percent: (percent <= 100).then_some(percent),
            failing_disk: flags & FAILING_DISK != 0,
            no_room: flags & NO_ROOM != 0,
            not_home: flags & NOT_HOME != 0,
            clock: (clock != 0).then_some(Timestamp(clock)),
            full_mailbox: value(FULL_MAILBOX).map(Mailbox::read).transpose()?,
            histogram: value(HISTOGRAM).map(Histogram::read).transpose()?,
        })
    }
}
