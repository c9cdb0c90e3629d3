//! The `[[relay]]` entries: what kind of server each is, and where it is dialled.

use std::collections::BTreeMap;

use mirrornet_common::{Name, RelayIndex, RouteKind};

use super::{
    table::{Table, Value},
    unique::Identities,
};
use crate::{
    endpoint::{Endpoint, Host},
    entries::RelayEntry,
    error::TopologyError,
    wording::{nearest, quoted},
};

/// The most nodes of one cluster that a topology lists. An agent may dial them all at once.
const MAX_NODES: usize = 9;
/// The most agents of a network that has a cluster, whichever sets they live in. Each has an account
/// and three replicated streams there.
const MAX_CLUSTER_AGENTS: usize = 256;

/// The relays that have been read, no two of which share an address.
#[derive(Default)]
pub(super) struct Relays {
    pub(super) entries: Vec<RelayEntry>,
    /// The line of each entry.
    pub(super) lines: Vec<usize>,
    endpoints: Vec<(Endpoint, Name)>,
}

impl Relays {
    pub(super) fn add(
        &mut self,
        entry: Table<'_>,
        identities: &mut Identities,
    ) -> Result<(), TopologyError> {
        let (name, key) = identities.add(entry)?;
        let (kind, address) = self.kind_and_address(entry, &name)?;
        let standby = entry.get("standby").map_or(Ok(false), Value::flag)?;
        let retired = entry.get("retired").map_or(Ok(false), Value::flag)?;
        if standby && retired {
            let problem = format!("{name} cannot be both a standby and retired: remove one");
            return Err(entry.require("retired")?.error(problem));
        }
        self.lines.push(entry.require("name")?.line());
        self.entries.push(RelayEntry { name, kind, address, key, standby, retired, set: None });
        Ok(())
    }

    /// The relay that an item in a list of names stands for.
    pub(super) fn find(&self, item: Value<'_>) -> Result<RelayIndex, TopologyError> {
        let text = item.as_text().ok_or_else(|| item.must_be("a list of names in quotes"))?;
        let names = || self.entries.iter().map(|relay| relay.name.as_str());
        names().position(|name| name == text).ok_or_else(|| {
            let hint = match nearest(text, names()) {
                Some(name) => format!("the nearest name is \"{name}\""),
                None => "the file has no [[relay]]".to_owned(),
            };
            item.error(format!("unknown relay {}; {hint}", quoted(text)))
        })
    }

    /// The relays on each host. Loopback is left out, so that a development network runs.
    pub(super) fn by_host(&self) -> BTreeMap<&Host, Vec<Name>> {
        let mut hosts: BTreeMap<&Host, Vec<Name>> = BTreeMap::new();
        for (endpoint, name) in self.endpoints.iter().filter(|(at, _)| !at.host.is_loopback()) {
            let relays = hosts.entry(&endpoint.host).or_default();
            if !relays.contains(name) {
                relays.push(name.clone());
            }
        }
        hosts
    }

    /// Refuses more agents than a cluster serves. It could not be configured, even to revoke a key.
    pub(super) fn check_cluster_limit(&self, agents: &[Table<'_>]) -> Result<(), TopologyError> {
        let cluster = self.entries.iter().find(|relay| relay.kind == RouteKind::Nats);
        let Some((cluster, surplus)) = cluster.zip(agents.get(MAX_CLUSTER_AGENTS)) else {
            return Ok(());
        };
        Err(surplus.error(format!(
            "{0} is a NATS route, which serves at most {MAX_CLUSTER_AGENTS} agents, and the \
             network would have {1}: list fewer, or use a relay in place of {0}",
            cluster.name,
            agents.len()
        )))
    }

    /// The address is empty if there is none. That of a cluster is its nodes', joined by commas.
    fn kind_and_address(
        &mut self,
        entry: Table<'_>,
        name: &Name,
    ) -> Result<(RouteKind, String), TopologyError> {
        let kind =
            entry.get("kind").map_or(Ok(RouteKind::Mirror), |kind| match kind.as_text() {
                Some("mirror") => Ok(RouteKind::Mirror),
                Some("nats") => Ok(RouteKind::Nats),
                _ => Err(kind.must_be(r#""mirror" or "nats""#)),
            })?;
        let address = match (kind, entry.get("address"), entry.get("nodes")) {
            (RouteKind::Mirror, _, Some(nodes)) => {
                return Err(nodes.error(r#"only a relay with `kind = "nats"` has `nodes`"#));
            }
            (RouteKind::Nats, Some(address), _) => {
                let problem = r#"a NATS route has `nodes = ["HOST:PORT", ...]`, and no `address`"#;
                return Err(address.error(problem));
            }
            (_, Some(address), None) => self.add_address(address, name)?,
            (_, None, Some(nodes)) => {
                let listed = nodes.list()?;
                if !(1..=MAX_NODES).contains(&listed.len()) {
                    return Err(nodes.must_be(&format!("a list of 1 to {MAX_NODES} addresses")));
                }
                let addresses = listed.into_iter().map(|node| self.add_address(node, name));
                addresses.collect::<Result<Vec<_>, _>>()?.join(",")
            }
            (_, None, None) => String::new(),
        };
        Ok((kind, address))
    }

    fn add_address(&mut self, value: Value<'_>, name: &Name) -> Result<String, TopologyError> {
        let endpoint: Endpoint = value.parsed()?;
        if let Some((_, owner)) = self.endpoints.iter().find(|(used, _)| used.overlaps(&endpoint)) {
            let problem = format!("{name} has the same address as {owner}; each needs its own");
            return Err(value.error(problem));
        }
        self.endpoints.push((endpoint, name.clone()));
        Ok(value.text()?.to_owned())
    }
}
