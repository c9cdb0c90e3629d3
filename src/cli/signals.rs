//! Runs a command that can be stopped by a signal.

use std::{
    fs,
    io::{self, IsTerminal},
    path::PathBuf,
    sync::OnceLock,
    thread,
    time::{Duration, Instant},
};

use tempfile::TempDir;
use tokio::{
    runtime::{Builder, Runtime},
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;

use crate::cli::{Exit, Failure, reload};

/// A signal this soon after the first is the same request: `timeout` and others signal a process
/// and then its group.
const ECHO: Duration = Duration::from_millis(100);

/// The temporary directory, for an exit that runs no destructors.
static SCRATCH: OnceLock<PathBuf> = OnceLock::new();

/// Runs `command` on this thread. The first SIGINT or SIGTERM cancels the token that it is given,
/// and the second ends the process. SIGHUP reloads the topology, unless it means that the terminal
/// has gone.
pub fn run<F>(command: impl FnOnce(CancellationToken) -> F) -> Result<(), Failure>
where
    F: Future<Output = Result<(), Failure>>,
{
    let cannot_start = |error| Failure::other(format!("cannot start: {error}"));
    let stop = watch_signals().map_err(cannot_start)?;
    let runtime = single_threaded().map_err(cannot_start)?;
    let result = runtime.block_on(command(stop));
    // Dropping it would wait for a name lookup or a write that may never return.
    runtime.shutdown_background();
    result
}

/// Makes the process's one temporary directory, which even a second signal removes.
pub fn scratch() -> Result<TempDir, Failure> {
    let dir = tempfile::Builder::new().prefix("mirror-").tempdir().map_err(|error| {
        Failure::other(format!("cannot make a temporary directory; check TMPDIR: {error}"))
    })?;
    SCRATCH.set(dir.path().into()).expect("no command makes two");
    Ok(dir)
}

fn single_threaded() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}

/// Signals have a thread of their own, so that they are heard whatever the command is stuck in.
fn watch_signals() -> io::Result<CancellationToken> {
    let runtime = single_threaded()?;
    let (mut interrupt, mut terminate, mut hangup) = {
        let _entered = runtime.enter();
        (
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
            signal(SignalKind::hangup())?,
        )
    };
    let terminals = || [io::stdout().is_terminal(), io::stderr().is_terminal()];
    let at_start = terminals();
    let stop = CancellationToken::new();
    let stopper = stop.clone();
    thread::Builder::new().spawn(move || {
        let mut next = || {
            runtime.block_on(async {
                loop {
                    tokio::select! {
                        _ = interrupt.recv() => break,
                        _ = terminate.recv() => break,
                        _ = hangup.recv() => if terminals() != at_start {
                            break;
                        },
                    }
                    reload::request();
                }
            });
        };
        next();
        let first = Instant::now();
        stopper.cancel();
        next();
        while first.elapsed() < ECHO {
            next();
        }
        SCRATCH.get().map(fs::remove_dir_all);
        std::process::exit(Exit::Other as i32);
    })?;
    Ok(stop)
}
