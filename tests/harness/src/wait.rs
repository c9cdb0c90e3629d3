//! Waiting for a condition, with one limit on how long that may take.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use rustix::process::Pid;

/// How long anything may take before its test fails. Only a failing test waits this long.
pub const TIMEOUT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Waits until `condition` holds. `what` completes "gave up waiting for" if it never does.
#[track_caller]
pub fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(POLL_INTERVAL);
    }
}

/// Like [`until`], but the runtime's other tasks go on meanwhile.
pub async fn until_async(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !condition().await {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// Waits for the end of a process that is not a child of this one. A zombie has ended.
#[track_caller]
pub fn until_ended(pid: Pid) {
    let stat = || fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_pid()));
    until("a process to end", || stat().ok().is_none_or(|stat| stat.contains(") Z ")));
}
