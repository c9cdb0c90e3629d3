//! How the links to one home stand.

use std::fmt;

use mirrornet_common::{Name, Quorum};
use mirrornet_transport::{LinkState, Links};

use crate::logbook::Logbook;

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

#[derive(Clone, Copy)]
pub(crate) struct Reach<'a> {
    pub links: &'a Links,
    pub logbook: &'a Logbook,
}

impl Reach<'_> {
    /// The relays of the current route set.
    pub fn relays(self) -> Vec<RelayStatus> {
        let network = self.logbook.network();
        let states = self.links.states();
        let status = |relay| {
            let problem = match &states[relay] {
                LinkState::Up => None,
                LinkState::Connecting => Some("has not answered a connection attempt".into()),
                LinkState::Down(outage) => Some(outage.text.clone()),
            };
            RelayStatus { relay: Name::clone(&network.relays[relay]), problem }
        };
        network.quorum.members().iter().map(status).collect()
    }

    /// Waits until a majority is connected or refuses the agent, and says whether it is connected.
    pub async fn settled(self) -> bool {
        let mut states = self.links.watch();
        let is_up = |states: &[LinkState]| most(self.quorum(), states, |it| *it == LinkState::Up);
        let settled =
            states.wait_for(|states| is_up(states) || most(self.quorum(), states, refuses));
        settled.await.is_ok_and(|states| is_up(&states))
    }

    /// The relays of the current route set, unless a majority of them is connected.
    pub fn outage(self) -> Option<Vec<RelayStatus>> {
        let is_up = most(self.quorum(), &self.links.states(), |it| *it == LinkState::Up);
        (!is_up).then(|| self.relays())
    }

    fn quorum(self) -> Quorum {
        self.logbook.network().quorum
    }
}

fn most(quorum: Quorum, states: &[LinkState], are: fn(&LinkState) -> bool) -> bool {
    quorum.is_met_by((0..states.len()).filter(|&relay| are(&states[relay])).collect())
}

fn refuses(state: &LinkState) -> bool {
    matches!(state, LinkState::Down(outage) if outage.refusal.is_some())
}
