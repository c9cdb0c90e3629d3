//! Runs an async command, and turns signals into requests to stop or to reload.

use std::{
    fs,
    io::{self, IsTerminal},
    path::PathBuf,
    sync::{Arc, LazyLock, OnceLock},
    thread,
    time::{Duration, Instant},
};

use mirrornet_registry::Registry;
use tokio::{
    runtime::{Builder, Runtime},
    signal::unix::{SignalKind, signal},
    sync::watch,
    task::spawn_blocking,
};
use tokio_util::sync::CancellationToken;

use crate::cli::failure::{Exit, Failure, Result};

/// A signal this soon after the first is the same request: `timeout` and others signal a process
/// and then its group.
const DUPLICATE_WINDOW: Duration = Duration::from_millis(100);

static TEMP_DIR: OnceLock<PathBuf> = OnceLock::new();

/// A change makes every node of this process reload its topology.
static RELOADS: LazyLock<watch::Sender<()>> = LazyLock::new(watch::Sender::default);

/// Runs `command` on this thread. The first SIGINT or SIGTERM cancels the token that it is given,
/// and the second ends the process. SIGHUP reloads the topology, unless it means that the terminal
/// has gone.
pub(crate) fn run<F>(command: impl FnOnce(CancellationToken) -> F) -> Result
where
    F: Future<Output = Result>,
{
    let cannot_start =
        |error| Failure::other(format!("cannot set up threads and signals: {error}"));
    let stop = watch_signals().map_err(cannot_start)?;
    let runtime = single_threaded().map_err(cannot_start)?;
    let result = runtime.block_on(command(stop));
    // Dropping it would wait for a name lookup or a write that may never return.
    runtime.shutdown_background();
    result
}

/// Has a second signal remove this directory, since that exit runs no destructors.
pub(crate) fn remove_on_forced_exit(temp_dir: PathBuf) {
    TEMP_DIR.set(temp_dir).expect("no command makes two temporary directories");
}

fn single_threaded() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}

/// Signals have a thread of their own, so that they are heard whatever the command is stuck in.
fn watch_signals() -> io::Result<CancellationToken> {
    let runtime = single_threaded()?;
    let entered = runtime.enter();
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    drop(entered);
    let terminals = || [io::stdout().is_terminal(), io::stderr().is_terminal()];
    let at_start = terminals();
    let stop = CancellationToken::new();
    let stopper = stop.clone();
    thread::Builder::new().spawn(move || {
        let mut wait_for_stop = || {
            runtime.block_on(async {
                loop {
                    tokio::select! {
                        _ = interrupt.recv() => break,
                        _ = terminate.recv() => break,
                        _ = hangup.recv() => if terminals() != at_start {
                            break;
                        },
                    }
                    RELOADS.send_replace(());
                }
            });
        };
        wait_for_stop();
        let first = Instant::now();
        stopper.cancel();
        wait_for_stop();
        while first.elapsed() < DUPLICATE_WINDOW {
            wait_for_stop();
        }
        TEMP_DIR.get().map(fs::remove_dir_all);
        std::process::exit(Exit::Other as i32);
    })?;
    Ok(stop)
}

/// Reloads `registry` at each SIGHUP from this call on, for as long as it exists.
pub(crate) fn reload_on_hangup(registry: &Arc<Registry>) -> impl Future<Output = ()> + use<> {
    let mut requests = RELOADS.subscribe();
    let registry = Arc::downgrade(registry);
    async move {
        while requests.changed().await.is_ok()
            && let Some(registry) = registry.upgrade()
        {
            spawn_blocking(move || reload(&registry)).await.ok();
        }
    }
}

fn reload(registry: &Registry) {
    match registry.reload().map(|()| registry.current()) {
        Ok(current) => match current.topology.signed_revision() {
            Some(signed) => {
                let revision = signed.manifest.revision;
                tracing::info!(
                    event = "reloaded",
                    revision,
                    "reloaded the topology, and revision {revision} is in force"
                );
            }
            None => tracing::info!(event = "reloaded", "reloaded the topology"),
        },
        Err(error) => {
            tracing::error!(event = "reload_failed", "keeping the topology in force: {error}")
        }
    }
}
