//! Servers that the benchmark starts, and ends when it is done with them.

use std::{
    fs::{self, File},
    path::Path,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

pub struct Server(Child);

impl Server {
    /// Starts `command`, and waits until it has written `ready` to `log`.
    pub async fn start(command: &mut Command, log: &Path, ready: &str) -> Result<Self> {
        let child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(log)?);
        let child = child.spawn().with_context(|| format!("cannot run {command:?}"))?;
        let mut server = Self(child);
        let start = Instant::now();
        loop {
            let text = fs::read_to_string(log)?;
            if text.contains(ready) {
                return Ok(server);
            }
            let running = server.0.try_wait()?.is_none();
            ensure!(
                running && start.elapsed().as_secs() < 30,
                "{command:?} did not start:\n{text}"
            );
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    /// The most memory that it has had resident, in MiB.
    pub fn peak_mib(&self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        let kib: f64 = line.context("no VmHWM")?.trim().trim_end_matches(" kB").parse()?;
        Ok(kib / 1024.0)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}
