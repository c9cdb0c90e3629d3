//! What every role knows about the network it is part of.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    cloak::Cloak,
    homes::Homes,
    id::NetworkId,
    key::PublicKey,
    keyring::AgentKeys,
    labels::Tier,
    limits::Limits,
    name::Name,
    policy::Policy,
    quorum::{Quorum, RelaySet},
    sets::{PreviousSet, RouteSets},
    suite::Protection,
    time::Timestamp,
};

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
        let (relays, relay_keys) = (1..=k).map(numbered_relay).unzip();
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

    /// A network like this one whose sets are the relays with these numbers, named as
    /// [`numbered`](Self::numbered) names them. `None` unless each list makes a route set.
    pub fn with_sets(
        &self,
        current: &[usize],
        previous: Option<(&[usize], Timestamp)>,
    ) -> Option<Self> {
        let earlier = previous.iter().flat_map(|(numbers, _)| *numbers);
        let numbers: Vec<_> =
            current.iter().chain(earlier.filter(|number| !current.contains(number))).collect();
        let set = |members: &[usize]| {
            let places = 0..numbers.len().min(RelaySet::CAPACITY);
            Quorum::new(places.filter(|&at| members.contains(numbers[at])).collect())
        };
        let previous = match previous {
            Some((members, until)) => Some(PreviousSet { quorum: set(members)?, until }),
            None => None,
        };
        let (relays, relay_keys) = numbers.iter().map(|&&number| numbered_relay(number)).unzip();
        Some(Self { relays, relay_keys, quorum: set(current)?, previous, ..self.clone() })
    }

    /// The current route set and any previous one, whether or not its deadline has come.
    pub fn sets(&self) -> RouteSets {
        RouteSets::new(self.quorum, self.previous)
    }

    /// The names of some of its relays.
    pub fn names(&self, relays: RelaySet) -> Vec<Name> {
        relays.iter().map(|relay| self.relays[relay].clone()).collect()
    }

    /// An agent's tier. One that the topology does not list is untrusted.
    pub fn tier_of(&self, agent: &Name) -> Tier {
        match self.agents.contains(agent) {
            true => self.policy.rules(agent).tier.unwrap_or_default(),
            false => Tier::Untrusted,
        }
    }

    /// What `sender` is told of why `receiver` rejected its message. A reason is the receiver's own
    /// words and meets no guard, so it is withheld where a guard would stop or check those.
    pub fn reason_for(&self, sender: &Name, receiver: &Name, reason: &str) -> String {
        let rules = self.policy.rules(sender);
        let tier = self.tier_of(receiver);
        if sender != receiver && (tier < rules.min_tier || rules.quarantines(tier)) {
            return format!("{sender}'s guard withholds the reason that {receiver} gave");
        }
        reason.into()
    }
}

/// The relay `rN`, with a key that only tells it from the others.
fn numbered_relay(number: usize) -> (Name, PublicKey) {
    let name = format!("r{number}");
    (name.parse().expect("it is a valid name"), PublicKey(blake3::hash(name.as_bytes()).into()))
}
