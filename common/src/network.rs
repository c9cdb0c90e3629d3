//! What every role knows about the network it is part of.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use crate::{
    AgentKeys, Cloak, Homes, Limits, Name, PreviousSet, Protection, PublicKey, Quorum, RelaySet,
    guard::Policy, sets::numbered_voter,
};

/// Keeps one network's rounds out of another. It is derived from the network's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NetworkId(pub [u8; 16]);

impl NetworkId {
    pub fn of(name: &str) -> Self {
        let hash = blake3::derive_key("mirror/1 network id", name.as_bytes());
        Self(std::array::from_fn(|at| hash[at]))
    }
}

impl fmt::Display for NetworkId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}

/// The part of a topology that the state machines act on. Nothing in a frame can change it.
#[derive(Clone, Debug)]
pub struct Network {
    pub id: NetworkId,
    /// The relays of both route sets, by index. An index in neither set means nothing.
    pub relays: Vec<Name>,
    pub relay_keys: Vec<PublicKey>,
    /// The current route set.
    pub quorum: Quorum,
    pub previous: Option<PreviousSet>,
    pub agents: Arc<BTreeSet<Name>>,
    /// Set where the topology has `[[set]]` entries, each of which is a network of its own.
    pub homes: Option<Homes>,
    pub limits: Limits,
    pub protection: Protection,
    /// Whether the topology has no `protection` line. Release 0.1 takes that to mean `quorum`, so
    /// a round in plaintext is then no sign of a fault.
    pub is_protection_implied: bool,
    /// The keys of the agents that have any. Under `signed` and `sealed` that is all of them.
    pub keys: Arc<BTreeMap<Name, AgentKeys>>,
    pub cloak: Cloak,
    /// Whether senders compress their rounds. Receivers take either kind.
    pub compress: bool,
    pub policy: Arc<Policy>,
}

impl Network {
    /// A network called `name` with relays `r1` to `rK` and default limits, for work that needs
    /// no topology file. `None` if `k` is even or too large, or an agent's name is not valid.
    pub fn numbered(name: &str, k: usize, agents: &[&str]) -> Option<Self> {
        let quorum = Quorum::of(k)?;
        let (relays, relay_keys) = (1..=k).map(numbered_voter).unzip();
        Some(Self {
            id: NetworkId::of(name),
            relays,
            relay_keys,
            quorum,
            previous: None,
            agents: Arc::new(agents.iter().map(|agent| agent.parse().ok()).collect::<Option<_>>()?),
            homes: None,
            limits: Limits::default(),
            protection: Protection::Quorum,
            is_protection_implied: false,
            keys: Arc::default(),
            cloak: Cloak::default(),
            compress: false,
            policy: Arc::default(),
        })
    }

    /// The names of a set of relays.
    pub fn names(&self, relays: RelaySet) -> Vec<Name> {
        relays.iter().map(|relay| self.relays[relay].clone()).collect()
    }
}
