//! What a payload was derived from.

use std::{fmt, sync::Arc};

use bytes::BufMut;

use super::tier::{Tier, tier_from_wire};
use crate::{
    name::Name,
    printable::Printable,
    wire::{Malformed, Reader, clip_to, put_text},
};

/// The most sources that a payload names. Past it the most trusted are left out, so the lowest
/// tier is never lost.
pub const MAX_SOURCES: usize = 32;
/// The most bytes of a source's name. The rest is cut off.
const MAX_NAME: usize = 200;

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

    fn of_agent(name: Name, tier: Tier) -> Self {
        Self { name: Origin::Agent(name), tier }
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
        self.add(Source::of_agent(agent, tier));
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

    pub(super) fn put(&self, out: &mut Vec<u8>) {
        for source in &self.0 {
            out.put_u8(source.tier as u8);
            out.put_u8(source.is_agent().into());
            put_text(out, source.name());
        }
    }

    /// Reads sources up to the end.
    pub(super) fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let mut provenance = Self::default();
        for _ in 0..MAX_SOURCES {
            if reader.0.is_empty() {
                break;
            }
            let tier = tier_from_wire(reader.u8()?);
            provenance.add(match reader.u8()? {
                1 => Source::of_agent(reader.name()?, tier),
                _ => Source::declared(reader.text()?, tier),
            });
        }
        reader.0.is_empty().then_some(provenance).ok_or(Malformed("it names over 32 sources"))
    }
}
