//! Refuses a topology that asks an agent for something that its build has left out.

use mirrornet_common::{Name, RelayKind};
use mirrornet_topology::{Topology, TopologyError};
use mirrornet_transport::can_dial;

/// Fails with an error that names the missing Cargo feature. It is asked at start and at a reload.
pub(crate) fn ensure_supported(topology: &Topology, agent: &Name) -> Result<(), TopologyError> {
    if let Some(relay) = topology.relays().iter().find(|it| !it.standby && !can_dial(it.kind)) {
        let feature = match relay.kind {
            RelayKind::Mirror => unreachable!("the transport has the dialer for relays"),
            RelayKind::Nats => "nats",
        };
        return Err(topology.error(format!(
            "the route {} needs mirrornet's Cargo feature `{feature}`, which this program was built without",
            relay.name
        )));
    }
    mirrornet_guard::ensure_supported(agent, topology.policy().rules(agent))
        .map_err(|problem| topology.error(problem))
}
