//! What the command does as process 1 of a container.
//!
//! The kernel hands that process every orphan, and drops the signals that it does not handle. So it
//! runs the command as a child, passes signals on, and waits for whatever ends.

use std::{env, io, os::unix::process::CommandExt, process::Command};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};
use tokio::{
    runtime::Builder,
    signal::unix::{SignalKind, signal},
};

use crate::cli::stdio;

/// A shell's exit code for a process that a signal ended is this plus the signal's number.
const SIGNALLED: i32 = 128;

/// The command's exit code, or `None` if this process is to run the command itself.
pub(crate) fn supervise() -> Option<u8> {
    // A child would not know that its output had been closed.
    if std::process::id() != 1 || stdio::was_closed(io::stdout()) {
        return None;
    }
    let runtime = Builder::new_current_thread().enable_all().build().ok()?;
    runtime.block_on(run_child()).ok()
}

/// It fails only before there is a child.
async fn run_child() -> io::Result<u8> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let mut ended = signal(SignalKind::child())?;
    // These are the process's own arguments, which start with Python's if that embeds the command.
    let mut args = env::args_os();
    let name = args.next().ok_or(io::ErrorKind::NotFound)?;
    let child = Pid::from_child(&Command::new(env::current_exe()?).arg0(name).args(args).spawn()?);
    loop {
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            if pid == child {
                let signalled = status.terminating_signal().map(|number| SIGNALLED + number);
                return Ok(status.exit_status().or(signalled).unwrap_or(1) as u8);
            }
        }
        let received = tokio::select! {
            _ = interrupt.recv() => Signal::INT,
            _ = terminate.recv() => Signal::TERM,
            _ = hangup.recv() => Signal::HUP,
            _ = ended.recv() => continue,
        };
        kill_process(child, received).ok();
    }
}
