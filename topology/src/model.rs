//! What a topology file says, once it is known to make sense.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use mirrornet_common::{
    Card, Cloak, Limits, Name, Protection, PublicKey, Timestamp, guard::Policy,
};

use crate::{Shard, TopologyError, parse, signature::Issue, textfile};

/// The largest topology file, in bytes. `parse/budget.rs` bounds what parsing one takes.
pub(crate) const MAX_FILE: usize = 16 << 20;

/// A well-formed topology. It may be unsafe, and may lack what running it takes:
/// see [`check`](Self::check) and [`deploy`](Self::deploy).
#[derive(Clone, Debug)]
pub struct Topology {
    pub(crate) origin: String,
    pub(crate) dir: PathBuf,
    pub(crate) network: Option<String>,
    /// `None` if the file has no such line.
    pub(crate) protection: Option<Protection>,
    pub(crate) tolerate: Tolerate,
    pub(crate) limits: Limits,
    pub(crate) cloak: Cloak,
    pub(crate) compress: bool,
    pub(crate) relays: Vec<Relay>,
    pub(crate) shards: Vec<Shard>,
    pub(crate) groups: Vec<Group>,
    pub(crate) agents: Vec<AgentEntry>,
    pub(crate) issue: Issue,
    pub(crate) policy: Arc<Policy>,
    pub(crate) warnings: Vec<String>,
}

impl Topology {
    /// Reads a topology file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, TopologyError> {
        Self::load_with_text(path.as_ref()).map(|(topology, _)| topology)
    }

    pub(crate) fn load_with_text(path: &Path) -> Result<(Self, String), TopologyError> {
        let origin = path.display().to_string();
        let file = File::open(path).map_err(|error| unopened(path, &error))?;
        let mut bytes = Vec::new();
        let text = textfile::read(file, MAX_FILE, &mut bytes)
            .map_err(|problem| TopologyError::new(&origin, problem))?;
        let dir = crate::path::dir_of(path);
        Ok((Self { dir, ..Self::parse(text, &origin)? }, text.to_owned()))
    }

    /// Reads a topology from text, which errors call `origin`. Its keys and state are in the
    /// working directory.
    pub fn parse(text: &str, origin: &str) -> Result<Self, TopologyError> {
        parse::topology(text, origin)
    }

    /// The same topology, as it has been written to a file in `dir`.
    pub(crate) fn saved_as(mut self, origin: String, dir: PathBuf) -> Self {
        self.shards.iter_mut().for_each(|shard| shard.origin.clone_from(&origin));
        Self { origin, dir, ..self }
    }

    /// The network's name, if the file gives one.
    pub fn network(&self) -> Option<&str> {
        self.network.as_deref()
    }

    /// Every relay of every set, standby and retired ones included, in the file's order.
    pub fn relays(&self) -> &[Relay] {
        &self.relays
    }

    /// The declared groups, then the shared hosts. Each relay is also a group of its own, which is
    /// not listed.
    pub fn groups(&self) -> &[Group] {
        &self.groups
    }

    pub fn agents(&self) -> &[AgentEntry] {
        &self.agents
    }

    pub fn agent(&self, name: &Name) -> Option<&AgentEntry> {
        self.agents.iter().find(|agent| agent.name == *name)
    }

    /// The agents' rules for their messages.
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// The file's directory, which the paths in it start from.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    pub fn protection(&self) -> Protection {
        self.protection.unwrap_or_default()
    }

    pub fn tolerate(&self) -> Tolerate {
        self.tolerate
    }

    /// What looks like an oversight but is allowed, one printable line each.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Where `name` keeps its secret key by default: `keys/NAME.key` beside the file.
    pub fn key_path(&self, name: &Name) -> PathBuf {
        key_path(&self.dir, name)
    }

    /// Where `name` keeps its state by default: `state/NAME` beside the file.
    pub fn state_dir(&self, name: &Name) -> PathBuf {
        self.dir.join("state").join(name.as_str())
    }

    /// An error about this topology as a whole.
    pub fn error(&self, problem: impl AsRef<str>) -> TopologyError {
        TopologyError::new(&self.origin, problem)
    }
}

pub(crate) fn unopened(path: &Path, error: &io::Error) -> TopologyError {
    let problem = format!("cannot open the topology: {error}; `mirror init` writes a new one");
    TopologyError::new(&path.to_string_lossy(), problem)
}

pub(crate) fn key_path(dir: &Path, name: &Name) -> PathBuf {
    dir.join("keys").join(format!("{name}.key"))
}

/// A `[[relay]]` entry.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Relay {
    pub name: Name,
    pub kind: RelayKind,
    /// `host:port` as written, or empty if the file gives none. That of a cluster is its nodes',
    /// joined by commas.
    pub address: String,
    pub key: Option<PublicKey>,
    /// In the pool, but not voting.
    pub standby: bool,
    /// Rotated out: not in the current route set, and not a standby either.
    pub retired: bool,
    /// The `[[set]]` that lists it.
    pub set: Option<Name>,
}

impl Relay {
    /// Whether its address says that only its own machine can reach it.
    pub fn is_on_loopback(&self) -> bool {
        parse::is_loopback(&self.address)
    }
}

/// What serves a route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RelayKind {
    /// `mirror relay`.
    Mirror,
    /// A NATS JetStream cluster, which has one vote however many nodes it has.
    Nats,
}

/// A `[[group]]` entry: relays that one event can take together.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Group {
    /// Free text: escape it before showing it.
    pub name: String,
    /// Free text too, such as `provider` or `region`.
    pub kind: Option<String>,
    pub relays: Vec<Name>,
    /// Whether it is a host that these relays' addresses share, and not an entry of the file.
    pub is_implied: bool,
}

/// An `[[agent]]` entry.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AgentEntry {
    pub name: Name,
    /// Relays need it to admit the agent. Receivers do not.
    pub key: Option<PublicKey>,
    pub previous_keys: Vec<PreviousKey>,
    pub card: Option<Card>,
    /// The set that it receives over, in a file that has sets.
    pub home: Option<Name>,
    pub previous_home: Option<PreviousHome>,
}

impl AgentEntry {
    /// The keys that a relay admits it with at `now`, the current one first.
    pub fn connecting_keys_at(&self, now: Timestamp) -> impl Iterator<Item = PublicKey> {
        let previous = self.previous_keys.iter().filter(move |old| now < old.connects_until);
        self.key.into_iter().chain(previous.map(|old| old.key))
    }

    /// The replaced keys whose signatures still count at `now`.
    pub fn previous_keys_at(&self, now: Timestamp) -> impl Iterator<Item = PublicKey> {
        self.previous_keys.iter().filter(move |old| now < old.until).map(|old| old.key)
    }
}

/// A key that an agent has replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PreviousKey {
    pub key: PublicKey,
    /// When relays stop admitting it, at the latest. It is no later than `until`.
    pub connects_until: Timestamp,
    /// When what it signed stops being believed.
    pub until: Timestamp,
}

/// The set that an agent has moved from, and when it stops counting.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PreviousHome {
    pub set: Name,
    pub until: Timestamp,
}

/// The `[tolerate]` table: what the network must survive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Tolerate {
    /// Groups compromised at once.
    pub groups: usize,
    /// Further relays down at the same time.
    pub crashes: usize,
}

impl Default for Tolerate {
    fn default() -> Self {
        Self { groups: 1, crashes: 0 }
    }
}
