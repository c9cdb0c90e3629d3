//! What a payload says about itself. Labels travel as message headers, inside the agreed bytes.

use std::{fmt, str::FromStr, sync::Arc};

use bytes::{BufMut, Bytes};

use super::{Source, Tier, provenance::Provenance};
use crate::{
    Malformed, Name, Network, Payload,
    wire::{Extension, Reader, put_text},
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
    pub fn new(name: Name, version: u32) -> Self {
        Self { name, version }
    }

    pub fn name(&self) -> &Name {
        &self.name
    }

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

/// A payload's labels stay with it, so sending a received payload on is a forward that keeps them.
impl Payload {
    /// Names the contract that the payload keeps.
    #[must_use]
    pub fn with_kind(self, kind: Kind) -> Self {
        self.labelled(|labels| labels.kind = Some(kind))
    }

    /// Declares something outside the network that the payload was made from, such as a web page.
    /// Its receiver trusts it no further than `tier`. The first 200 bytes of `name` are kept.
    #[must_use]
    pub fn with_source(self, name: &str, tier: Tier) -> Self {
        self.labelled(|labels| labels.provenance.add(Source::declared(name, tier)))
    }

    /// Declares a received message that the payload was made from, and so all of that one's sources.
    #[must_use]
    pub fn derived_from(self, other: impl AsRef<Self>) -> Self {
        let sources = other.as_ref().sources().iter().cloned();
        sources.fold(self, |payload, source| payload.labelled(|own| own.provenance.add(source)))
    }

    /// Binds the payload to a conversation.
    #[must_use]
    pub fn with_context(self, context: Context) -> Self {
        self.labelled(|labels| labels.context = Some(context))
    }

    pub fn kind(&self) -> Option<&Kind> {
        self.labels.as_ref()?.kind.as_ref()
    }

    /// What it was derived from, the least trusted first, and at most 32. Where a topology declares
    /// tiers, a received payload's sender is among them.
    pub fn sources(&self) -> &[Source] {
        self.labels.as_ref().map_or(&[], |labels| labels.provenance.sources())
    }

    pub fn context(&self) -> Option<Context> {
        self.labels.as_ref()?.context
    }

    /// Attaches a delegation token. `None` if it is longer than [`MAX_GRANT_TOKEN`].
    #[doc(hidden)]
    pub fn with_grant_token(self, token: Bytes) -> Option<Self> {
        (token.len() <= MAX_GRANT_TOKEN).then(|| self.labelled(|labels| labels.grant = Some(token)))
    }

    /// Takes the token off, so that no forward carries it.
    #[doc(hidden)]
    pub fn take_grant_token(&mut self) -> Option<Bytes> {
        let labels = self.labels.as_mut().filter(|labels| labels.grant.is_some())?;
        Arc::make_mut(labels).grant.take()
    }

    /// Rates a payload that has come from `sender` by the receiver's own topology, and returns its
    /// effective tier. No source can raise that: each agent among them counts for the lower of
    /// what is claimed and what the topology says, and the sender joins them.
    #[doc(hidden)]
    pub fn rate(&mut self, sender: &Name, network: &Network) -> Tier {
        if network.policy.has_tiers() {
            let labels = Arc::make_mut(self.labels.get_or_insert_default());
            let named: Vec<Name> =
                labels.provenance.sources().iter().filter_map(Source::agent).cloned().collect();
            for agent in named.into_iter().chain([sender.clone()]) {
                let tier = network.tier_of(&agent);
                labels.provenance.add(Source::of_agent(agent, tier));
            }
        }
        self.tier_under(network.tier_of(sender))
    }

    /// The lower of `ceiling` and the tier of its least trusted source.
    #[doc(hidden)]
    pub fn tier_under(&self, ceiling: Tier) -> Tier {
        self.sources().first().map_or(ceiling, |lowest| lowest.tier().min(ceiling))
    }

    fn labelled(mut self, change: impl FnOnce(&mut Labels)) -> Self {
        change(Arc::make_mut(self.labels.get_or_insert_default()));
        self
    }
}

impl AsRef<Self> for Payload {
    fn as_ref(&self) -> &Self {
        self
    }
}

#[derive(Clone, Default)]
pub(crate) struct Labels {
    kind: Option<Kind>,
    provenance: Provenance,
    context: Option<Context>,
    grant: Option<Bytes>,
}

impl Labels {
    /// The kinds of message header that [`read`](Self::read) takes.
    pub const KINDS: std::ops::RangeInclusive<u16> = KIND..=GRANT;

    pub fn put(&self, headers: &mut Vec<u8>) {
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

    /// Gives `payload` the label in one message header.
    pub fn read(payload: &mut Payload, kind: u16, value: &mut Reader<'_>) -> Result<(), Malformed> {
        let labels = Arc::make_mut(payload.labels.get_or_insert_default());
        match kind {
            KIND => labels.kind = Some(Kind { version: value.u32()?, name: value.name()? }),
            PROVENANCE => labels.provenance = Provenance::read(value)?,
            CONTEXT => labels.context = Some(Context(value.array()?)),
            _ if value.0.len() > MAX_GRANT_TOKEN => {
                return Err(Malformed("its grant is longer than 8 KiB"));
            }
            _ => labels.grant = Some(value.take(value.0.len())?.to_vec().into()),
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
