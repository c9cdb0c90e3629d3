//! What an operator asks a relay about queues, presence and messages, and what the relay answers.
//! The kinds of these frames are safe to skip, so a relay that does not know them gives no answer.

use std::{fmt, ops::Range, sync::Arc};

use bytes::{BufMut, Bytes};

use super::{Code, Reason, backlog::Mailbox};
use crate::{
    Address, LaneId, LaneKey, Malformed, MessageId, Name, Timestamp,
    protection::Purge,
    wire::{Reader, put_address, put_message_id, put_text},
};

/// The bit of a relay's capabilities that says that it answers a [`Query`].
pub const ANSWERS_QUERIES: u64 = 8;
/// The most named inboxes of one agent that a relay lists, so that none can crowd out the others.
pub const MAX_LISTED_INBOXES: usize = 1024;

/// An agent's question. Those with an `after` are answered a page at a time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Query {
    /// What waits in each mailbox. Without `may_inspect`, those are the asker's own.
    Queues {
        /// Asks only for the mailboxes from this agent or to it.
        agent: Option<Name>,
        /// The `next` of the page before.
        after: Option<Mailbox>,
    },
    /// Which agents are connected, and which of their addresses have consumers.
    Presence {
        /// The `next` of the page before.
        after: Option<Address>,
    },
    /// What has become of a message.
    Fate(MessageId),
    /// Which messages wait for an address. It takes `may_purge`.
    Ranges {
        /// The address.
        to: Address,
        /// Asks only for this sender's.
        from: Option<Name>,
        /// The `next` of the page before.
        after: Option<u64>,
    },
    /// Apply this purge, and answer once it is on disk.
    Purge(Arc<Purge>),
}

/// A relay's answer to the [`Query`] of the same name, or its reason for giving none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Response {
    /// The mailboxes that hold anything, in order.
    Queues(Page<(Mailbox, Depth), Mailbox>),
    /// Addresses with their numbers of consumers, in order. An agent that is connected has a row
    /// for its own address, even with none.
    Presence(Page<(Address, u64), Address>),
    /// Where the message was sent, and its fate. `None` also if the asker may not know.
    Fate(Option<(Address, Fate)>),
    /// The messages, in the order that they came.
    Ranges(Page<WaitingRange, u64>),
    /// The purge is on disk.
    Purged,
    /// With [`Code::RATE`], the same question may be answered shortly.
    Refused(Reason),
}

/// Part of a list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Page<Row, Cursor> {
    /// There may be none, though more follow.
    pub rows: Vec<Row>,
    /// Where to go on, unless this is the end.
    pub next: Option<Cursor>,
}

/// What one mailbox holds that has neither a receipt nor expired.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Depth {
    /// How many messages that is.
    pub messages: u64,
    /// The declared bytes of the rounds that they are in.
    pub bytes: u64,
    /// When the first of them was sent.
    pub oldest: Option<Timestamp>,
    /// The limit that keeps the mailbox from taking more, if one does.
    pub full: Option<Quota>,
}

/// A limit on what relays store. It displays as its key in the topology's `[limits]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Quota {
    /// The rounds from one sender to one address.
    MailboxRounds,
    /// The bytes from one sender to one address.
    MailboxBytes,
    /// A sender's share of a relay's rounds.
    RelayRounds,
    /// A sender's share of a relay's disk.
    RelayBytes,
    /// A sender's share of a relay's memory for volatile rounds.
    VolatileBytes,
}

impl Quota {
    /// In the order of their numbers on the wire.
    const ALL: [Self; 5] = [
        Self::MailboxRounds,
        Self::MailboxBytes,
        Self::RelayRounds,
        Self::RelayBytes,
        Self::VolatileBytes,
    ];
}

impl fmt::Display for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::MailboxRounds => "mailbox_rounds",
            Self::MailboxBytes => "mailbox_bytes",
            Self::RelayRounds => "relay_rounds",
            Self::RelayBytes => "relay_bytes",
            Self::VolatileBytes => "volatile_bytes",
        })
    }
}

