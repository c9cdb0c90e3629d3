//! The `[[agent]]` entries: their keys and cards. `sets.rs` reads their homes, and `policy.rs`
//! their rules.

use mirrornet_common::{Card, Name, SoftwareClaim};

use super::{
    shape::{CARD, PREVIOUS_KEY},
    table::{Table, Value},
    unique::Identities,
};
use crate::{
    entries::{AgentEntry, PreviousKey},
    error::TopologyError,
};

/// The most agents. Each costs every process a few hundred bytes.
pub(super) const MAX_AGENTS: usize = 100_000;
/// The most replaced keys of one agent. A receiver may have to try each.
const MAX_PREVIOUS_KEYS: usize = 8;

pub(super) fn parse(
    entry: Table<'_>,
    identities: &mut Identities,
) -> Result<AgentEntry, TopologyError> {
    let (name, key) = identities.add(entry)?;
    let previous_keys = previous_keys(entry, &name, identities)?;
    let card = entry.get("card").map(card).transpose()?;
    Ok(AgentEntry { name, key, previous_keys, card, home: None, previous_home: None })
}

fn previous_keys(
    entry: Table<'_>,
    name: &Name,
    identities: &mut Identities,
) -> Result<Vec<PreviousKey>, TopologyError> {
    let Some(value) = entry.get("previous_keys") else { return Ok(Vec::new()) };
    let items = value.list()?;
    if items.len() > MAX_PREVIOUS_KEYS {
        let problem = format!("an agent can have at most {MAX_PREVIOUS_KEYS} previous keys");
        return Err(value.error(problem));
    }
    if !items.is_empty() && entry.get("key").is_none() {
        return Err(value.error("an agent with `previous_keys` needs a `key`"));
    }
    let previous = |item: Value<'_>| {
        let table = item.table(PREVIOUS_KEY)?;
        let until = table.require("until")?.moment()?;
        let connects_until =
            table.get("connects_until").map_or(Ok(until), Value::moment)?.min(until);
        let key = identities.add_key(table.require("key")?, name)?;
        Ok(PreviousKey { key, connects_until, until })
    };
    items.into_iter().map(previous).collect()
}

fn card(value: Value<'_>) -> Result<Card, TopologyError> {
    let table = value.table(CARD)?;
    let owned = |value: Value<'_>| value.text().map(str::to_owned);
    let capabilities = table.get("capabilities").map_or(Ok(Vec::new()), Value::list)?;
    let claim = SoftwareClaim {
        version: table.get("version").map(owned).transpose()?,
        artifact: table.get("artifact").map(owned).transpose()?,
        capabilities: capabilities.into_iter().map(owned).collect::<Result<_, _>>()?,
    };
    let claim = claim.checked().map_err(|problem| value.error(problem.0))?;
    Ok(claim.into_card(table.get("expires").map(Value::moment).transpose()?))
}
