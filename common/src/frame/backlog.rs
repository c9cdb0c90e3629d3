//! What a relay answers when an agent asks what it stores. The kinds of both frames are among
//! those that are safe to skip, so a relay that does not know them gives no answer.

use bytes::{BufMut, Bytes};

use super::query::{self, Field};
use crate::{
    Address, Malformed, Name, Timestamp,
    wire::{Extension, Reader},
};

/// The bit of a relay's capabilities that says that it answers a backlog query.
pub const REPORTS_BACKLOG: u64 = 2;

/// The bits of an answer's flags.
const FAILING_DISK: u8 = 1;
const NO_ROOM: u8 = 2;
const NOT_HOME: u8 = 4;
/// The kinds of an answer's extensions.
const FULL_MAILBOX: u16 = 1;
const HISTOGRAM: u16 = 2;
const MESSAGES: u16 = 3;

/// A relay's own report of what it stores, as far as that concerns the agent that asked.
/// A field is `None` if the relay cannot tell.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    /// What waits for the agent, in all of its inboxes.
    pub to: Option<BacklogSize>,
    /// What the agent has sent that has no receipt yet.
    pub from: Option<BacklogSize>,
    /// How full the relay is, by whichever of its limits is nearest.
    pub full_percent: Option<u8>,
    /// A write to its disk has failed in the last minute.
    pub failing_disk: bool,
    /// The agent has used up its share of the relay.
    pub no_room: bool,
    /// By the relay's topology the agent lives in another route set, so mail for it is refused.
    pub not_home: bool,
    /// What the relay's clock showed when it answered.
    pub clock: Option<Timestamp>,
    /// A mailbox from the agent or to it that takes no more, if there is one.
    pub full_mailbox: Option<Mailbox>,
    /// It is given only if the query asked for one.
    pub histogram: Option<Histogram>,
    /// How many messages wait for the agent, and then from it. They are given with the histogram.
    pub messages: Option<(u64, u64)>,
}

impl Backlog {
    pub(super) fn to_bytes(&self) -> Bytes {
        let mut out = Vec::new();
        for size in [self.to, self.from] {
            out.put_u64(size.map_or(u64::MAX, |size| size.rounds));
            out.put_u64(size.map_or(u64::MAX, |size| size.bytes));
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
        if let Some(messages) = self.messages {
            Extension { kind: MESSAGES, value: messages.to_bytes() }.put(&mut out);
        }
        out.into()
    }

    /// Extensions of other kinds, and bytes that are no extensions, are a later release's.
    pub(super) fn read(mut fields: Reader<'_>) -> Result<Self, Malformed> {
        let mut size = || {
            let size = BacklogSize { rounds: fields.u64()?, bytes: fields.u64()? };
            Ok((size.rounds != u64::MAX).then_some(size))
        };
        let to = size()?;
        let from = size()?;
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
            full_mailbox: value(FULL_MAILBOX).map(|mut it| query::read(&mut it)).transpose()?,
            histogram: value(HISTOGRAM).map(Histogram::read).transpose()?,
            messages: value(MESSAGES).map(|mut it| query::read(&mut it)).transpose()?,
        })
    }
}

/// An amount of mail at a relay.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BacklogSize {
    /// How many rounds there are.
    pub rounds: u64,
    /// In a [`Backlog`] these are declared body bytes, so that a witness counts as a carrier does.
    pub bytes: u64,
}

/// The mail from one agent to one address, which has a quota of its own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mailbox {
    /// The address that it waits for, by which mailboxes are ordered first.
    pub to: Address,
    /// The agent that sent it.
    pub from: Name,
}

impl Mailbox {
    fn extension(&self) -> Extension {
        Extension { kind: FULL_MAILBOX, value: self.to_bytes() }
    }
}

/// How many rounds a relay has on disk, anyone's, by when they were sent. The relays of a set
/// should have the same rounds, so a count below the others' shows a relay that lacks some.
///
/// Each of the [`Self::SCALES`] has [`Self::PERIODS`] counts, for the last whole periods of its
/// length before `end`, newest first. Mail is thus counted more coarsely as it ages.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Histogram {
    /// The time that the query named.
    pub end: Timestamp,
    /// The rows of all the scales, the finest first.
    pub counts: Box<[u32; Self::LEN]>,
}

impl Histogram {
    /// The periods' lengths in milliseconds, from 64 ms to 12 days, as powers of two. The longest
    /// reach back further than any ttl.
    pub const SCALES: [u8; 7] = [6, 10, 14, 18, 22, 26, 30];
    /// How many counts each scale has.
    pub const PERIODS: usize = 32;
    /// How many counts there are in all.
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
