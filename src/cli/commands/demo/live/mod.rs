//! `mirror demo --console`: a small network that keeps running, with a console on it.

mod relays;
mod traffic;
mod votes;

use std::{path::Path, sync::Arc, time::Duration};

use futures_util::future::join_all;
use mirrornet_agent::{AgentBuilderExt, AgentExt, Ending};
use mirrornet_common::SoftwareClaim;
use mirrornet_console::{
    Listener,
    demo::{Demo, DemoState, Order},
};
use mirrornet_registry::Registry;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use self::{relays::Relays, traffic::Agents};
use super::trial::builder;
use crate::cli::{
    commands::console,
    failure::{Failure, Result},
    output,
};

/// How often the console looks, so that a visitor soon sees what an order did.
const INTERVAL: Duration = Duration::from_millis(700);

/// Runs a network in `dir` until `stop`. Nothing writes there once this has returned.
pub(super) async fn run(dir: &Path, listener: Listener, stop: &CancellationToken) -> Result {
    let mut relays = Relays::create(dir)?;
    let outcome = async {
        relays.start_all().await?;
        let agents = Agents::start(relays.file())?;
        let outcome = show(&mut relays, &agents, listener, stop).await;
        // The visitor may have left no relay to take what is unsent, which is no failure.
        join_all(agents.all().map(async |agent| {
            agent.stop_sending(Ending::Interrupted).await;
            agent.close().await.ok();
        }))
        .await;
        outcome
    };
    let outcome = outcome.await;
    relays.close().await.and(outcome)
}

async fn show(
    relays: &mut Relays,
    agents: &Agents,
    listener: Listener,
    stop: &CancellationToken,
) -> Result {
    let identity = builder(relays.file(), "bob").identity()?;
    let monitor = console::open_monitor(&agents.bob, identity, SoftwareClaim::default())?;
    let mut registries = agents.all().map(|agent| agent.registry().clone()).to_vec();
    registries.push(monitor.registry().clone());
    let (state, shown) =
        watch::channel(DemoState { relays: relays.conduct(), ..Default::default() });
    let (given, orders) = mpsc::channel(1);
    let demo = Demo { state: shown, orders: given };

    output::print(listener.url())?;
    tracing::info!("Five relays and their agents are running. Open that link, and Ctrl-C ends it.");
    let stop = stop.child_token();
    let running = async {
        let _ends_the_console = stop.clone().drop_guard();
        tokio::select! {
            ended = traffic::run(agents) => ended,
            ended = votes::run(agents, &state) => ended,
            () = obey(orders, relays, &registries, &state) => Ok(()),
            () = stop.cancelled() => Ok(()),
        }
    };
    let serving =
        console::serve(listener, agents.bob.clone(), monitor, INTERVAL, Some(demo), &stop);
    tokio::join!(running, serving).0
}

async fn obey(
    mut orders: mpsc::Receiver<Order>,
    relays: &mut Relays,
    registries: &[Arc<Registry>],
    state: &watch::Sender<DemoState>,
) {
    while let Some(Order { relay, conduct, done }) = orders.recv().await {
        let outcome = relays.set(&relay, conduct, registries).await;
        state.send_modify(|state| state.relays = relays.conduct());
        done.send(outcome.map_err(|Failure { message, .. }| message)).ok();
    }
}
