//! Which relays a topology gives to check, and which of them are counted together.

use mirrornet_common::{Name, Quorum, Timestamp};
use mirrornet_topology::{CheckReport, Deployment, FailureGroup, Topology};
use mirrornet_transport::Route;

use crate::Role;

pub(crate) struct Roster {
    pub network: String,
    pub agent: Name,
    pub revision: Option<u64>,
    /// In the file's order.
    pub members: Vec<Member>,
    pub sets: Vec<Set>,
    pub groups: Vec<FailureGroup>,
    /// When a previous set ends, and this with it.
    pub until: Option<Timestamp>,
}

pub(crate) struct Member {
    pub route: Route,
    pub role: Role,
    /// Whether it is in the set that the agent receives over.
    pub is_home: bool,
}

pub(crate) struct Set {
    pub name: Option<Name>,
    pub is_previous: bool,
    pub is_safe: bool,
    pub quorum: Quorum,
    pub relays: Vec<Name>,
}

impl Roster {
    /// A standby with no address or key is left out, and so is a relay whose last set has ended.
    pub fn of(topology: &Topology, deployment: &Deployment, agent: &Name, now: Timestamp) -> Self {
        let mut sets = Vec::new();
        let mut until = None::<Timestamp>;
        for (route_set, entry) in deployment.sets().iter().zip(topology.sets()) {
            let network = route_set.network();
            let check = CheckReport::of_set(entry);
            let is_safe =
                |check: &CheckReport| check.worst_case + check.tolerate.crashes <= check.t;
            let set = |quorum: Quorum, is_previous, is_safe| Set {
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
        let members = topology.relays().iter().filter_map(|relay| {
            let is_in = |previous| {
                sets.iter().any(|it| it.is_previous == previous && it.relays.contains(&relay.name))
            };
            let role = match () {
                () if is_in(false) => Role::Voting,
                () if is_in(true) => Role::Previous,
                () if relay.standby && !relay.address.is_empty() => Role::Standby,
                () => return None,
            };
            let name = relay.name.clone();
            let address = relay.address.clone();
            let driver = mirrornet_nats::driver(relay.kind);
            let is_home = deployment.set_of(&name).is_some_and(|set| set.name() == home);
            Some(Member { route: Route { name, address, key: relay.key?, driver }, role, is_home })
        });
        Self {
            network: topology.network().unwrap_or_default().into(),
            agent: agent.clone(),
            revision: topology.revision(),
            members: members.collect(),
            groups: topology.groups().to_vec(),
            sets,
            until,
        }
    }
}
