//! The rules that need no reading of a payload: who sent it, its tier, its size and its context.

use std::collections::BTreeSet;

use mirrornet_common::{
    Name, Network,
    labels::{Context, Tier},
    policy::Rules,
};

use crate::{decision::Refusal, headers, incoming::Incoming};

/// What one consumer asks of its messages, on top of what the topology asks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Requirements {
    /// The lowest effective tier that it accepts.
    pub min_tier: Option<Tier>,
    /// The conversation that every message must be bound to.
    pub context: Option<Context>,
}

impl Requirements {
    pub(crate) fn is_empty(&self) -> bool {
        self.min_tier.is_none() && self.context.is_none()
    }
}

/// Rates a message, and holds it to the rules of the inbox that is handing it over.
pub(crate) fn admit(
    network: &Network,
    requirements: &Requirements,
    message: &mut Incoming,
) -> Result<(), Refusal> {
    message.rate(network);
    let from = message.arrival().sender();
    let to = &message.arrival().to().agent;
    if !network.agents.contains(from) {
        return Err(Refusal::new("sender", format!("{from} is not in the receiver's topology")));
    }
    if let Some(why) = network.policy.objection(from, to).filter(|_| !message.is_awaited_reply) {
        return Err(Refusal::new("sender", why));
    }
    if let Some(why) = message.inbox().and_then(|it| network.policy.topic_objection(from, to, it)) {
        return Err(Refusal::new("sender", why.to_string()));
    }
    let rules = network.policy.rules(to);
    let tier = message.tier();
    let least = requirements.min_tier.unwrap_or(Tier::Untrusted);
    let least = least.max(rules.min_tier_at(message.inbox()));
    if tier < least {
        let why = format!("its effective tier is {tier}, and {least} or higher is required");
        return Err(Refusal::new("min_tier", why));
    }
    let payload = message.arrival().payload();
    if let Some(limit) = max_size(rules, tier) {
        ensure_within(limit, message)?;
    }
    if requirements.context.is_some_and(|context| payload.context() != Some(context)) {
        let bound = if payload.context().is_some() { "another" } else { "no" };
        let why = format!("it is bound to {bound} conversation, and must be bound to this one");
        return Err(Refusal::new("context", why));
    }
    let shown = || Box::new(headers::under_contracts(message.arrival().headers()));
    message.contract_headers = (!rules.contracts.is_empty()).then(shown);
    Ok(())
}

/// Whether admission asks no more of a message than an allowed sender.
pub(crate) fn is_trivial(rules: &Rules, requirements: &Requirements, message: &Incoming) -> bool {
    requirements.is_empty()
        && rules.min_tier_at(message.inbox()) == Tier::Untrusted
        && rules.max_size.is_empty()
}

/// A tier is held to the limits of those above it too, so that lowering a message's tier gains its
/// sender nothing.
fn max_size(rules: &Rules, tier: Tier) -> Option<u64> {
    rules.max_size.range(tier..).map(|(_, &size)| size).min()
}

/// A chunk counts together with all of its stream so far.
fn ensure_within(limit: u64, message: &Incoming) -> Result<(), Refusal> {
    let before = message.earlier.as_ref().map_or(0, |earlier| earlier.size());
    let size = before + message.size();
    if size <= limit {
        return Ok(());
    }
    let subject = if before > 0 {
        "with it, its stream"
    } else if size > message.arrival().payload().bytes().len() as u64 {
        "with its headers and key, it"
    } else {
        "it"
    };
    let tier = message.tier();
    let why = format!("{subject} has {size} bytes, and the limit for {tier} messages is {limit}");
    Err(Refusal::new("max_size", why))
}

/// The only agents that one server of an inbox will serve.
#[derive(Clone, Debug)]
pub struct AllowList(BTreeSet<Name>);

impl AllowList {
    /// Fails with a name that is not in the topology, since a misspelling would have all of that
    /// agent's mail rejected.
    pub fn new(agents: BTreeSet<Name>, network: &Network) -> Result<Self, Name> {
        match agents.iter().find(|agent| !network.agents.contains(*agent)) {
            Some(unknown) => Err(unknown.clone()),
            None => Ok(Self(agents)),
        }
    }

    /// Why a message is not served, if its sender is not on the list.
    pub fn objection(&self, message: &Incoming) -> Option<String> {
        let from = message.arrival().sender();
        let to = message.arrival().to();
        (!self.0.contains(from)).then(|| {
            format!("{to} does not serve {from}: {from} is not in this inbox's allow list")
        })
    }
}
