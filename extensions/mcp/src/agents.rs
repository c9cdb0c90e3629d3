//! Lists the agents of the topology in force.

use std::time::Duration;

use mirrornet_agent::{Agent, AgentExt};
use mirrornet_common::{Name, Printable, labels::Tier, policy::Policy};
use tokio::time::timeout;

use crate::limits::MAX_AGENTS;

/// How long the relays get to connect, and so to hand over a newer revision.
const REVISION_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) async fn list(agent: &Agent, containing: &str) -> String {
    timeout(REVISION_TIMEOUT, agent.connected()).await.ok();
    let topology = agent.registry().current().topology.clone();
    let tiers = Tier::ALL.map(Tier::as_str).join(", ");
    let mut lines = vec![format!(
        "You are {}. From least to most trusted, the tiers are {tiers}.",
        agent.name()
    )];
    let names = topology.agents().iter().map(|entry| &entry.name);
    let found: Vec<_> = names.filter(|name| name.as_str().contains(containing)).collect();
    let shown = found.iter().take(MAX_AGENTS);
    lines.extend(shown.map(|name| describe(agent, topology.policy(), name)));
    if found.is_empty() {
        lines.push("No agent's name contains that.".into());
    }
    if found.len() > MAX_AGENTS {
        let more = found.len() - MAX_AGENTS;
        lines.push(format!("There are {more} more. Use `containing` to find one."));
    }
    lines.join("\n")
}

fn describe(agent: &Agent, policy: &Policy, name: &Name) -> String {
    let rules = policy.rules(name);
    let mut facts = vec![format!("tier {}", rules.tier.unwrap_or_default())];
    if name == agent.name() {
        facts.push("this is you".into());
    } else if policy.obstacle(agent.name(), name).is_some() {
        facts.push("you may only answer its requests".into());
    }
    let capabilities = agent.card(name.as_str()).unwrap_or_default().capabilities;
    facts.extend(labelled("capabilities", capabilities.iter().map(|it| Printable(it))));
    facts.extend(labelled("its inboxes include", rules.inbox_min_tiers.keys()));
    facts.extend(labelled("takes only JSON with the `kind`", rules.contracts.keys()));
    format!("- {name}: {}", facts.join("; "))
}

fn labelled(label: &str, items: impl Iterator<Item = impl ToString>) -> Option<String> {
    let items: Vec<_> = items.map(|item| item.to_string()).collect();
    (!items.is_empty()).then(|| format!("{label} {}", items.join(", ")))
}
