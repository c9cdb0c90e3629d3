//! The pieces that headers, bodies and stored records are laid out in. Integers are big-endian.

use bytes::{BufMut, Bytes};

use crate::{
    id::{LaneId, LaneKey, MessageId},
    name::{Address, Name},
};

/// Bytes that do not follow the format. The text says which rule they broke.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub &'static str);

/// Takes fields off the front of untrusted bytes.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    /// Takes the next `len` bytes.
    pub fn take(&mut self, len: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..len).ok_or(Malformed("it ends in the middle of a field"))
    }

    /// Takes the next `N` bytes, by value.
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        Ok(self.take(N)?.try_into().expect("N bytes were taken"))
    }

    /// Reads one byte.
    pub fn u8(&mut self) -> Result<u8, Malformed> {
        self.array().map(u8::from_be_bytes)
    }

    /// Reads an integer of two bytes.
    pub fn u16(&mut self) -> Result<u16, Malformed> {
        self.array().map(u16::from_be_bytes)
    }

    /// Reads an integer of four bytes.
    pub fn u32(&mut self) -> Result<u32, Malformed> {
        self.array().map(u32::from_be_bytes)
    }

    /// Reads an integer of eight bytes.
    pub fn u64(&mut self) -> Result<u64, Malformed> {
        self.array().map(u64::from_be_bytes)
    }

    /// Reads an integer of sixteen bytes.
    pub fn u128(&mut self) -> Result<u128, Malformed> {
        self.array().map(u128::from_be_bytes)
    }

    /// Reads UTF-8 behind a one-byte length.
    pub fn text(&mut self) -> Result<&'a str, Malformed> {
        let len = self.u8()?;
        str::from_utf8(self.take(len.into())?).map_err(|_| Malformed("text is not UTF-8"))
    }

    /// Reads text that must be a valid name.
    pub fn name(&mut self) -> Result<Name, Malformed> {
        name(self.text()?)
    }

    /// Reads what [`put_address`] writes.
    pub fn address(&mut self) -> Result<Address, Malformed> {
        Ok(Address { agent: self.name()?, inbox: inbox(self.text()?)? })
    }

    /// Reads what [`put_message_id`] writes.
    pub fn message_id(&mut self) -> Result<MessageId, Malformed> {
        let id = LaneId(self.u128()?);
        let number = self.u64()?;
        Ok(MessageId { lane: LaneKey { id, sender: self.name()? }, number })
    }

    /// Reads extensions up to the end.
    pub fn extensions(self) -> Result<Vec<Extension>, Malformed> {
        let mut extensions = Vec::new();
        self.each_extension(|kind, value| {
            extensions.push(Extension { kind, value: Bytes::copy_from_slice(value.0) });
            Ok(())
        })?;
        Ok(extensions)
    }

    /// Gives `take` the kind and the value of each extension up to the end.
    pub(crate) fn each_extension(
        mut self,
        mut take: impl FnMut(u16, Self) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        let mut last = None;
        while !self.0.is_empty() {
            let kind = self.u16()?;
            let len = self.u16()?;
            if last.replace(kind) >= Some(kind) {
                return Err(Malformed("extensions are repeated or out of order"));
            }
            take(kind, Self(self.take(len.into())?))?;
        }
        Ok(())
    }

    /// Fails if any byte is left over.
    pub fn finish(self) -> Result<(), Malformed> {
        if self.0.is_empty() { Ok(()) } else { Err(Malformed("bytes follow its last field")) }
    }
}

pub(crate) fn name(text: &str) -> Result<Name, Malformed> {
    text.parse().map_err(|_| Malformed("a name is not valid"))
}

/// An inbox's name, where the empty text stands for the default inbox.
pub(crate) fn inbox(text: &str) -> Result<Option<Name>, Malformed> {
    (!text.is_empty()).then(|| name(text)).transpose()
}

pub(crate) fn inbox_text(inbox: &Option<Name>) -> &str {
    inbox.as_ref().map_or("", Name::as_str)
}

/// The longest start of `text` that has at most 255 bytes.
pub fn clip(text: &str) -> &str {
    clip_to(text, 255)
}

/// The longest start of `text` that has at most `limit` bytes.
pub fn clip_to(text: &str, limit: usize) -> &str {
    let end = (0..=text.len().min(limit)).rfind(|&end| text.is_char_boundary(end));
    &text[..end.unwrap_or(0)]
}

/// Writes what [`Reader::text`] reads, clipping text that is too long.
pub fn put_text(out: &mut impl BufMut, text: &str) {
    let text = clip(text);
    out.put_u8(text.len() as u8);
    out.put_slice(text.as_bytes());
}

/// Writes the agent's name and then the inbox's, which is empty for the default inbox.
pub fn put_address(out: &mut impl BufMut, address: &Address) {
    put_text(out, address.agent.as_str());
    put_text(out, inbox_text(&address.inbox));
}

/// Writes an id as message headers and stored records have it: the lane, the number and the sender.
pub fn put_message_id(out: &mut impl BufMut, id: &MessageId) {
    out.put_u128(id.lane.id.0);
    out.put_u64(id.number);
    put_text(out, id.lane.sender.as_str());
}

/// Writes an extension whose value is what `write` writes.
pub(crate) fn put_extension(out: &mut Vec<u8>, kind: u16, write: impl FnOnce(&mut Vec<u8>)) {
    out.put_u16(kind);
    out.put_u16(0);
    let start = out.len();
    write(out);
    let len = (out.len() - start) as u16;
    out[start - 2..start].copy_from_slice(&len.to_be_bytes());
}

/// Whether a receiver that does not know this kind of extension must reject what carries it.
pub(crate) fn must_understand(kind: u16) -> bool {
    kind & 0x8000 != 0
}

/// A typed field that a later release can add to a round's header or to a message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extension {
    /// What the value means. The high bit is set if a receiver must understand it.
    pub kind: u16,
    /// At most 65,535 bytes, in the layout of its kind.
    pub value: Bytes,
}

impl Extension {
    /// Makes one whose value is what `write` writes.
    pub(crate) fn new(kind: u16, write: impl FnOnce(&mut Vec<u8>)) -> Self {
        let mut value = Vec::new();
        write(&mut value);
        Self { kind, value: value.into() }
    }

    pub(crate) fn put(&self, out: &mut impl BufMut) {
        out.put_u16(self.kind);
        out.put_u16(self.value.len() as u16);
        out.put_slice(&self.value);
    }
}
