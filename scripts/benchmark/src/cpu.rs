//! The processor time that running processes use.

use std::{collections::HashMap, ffi::OsString, fs};

use anyhow::{Context, Result};
use mirrornet_harness::Process;

/// Counts from when it is started. The scheduler's figures for each thread are in nanoseconds,
/// where those for a whole process are in hundredths of a second.
pub(crate) struct CpuClock {
    /// Each process's id, and what its threads had used at the start.
    processes: Vec<(i32, HashMap<OsString, u64>)>,
}

impl CpuClock {
    pub(crate) fn start<'a>(processes: impl IntoIterator<Item = &'a Process>) -> Result<Self> {
        let pids = processes.into_iter().map(|process| process.pid().as_raw_pid());
        let processes = pids.map(|pid| Ok((pid, thread_nanos(pid)?))).collect::<Result<_>>()?;
        Ok(Self { processes })
    }

    /// The microseconds that the busiest process has used, less those of threads that have ended.
    pub(crate) fn busiest(&self) -> Result<f64> {
        let mut most = 0;
        for (pid, before) in &self.processes {
            let now = thread_nanos(*pid)?;
            let used =
                now.iter().map(|(id, now)| now.saturating_sub(*before.get(id).unwrap_or(&0)));
            most = most.max(used.sum::<u64>());
        }
        Ok(most as f64 / 1e3)
    }
}

fn thread_nanos(pid: i32) -> Result<HashMap<OsString, u64>> {
    let mut threads = HashMap::new();
    for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
        let thread = thread?;
        // A thread may end after it is listed.
        if let Ok(figures) = fs::read_to_string(thread.path().join("schedstat")) {
            let (running, _) = figures.split_once(' ').context("schedstat has changed")?;
            threads.insert(thread.file_name(), running.parse()?);
        }
    }
    anyhow::ensure!(!threads.is_empty(), "this kernel has no /proc/PID/schedstat");
    Ok(threads)
}
