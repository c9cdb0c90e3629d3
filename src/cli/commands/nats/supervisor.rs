//! `mirror nats run`: keeps one node's server in line with the topology in force.

use std::{
    future::pending,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use mirrornet_nats::{
    Cluster, ClusterError, Node, RunningConfig, answers_at, running_at, set_up_streams,
};
use mirrornet_topology::disk;
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    process::Command,
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::route::{NatsRoute, cannot_write, write_files};
use crate::cli::{
    failure::{Failure, Result},
    process_group::ProcessGroup,
    signals,
};

/// How long a server gets to answer, after reading its streams, before it is started again.
const START_TIMEOUT: Duration = Duration::from_secs(300);
/// How long the cluster may make no progress with its streams before that is logged.
const SETUP_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) async fn run(
    route: NatsRoute,
    node: Node,
    program: &Path,
    stop: CancellationToken,
) -> Result {
    let (changed, mut changes) = watch::channel(());
    route.registry.follow(move |_| changed.send_replace(()));
    tokio::spawn(signals::reload_on_hangup(&route.registry));
    tokio::spawn(route.registry.clone().run());

    let mut server = start(program, &configure(&route.cluster()?, &node)?)?;
    let mut needs_reload = false;
    loop {
        let cluster = route.cluster()?;
        let file = configure(&cluster, &node)?;
        let address = dialable(node.listen(&cluster)?);
        let id = server.leader.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        let serve = async {
            let reload_pid = id.filter(|_| needs_reload);
            if takes_effect(&cluster, &address, reload_pid).await {
                set_up(&cluster, &node).await;
                pending().await
            }
        };
        tokio::select! {
            biased;
            () = stop.cancelled() => {
                server.end().await;
                return Ok(());
            }
            status = server.leader.wait() => {
                let status = status.map_or_else(|error| error.to_string(), |it| it.to_string());
                return Err(Failure::other(format!("{program:?} has ended, with {status}")));
            }
            _ = changes.changed() => needs_reload = true,
            () = serve => {
                tracing::warn!("the server has not taken its configuration, so it is restarted");
                server.leader.kill().await.ok();
                server = start(program, &file)?;
                needs_reload = false;
            }
        }
    }
}

/// Writes a node's files and its configuration, and returns where that is.
fn configure(cluster: &Cluster, node: &Node) -> Result<PathBuf> {
    let config = write_files(cluster, node)?;
    let file = node.dir.join(format!("node{}.conf", node.number));
    disk::replace(&file, &config).map_err(|error| cannot_write(&node.dir, error))?;
    Ok(file)
}

fn start(program: &Path, config: &Path) -> Result<ProcessGroup> {
    let mut command = Command::new(program);
    command.arg("--config").arg(config).stdin(Stdio::null());
    ProcessGroup::spawn(&mut command).map_err(|error| {
        Failure::usage(format!("cannot run {program:?}: {error}; give its path with --server"))
    })
}

/// Waits for the server to answer, has it reload if its id is given, and says whether it then runs
/// the cluster's configuration.
async fn takes_effect(cluster: &Cluster, address: &str, reload_pid: Option<Pid>) -> bool {
    // SIGHUP ends a server that is still starting.
    let answers = async {
        while !answers_at(cluster, address).await {
            sleep(POLL_INTERVAL).await;
        }
    };
    if timeout(START_TIMEOUT, answers).await.is_err() {
        return false;
    }
    let Some(id) = reload_pid else { return true };
    // Version 2.9 activates a new account only at the second reload.
    for _ in 0..2 {
        kill_process(id, Signal::HUP).ok();
        if timeout(START_TIMEOUT, runs_current(cluster, address)).await != Ok(true) {
            return false;
        }
    }
    true
}

/// Asks until the server says which configuration it runs. A reload can refuse a login that it
/// meets, so a question that fails is no sign that the reload has.
async fn runs_current(cluster: &Cluster, address: &str) -> bool {
    loop {
        match running_at(cluster, address).await {
            RunningConfig::Unknown(_) => sleep(POLL_INTERVAL).await,
            running => return running == RunningConfig::Current,
        }
    }
}

/// Makes the streams, for as long as that takes the other nodes.
async fn set_up(cluster: &Cluster, node: &Node) {
    loop {
        match set_up_streams(cluster, SETUP_TIMEOUT).await {
            Ok(_) => return tracing::info!("node {} is in line with the topology", node.number),
            Err(ClusterError::Failed(why)) => tracing::warn!("cannot make the streams yet: {why}"),
            Err(ClusterError::Invalid(why)) => {
                tracing::warn!("{why}");
                sleep(SETUP_TIMEOUT).await;
            }
        }
    }
}

/// Where this machine reaches what it has bound.
fn dialable(mut bound: SocketAddr) -> String {
    if bound.ip().is_unspecified() {
        bound.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    bound.to_string()
}
