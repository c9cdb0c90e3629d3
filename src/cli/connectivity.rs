//! What a command that waits for messages says about its relays.

use std::time::Duration;

use mirrornet::{Agent, Dissent};
use mirrornet_topology::Topology;
use tokio::time::{sleep, timeout};

use crate::cli::{Failure, local_relays::listen, words};

/// How long there can be no majority before that is worth a warning.
const PATIENCE: Duration = Duration::from_secs(3);

/// Returns once a majority of the relays refuses the connection, and warns of each spell without
/// a majority until then.
pub async fn refusal(agent: &Agent, topology: &Topology) -> Failure {
    let mut warned = false;
    loop {
        match timeout(PATIENCE, agent.connected()).await {
            Ok(Err(refused)) => return refused.into(),
            Ok(Ok(())) => {
                warned = false;
                sleep(PATIENCE).await;
            }
            Err(_) if warned => {}
            Err(_) => {
                let hint = hint(agent, topology).map(|hint| format!("\n{hint}"));
                let hint = hint.unwrap_or_default();
                tracing::warn!(
                    event = "no_majority",
                    "no majority of the relays is connected; still trying{hint}"
                );
                warned = true;
            }
        }
    }
}

/// A line for each relay that is not connected, and what to do if none is.
pub fn outages(agent: &Agent, topology: &Topology) -> Vec<String> {
    let down = agent.relays().into_iter().filter(|status| status.problem.is_some());
    down.map(|status| format!("  {status}")).chain(hint(agent, topology).map(Into::into)).collect()
}

/// What to do if no relay on this machine is connected.
pub fn hint(agent: &Agent, topology: &Topology) -> Option<&'static str> {
    let relays = agent.relays();
    listen::hint(topology, |name| Some(relays.iter().find(|r| r.relay == *name)?.problem.is_some()))
}

/// Sums up the dissent that an inbox has seen.
pub fn report(dissent: &[Dissent]) {
    for Dissent { relay, rounds, senders, .. } in dissent {
        tracing::info!("{relay} dissented on {rounds} round(s) from {}", words::list(senders));
    }
    if dissent.iter().any(Dissent::is_corroborated) {
        tracing::info!(
            "`mirror topology rotate` replaces a relay that several senders' rounds expose."
        );
    }
    if !dissent.iter().all(Dissent::is_corroborated) {
        tracing::info!(
            "Dissent on one sender's rounds alone can also be that sender's doing: one that \
             gives the relays different rounds makes an honest relay disagree."
        );
    }
}
