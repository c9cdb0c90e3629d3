//! The failure groups: the `[[group]]` entries, and the hosts that relays share.

use mirrornet_common::Name;

use super::{
    relays::Relays,
    shape::GROUP,
    table::{Table, Value},
    unique::Names,
};
use crate::{
    entries::{FailureGroup, RelayEntry},
    error::TopologyError,
    wording::{list, quoted},
};

/// The most groups. The check's time grows with their number.
const MAX_GROUPS: usize = 1000;

/// The declared groups, then one for each shared host whose relays no declared group has all of.
pub(super) fn parse(top: Table<'_>, relays: &Relays) -> Result<Vec<FailureGroup>, TopologyError> {
    let mut names = Names::default();
    let mut groups = Vec::new();
    for entry in top.entries("group", GROUP, MAX_GROUPS)? {
        groups.push(declared(entry, relays, &mut names)?);
    }
    for (host, relays) in relays.by_host() {
        let has_all = |group: &FailureGroup| relays.iter().all(|name| group.relays.contains(name));
        if relays.len() > 1 && !groups.iter().any(has_all) {
            let kind = Some("host".to_owned());
            groups.push(FailureGroup { name: host.to_string(), kind, relays, is_implied: true });
        }
    }
    Ok(groups)
}

fn declared(
    entry: Table<'_>,
    relays: &Relays,
    names: &mut Names,
) -> Result<FailureGroup, TopologyError> {
    let name = entry.require("name")?.label()?;
    names.add(entry.require("name")?)?;
    let mut members = Vec::new();
    for member in entry.require("relays")?.list()? {
        let relay = &relays.entries[relays.find(member)?].name;
        if members.contains(relay) {
            return Err(member.error(format!("group {} lists {relay} twice", quoted(&name))));
        }
        members.push(relay.clone());
    }
    let kind = entry.get("kind").map(Value::label).transpose()?;
    Ok(FailureGroup { name, kind, relays: members, is_implied: false })
}

/// Where the check rests on something that the file does not say.
pub(super) fn warnings(groups: &[FailureGroup], relays: &[RelayEntry]) -> Vec<String> {
    let is_grouped = |name: &Name| groups.iter().any(|group| group.relays.contains(name));
    let mut warnings = Vec::new();
    let names = relays.iter().map(|relay| &relay.name);
    let alone: Vec<&Name> = names.filter(|name| !is_grouped(name)).collect();
    if !alone.is_empty() {
        warnings.push(format!(
            "{} {} in no group, so the check assumes no shared provider, region or operator",
            list(&alone),
            if alone.len() == 1 { "is" } else { "are" }
        ));
    }
    for FailureGroup { name, relays, .. } in groups.iter().filter(|group| group.is_implied) {
        warnings.push(format!(
            "{} are on one host, {name}, so the check takes them as one group",
            list(relays)
        ));
    }
    for group in groups.iter().filter(|group| group.relays.is_empty()) {
        warnings.push(format!("group {} has no relays", quoted(&group.name)));
    }
    warnings
}
