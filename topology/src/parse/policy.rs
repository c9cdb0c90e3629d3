//! Reads each `[[agent]]` entry's policy: whom it talks to, its tier, its contracts, its quarantine,
//! its scopes and its rights as an operator. `topics.rs` reads the rest of the policy.

use std::collections::{BTreeMap, BTreeSet};

use bytesize::PIB;
use mirrornet_common::{
    Digest, Limits, Name,
    labels::{Kind, Tier},
    policy::{Contract, Policy, QuarantineRules, Rights, Rules, Scope, Scopes},
    topic,
};

use super::{
    limits::size,
    shape::{CONTRACT, INBOX, MAX_SIZE, QUARANTINE, Shape},
    table::{Table, Value},
    topics,
};
use crate::{
    entries::AgentEntry,
    error::TopologyError,
    wording::{nearest, quoted},
};

/// The most inbox entries, and contracts, of one agent.
const MAX_ENTRIES: usize = 1024;
const MAX_CHECKS: usize = 64;
const MAX_SCOPES: usize = 1024;
/// The most that `max_messages` can be, since each hold looks at all that its sender has held.
const MAX_HELD: u64 = 100_000;

/// Every agent's name, by its text.
pub(super) type AgentNames<'a> = BTreeMap<&'a str, &'a Name>;

/// `entries` are the tables that `agents` were read from.
pub(super) fn parse(
    top: Table<'_>,
    entries: &[Table<'_>],
    agents: &[AgentEntry],
) -> Result<Policy, TopologyError> {
    let names: AgentNames = agents.iter().map(|a| (a.name.as_str(), &a.name)).collect();
    let mut policy = Policy::default();
    for (&entry, agent) in entries.iter().zip(agents) {
        let peers = |key| entry.get(key).map(|value| peers(value, &names)).transpose();
        let rules = Rules {
            tier: tier(entry, "tier")?,
            may_send_to: peers("may_send_to")?,
            may_receive_from: peers("may_receive_from")?,
            min_tier: tier(entry, "min_tier")?.unwrap_or(Tier::Untrusted),
            inbox_min_tiers: inboxes(entry)?,
            max_size: entry.get("max_size").map(max_size).transpose()?.unwrap_or_default(),
            contracts: contracts(entry)?,
            quarantine: entry.get("quarantine").map(quarantine).transpose()?,
        };
        policy.insert(agent.name.clone(), rules);
        let scopes =
            Scopes { holds: scopes(entry, "holds")?, may_hold: scopes(entry, "may_hold")? };
        policy.insert_scopes(agent.name.clone(), scopes);
        let has = |key| entry.get(key).map_or(Ok(false), Value::flag);
        let rights = Rights { may_inspect: has("may_inspect")?, may_purge: has("may_purge")? };
        policy.insert_rights(agent.name.clone(), rights);
    }
    topics::parse(top, &names, &mut policy)?;
    Ok(policy)
}

fn tier(table: Table<'_>, key: &'static str) -> Result<Option<Tier>, TopologyError> {
    table.get(key).map(Value::parsed).transpose()
}

/// A list of agents.
pub(super) fn peers(
    value: Value<'_>,
    names: &AgentNames<'_>,
) -> Result<BTreeSet<Name>, TopologyError> {
    let peer = |item: Value<'_>| {
        let text = item.as_text().ok_or_else(|| item.must_be("a list of names in quotes"))?;
        names.get(text).map(|&name| name.clone()).ok_or_else(|| {
            let hint = match nearest(text, names.keys().copied()) {
                _ if text.contains('/') && item.key == "subscribers" => {
                    "list agents, since each gets the topic in the inbox of its name".into()
                }
                _ if text.contains('/') => {
                    "list agents, since the rule holds for all of their inboxes".into()
                }
                _ if text.starts_with(topic::PREFIX) => "list the topic's agents instead".into(),
                _ if text == "*" => "to allow everyone, leave the key out".into(),
                Some(name) => format!("the nearest name is \"{name}\""),
                None => "the topology has no [[agent]]".into(),
            };
            item.error(format!("unknown agent {} in `{}`; {hint}", quoted(text), item.key))
        })
    };
    value.list()?.into_iter().map(peer).collect()
}

