//! A round's header: everything about it that relays read, all of it covered by the digest.

use std::{
    ops::{Deref, Range},
    sync::LazyLock,
};

use bytes::{BufMut, Bytes};

use crate::{
    digest::Digest,
    id::{LaneId, LaneKey, NetworkId, RoundId},
    name::{Address, AddressExt, Name},
    suite::{Protection, SHARED_SUITE},
    time::Timestamp,
    wire::{Extension, Malformed, Reader, must_understand, put_address, put_text},
};

const VERSION: u8 = 1;
/// The longest header, extensions included.
pub const MAX_HEADER: usize = 1024;
/// The longest body. With its header and frame it stays under 1,000,000 bytes.
pub const MAX_BODY: usize = 960 * 1024;
/// The most messages in one round, and in one receipt.
pub const MAX_COUNT: u32 = 4096;
/// The extension that names the first sender of a round's dead letters.
const DEAD_LETTER: u16 = 2;
/// The extension with the recipient's key id, the encapsulated key and the body's tag.
pub(crate) const SEAL: u16 = 0x8100;
/// The extension with the sender's signature. No kind is higher, so it ends the header.
pub const SIGNATURE: u16 = 0xffff;

/// A header's fields together with the exact bytes they came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    fields: HeaderFields,
    bytes: Bytes,
}

/// What a header says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeaderFields {
    /// How the round is to be stored, ordered and read.
    pub flags: Flags,
    /// How the round is protected: see [`Protection::of_suite`].
    pub suite: u8,
    /// Which of its sender's keys signed it. Zero in suite 0.
    pub key_id: u64,
    /// The network that it was sent in. No other takes it.
    pub network: NetworkId,
    /// The lane that its messages belong to, and their sender.
    pub lane: LaneKey,
    /// Where its messages go.
    pub to: Address,
    /// The number of the first message.
    pub first: u64,
    /// How many messages there are. It is 1 when there are several parts.
    pub count: u32,
    /// Which of a large message's `parts` rounds this is, from 0.
    pub part: u16,
    /// How many rounds the message was cut into. It is 1 for whole messages.
    pub parts: u16,
    /// The length of the body, which witnesses count against quotas too.
    pub body_len: u32,
    /// When it was sent, by its sender's clock.
    pub sent_at: Timestamp,
    /// When relays drop it, if it has no receipt by then.
    pub expires_at: Timestamp,
    /// The message to deliver before these, if there is one that may still be on its way.
    pub after: Option<Predecessor>,
    /// Optional fields, in rising order of their kinds.
    pub extensions: Vec<Extension>,
}

/// An earlier message from the same sender to the same address, in this lane or another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Predecessor {
    /// The lane that it was sent on.
    pub lane: LaneId,
    /// Its number in that lane.
    pub number: u64,
    /// When there is no more reason to wait for it.
    pub expires_at: Timestamp,
}

/// A round's options. A receiver must understand every bit of the high byte, and may ignore the low
/// one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags(pub u16);

impl Flags {
    /// No application waits for the round to be stored or acknowledged, so its receipt can wait for
    /// others, and relays can wait for that receipt before they write it.
    pub const UNHURRIED: Self = Self(0x0001);
    /// The round has no order among those of its lane, so its predecessor is in another.
    pub const UNORDERED: Self = Self(0x0002);
    /// Relays keep the round in memory only.
    pub const VOLATILE: Self = Self(0x0100);
    /// The receiver fails the lane rather than skip a message.
    pub const STRICT: Self = Self(0x0200);
    /// The round's content is compressed. Each part of a message says so for itself.
    pub const COMPRESSED: Self = Self(0x0400);
    const KNOWN: u16 = Self::VOLATILE.0 | Self::STRICT.0 | Self::COMPRESSED.0;

    /// Whether `flag` is set.
    pub fn has(self, flag: Self) -> bool {
        self.0 & flag.0 != 0
    }

    /// These flags, and `flag` too if `set`.
    pub fn with(self, flag: Self, set: bool) -> Self {
        if set { Self(self.0 | flag.0) } else { self }
    }
}

impl HeaderFields {
    /// The id under which relays store the round and vote on it.
    pub fn round(&self) -> RoundId {
        RoundId { first: self.lane.message(self.first), part: self.part }
    }

    /// The numbers of the round's messages.
    pub fn numbers(&self) -> Range<u64> {
        self.first..self.first + u64::from(self.count)
    }

    /// Whether the round's body opens only with the relays' shares.
    pub fn needs_shares(&self) -> bool {
        self.suite == SHARED_SUITE
    }

    /// Whether the round is from an agent to its own inbox for dead letters.
    pub(crate) fn is_to_own_dead_letters(&self) -> bool {
        self.to.agent == self.lane.sender && self.to.is_dead_letters()
    }

    /// Who first sent the round's messages, if they are dead letters. It is the agent's own word.
    pub fn dead_letter_of(&self) -> Option<Name> {
        let extension = self.extensions.iter().find(|extension| extension.kind == DEAD_LETTER)?;
        Reader(&extension.value).name().ok().filter(|_| self.is_to_own_dead_letters())
    }

