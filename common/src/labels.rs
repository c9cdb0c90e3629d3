//! What a payload says about itself. Labels travel as message headers, inside the agreed bytes.

use std::{fmt, str::FromStr, sync::Arc};

use bytes::{BufMut, Bytes};

use crate::{
    headers::{Headers, IdempotencyKey},
    name::Name,
    printable::Printable,
    wire::{Malformed, Reader, clip_to, put_extension, put_text},
};

const KIND: u16 = 4;
const PROVENANCE: u16 = 5;
const CONTEXT: u16 = 6;
const GRANT: u16 = 7;

/// The longest grant token. With it, every message header at its longest still fits a record.
pub const MAX_GRANT_TOKEN: usize = 8 * 1024;

/// The most sources that a payload names. Past it the most trusted are left out, so the lowest
/// tier is never lost.
pub const MAX_SOURCES: usize = 32;
/// The most bytes of a source's name. The rest is cut off.
const MAX_NAME: usize = 200;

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

/// How far an agent, a source or a message is trusted. Tiers compare from least to most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Tier {
    /// Anyone's words, such as a web page or a stranger's request.
    Untrusted,
    /// An agent that reads such words, and can do nothing else.
    Sandboxed,
    /// An agent that reads only what the network gives it. It is the tier of one that declares
    /// none.
    #[default]
    Internal,
    /// An agent that acts on the world.
    Privileged,
    /// An agent that directs the others.
    Supervisor,
}

impl Tier {
    /// Every tier, from the lowest to the highest.
    pub const ALL: [Self; 5] =
        [Self::Untrusted, Self::Sandboxed, Self::Internal, Self::Privileged, Self::Supervisor];

    /// The word that a topology has for it.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Untrusted => "untrusted",
            Self::Sandboxed => "sandboxed",
            Self::Internal => "internal",
            Self::Privileged => "privileged",
            Self::Supervisor => "supervisor",
        }
    }
}

/// A tier's number is its place in [`Tier::ALL`]. One that this release does not know is untrusted.
pub fn tier_from_wire(number: u8) -> Tier {
    Tier::ALL.get(usize::from(number)).copied().unwrap_or(Tier::Untrusted)
}

impl FromStr for Tier {
    type Err = TierError;

    fn from_str(text: &str) -> Result<Self, TierError> {
        let tier = Self::ALL.into_iter().find(|tier| tier.as_str() == text);
        tier.ok_or_else(|| TierError(crate::secret::excerpt(text)))
    }
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Text that is not the name of a [`Tier`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a tier: use untrusted, sandboxed, internal, privileged or supervisor")]
pub struct TierError(String);

/// Something that a payload was derived from: an agent that it came through, or whatever a sender
/// declared, such as a web page. `Display` is safe to print.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    name: Origin,
    tier: Tier,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Origin {
    Agent(Name),
    Declared(Arc<str>),
}

impl Source {
    /// An agent's name, or a sender's own words.
    pub fn name(&self) -> &str {
        match &self.name {
            Origin::Agent(name) => name.as_str(),
            Origin::Declared(text) => text,
        }
    }

    /// How far it is trusted. A payload is trusted no further than its least trusted source.
    pub fn tier(&self) -> Tier {
        self.tier
    }

    /// Whether it is an agent of the network.
    pub fn is_agent(&self) -> bool {
        self.agent().is_some()
    }

    fn agent(&self) -> Option<&Name> {
        match &self.name {
            Origin::Agent(name) => Some(name),
            Origin::Declared(_) => None,
        }
    }

    pub(crate) fn declared(name: &str, tier: Tier) -> Self {
        Self { name: Origin::Declared(clip_to(name, MAX_NAME).into()), tier }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Origin::Agent(name) => write!(f, "agent {name} ({})", self.tier),
            Origin::Declared(text) => write!(f, "\"{}\" ({})", Printable(text), self.tier),
        }
    }
}

/// Distinct sources, the least trusted first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Provenance(Vec<Source>);

impl Provenance {
    /// The sources that are agents of the network.
    pub fn agents(&self) -> impl Iterator<Item = &Name> {
        self.0.iter().filter_map(Source::agent)
    }

    /// Adds an agent as a source, or lowers the tier that it has here already.
    pub fn add_agent(&mut self, agent: Name, tier: Tier) {
        self.add(Source { name: Origin::Agent(agent), tier });
    }

    pub(crate) fn sources(&self) -> &[Source] {
        &self.0
    }

    /// A source that is named twice keeps the lower of its tiers.
    pub(crate) fn add(&mut self, mut source: Source) {
        if let Some(at) = self.0.iter().position(|known| known.name == source.name) {
            if self.0[at].tier <= source.tier {
                return;
            }
            source.name = self.0.remove(at).name;
        }
        self.0.insert(self.0.partition_point(|known| known.tier <= source.tier), source);
        self.0.truncate(MAX_SOURCES);
    }

    fn put(&self, out: &mut Vec<u8>) {
        for source in &self.0 {
            out.put_u8(source.tier as u8);
            out.put_u8(source.is_agent().into());
            put_text(out, source.name());
        }
    }

    /// Reads sources up to the end.
    fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let mut provenance = Self::default();
        for _ in 0..MAX_SOURCES {
            if reader.0.is_empty() {
                break;
            }
            let tier = tier_from_wire(reader.u8()?);
            provenance.add(match reader.u8()? {
                1 => Source { name: Origin::Agent(reader.name()?), tier },
                _ => Source::declared(reader.text()?, tier),
            });
        }
        reader.0.is_empty().then_some(provenance).ok_or(Malformed("it names over 32 sources"))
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
    /// What does not stay with the payload when that is forwarded.
    pub attached: Attachments,
}

/// What a payload carries to its next receiver, and no further.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Attachments {
    /// A grant's token, of at most [`MAX_GRANT_TOKEN`] bytes.
    pub grant: Option<Bytes>,
    /// The application's own headers.
    pub headers: Headers,
    /// What tells a repeat of the message from another message.
    pub key: Option<IdempotencyKey>,
}

/// Any of them may be a secret.
impl fmt::Debug for Attachments {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Attachments").finish_non_exhaustive()
    }
}

impl Labels {
    /// The kinds of message header that [`read`](Self::read) takes.
    pub(crate) const KINDS: std::ops::RangeInclusive<u16> = KIND..=GRANT;

    pub(crate) fn put(&self, out: &mut Vec<u8>) {
        if let Some(kind) = &self.kind {
            put_extension(out, KIND, |value| {
                value.put_u32(kind.version);
                put_text(value, kind.name.as_str());
            });
        }
        if !self.provenance.0.is_empty() {
            put_extension(out, PROVENANCE, |value| self.provenance.put(value));
        }
        if let Some(context) = &self.context {
            put_extension(out, CONTEXT, |value| value.extend(context.0));
        }
        if let Some(token) = &self.attached.grant {
            put_extension(out, GRANT, |value| value.put_slice(token));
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
            _ => self.attached.grant = Some(value.take(value.0.len())?.to_vec().into()),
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
