//! A round as one relay has it, and the digest that is voted on.

use std::{fmt, sync::LazyLock};

use bytes::Bytes;

use crate::{Fields, Header};

/// One relay's copy of a round.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Vote {
    pub header: Header,
    /// What the body is said to hash to. Nobody believes it of a body that they can hash.
    pub body_hash: Digest,
    pub body: Body,
}

/// What comes with a vote.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body {
    /// The relay is a witness.
    Absent,
    /// The relay is a carrier, and gives the body when asked.
    Held,
    Attached(Bytes),
}

impl Vote {
    /// A carrier's copy of a new round. `fields.body_len` is set from `body`.
    pub fn carrying(mut fields: Fields, body: Bytes) -> Self {
        fields.body_len = body.len() as u32;
        Self { header: fields.encode(), body_hash: Digest::of(&body), body: Body::Attached(body) }
    }

    /// A witness's copy of the same round.
    pub fn witnessed(&self) -> Self {
        Self { header: self.header.clone(), body_hash: self.body_hash, body: Body::Absent }
    }
}

impl Body {
    pub fn attached(&self) -> Option<&Bytes> {
        match self {
            Self::Attached(bytes) => Some(bytes),
            Self::Absent | Self::Held => None,
        }
    }
}

/// A BLAKE3 hash, shown as 64 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(#[doc(hidden)] pub [u8; 32]);

impl Digest {
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

#[doc(hidden)]
impl Digest {
    /// The hash of a body.
    pub fn of(body: &[u8]) -> Self {
        Self(blake3::hash(body).into())
    }

    /// The digest of a round, which is what a majority must agree on.
    pub fn of_round(header: &Header, body_hash: Self) -> Self {
        static CONTEXT: LazyLock<blake3::Hasher> =
            LazyLock::new(|| blake3::Hasher::new_derive_key("mirror/1 round digest"));
        let mut hasher = CONTEXT.clone();
        hasher.update(&(header.bytes().len() as u16).to_be_bytes());
        hasher.update(header.bytes());
        hasher.update(&body_hash.0);
        Self(hasher.finalize().into())
    }

    /// One digest for a message that came in several rounds, from theirs in order.
    pub fn of_parts(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut hasher = blake3::Hasher::new_derive_key("mirror/1 parts digest");
        for part in parts {
            hasher.update(&part.0);
        }
        Self(hasher.finalize().into())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:.12}")
    }
}
