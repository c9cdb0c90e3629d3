//! Starts and closes the agent that a command acts as.

use std::{sync::Arc, time::Duration};

use mirrornet_agent::AgentExt;
use mirrornet_common::Network;
use mirrornet_topology::{Topology, wording};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::cli::{
    failure::{Failure, Result},
    signals,
};
use crate::{Address, Agent, AgentBuilder, Dissent, Inbox};

/// How long the relays get to hand over a revision that lists an unknown recipient.
const REVISION_TIMEOUT: Duration = Duration::from_secs(3);
const REVISION_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Starts the agent without waiting for any relay, once it has a topology. It reloads that on SIGHUP.
pub(crate) async fn start(builder: AgentBuilder, stop: &CancellationToken) -> Result<Agent> {
    fetch_topology(&builder, stop).await?;
    let agent = builder.start()?;
    tokio::spawn(signals::reload_on_hangup(agent.registry()));
    Ok(agent)
}

/// Waits until an agent with credentials has a topology.
pub(crate) async fn fetch_topology(builder: &AgentBuilder, stop: &CancellationToken) -> Result {
    tokio::select! {
        biased;
        fetched = builder.fetch_topology() => Ok(fetched?),
        () = stop.cancelled() => Err(Failure::other("interrupted before any relay had answered")),
    }
}

/// The topology that the agent runs on now.
pub(crate) fn topology(agent: &Agent) -> Arc<Topology> {
    agent.registry().current().topology.clone()
}

/// The network that the agent runs on now, which is replaced whenever its topology changes.
pub(crate) fn network(agent: &Agent) -> Arc<Network> {
    agent.registry().current().deployment.network().clone()
}

/// Lets an agent that pins operators hear from a majority of its relays, which hand over any newer
/// revision, before it looks up a topic's subscribers.
pub(crate) async fn wait_for_revision(agent: &Agent) {
    if agent.registry().current().is_pinned {
        timeout(REVISION_TIMEOUT, agent.connected()).await.ok();
    }
}

/// Lets an agent that pins operators hear from its relays before it calls any of `to` unknown.
pub(crate) async fn wait_until_listed(agent: &Agent, to: &[Address]) {
    let may_yet_be_listed = || {
        let current = agent.registry().current();
        current.is_pinned
            && to.iter().any(|to| !current.deployment.network().agents.contains(&to.agent))
            && agent.relays().iter().any(|relay| relay.problem.is_some())
    };
    let settled = async {
        while may_yet_be_listed() {
            sleep(REVISION_POLL_INTERVAL).await;
        }
    };
    timeout(REVISION_TIMEOUT, settled).await.ok();
}

/// Closes the agent. If both the command's `result` and the closing fail, the first is returned.
pub(crate) async fn close(agent: &Agent, result: Result) -> Result {
    let closed = agent.close().await;
    result?;
    Ok(closed?)
}

/// Sums up the dissent that an inbox has seen. Call it once the agent is closed, since votes keep
/// coming until then, and a late one can be a dissent.
pub(crate) fn log_dissent(inbox: &Inbox) {
    let dissent = inbox.dissent();
    for Dissent { relay, rounds, senders, .. } in &dissent {
        let rounds = wording::count(*rounds, "round");
        tracing::info!("{relay} dissented on {rounds} from {}", wording::list(senders));
    }
    if dissent.iter().any(Dissent::is_corroborated) {
        tracing::info!(
            "A relay that dissents on several senders' rounds is faulty. Replace it with `mirror \
             topology rotate`."
        );
    }
    if !dissent.iter().all(Dissent::is_corroborated) {
        tracing::info!(
            "If a relay dissents on only one sender's rounds, that sender may be at fault: giving \
             the relays different rounds makes an honest relay disagree."
        );
    }
}
