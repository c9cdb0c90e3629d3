//! What a payload says about itself. Labels travel as message headers, inside the agreed bytes.

mod provenance;
mod tier;

use std::{fmt, str::FromStr};

use bytes::{BufMut, Bytes};

pub use self::{
    provenance::{MAX_SOURCES, Provenance, Source},
    tier::{Tier, TierError, tier_from_wire},
};
use crate::{
    name::Name,
    wire::{Extension, Malformed, Reader, put_text},
};

const KIND: u16 = 4;
const PROVENANCE: u16 = 5;
const CONTEXT: u16 = 6;
const GRANT: u16 = 7;

/// The longest grant token. With it, every message header at its longest still fits a record.
pub const MAX_GRANT_TOKEN: usize = 8 * 1024;

/// The kind and version of a message, written `summary/2`. A receiver's contracts list those that
/// it accepts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind {
    name: Name,
    version: u32,
}

impl Kind {
    /// The kind that is written `name/version`.
    pub fn new(name: Name, version: u32) -> Self {
        Self { name, version }
    }

    /// The part before the slash, which all versions of a kind share.
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// The number after the slash. A contract matches only its own version.
    pub fn version(&self) -> u32 {
        self.version
    }
}

impl FromStr for Kind {
    type Err = KindError;

    fn from_str(text: &str) -> Result<Self, KindError> {
        let parts = text.split_once('/');
        parts
            .and_then(|(name, version)| Some(Self::new(name.parse().ok()?, version.parse().ok()?)))
            .ok_or_else(|| KindError(crate::secret::excerpt(text)))
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.name, self.version)
    }
}

/// Text that is not a [`Kind`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a kind: write a name, a slash and a version number, such as summary/1")]
pub struct KindError(String);

/// The hash that binds a message to one conversation, shown as 64 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Context([u8; 32]);

impl Context {
    /// The context of whatever both ends know the conversation by: its id, or its transcript.
    pub fn of(conversation: impl AsRef<[u8]>) -> Self {
        Self(blake3::derive_key("mirror/1 context", conversation.as_ref()))
    }
}

impl fmt::Display for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Context({self:.12})")
    }
}

/// All the labels of one payload.
#[derive(Clone, Default)]
pub struct Labels {
    /// The contract that the payload claims to keep.
    pub kind: Option<Kind>,
    /// What the payload was derived from.
    pub provenance: Provenance,
    /// The conversation that the payload is bound to.
    pub context: Option<Context>,
    /// A grant's token, of at most [`MAX_GRANT_TOKEN`] bytes.
    pub grant: Option<Bytes>,
}

impl Labels {
    /// The kinds of message header that [`read`](Self::read) takes.
    pub(crate) const KINDS: std::ops::RangeInclusive<u16> = KIND..=GRANT;

    pub(crate) fn put(&self, headers: &mut Vec<u8>) {
        let mut put = |kind, value: Bytes| Extension { kind, value }.put(headers);
        if let Some(kind) = &self.kind {
            let mut value = Vec::new();
            value.put_u32(kind.version);
            put_text(&mut value, kind.name.as_str());
            put(KIND, value.into());
        }
        if !self.provenance.sources().is_empty() {
            let mut value = Vec::new();
            self.provenance.put(&mut value);
            put(PROVENANCE, value.into());
        }
        if let Some(context) = &self.context {
            put(CONTEXT, context.0.to_vec().into());
        }
        if let Some(token) = &self.grant {
            put(GRANT, token.clone());
        }
    }

    /// Takes in the label that one message header holds.
    pub(crate) fn read(&mut self, kind: u16, value: &mut Reader<'_>) -> Result<(), Malformed> {
        match kind {
            KIND => self.kind = Some(Kind { version: value.u32()?, name: value.name()? }),
            PROVENANCE => self.provenance = Provenance::read(value)?,
            CONTEXT => self.context = Some(Context(value.array()?)),
            _ if value.0.len() > MAX_GRANT_TOKEN => {
                return Err(Malformed("its grant is longer than 8 KiB"));
            }
            _ => self.grant = Some(value.take(value.0.len())?.to_vec().into()),
        }
        Ok(())
    }
}

impl fmt::Debug for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Labels")
            .field("kind", &self.kind)
            .field("sources", &self.provenance.sources())
            .field("context", &self.context)
            .finish_non_exhaustive()
    }
}
