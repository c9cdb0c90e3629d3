//! The rules that need no reading of a payload: who sent it, its tier, its size and its context.
//! They are applied as a message is handed over, so they always follow the topology in force.

use mirrornet_common::{
    Address, Name, Network, Payload,
    guard::{Context, Tier},
};

/// What one consumer asks of its messages, besides what the topology does.
#[derive(Clone, Copy, Debug, Default)]
pub struct Terms {
    pub min_tier: Option<Tier>,
    pub context: Option<Context>,
    /// The message answers a request that this agent made of its sender. Only the agent's own
    /// record of its requests may set this, and never a message header.
    pub asked: bool,
}

impl Terms {
    pub fn is_strict(&self) -> bool {
        self.min_tier.is_some() || self.context.is_some()
    }
}

/// Why a message is rejected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// The rule or the check that it failed.
    pub rule: String,
    /// It holds nothing of the payload, so it can be logged.
    pub reason: String,
    /// A check's own words, which only the sender gets.
    pub detail: String,
}

impl Refusal {
    pub fn new(rule: &str, reason: String) -> Self {
        Self { rule: rule.into(), reason, detail: String::new() }
    }

    /// What the sender is told.
    pub fn in_full(&self) -> String {
        match self.detail.is_empty() {
            true => self.reason.clone(),
            false => format!("{}: {}", self.reason, self.detail),
        }
    }
}

/// Decides on a payload from `from`, whose effective tier is `tier`.
pub fn admit(
    network: &Network,
    (from, to): (&Name, &Address),
    (payload, tier): (&Payload, Tier),
    terms: Terms,
) -> Result<(), Refusal> {
    let rules = network.policy.rules(&to.agent);
    let least = rules.min_tier_at(to.inbox.as_ref()).max(terms.min_tier.unwrap_or(Tier::Untrusted));
    let size = payload.bytes().len() as u64;
    let (rule, reason) = if !network.agents.contains(from) {
        ("sender", format!("{from} is not in the receiver's topology"))
    } else if let Some(why) = network.policy.objection(from, &to.agent).filter(|_| !terms.asked) {
        ("sender", why)
    } else if tier < least {
        ("min_tier", format!("its effective tier is {tier}, and {least} or higher is required"))
    } else if let Some(limit) = rules.max_size_at(tier).filter(|&limit| size > limit) {
        ("max_size", format!("it has {size} bytes, and the limit for {tier} messages is {limit}"))
    } else if terms.context.is_some_and(|context| payload.context() != Some(context)) {
        let bound = if payload.context().is_some() { "another" } else { "no" };
        ("context", format!("it is bound to {bound} conversation, and must be bound to this one"))
    } else {
        return Ok(());
    };
    Err(Refusal::new(rule, reason))
}