    /// Whether the round holds signals from one of an agent's consumers to others.
    pub fn is_signal(&self) -> bool {
        self.flags.has(Flags::VOLATILE)
            && self.lane.sender == self.to.agent
            && self.to.is_for_signals()
    }

    /// Whether this release knows everything that a receiver of the round must know.
    pub fn is_understood(&self) -> bool {
        let known: &[u16] = match Protection::of_suite(self.suite) {
            Some(Protection::Quorum) => &[],
            Some(Protection::Signed) => &[SIGNATURE],
            Some(Protection::Sealed) => &[SEAL, SIGNATURE],
            None => return false,
        };
        self.flags.0 & 0xff00 & !Flags::KNOWN == 0
            && self.extensions.iter().all(|e| !must_understand(e.kind) || known.contains(&e.kind))
    }

    /// Lays the fields out in bytes. It checks nothing, unlike [`Header::parse`].
    pub fn encode(self) -> Header {
        let mut out = Vec::with_capacity(160);
        out.put_u8(VERSION);
        out.put_u8(self.suite);
        out.put_u16(self.flags.0);
        out.put_u64(self.key_id);
        out.put_slice(&self.network.0);
        out.put_u128(self.lane.id.0);
        out.put_u64(self.first);
        out.put_u32(self.count);
        out.put_u16(self.part);
        out.put_u16(self.parts);
        out.put_u32(self.body_len);
        out.put_u64(self.sent_at.0);
        out.put_u64(self.expires_at.0);
        out.put_u128(self.after.map_or(0, |after| after.lane.0));
        out.put_u64(self.after.map_or(0, |after| after.number));
        out.put_u64(self.after.map_or(0, |after| after.expires_at.0));
        put_text(&mut out, self.lane.sender.as_str());
        put_address(&mut out, &self.to);
        self.extensions.iter().for_each(|extension| extension.put(&mut out));
        Header { fields: self, bytes: out.into() }
    }

    fn check(&self) -> Result<(), Malformed> {
        let follows_itself = self
            .after
            .is_some_and(|after| after.lane == self.lane.id && after.number >= self.first);
        let beyond = |number: u64| number >= 1 << 63;
        Err(Malformed(if !(1..=MAX_COUNT).contains(&self.count) {
            "a round has no messages, or too many"
        } else if beyond(self.first) || self.after.is_some_and(|after| beyond(after.number)) {
            "a message number is too large"
        } else if self.part >= self.parts || (self.parts > 1 && self.count > 1) {
            "a round's part does not fit its message"
        } else if self.body_len as usize > MAX_BODY {
            "a round's body is too long"
        } else if follows_itself {
            "a round's predecessor does not come before it"
        } else {
            return Ok(());
        }))
    }
}

impl Header {
    /// Reads untrusted bytes, and refuses fields that are out of range or contradict each other.
    pub fn parse(bytes: Bytes) -> Result<Self, Malformed> {
        if bytes.len() > MAX_HEADER {
            return Err(Malformed("a header is longer than 1024 bytes"));
        }
        let mut r = Reader(&bytes);
        if r.u8()? != VERSION {
            return Err(Malformed("a header has an unknown version"));
        }
        let suite = r.u8()?;
        let flags = Flags(r.u16()?);
        let key_id = r.u64()?;
        let network = NetworkId(r.array()?);
        let id = LaneId(r.u128()?);
        let fields = HeaderFields {
            suite,
            flags,
            key_id,
            network,
            first: r.u64()?,
            count: r.u32()?,
            part: r.u16()?,
            parts: r.u16()?,
            body_len: r.u32()?,
            sent_at: Timestamp(r.u64()?),
            expires_at: Timestamp(r.u64()?),
            after: match (r.u128()?, r.u64()?, r.u64()?) {
                (0, 0, 0) => None,
                (lane, number, at) => {
                    Some(Predecessor { lane: LaneId(lane), number, expires_at: Timestamp(at) })
                }
            },
            lane: LaneKey { id, sender: r.name()? },
            to: r.address()?,
            extensions: r.extensions()?,
        };
        fields.check()?;
        Ok(Self { fields, bytes })
    }

    /// The header exactly as its sender wrote it.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// What it says. A `Header` also dereferences to this.
    pub fn fields(&self) -> &HeaderFields {
        &self.fields
    }

    /// The digest of the round with this header and body, which is what a majority must agree on.
    pub fn digest(&self, body_hash: Digest) -> Digest {
        static CONTEXT: LazyLock<blake3::Hasher> =
            LazyLock::new(|| blake3::Hasher::new_derive_key("mirror/1 round digest"));
        let mut hasher = CONTEXT.clone();
        hasher.update(&(self.bytes.len() as u16).to_be_bytes());
        hasher.update(&self.bytes);
        hasher.update(&body_hash.0);
        Digest(hasher.finalize().into())
    }
}

impl Deref for Header {
    type Target = HeaderFields;

    fn deref(&self) -> &HeaderFields {
        &self.fields
    }
}

/// The extension that [`HeaderFields::dead_letter_of`] reads.
pub fn dead_letter_extension(first_sender: &Name) -> Extension {
    Extension::new(DEAD_LETTER, |value| put_text(value, first_sender.as_str()))
}