/// What a relay knows of a message. Where two route sets differ, the later variant is the news.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    /// It is stored, and has no receipt.
    Waiting {
        /// When it was sent.
        sent_at: Timestamp,
        /// When it expires.
        expires_at: Timestamp,
    },
    /// Its time ran out.
    Expired,
    /// It has a receipt, whose verdict cover traffic hides from relays.
    Settled,
    /// Its receiver rejected it.
    Rejected,
    /// This agent purged it.
    Purged(Name),
    /// Its receiver acknowledged it.
    Delivered,
}

/// Messages of one lane that a relay stores.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WaitingRange {
    /// Their lane.
    pub lane: LaneKey,
    /// Their numbers.
    pub numbers: Range<u64>,
    /// When the last of them to expire does so.
    pub expires_at: Timestamp,
}

/// A value with a layout in these frames.
pub(super) trait Field: Sized {
    fn put(&self, out: &mut Vec<u8>);

    fn read(fields: &mut Reader<'_>) -> Result<Self, Malformed>;

    fn to_bytes(&self) -> Bytes {
        let mut out = Vec::new();
        self.put(&mut out);
        out.into()
    }
}

const UNKNOWN: Malformed = Malformed("it has a value that this release does not know");

impl Field for Query {
    fn put(&self, out: &mut Vec<u8>) {
        match self {
            Self::Queues { agent, after } => tagged(out, 1, &(agent.clone(), after.clone())),
            Self::Presence { after } => tagged(out, 2, after),
            Self::Fate(id) => tagged(out, 3, id),
            Self::Ranges { to, from, after } => {
                tagged(out, 4, &(to.clone(), (from.clone(), *after)));
            }
            Self::Purge(purge) => tagged(out, 5, purge),
        }
    }

    fn read(fields: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(match fields.u8()? {
            1 => Self::Queues { agent: read(fields)?, after: read(fields)? },
            2 => Self::Presence { after: read(fields)? },
            3 => Self::Fate(read(fields)?),
            4 => Self::Ranges { to: read(fields)?, from: read(fields)?, after: read(fields)? },
            5 => Self::Purge(read(fields)?),
            _ => return Err(UNKNOWN),
        })
    }
}

impl Field for Response {
    fn put(&self, out: &mut Vec<u8>) {
        match self {
            Self::Refused(reason) => {
                out.put_u8(0);
                out.put_u16(reason.code.0);
                put_text(out, &reason.text);
            }
            Self::Queues(page) => tagged(out, 1, page),
            Self::Presence(page) => tagged(out, 2, page),
            Self::Fate(fate) => tagged(out, 3, fate),
            Self::Ranges(page) => tagged(out, 4, page),
            Self::Purged => out.put_u8(5),
        }
    }

    fn read(fields: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(match fields.u8()? {
            0 => Self::Refused(Reason::new(Code(fields.u16()?), fields.text()?)),
            1 => Self::Queues(read(fields)?),
            2 => Self::Presence(read(fields)?),
            3 => Self::Fate(read(fields)?),
            4 => Self::Ranges(read(fields)?),
            5 => Self::Purged,
            _ => return Err(UNKNOWN),
        })
    }
}

impl<Row: Field, Cursor: Field> Field for Page<Row, Cursor> {
    fn put(&self, out: &mut Vec<u8>) {
        out.put_u16(self.rows.len() as u16);
        self.rows.iter().for_each(|row| row.put(out));
        self.next.put(out);
    }

    fn read(fields: &mut Reader<'_>) -> Result<Self, Malformed> {
        let rows = (0..fields.u16()?).map(|_| read(fields)).collect::<Result<_, _>>()?;
        Ok(Self { rows, next: read(fields)? })
    }
}

impl Field for Depth {
    fn put(&self, out: &mut Vec<u8>) {
        out.put_u64(self.messages);
        out.put_u64(self.bytes);
        self.oldest.put(out);
        self.full.put(out);
    }

