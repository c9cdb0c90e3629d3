//! A child process with a process group of its own, so that all it starts can be ended with it.

use std::{
    env,
    ffi::OsStr,
    io::{self, Write},
    os::unix::{ffi::OsStrExt, fs::PermissionsExt, process::CommandExt},
    path::Path,
    process::{ChildStdin, Stdio},
    sync::{LazyLock, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use mirrornet_agent::environment;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
    time::timeout,
};

use crate::cli::failure::{Failure, Result};

/// How long a child has between SIGTERM and SIGKILL.
const KILL_DELAY: Duration = Duration::from_secs(2);

/// A process that is killed cannot end its children, so a shell outlives it to do that. Each line
/// that the shell reads lists the running groups, and its input ends when this process does.
const WATCHDOG_SCRIPT: &str = r#"trap '' HUP INT QUIT TERM
while read -r line; do groups=$line; done
for group in $groups; do kill -s KILL -- "-$group"; done"#;

const SENTINEL_SCRIPT: &str = r#"while read -r line; do echo "$line"; done"#;

static WATCHDOG: LazyLock<Mutex<Watchdog>> =
    LazyLock::new(|| Mutex::new(Watchdog { groups: Vec::new(), shell: start_shell() }));

struct Watchdog {
    groups: Vec<Pid>,
    shell: Option<ChildStdin>,
}

/// Dropping it kills whatever is left of the group, and so does any end of this process.
pub(crate) struct ProcessGroup {
    pub leader: Child,
    id: Pid,
}

impl ProcessGroup {
    pub(crate) fn spawn(command: &mut Command) -> io::Result<Self> {
        let mut watchdog = watchdog();
        for secret in environment::SECRETS {
            command.env_remove(secret);
        }
        let leader = command.process_group(0).spawn()?;
        let id = leader.id().and_then(|id| Pid::from_raw(id as i32));
        let id = id.expect("a child has an id until it is waited for");
        watchdog.groups.push(id);
        watchdog.send_groups();
        Ok(Self { leader, id })
    }

    /// Asks the group to end, and kills it once the leader has, or has had its time.
    pub(crate) async fn end(mut self) {
        kill_process_group(self.id, Signal::TERM).ok();
        if timeout(KILL_DELAY, self.leader.wait()).await.is_err() {
            kill_process_group(self.id, Signal::KILL).ok();
            timeout(KILL_DELAY, self.leader.wait()).await.ok();
        }
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        let mut watchdog = watchdog();
        kill_process_group(self.id, Signal::KILL).ok();
        watchdog.groups.retain(|id| *id != self.id);
        watchdog.send_groups();
    }
}

/// Catches a misspelt program at the start, rather than when the first message comes.
pub(crate) fn require_executable(program: &OsStr) -> Result {
    if is_runnable(program) {
        return Ok(());
    }
    let hint = "No shell reads the command. To use one, write: -- sh -c '...'";
    let failure = Failure::usage(format_args!("cannot find an executable named {program:?}"));
    Err(failure.notes(program.as_bytes().contains(&b' ').then_some(hint)))
}

fn is_runnable(program: &OsStr) -> bool {
    let runs = |path: &Path| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    if program.as_bytes().contains(&b'/') {
        return runs(program.as_ref());
    }
    env::var_os("PATH").is_none_or(|path| env::split_paths(&path).any(|d| runs(&d.join(program))))
}

/// A child in a group of its own that repeats each line it is sent. Only a signal to every process,
/// such as systemd's, ends it. That reaches it before the commands, which are younger.
pub(crate) struct Sentinel(tokio::sync::Mutex<Echo>);

struct Echo {
    input: tokio::process::ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
    asked: u64,
}

impl Sentinel {
    pub(crate) fn spawn() -> io::Result<Self> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", SENTINEL_SCRIPT]).current_dir("/").env_clear().process_group(0);
        shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let child = shell.spawn()?;
        let (input, output) = child.stdin.zip(child.stdout).expect("both are piped");
        Ok(Self(Echo { input, output: BufReader::new(output).lines(), asked: 0 }.into()))
    }

    /// Whether it had been signalled before this call. If so, it cannot run to give an answer.
    pub(crate) async fn was_signalled(&self) -> bool {
        let echo = &mut *self.0.lock().await;
        echo.asked += 1;
        let line = format!("{}\n", echo.asked);
        if echo.input.write_all(line.as_bytes()).await.is_err() {
            return true;
        }
        // An earlier call may have been dropped before its answer came.
        while let Ok(Some(answer)) = echo.output.next_line().await {
            if answer == line.trim_end() {
                return false;
            }
        }
        true
    }
}

impl Watchdog {
    fn send_groups(&mut self) {
        let groups: Vec<String> =
            self.groups.iter().map(|id| id.as_raw_pid().to_string()).collect();
        let line = groups.join(" ") + "\n";
        let tell = |shell: &mut ChildStdin| shell.write_all(line.as_bytes());
        if let Some(Err(_)) = self.shell.as_mut().map(tell) {
            self.shell = start_shell();
            self.shell.as_mut().map(tell);
        }
    }
}

fn start_shell() -> Option<ChildStdin> {
    let mut shell = std::process::Command::new("/bin/sh");
    shell.args(["-c", WATCHDOG_SCRIPT]).current_dir("/").env_clear().process_group(0);
    match shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn() {
        Ok(mut shell) => shell.stdin.take(),
        Err(error) => {
            tracing::warn!(
                "cannot run /bin/sh, so child processes will outlive a SIGKILL: {error}"
            );
            None
        }
    }
}

fn watchdog() -> MutexGuard<'static, Watchdog> {
    WATCHDOG.lock().unwrap_or_else(PoisonError::into_inner)
}
