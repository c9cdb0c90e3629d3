//! What a topology file says, once it is known to make sense.

use std::sync::Arc;

use mirrornet_common::{
    Card, Cloak, Limits, Name, PreviousSet, Protection, PublicKey, Quorum, RelaySet, RouteKind,
    Timestamp, policy::Policy,
};

use crate::{endpoint::Endpoint, signature::Signing};

/// All that a file says, apart from where the file is.
#[derive(Clone, Debug)]
pub(crate) struct Contents {
    pub(crate) network: Option<String>,
    /// `None` if the file has no such line.
    pub(crate) protection: Option<Protection>,
    pub(crate) limits: Limits,
    pub(crate) cloak: Cloak,
    pub(crate) compress: bool,
    pub(crate) relays: Vec<RelayEntry>,
    /// The line of each relay, for errors that only deploying finds.
    pub(crate) relay_lines: Vec<usize>,
    /// There is at least one.
    pub(crate) sets: Vec<SetEntry>,
    pub(crate) groups: Vec<FailureGroup>,
    pub(crate) agents: Vec<AgentEntry>,
    pub(crate) signing: Signing,
    pub(crate) policy: Arc<Policy>,
    pub(crate) warnings: Vec<String>,
}

/// A `[[set]]` entry, or all the relays of a file that has none: one route set, with the relays
/// that it can draw on. It is checked, planned and rotated by itself.
#[derive(Clone, Debug)]
pub struct SetEntry {
    pub(crate) name: Option<Name>,
    pub(crate) tolerate: Tolerate,
    /// Its own relays and the spares, which are in no set, in the file's order.
    pub relays: Vec<RelayEntry>,
    /// The voting relays, by their place in `relays`.
    pub(crate) quorum: Quorum,
    pub(crate) previous: Option<PreviousSet>,
    /// The failure groups, with only those members that are among `relays`.
    pub groups: Vec<FailureGroup>,
}

impl SetEntry {
    /// `None` in a file with no `[[set]]`.
    pub fn name(&self) -> Option<&Name> {
        self.name.as_ref()
    }

    /// When the route set that its last rotation replaced stops counting, if the file has one.
    pub fn previous_until(&self) -> Option<Timestamp> {
        self.previous.map(|previous| previous.until)
    }

    /// The members of each failure group, by their place among the relays.
    pub(crate) fn group_members(&self) -> Vec<RelaySet> {
        let place = |name: &Name| self.relays.iter().position(|relay| relay.name == *name);
        self.groups.iter().map(|group| group.relays.iter().filter_map(place).collect()).collect()
    }

    pub(crate) fn names(&self, relays: RelaySet) -> Vec<String> {
        relays.iter().map(|relay| self.relays[relay].name.to_string()).collect()
    }
}

/// A `[[relay]]` entry.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RelayEntry {
    /// What the rest of the file calls it. No agent has the same.
    pub name: Name,
    /// Whether it is a `mirror relay` or a NATS cluster.
    pub kind: RouteKind,
    /// `host:port` as written, or empty if the file gives none. That of a cluster is its nodes',
    /// joined by commas.
    pub address: String,
    /// The key that agents pin for it. A relay that votes needs one.
    pub key: Option<PublicKey>,
    /// Whether it is in the pool without voting.
    pub standby: bool,
    /// Whether it has been rotated out, so that it neither votes nor is a standby.
    pub retired: bool,
    /// The `[[set]]` that lists it.
    pub set: Option<Name>,
}

impl RelayEntry {
    /// Whether its address, or any of a cluster's, says that only its own machine can reach it.
    pub fn is_on_loopback(&self) -> bool {
        let is_loopback = |one: &str| one.parse().is_ok_and(|at: Endpoint| at.host.is_loopback());
        self.address.split(',').any(is_loopback)
    }

    /// Whether it is in a current route set.
    pub fn votes(&self) -> bool {
        !self.standby && !self.retired
    }
}

/// A `[[group]]` entry: relays that one event can take together.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FailureGroup {
    /// Free text: escape it before showing it.
    pub name: String,
    /// Free text too, such as `provider` or `region`.
    pub kind: Option<String>,
    /// Its members, in the order in which they are listed.
    pub relays: Vec<Name>,
    /// Whether it is a host that these relays' addresses share, and not an entry of the file.
    pub is_implied: bool,
}

/// An `[[agent]]` entry.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AgentEntry {
    /// What the rest of the file calls it. No relay has the same.
    pub name: Name,
    /// Relays need it to admit the agent. Receivers do not.
    pub key: Option<PublicKey>,
    /// The keys that it has replaced, including any whose time is over.
    pub previous_keys: Vec<PreviousKey>,
    /// What it must present of its software.
    pub card: Option<Card>,
    /// The set that it receives over, in a file that has sets.
    pub home: Option<Name>,
    /// The set that it is moving from.
    pub previous_home: Option<PreviousHome>,
}

impl AgentEntry {
    /// The keys that a relay admits it with at `now`, the current one first.
    pub fn connecting_keys_at(&self, now: Timestamp) -> impl Iterator<Item = PublicKey> {
        let previous = self.previous_keys.iter().filter(move |old| now < old.connects_until);
        self.key.into_iter().chain(previous.map(|old| old.key))
    }
}

/// A key that an agent has replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PreviousKey {
    /// The public half.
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
    /// The set's name.
    pub set: Name,
    /// When mail that only this set has is no longer delivered.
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
