//! Which relays a topology gives to check, and which of them are counted together.

use std::time::Duration;

use mirrornet_common::{Limits, Name, Quorum, Route, Timestamp};
use mirrornet_topology::{CheckReport, Deployment, FailureGroup, Topology};

use crate::report::RelayRole;

/// How long a check waits for the relays.
#[derive(Clone, Copy, Debug)]
pub struct CheckOptions {
    /// A relay whose round trip is longer is slow.
    pub slow: Duration,
    /// How long each relay has to answer.
    pub timeout: Duration,
}

pub(crate) struct CheckPlan {
    pub network: String,
    pub agent: Name,
    pub revision: Option<u64>,
    pub options: CheckOptions,
    pub limits: Limits,
    /// In the file's order.
    pub relays: Vec<PlannedRelay>,
    pub sets: Vec<PlannedSet>,
    pub groups: Vec<FailureGroup>,
    /// When a previous set ends, and another plan is needed.
    pub until: Option<Timestamp>,
}

pub(crate) struct PlannedRelay {
    pub route: Route,
    pub role: RelayRole,
    /// Whether it is in the set that the agent receives over.
    pub is_home: bool,
}

pub(crate) struct PlannedSet {
    pub name: Option<Name>,
    pub is_previous: bool,
    pub is_safe: bool,
    pub quorum: Quorum,
    pub relays: Vec<Name>,
}

impl CheckPlan {
    /// A standby with no address or key is left out, and so is a relay whose last set has ended.
    pub(crate) fn of(
        topology: &Topology,
        deployment: &Deployment,
        agent: &Name,
        options: CheckOptions,
        now: Timestamp,
    ) -> Self {
        let mut sets = Vec::new();
        let mut until = None::<Timestamp>;
        for (route_set, entry) in deployment.sets().iter().zip(topology.sets()) {
            let network = route_set.network();
            let check = CheckReport::of_set(entry);
            let is_safe =
                |check: &CheckReport| check.worst_case + check.tolerate.crashes <= check.t;
            let set = |quorum: Quorum, is_previous, is_safe| PlannedSet {
                name: route_set.name().cloned(),
                is_previous,
                is_safe,
                quorum,
                relays: network.names(quorum.members()),
            };
            sets.push(set(network.quorum, false, is_safe(&check)));
            if let Some(previous) = network.previous.filter(|previous| now < previous.until) {
                let is_safe = check.previous.is_none_or(|it| is_safe(&it.report));
                sets.push(set(previous.quorum, true, is_safe));
                until = until.into_iter().chain([previous.until]).min();
            }
        }
        let home = deployment.home_of(agent).name();
        let relays = topology.relays().iter().filter_map(|relay| {
            let is_in = |previous| {
                sets.iter().any(|it| it.is_previous == previous && it.relays.contains(&relay.name))
            };
            let role = if is_in(false) {
                RelayRole::Voting
            } else if is_in(true) {
                RelayRole::Previous
            } else if relay.standby && !relay.address.is_empty() {
                RelayRole::Standby
            } else {
                return None;
            };
            let name = relay.name.clone();
            let address = relay.address.clone();
            let is_home = deployment.set_of(&name).is_some_and(|set| set.name() == home);
            let route = Route { name, address, key: relay.key?, kind: relay.kind };
            Some(PlannedRelay { route, role, is_home })
        });
        Self {
            network: topology.network().unwrap_or_default().into(),
            agent: agent.clone(),
            revision: topology.revision(),
            options,
            limits: deployment.network().limits.clone(),
            relays: relays.collect(),
            groups: topology.groups().to_vec(),
            sets,
            until,
        }
    }
}