    fn read(fields: &mut Reader<'_>) -> Result<Self, Malformed> {
        let messages = fields.u64()?;
        let bytes = fields.u64()?;
        Ok(Self { messages, bytes, oldest: read(fields)?, full: read(fields)? })
    }
}

impl Field for Quota {
    fn put(&self, out: &mut Vec<u8>) {
        out.put_u8(*self as u8);
    }

    fn read(fields: &mut Reader<'_>) -> Result<Self, Malformed> {
        Self::ALL.get(usize::from(fields.u8()?)).copied().ok_or(UNKNOWN)
    }
}

impl Field for Fate {
    fn put(&self, out: &mut Vec<u8>) {
        match self {
            Self::Waiting { sent_at, expires_at } => tagged(out, 0, &(*sent_at, *expires_at)),
            Self::Delivered => out.put_u8(1),
            Self::Rejected => out.put_u8(2),
            Self::Expired => out.put_u8(3),
            Self::Settled => out.put_u8(4),
            Self::Purged(by) => tagged(out, 5, by),
        }
    }

    fn read(fields: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(match fields.u8()? {
            0 => Self::Waiting { sent_at: read(fields)?, expires_at: read(fields)? },
            1 => Self::Delivered,
            2 => Self::Rejected,
            3 => Self::Expired,
            4 => Self::Settled,
            5 => Self::Purged(read(fields)?),
            _ => return Err(UNKNOWN),
        })
    }
}

impl Field for WaitingRange {
    fn put(&self, out: &mut Vec<u8>) {
        self.lane.message(self.numbers.start).put(out);
        out.put_u32((self.numbers.end - self.numbers.start) as u32);
        self.expires_at.put(out);
    }

    fn read(fields: &mut Reader<'_>) -> Result<Self, Malformed> {
        let id = LaneId(fields.u128()?);
        let first = fields.u64()?;
        let lane = LaneKey { id, sender: fields.name()? };
        let end = first.saturating_add(fields.u32()?.into());
        Ok(Self { lane, numbers: first..end, expires_at: read(fields)? })
    }
}

impl Field for Mailbox {
    fn put(&self, out: &mut Vec<u8>) {
        self.from.put(out);
        self.to.put(out);
    }

    fn read(fields: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(Self { from: fields.name()?, to: fields.address()? })
    }
}

impl<T: Field> Field for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        match self {
            Some(value) => tagged(out, 1, value),
            None => out.put_u8(0),
        }
    }

    fn read(fields: &mut Reader<'_>) -> Result<Self, Malformed> {
        match fields.u8()? {
            0 => Ok(None),
            1 => read(fields).map(Some),
            _ => Err(UNKNOWN),
        }
    }
}

impl<A: Field, B: Field> Field for (A, B) {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        self.1.put(out);
    }

    fn read(fields: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok((read(fields)?, read(fields)?))
    }
}

/// Makes fields of the types whose layouts are defined elsewhere.
macro_rules! fields {
    ($($type:ty: |$value:ident, $out:ident| $put:expr, |$fields:ident| $read:expr;)*) => {$(
        impl Field for $type {
            fn put(&self, $out: &mut Vec<u8>) {
                let $value = self;
                $put
            }

            fn read($fields: &mut Reader<'_>) -> Result<Self, Malformed> {
                $read
            }
        }
    )*};
}

fields! {
    u64: |it, out| out.put_u64(*it), |fields| fields.u64();
    Timestamp: |it, out| out.put_u64(it.0), |fields| fields.u64().map(Timestamp);
    Name: |it, out| put_text(out, it.as_str()), |fields| fields.name();
    Address: |it, out| put_address(out, it), |fields| fields.address();
    MessageId: |it, out| put_message_id(out, it), |fields| fields.message_id();
    Arc<Purge>: |it, out| Purge::put(it, out), |fields| Purge::read(fields).map(Arc::new);
}

fn tagged(out: &mut Vec<u8>, tag: u8, value: &impl Field) {
    out.put_u8(tag);
    value.put(out);
}

pub(super) fn read<T: Field>(fields: &mut Reader<'_>) -> Result<T, Malformed> {
    T::read(fields)
}
