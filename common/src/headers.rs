//! What an application says about one message, beside its payload: headers and an idempotency key.
//! Unlike labels, they are for that message's receiver alone, and a forward leaves them behind.

use std::{collections::BTreeMap, fmt, str::FromStr, sync::Arc};

use bytes::BufMut;

use crate::{
    secret,
    wire::{Malformed, Reader, put_text},
};

/// The most headers on one message.
const MAX_COUNT: usize = 64;
/// The most bytes in all their names and values.
const MAX_BYTES: usize = 8 * 1024;

/// A message's headers, in order of name. Names keep their case, and each has one value.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Headers(BTreeMap<String, String>);

impl Headers {
    pub(crate) const EMPTY: &Self = &Self(BTreeMap::new());

    /// The value of the header with exactly this name.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// Each name with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn insert(&mut self, name: &str, value: &str) -> Result<(), HeaderError> {
        let is_allowed = |byte: u8| byte.is_ascii_graphic() && byte != b'=';
        if !(1..=255).contains(&name.len()) || !name.bytes().all(is_allowed) {
            return Err(HeaderError::BadName(secret::excerpt(name)));
        }
        let others = || self.iter().filter(|(other, _)| *other != name);
        let bytes: usize = others().map(|(name, value)| name.len() + value.len()).sum();
        if others().count() == MAX_COUNT || bytes + name.len() + value.len() > MAX_BYTES {
            return Err(HeaderError::TooLarge);
        }
        self.0.insert(name.into(), value.into());
        Ok(())
    }

    pub(crate) fn put(&self, out: &mut Vec<u8>) {
        for (name, value) in self.iter() {
            put_text(out, name);
            out.put_u16(value.len() as u16);
            out.put_slice(value.as_bytes());
        }
    }

    /// Reads headers up to the end.
    pub(crate) fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let bad = Malformed("its application headers break their rules");
        let mut headers = Self::default();
        while !reader.0.is_empty() {
            let name = reader.text()?;
            let len = reader.u16()?;
            let value = str::from_utf8(reader.take(len.into())?).map_err(|_| bad)?;
            if headers.0.last_key_value().is_some_and(|(last, _)| last.as_str() >= name) {
                return Err(bad);
            }
            headers.insert(name, value).map_err(|_| bad)?;
        }
        Ok(headers)
    }
}

/// A header that a message cannot have.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum HeaderError {
    /// The name is empty, too long, or has a character that is not allowed.
    #[error(
        "{0:?} is not a header's name: use 1 to 255 printable ASCII characters, with no space or '='"
    )]
    BadName(String),
    /// The message would have too many headers, or too many bytes of them.
    #[error(
        "a message can have {MAX_COUNT} headers, with {MAX_BYTES} bytes of names and values in all"
    )]
    TooLarge,
}

/// Text that a sender gives to each of its tries at one message, so that only one is delivered.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct IdempotencyKey(Arc<str>);

impl IdempotencyKey {
    /// The key as its sender gave it.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for IdempotencyKey {
    type Err = IdempotencyKeyError;

    fn from_str(text: &str) -> Result<Self, IdempotencyKeyError> {
        match text.len() {
            1..=255 => Ok(Self(text.into())),
            len => Err(IdempotencyKeyError(len)),
        }
    }
}

impl fmt::Display for IdempotencyKey {
    /// It is safe to print, whatever its sender put in it.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        crate::printable::Printable(&self.0).fmt(f)
    }
}

/// Text that is too short or too long for an [`IdempotencyKey`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("an idempotency key must have from 1 to 255 bytes, and this one has {0}")]
pub struct IdempotencyKeyError(usize);
