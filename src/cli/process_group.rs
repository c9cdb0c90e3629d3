//! A child process with a process group of its own, so that all it starts can be ended with it.

use std::{
    io::{self, Write},
    os::unix::process::CommandExt,
    process::{ChildStdin, Stdio},
    sync::{LazyLock, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    process::{Child, Command},
    time::timeout,
};

/// How long a child has between SIGTERM and SIGKILL.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// A process that is killed cannot end its children, so a shell outlives it to do that. Each line
/// that the shell reads lists the running groups, and its input ends when this process does.
const WATCHDOG: &str = r#"trap '' HUP INT QUIT TERM
while read -r line; do groups=$line; done
for group in $groups; do kill -s KILL -- "-$group"; done"#;

static RUNNING: LazyLock<Mutex<Running>> =
    LazyLock::new(|| Mutex::new(Running { groups: Vec::new(), watchdog: start_watchdog() }));

struct Running {
    groups: Vec<Pid>,
    watchdog: Option<ChildStdin>,
}

/// Dropping it kills whatever is left of the group, and so does any end of this process.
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
        running.groups.push(id);
        running.tell_watchdog();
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
        running.groups.retain(|id| *id != self.id);
        running.tell_watchdog();
    }
}

impl Running {
    fn tell_watchdog(&mut self) {
        let groups: Vec<String> =
            self.groups.iter().map(|id| id.as_raw_pid().to_string()).collect();
        let line = groups.join(" ") + "\n";
        let tell = |watchdog: &mut ChildStdin| watchdog.write_all(line.as_bytes());
        if let Some(Err(_)) = self.watchdog.as_mut().map(tell) {
            self.watchdog = start_watchdog();
            self.watchdog.as_mut().map(tell);
        }
    }
}

fn start_watchdog() -> Option<ChildStdin> {
    let mut shell = std::process::Command::new("/bin/sh");
    shell.args(["-c", WATCHDOG]).current_dir("/").env_clear().process_group(0);
    match shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn() {
        Ok(mut shell) => shell.stdin.take(),
        Err(error) => {
            tracing::warn!(
                "cannot run /bin/sh, so commands outlive a SIGKILL of this one: {error}"
            );
            None
        }
    }
}

fn running() -> MutexGuard<'static, Running> {
    RUNNING.lock().unwrap_or_else(PoisonError::into_inner)
}
