//! What makes a topology a registry: its revision and signature, agents' cards and replaced keys.

use mirrornet_common::{Card, Claim, Edition, NetworkId, PublicKey, Timestamp};

use super::table::{CARD, PREVIOUS_KEY, Table, Value};
use crate::{
    PreviousKey, TopologyError,
    model::MAX_FILE,
    signature::{self, Issue, Signature},
    textfile::too_large,
};

/// The most replaced keys of one agent. A receiver may have to try each.
const MAX_PREVIOUS_KEYS: usize = 8;

pub(super) fn issue(top: Table<'_>, network: Option<&str>) -> Result<Issue, TopologyError> {
    let revision = top.get("revision").map(|v| v.number(0..=i64::MAX as u64)).transpose()?;
    let expires = top.get("expires").map(Value::moment).transpose()?;
    let mut issue = Issue { revision, expires, edition: None, signature: Signature::Absent };
    if let (Some(network), Some(revision @ 1..), Some(expires)) = (network, revision, expires) {
        let text = top.canonical().into();
        let edition = Edition::unsigned(NetworkId::of(network), revision, expires, text);
        let too_large = || top.error(format!("in its signed form, {}", too_large(MAX_FILE)));
        issue.edition = Some(edition.ok_or_else(too_large)?);
    }
    if let Some(value) = top.get("signature") {
        let (operator, signature) = signature::parse(value.text()?).ok_or_else(|| {
            value.must_be("as `mirror topology sign` writes it: remove the line, and sign again")
        })?;
        issue.attach(operator, signature);
    }
    Ok(issue)
}

pub(super) fn card(value: Value<'_>) -> Result<Card, TopologyError> {
    let table = value.table(CARD)?;
    let owned = |value: Value<'_>| value.text().map(str::to_owned);
    let capabilities = table.get("capabilities").map_or(Ok(Vec::new()), Value::list)?;
    let claim = Claim {
        version: table.get("version").map(owned).transpose()?,
        artifact: table.get("artifact").map(owned).transpose()?,
        capabilities: capabilities.into_iter().map(owned).collect::<Result<_, _>>()?,
    };
    let claim = claim.checked().map_err(|problem| value.error(problem.0))?;
    Ok(claim.into_card(table.get("expires").map(Value::moment).transpose()?))
}

/// An agent's replaced keys. `take` reads each, and makes sure that nobody else has it.
pub(super) fn previous_keys<'a>(
    entry: Table<'a>,
    mut take: impl FnMut(Value<'a>) -> Result<PublicKey, TopologyError>,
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
    let previous = |item: Value<'a>| {
        let table = item.table(PREVIOUS_KEY)?;
        let until: Timestamp = table.require("until")?.moment()?;
        let connects_until =
            table.get("connects_until").map_or(Ok(until), Value::moment)?.min(until);
        Ok(PreviousKey { key: take(table.require("key")?)?, connects_until, until })
    };
    items.into_iter().map(previous).collect()
}