/// The agent's `[[agent.KEY]]` entries.
fn entries<'a>(
    agent: Table<'a>,
    key: &'static str,
    shape: Shape,
) -> Result<Vec<Table<'a>>, TopologyError> {
    match agent.get(key) {
        Some(value) if value.list().is_err() => {
            Err(value.error(format!("start each {key} with [[agent.{key}]], in double brackets")))
        }
        _ => agent.entries(key, shape, MAX_ENTRIES),
    }
}

fn inboxes(agent: Table<'_>) -> Result<BTreeMap<Name, Tier>, TopologyError> {
    let mut inboxes = BTreeMap::new();
    for entry in entries(agent, "inbox", INBOX)? {
        let name = entry.require("name")?;
        if inboxes.insert(name.parsed()?, entry.require("min_tier")?.parsed()?).is_some() {
            return Err(name.error("this inbox is listed twice: keep one of the entries"));
        }
    }
    Ok(inboxes)
}

fn max_size(value: Value<'_>) -> Result<BTreeMap<Tier, u64>, TopologyError> {
    let table = value.table(MAX_SIZE)?;
    let given = Tier::ALL.into_iter().filter(|tier| table.get(tier.as_str()).is_some());
    given
        .map(|tier| Ok((tier, size(table, tier.as_str(), 0, Limits::MAX_MESSAGE_CEILING)?)))
        .collect()
}

fn contracts(agent: Table<'_>) -> Result<BTreeMap<Kind, Contract>, TopologyError> {
    let mut contracts = BTreeMap::new();
    for entry in entries(agent, "contract", CONTRACT)? {
        let version = entry.require("version")?.number(0..=u32::MAX.into())? as u32;
        let kind = Kind::new(entry.require("kind")?.parsed()?, version);
        let schema = entry.require("schema")?.text()?.to_owned();
        let how = format!("the line that `mirror topology digest {}` prints", quoted(&schema));
        let digest = match entry.get("digest") {
            Some(value) => value.as_text().and_then(digest).ok_or_else(|| value.must_be(&how))?,
            None => return Err(entry.error(format!("this contract needs a `digest`: {how}"))),
        };
        if contracts.insert(kind.clone(), Contract { schema, digest }).is_some() {
            return Err(entry.error(format!("{kind} has two contracts: keep one of them")));
        }
    }
    if let Some(value) = agent.get("contract").filter(|_| contracts.is_empty()) {
        return Err(value.error("an empty list of contracts would let everything in: remove it"));
    }
    Ok(contracts)
}

fn digest(text: &str) -> Option<Digest> {
    let mut bytes = [0; 32];
    hex::decode_to_slice(text.trim().strip_prefix("blake3:")?, &mut bytes).ok()?;
    Some(Digest(bytes))
}

fn quarantine(value: Value<'_>) -> Result<QuarantineRules, TopologyError> {
    let table = value.table(QUARANTINE)?;
    let default = QuarantineRules::default();
    let mut checks = Vec::new();
    for item in table.get("checks").map_or(Ok(Vec::new()), Value::list)? {
        let name = item.parsed()?;
        if checks.contains(&name) || checks.len() == MAX_CHECKS {
            return Err(item.must_be(&format!("at most {MAX_CHECKS} names, each listed once")));
        }
        checks.push(name);
    }
    let max_messages = table.get("max_messages").map(|value| value.number(1..=MAX_HELD));
    Ok(QuarantineRules {
        checks,
        hold_flagged: table.get("hold_flagged").map_or(Ok(default.hold_flagged), Value::flag)?,
        hold_up_to: tier(table, "hold_up_to")?,
        max_messages: max_messages.unwrap_or(Ok(default.max_messages))?,
        max_bytes: size(table, "max_bytes", default.max_bytes, PIB)?,
    })
}

fn scopes(agent: Table<'_>, key: &'static str) -> Result<BTreeSet<Scope>, TopologyError> {
    let Some(value) = agent.get(key) else { return Ok(BTreeSet::new()) };
    let items = value.list()?;
    if items.len() > MAX_SCOPES {
        return Err(value.must_be(&format!("a list of at most {MAX_SCOPES} scopes")));
    }
    items.into_iter().map(Value::parsed).collect()
}
