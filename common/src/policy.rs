//! The settings that a topology has for its agents' messages. The `guard` crate applies them.

use std::{
    borrow::Borrow,
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
};

use crate::{
    digest::Digest,
    labels::{Kind, Tier},
    name::Name,
    topic::{Topic, TopicError},
};

/// The rules of every agent that has any, and the topics.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    agents: BTreeMap<Name, Rules>,
    scopes: BTreeMap<Name, Scopes>,
    rights: BTreeMap<Name, Rights>,
    topics: BTreeMap<Name, Topic>,
    has_tiers: bool,
    limits_talk: bool,
    limits_publishers: bool,
}

impl Policy {
    /// Sets an agent's rules.
    pub fn insert(&mut self, agent: Name, rules: Rules) {
        self.has_tiers |= rules.tier.is_some();
        self.limits_talk |= rules.may_send_to.is_some() || rules.may_receive_from.is_some();
        if rules != Rules::NONE {
            self.agents.insert(agent, rules);
        }
    }

    /// Sets an agent's scopes.
    pub fn insert_scopes(&mut self, agent: Name, scopes: Scopes) {
        if scopes != Scopes::NONE {
            self.scopes.insert(agent, scopes);
        }
    }

    /// Sets an agent's rights as an operator.
    pub fn insert_rights(&mut self, agent: Name, rights: Rights) {
        if rights != Rights::default() {
            self.rights.insert(agent, rights);
        }
    }

    /// An agent's rights as an operator, of which it has none unless the topology gives them.
    pub fn rights(&self, agent: &Name) -> Rights {
        self.rights.get(agent).copied().unwrap_or_default()
    }

    /// Whether `asker` may learn that `agent` is running, and which inboxes it reads.
    pub fn shows_presence(&self, asker: &Name, agent: &Name) -> bool {
        asker == agent || self.obstacle(asker, agent).is_none() || self.rights(asker).may_inspect
    }

    /// Declares a topic.
    pub fn insert_topic(&mut self, name: Name, topic: Topic) {
        self.limits_publishers |= topic.publishers.is_some();
        self.topics.insert(name, topic);
    }

    /// Every topic, by its name.
    pub fn topics(&self) -> &BTreeMap<Name, Topic> {
        &self.topics
    }

    /// The topic that arrives in an inbox of `agent`, if one does.
    pub fn topic_at(&self, agent: &Name, inbox: &Name) -> Option<&Topic> {
        self.topics.get(inbox).filter(|topic| topic.has_subscriber(agent))
    }

    /// Why `from` may not write to an inbox of `to`, if a topic that it may not publish to arrives
    /// there.
    pub fn topic_objection(&self, from: &Name, to: &Name, inbox: &Name) -> Option<TopicError> {
        let is_barred = !self.topic_at(to, inbox)?.has_publisher(from);
        is_barred.then(|| TopicError::NotAPublisher(inbox.clone(), from.clone()))
    }

    /// An agent's scopes, which are empty unless the topology lists some.
    pub fn scopes(&self, agent: &Name) -> &Scopes {
        static NONE: Scopes = Scopes::NONE;
        self.scopes.get(agent).unwrap_or(&NONE)
    }

    /// Whether no agent has rules for its messages. A topic's list of publishers is one, and scopes
    /// do not count.
    pub fn is_empty(&self) -> bool {
        self.agents.is_empty() && !self.limits_publishers
    }

    /// Whether any agent declares a tier.
    pub fn has_tiers(&self) -> bool {
        self.has_tiers
    }

    /// Whether any agent lists its senders or its recipients.
    pub fn limits_talk(&self) -> bool {
        self.limits_talk
    }

    /// An agent's rules, which allow everything unless the topology has some.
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

/// What an agent may do with the mail of others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rights {
    /// It sees every queue, agent and fate, but no content.
    pub may_inspect: bool,
    /// It can empty any queue.
    pub may_purge: bool,
}

/// One `[[agent]]` entry's rules. They hold for all of its inboxes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rules {
    /// How far other agents trust this one, if that is declared.
    pub tier: Option<Tier>,
    /// The only agents that it may write to unasked, if they are listed.
    pub may_send_to: Option<BTreeSet<Name>>,
    /// The only agents that may write to it unasked, if they are listed.
    pub may_receive_from: Option<BTreeSet<Name>>,
    /// The lowest effective tier that it accepts.
    pub min_tier: Tier,
    /// Inboxes that ask for more than `min_tier`.
    pub inbox_min_tiers: BTreeMap<Name, Tier>,
    /// The largest payload that it accepts at each tier, in bytes.
    pub max_size: BTreeMap<Tier, u64>,
    /// If there are any, every message must keep one.
    pub contracts: BTreeMap<Kind, Contract>,
    /// Its checks, and which messages wait for a person's approval.
    pub quarantine: Option<QuarantineRules>,
}

impl Rules {
    /// The rules of an agent that declares none.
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

    /// The lowest effective tier that one of the agent's inboxes accepts.
    pub fn min_tier_at(&self, inbox: Option<&Name>) -> Tier {
        let own = inbox.and_then(|inbox| self.inbox_min_tiers.get(inbox));
        own.map_or(self.min_tier, |&tier| tier.max(self.min_tier))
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
    /// The digest of the schema's canonical JSON, which pins it.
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
    /// How many messages one sender may have held at once.
    pub max_messages: u64,
    /// How many bytes one sender may have held at once.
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

/// The name of a permission, such as `search` or `mail:send`: 1 to 64 ASCII letters, digits, `_`,
/// `-`, `.`, `:` or `/`. It means what the application makes it mean, and matches only itself.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Scope(String);

impl Scope {
    /// The name as it was written.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Scope {
    type Err = ScopeError;

    fn from_str(text: &str) -> Result<Self, ScopeError> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.:/".contains(&byte);
        if (1..=64).contains(&text.len()) && text.bytes().all(allowed) {
            return Ok(Self(text.into()));
        }
        Err(ScopeError(crate::secret::excerpt(text)))
    }
}

impl Borrow<str> for Scope {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Text that is not a scope.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0:?} is not a scope: use 1 to 64 ASCII letters, digits, '_', '-', '.', ':' or '/', \
     with no wildcards"
)]
pub struct ScopeError(String);

/// The scopes in one `[[agent]]` entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scopes {
    /// Its own, which it can use and grant.
    pub holds: BTreeSet<Scope>,
    /// Those that it can be granted besides.
    pub may_hold: BTreeSet<Scope>,
}

impl Scopes {
    /// The scopes of an agent that lists none.
    pub const NONE: Self = Self { holds: BTreeSet::new(), may_hold: BTreeSet::new() };

    /// Whether a grant can give the agent this scope.
    pub fn can_be_granted(&self, scope: &Scope) -> bool {
        self.holds.contains(scope) || self.may_hold.contains(scope)
    }
}
