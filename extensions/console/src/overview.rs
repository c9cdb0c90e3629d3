//! What every view of the page needs, which it asks for once a second.

use mirrornet_agent::AgentExt;
use mirrornet_topology::FailureGroup;
use serde_json::{Value, json};

use crate::{agents, api::Api, reading::now};

pub(crate) fn overview(api: &Api) -> Value {
    let console = &api.console;
    let current = console.agent.registry().current();
    let network = current.deployment.network();
    let rights = network.policy.rights(console.agent.name());
    let queues = api.queues.latest();
    let agents = api.agents.latest();
    let held = api.held.latest();
    let dead = api.dead.latest();
    json!({
        "now": now(),
        "agent": console.agent.name().as_str(),
        "network": current.topology.network().unwrap_or_default(),
        "protection": network.protection.to_string(),
        "may_inspect": rights.may_inspect,
        "may_purge": rights.may_purge,
        "groups": current.topology.groups().iter().map(group).collect::<Value>(),
        "status": *console.status.borrow(),
        "queues": queues.map(|waiting| api.queues.subject.totals(waiting, agents.value())),
        "agents": agents.map(agents::totals),
        "held": held.map(|all| all.iter().filter(|mail| !mail.is_released).count()),
        "dead": dead.map(|it| json!({ "count": it.all.len(), "is_partial": it.is_partial })),
        "demo": console.demo.as_ref().map(|demo| demo.state.borrow().clone()),
    })
}

fn group(FailureGroup { name, kind, relays, .. }: &FailureGroup) -> Value {
    let relays: Value = relays.iter().map(|relay| relay.as_str()).collect();
    json!({ "name": name, "kind": kind, "relays": relays })
}
