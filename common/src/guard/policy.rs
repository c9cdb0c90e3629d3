//! What a topology declares about its agents' messages.

use std::collections::{BTreeMap, BTreeSet};

use super::{Kind, Scopes, Tier};
use crate::{Digest, Name, Network};

/// The rules of every agent that has any.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    agents: BTreeMap<Name, Rules>,
    scopes: BTreeMap<Name, Scopes>,
    has_tiers: bool,
    limits_talk: bool,
}

impl Policy {
    pub fn insert(&mut self, agent: Name, rules: Rules) {
        self.has_tiers |= rules.tier.is_some();
        self.limits_talk |= rules.may_send_to.is_some() || rules.may_receive_from.is_some();
        if rules != Rules::NONE {
            self.agents.insert(agent, rules);
        }
    }

    pub fn insert_scopes(&mut self, agent: Name, scopes: Scopes) {
        if scopes != Scopes::NONE {
            self.scopes.insert(agent, scopes);
        }
    }

    pub fn scopes(&self, agent: &Name) -> &Scopes {
        static NONE: Scopes = Scopes::NONE;
        self.scopes.get(agent).unwrap_or(&NONE)
    }

    /// Whether no agent has rules for its messages. Scopes do not count.
    pub fn is_empty(&self) -> bool {
        self.agents.is_empty()
    }

    /// Whether any agent declares a tier.
    pub fn has_tiers(&self) -> bool {
        self.has_tiers
    }

    /// Whether any agent lists its senders or its recipients.
    pub fn limits_talk(&self) -> bool {
        self.limits_talk
    }

    pub fn rules(&self, agent: &Name) -> &Rules {
        static NONE: Rules = Rules::NONE;
        self.agents.get(agent).unwrap_or(&NONE)
    }

    /// The list that keeps `from` from writing to `to` unasked, if one does.
    pub fn obstacle(&self, from: &Name, to: &Name) -> Option<&'static str> {
        let omits = |list: &Option<BTreeSet<Name>>, name| {
            list.as_ref().is_some_and(|list| !list.contains(name))
        };
        if !self.limits_talk {
            None
        } else if omits(&self.rules(from).may_send_to, to) {
            Some("the sender's may_send_to")
        } else {
            omits(&self.rules(to).may_receive_from, from)
                .then_some("the recipient's may_receive_from")
        }
    }

    /// Why `from` may not write to `to` unasked, if it may not.
    pub fn objection(&self, from: &Name, to: &Name) -> Option<String> {
        let list = self.obstacle(from, to)?;
        Some(format!("{from} may not send to {to}: {list} does not allow it"))
    }
}

impl Network {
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

/// One `[[agent]]` entry's rules. They hold for all of its inboxes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rules {
    pub tier: Option<Tier>,
    pub may_send_to: Option<BTreeSet<Name>>,
    pub may_receive_from: Option<BTreeSet<Name>>,
    pub min_tier: Tier,
    /// Inboxes that ask for more than `min_tier`.
    pub inbox_min_tiers: BTreeMap<Name, Tier>,
    pub max_size: BTreeMap<Tier, u64>,
    /// If there are any, every message must keep one.
    pub contracts: BTreeMap<Kind, Contract>,
    pub quarantine: Option<QuarantineRules>,
}

impl Rules {
    pub const NONE: Self = Self {
        tier: None,
        may_send_to: None,
        may_receive_from: None,
        min_tier: Tier::Untrusted,
        inbox_min_tiers: BTreeMap::new(),
        max_size: BTreeMap::new(),
        contracts: BTreeMap::new(),
        quarantine: None,
    };

    pub fn min_tier_at(&self, inbox: Option<&Name>) -> Tier {
        let own = inbox.and_then(|inbox| self.inbox_min_tiers.get(inbox));
        own.map_or(self.min_tier, |&tier| tier.max(self.min_tier))
    }

    /// A tier is held to the limits of those above it too, so that lowering a message's tier
    /// gains a sender nothing.
    pub fn max_size_at(&self, tier: Tier) -> Option<u64> {
        self.max_size.range(tier..).map(|(_, &size)| size).min()
    }

    /// Whether a message of `tier` waits for approval, always or whenever a check finds anything.
    pub fn quarantines(&self, tier: Tier) -> bool {
        self.quarantine.as_ref().is_some_and(|rules| {
            (rules.hold_flagged && !rules.checks.is_empty()) || Some(tier) <= rules.hold_up_to
        })
    }

    /// Whether payloads are read, and not only their senders, tiers and sizes.
    pub fn screens(&self) -> bool {
        !self.contracts.is_empty() || self.quarantine.is_some()
    }
}

/// The schema that one kind of message must meet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Contract {
    /// Its file, from the topology's directory.
    pub schema: String,
    pub digest: Digest,
}

/// An agent's `quarantine` table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QuarantineRules {
    /// Built-in checks, and those that the agent's process must supply.
    pub checks: Vec<Name>,
    /// Whether a check's flag holds a message too.
    pub hold_flagged: bool,
    /// Messages of this tier or lower wait for approval.
    pub hold_up_to: Option<Tier>,
    /// What one sender may have held at once, on disk.
    pub max_messages: u64,
    pub max_bytes: u64,
}

impl Default for QuarantineRules {
    fn default() -> Self {
        Self {
            checks: Vec::new(),
            hold_flagged: true,
            hold_up_to: None,
            max_messages: 1000,
            max_bytes: 256 << 20,
        }
    }
}
