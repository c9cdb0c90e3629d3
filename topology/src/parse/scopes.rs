//! What an `[[agent]]` entry holds, and may be granted.

use std::collections::BTreeSet;

use mirrornet_common::policy::{Scope, Scopes};

use super::table::{Table, Value};
use crate::error::TopologyError;

const MAX_SCOPES: usize = 1024;

pub(super) fn parse(agent: Table<'_>) -> Result<Scopes, TopologyError> {
    let list = |key| agent.get(key).map(list).transpose().map(Option::unwrap_or_default);
    Ok(Scopes { holds: list("holds")?, may_hold: list("may_hold")? })
}

fn list(value: Value<'_>) -> Result<BTreeSet<Scope>, TopologyError> {
    let items = value.list()?;
    if items.len() > MAX_SCOPES {
        return Err(value.must_be(&format!("a list of at most {MAX_SCOPES} scopes")));
    }
    items.into_iter().map(Value::parsed).collect()
}
