//! What kind of server a `[[relay]]` is, and where it is dialled.

use mirrornet_common::Name;

use super::{Roster, table::Table};
use crate::{RelayKind, TopologyError};

/// The most nodes of one cluster that a topology lists. An agent may dial them all at once.
const MAX_NODES: usize = 9;
/// The most agents of a network that has a cluster, whichever sets they live in. Each has an account
/// and three replicated streams there.
const MAX_CLUSTER_AGENTS: usize = 256;

impl Roster {
    /// A relay's kind and address. The address of a cluster is its nodes', joined by commas.
    pub(super) fn whereabouts(
        &mut self,
        entry: Table<'_>,
        name: &Name,
    ) -> Result<(RelayKind, Option<String>), TopologyError> {
        let kind =
            entry.get("kind").map_or(Ok(RelayKind::Mirror), |kind| match kind.as_text() {
                Some("mirror") => Ok(RelayKind::Mirror),
                Some("nats") => Ok(RelayKind::Nats),
                _ => Err(kind.must_be(r#""mirror" or "nats""#)),
            })?;
        let address = match (kind, entry.get("address"), entry.get("nodes")) {
            (RelayKind::Mirror, _, Some(nodes)) => {
                return Err(nodes.error(r#"only a relay with `kind = "nats"` has `nodes`"#));
            }
            (RelayKind::Nats, Some(address), _) => {
                let problem = r#"a NATS route has `nodes = ["HOST:PORT", ...]`, and no `address`"#;
                return Err(address.error(problem));
            }
            (_, Some(address), None) => Some(self.address(address, name)?),
            (_, None, Some(nodes)) => {
                let listed = nodes.list()?;
                if !(1..=MAX_NODES).contains(&listed.len()) {
                    return Err(nodes.must_be(&format!("a list of 1 to {MAX_NODES} addresses")));
                }
                let addresses = listed.into_iter().map(|node| self.address(node, name));
                Some(addresses.collect::<Result<Vec<_>, _>>()?.join(","))
            }
            (_, None, None) => None,
        };
        Ok((kind, address))
    }

    /// Refuses more agents than a cluster serves. It could not be configured, even to revoke a key.
    pub(super) fn fit_clusters(&self, agents: &[Table<'_>]) -> Result<(), TopologyError> {
        let cluster = self.relays.iter().find(|relay| relay.kind == RelayKind::Nats);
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
}
