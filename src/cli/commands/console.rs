//! `mirror console`

use std::{sync::Arc, time::Duration};

use mirrornet_agent::{AgentBuilderExt, AgentExt, AgentIdentity};
use mirrornet_common::SoftwareClaim;
use mirrornet_console::{Console, ListenError, Listener, demo::Demo};
use mirrornet_status::{CheckOptions, Monitor};
use serde_json::Value;
use tokio::{sync::watch, time::sleep};
use tokio_util::sync::CancellationToken;

use crate::Agent;
use crate::cli::{
    agent,
    failure::{Failure, Result},
    options::{AgentOptions, GlobalOptions, duration_at_least},
    output, signals,
};

const EXAMPLES: &str = "\
Examples:
  mirror console --as bob
  mirror console --as ops --listen 8700";

/// The defaults of `mirror status`.
const CHECK: CheckOptions =
    CheckOptions { slow: Duration::from_millis(500), timeout: Duration::from_secs(5) };

/// Serve a page that shows the relays, the queues, the agents, held mail and dead letters
///
/// It prints the page's link, which has a token that is new at each start. It can run beside the
/// agent whose name it uses, and takes none of its mail.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    agent: AgentOptions,
    /// A port, or an address on loopback [default: any free port on 127.0.0.1]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// The least time between two questions of one kind to the relays
    #[arg(long, value_name = "DURATION", default_value = "3s")]
    #[arg(value_parser = duration_at_least(Duration::from_millis(100)))]
    interval: Duration,
}

pub(crate) async fn run(args: Args, global: &GlobalOptions, stop: CancellationToken) -> Result {
    let listener = bind(args.listen.as_deref()).await?;
    let builder = args.agent.builder(global);
    let identity = builder.identity()?;
    let agent = Arc::new(agent::start(builder, &stop).await?);
    let serving = async {
        let monitor = open_monitor(&agent, identity, args.agent.claim()?)?;
        output::print(listener.url())?;
        tracing::info!("Open that link in a browser. Whoever has it can act as {}.", agent.name());
        serve(listener, agent.clone(), monitor, args.interval, None, &stop).await;
        Ok(())
    };
    let result = serving.await;
    agent::close(&agent, result).await
}

pub(super) async fn bind(listen: Option<&str>) -> Result<Listener> {
    Listener::bind(listen.unwrap_or("0")).await.map_err(|error| match error {
        ListenError::Bind(..) => Failure::other(error),
        ListenError::Address | ListenError::NotLoopback(_) => Failure::usage(error).at("--listen"),
    })
}

/// A monitor that starts on the agent's topology, and has its state directory.
pub(super) fn open_monitor(
    agent: &Agent,
    AgentIdentity { mut options, key }: AgentIdentity,
    claim: SoftwareClaim,
) -> Result<Monitor> {
    options.state = Some(agent.registry().state_dir().clone());
    let topology = Arc::unwrap_or_clone(agent::topology(agent));
    let monitor = Monitor::open(topology, options, key, claim, CHECK).map_err(Failure::usage)?;
    tokio::spawn(signals::reload_on_hangup(monitor.registry()));
    tokio::spawn(monitor.registry().clone().run());
    Ok(monitor)
}

/// Checks the relays and serves the page, until `stop`.
pub(super) async fn serve(
    listener: Listener,
    agent: Arc<Agent>,
    mut monitor: Monitor,
    interval: Duration,
    demo: Option<Demo>,
    stop: &CancellationToken,
) {
    let (reports, status) = watch::channel(Value::Null);
    let checking = async {
        loop {
            reports.send_replace(serde_json::json!(monitor.check().await));
            sleep(interval).await;
        }
    };
    tokio::select! {
        () = Console { agent, status, interval, demo }.serve(listener) => {}
        () = checking => {}
        () = stop.cancelled() => {}
    }
    monitor.close().await;
}
