//! A child process with a process group of its own, so that all it starts can be ended with it.

use std::{
    io,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    process::{Child, Command},
    time::timeout,
};

/// How long a child has between SIGTERM and SIGKILL.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// Every running group, for an exit that runs no destructors.
static RUNNING: Mutex<Vec<Pid>> = Mutex::new(Vec::new());

/// Dropping it kills whatever is left of the group.
pub struct Group {
    pub leader: Child,
    id: Pid,
}

impl Group {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let mut running = running();
        let leader = command.process_group(0).spawn()?;
        let id = leader.id().and_then(|id| Pid::from_raw(id as i32));
        let id = id.expect("a child has an id until it is waited for");
        running.push(id);
        Ok(Self { leader, id })
    }

    /// Asks the group to end, and kills it once the leader has, or has had its time.
    pub async fn end(mut self) {
        kill_process_group(self.id, Signal::TERM).ok();
        timeout(LAST_WORDS, self.leader.wait()).await.ok();
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let mut running = running();
        kill_process_group(self.id, Signal::KILL).ok();
        running.retain(|id| *id != self.id);
    }
}

/// Kills every group, and ends the process before another can start.
pub fn kill_all_and_exit(code: i32) -> ! {
    let running = running();
    for &id in running.iter() {
        kill_process_group(id, Signal::KILL).ok();
    }
    std::process::exit(code)
}

fn running() -> MutexGuard<'static, Vec<Pid>> {
    RUNNING.lock().unwrap_or_else(PoisonError::into_inner)
}
