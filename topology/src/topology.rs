//! A topology file that has been read: what it says, and where it is.

use std::{
    fs::File,
    path::{Path, PathBuf},
    time::SystemTime,
};

use mirrornet_common::{Limits, Name, Revision, Timestamp, policy::Policy};

use crate::{
    check::CheckReport,
    deploy::Deployment,
    disk,
    entries::{AgentEntry, Contents, FailureGroup, RelayEntry, SetEntry},
    error::TopologyError,
    parse::{self, MAX_FILE},
    path::dir_of,
    signature::{self, SignatureStatus},
    wording::{list, quoted},
};

/// A well-formed topology. It may be unsafe, and may lack what running it takes:
/// see [`check`](Self::check) and [`deploy`](Self::deploy).
#[derive(Clone, Debug)]
pub struct Topology {
    /// What errors call it.
    origin: String,
    dir: PathBuf,
    pub(crate) contents: Contents,
}

impl Topology {
    /// Reads a topology file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, TopologyError> {
        Self::load_with_text(path.as_ref()).map(|(topology, _)| topology)
    }

    pub(crate) fn load_with_text(path: &Path) -> Result<(Self, String), TopologyError> {
        let origin = path.display().to_string();
        let file = File::open(path).map_err(|error| TopologyError::cannot_open(path, &error))?;
        let mut bytes = Vec::new();
        let text = disk::read_text(file, MAX_FILE, &mut bytes)
            .map_err(|problem| TopologyError::new(&origin, problem))?;
        Ok((Self::parse(text, &origin)?.in_dir(&dir_of(path)), text.to_owned()))
    }

    /// Reads a topology from text, which errors call `origin`. Its keys and state are in the
    /// working directory.
    pub fn parse(text: &str, origin: &str) -> Result<Self, TopologyError> {
        let contents = parse::contents(text, origin)?;
        Ok(Self { origin: origin.to_owned(), dir: PathBuf::new(), contents })
    }

    /// Reads a revision that came from another node.
    pub fn from_revision(revision: &Revision, origin: &str) -> Result<Self, TopologyError> {
        Self::parse(&signature::file_text(revision), origin)
    }

    /// The same topology, with its keys and state in `dir`.
    #[must_use]
    pub fn in_dir(self, dir: &Path) -> Self {
        Self { dir: dir.to_owned(), ..self }
    }

    /// The same topology, once it has been written to the file at `path`.
    pub(crate) fn saved_as(self, path: &Path) -> Self {
        Self { origin: path.display().to_string(), dir: dir_of(path), ..self }
    }

    /// This topology with another declared group, for asking whether that would be safe. Its
    /// signature does not cover the group.
    #[must_use]
    pub fn with_group(&self, name: &str, relays: &[Name]) -> Self {
        let group =
            |relays| FailureGroup { name: name.into(), kind: None, relays, is_implied: false };
        let mut changed = self.clone();
        changed.contents.groups.push(group(relays.to_vec()));
        for set in &mut changed.contents.sets {
            let own = set.relays.iter().map(|relay| &relay.name).filter(|it| relays.contains(it));
            set.groups.push(group(own.cloned().collect()));
        }
        changed
    }

    /// Checks each route set by itself against `[tolerate]`.
    pub fn check(&self) -> CheckReport {
        CheckReport::of(&self.contents)
    }

    /// Makes sure that the topology is safe, unless `allow_unsafe`, and that it can be run.
    pub fn deploy(&self, allow_unsafe: bool) -> Result<Deployment, TopologyError> {
        self.deploy_at(allow_unsafe, SystemTime::now().into())
    }

    /// Like [`deploy`](Self::deploy), without the previous keys, homes or route sets whose time is
    /// over at `now`.
    pub fn deploy_at(
        &self,
        allow_unsafe: bool,
        now: Timestamp,
    ) -> Result<Deployment, TopologyError> {
        Deployment::new(&self.contents, &self.origin, allow_unsafe, now)
    }

    /// The network's name, if the file gives one.
    pub fn network(&self) -> Option<&str> {
        self.contents.network.as_deref()
    }

    /// Every relay of every set, standby and retired ones included, in the file's order.
    pub fn relays(&self) -> &[RelayEntry] {
        &self.contents.relays
    }

    /// The route sets, in the file's order. There is at least one.
    pub fn sets(&self) -> &[SetEntry] {
        &self.contents.sets
    }

    /// Whether the file has a `[[set]]`.
    pub fn has_sets(&self) -> bool {
        self.sets()[0].name.is_some()
    }

    /// The set with this name, or with `None` the only one.
    pub fn set(&self, name: Option<&Name>) -> Result<&SetEntry, TopologyError> {
        let names = || list(self.sets().iter().filter_map(SetEntry::name));
        let problem = match (name, self.sets()) {
            (None, [only]) => return Ok(only),
            (None, _) => format!("it has the sets {}: choose one with --set", names()),
            (Some(name), sets) => match sets.iter().find(|set| set.name() == Some(name)) {
                Some(set) => return Ok(set),
                None if self.has_sets() => {
                    format!("there is no set named {}, only {}", quoted(name.as_str()), names())
                }
                None => "it has no [[set]]; `mirror topology add-set` adds one".to_owned(),
            },
        };
        Err(self.error(problem))
    }

    /// The declared groups, then the shared hosts. Each relay is also a group of its own, which is
    /// not listed.
    pub fn groups(&self) -> &[FailureGroup] {
        &self.contents.groups
    }

    /// The agents, in the file's order.
    pub fn agents(&self) -> &[AgentEntry] {
        &self.contents.agents
    }

    /// The agent with exactly this name.
    pub fn agent(&self, name: &Name) -> Option<&AgentEntry> {
        self.agents().iter().find(|agent| agent.name == *name)
    }

    /// The agents' rules for their messages, and the topics.
    pub fn policy(&self) -> &Policy {
        &self.contents.policy
    }

    /// The `[limits]` table, with a default for each key that the file leaves out.
    pub fn limits(&self) -> &Limits {
        &self.contents.limits
    }

    /// What looks like an oversight but is allowed, one printable line each.
    pub fn warnings(&self) -> &[String] {
        &self.contents.warnings
    }

    /// The number that signing gave it.
    pub fn revision(&self) -> Option<u64> {
        self.contents.signing.number
    }

    /// When nodes that pin an operator stop using it.
    pub fn expires(&self) -> Option<Timestamp> {
        self.contents.signing.expires
    }

    /// Whether it is signed, by which key, and whether it has been changed since.
    pub fn signature(&self) -> SignatureStatus {
        self.contents.signing.status
    }

    /// What nodes pass on to each other, if the signature is intact.
    pub fn signed_revision(&self) -> Option<&Revision> {
        let is_intact = matches!(self.signature(), SignatureStatus::Intact(_));
        self.contents.signing.revision.as_ref().filter(|_| is_intact)
    }

    /// A topology file with the same meaning and signature, in canonical form.
    pub fn signed_text(&self) -> Option<String> {
        self.signed_revision().map(signature::file_text)
    }

    /// The file's directory, which the paths in it start from.
    pub fn dir(&self) -> &Path {
        &self.dir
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

pub(crate) fn key_path(dir: &Path, name: &Name) -> PathBuf {
    dir.join("keys").join(format!("{name}.key"))
}
