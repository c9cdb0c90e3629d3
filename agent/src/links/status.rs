//! How the links to one home stand.

use std::fmt;

use mirrornet_common::{Name, Network};
use mirrornet_transport::{LinkPool, LinkState};

/// How the link to one relay stands.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RelayStatus {
    /// Its name in the topology.
    pub relay: Name,
    /// Why it is not connected, in words that follow its name and are safe to print.
    pub problem: Option<String>,
}

impl fmt::Display for RelayStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.relay, self.problem.as_deref().unwrap_or("is connected"))
    }
}

/// Each relay on a line of its own, for an error's message.
pub(crate) fn lines(relays: &[RelayStatus]) -> String {
    relays.iter().map(|relay| format!("\n  {relay}")).collect()
}

/// The relays of a network's current route set.
pub(super) fn relays(pool: &LinkPool, network: &Network) -> Vec<RelayStatus> {
    let status = |relay| {
        let (name, key) = network.relay(relay);
        let problem = pool.state(key).unwrap_or_default().problem();
        RelayStatus { relay: name.clone(), problem }
    };
    network.quorum.members().iter().map(status).collect()
}

pub(super) fn is_majority_up(pool: &LinkPool, network: &Network) -> bool {
    network.has_majority(|relay| pool.state(relay) == Some(LinkState::Up))
}

pub(super) fn is_majority_refusing(pool: &LinkPool, network: &Network) -> bool {
    network.has_majority(|relay| {
        matches!(pool.state(relay), Some(LinkState::Down(outage)) if outage.refusal.is_some())
    })
}
