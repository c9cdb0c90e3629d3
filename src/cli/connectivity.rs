//! What a command tells its user when relays are out of reach.

use std::time::Duration;

use mirrornet_topology::RouteKind;
use tokio::time::{sleep, timeout};

use crate::cli::{agent, failure::Failure};
use crate::{Agent, Name};

/// How long there can be no majority before that is worth a warning.
const WARN_AFTER: Duration = Duration::from_secs(3);

/// Returns once a majority of the relays refuses the connection. Until then, it warns each time
/// that the majority is lost.
pub(crate) async fn watch_until_refused(agent: &Agent) -> Failure {
    let mut warned = false;
    loop {
        match timeout(WARN_AFTER, agent.connected()).await {
            Ok(Err(refused)) => return refused.into(),
            Ok(Ok(())) => {
                warned = false;
                sleep(WARN_AFTER).await;
            }
            Err(_) if warned => {}
            Err(_) => {
                let hint = hint(agent).map(|hint| format!("\n{hint}")).unwrap_or_default();
                tracing::warn!(
                    event = "no_majority",
                    "no majority of the relays is connected; still trying{hint}"
                );
                warned = true;
            }
        }
    }
}

/// A line for each relay that is not connected, and then the [`hint`].
pub(crate) fn outages(agent: &Agent) -> Vec<String> {
    let down = agent.relays().into_iter().filter(|status| status.problem.is_some());
    down.map(|status| format!("  {status}")).chain(hint(agent).map(Into::into)).collect()
}

/// What to do if the topology has relays on loopback and none of them is connected.
pub(crate) fn hint(agent: &Agent) -> Option<&'static str> {
    hint_if_down(agent, |_| None)
}

/// Like [`hint`], where `is_down` says which relays are down, or `None` to go by the link.
pub(crate) fn hint_if_down(
    agent: &Agent,
    is_down: impl Fn(&Name) -> Option<bool>,
) -> Option<&'static str> {
    let topology = agent::topology(agent);
    let relays = topology.relays().iter();
    let local = relays.filter(|relay| relay.kind == RouteKind::Mirror && relay.is_on_loopback());
    let links = agent.relays();
    let by_link = |name: &Name| Some(links.iter().find(|it| it.relay == *name)?.problem.is_some());
    let tried: Vec<bool> =
        local.filter_map(|relay| is_down(&relay.name).or_else(|| by_link(&relay.name))).collect();
    (!tried.is_empty() && !tried.contains(&false))
        .then_some("No relay on this machine answers. Start them with `mirror up`.")
}
