//! A command that has been started.

use std::{
    fs,
    io::Write,
    process::{Child, ChildStdout, Command, ExitStatus, Stdio},
    thread,
};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::wait::until;

/// Dropping a process sends it SIGKILL, and shows its log if the test has failed.
pub struct Process {
    child: Child,
    arguments: String,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    /// Each output that has no stream goes to a file.
    pub(crate) fn spawn(mut command: Command, out: Option<Stdio>, err: Option<Stdio>) -> Self {
        let stdout = NamedTempFile::new().unwrap();
        let stderr = NamedTempFile::new().unwrap();
        command.stdout(out.unwrap_or_else(|| stdout.reopen().unwrap().into()));
        command.stderr(err.unwrap_or_else(|| stderr.reopen().unwrap().into()));
        let child = command.spawn().unwrap_or_else(|why| panic!("cannot run {command:?}: {why}"));
        let words: Vec<_> = command.get_args().map(|word| word.to_string_lossy()).collect();
        Self { child, arguments: words.join(" "), stdout, stderr }
    }

    /// Its id, which another process may be given once this one has been waited for.
    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// Writes to an input that [`open_input`](crate::Command::open_input) left open.
    pub fn write(&mut self, input: &str) {
        self.child.stdin.as_mut().unwrap().write_all(input.as_bytes()).unwrap();
    }

    /// Takes the output that [`piped`](crate::Command::piped) asked for.
    pub fn pipe(&mut self) -> ChildStdout {
        self.child.stdout.take().unwrap()
    }

    /// Sends a signal. After SIGSTOP it waits until every thread has stopped.
    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
        if signal == Signal::STOP {
            let changes = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            waitid(WaitId::Pid(self.pid()), changes).unwrap();
        }
    }

    /// Whether it has yet to exit. One that SIGSTOP has paused counts as running.
    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Closes the input, and waits for the end.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        drop(self.child.stdin.take());
        until(&format!("`{}` to exit", self.arguments), || !self.is_running());
        self.child.wait().unwrap()
    }

    /// Closes the input, and waits for the end, which must be this exit code.
    #[track_caller]
    pub fn exits(mut self, code: i32) -> Self {
        let status = self.wait();
        assert_eq!(status.code(), Some(code), "`{}` ended with {status}", self.arguments);
        self
    }

    /// Sends SIGTERM once the process has a handler for it, and waits for the exit code 0.
    #[track_caller]
    pub fn stop(self) -> Self {
        until("a handler for SIGTERM", || self.catches_or_has_ended(Signal::TERM));
        self.signal(Signal::TERM);
        self.exits(0)
    }

    /// Waits for these words on standard error.
    #[track_caller]
    pub fn says(&mut self, words: &str) -> &mut Self {
        self.wait_for(words, 1, Self::log)
    }

    /// Waits until these words have been on standard error at least so many `times`.
    #[track_caller]
    pub fn says_times(&mut self, words: &str, times: usize) -> &mut Self {
        self.wait_for(words, times, Self::log)
    }

    /// Waits for these words on standard output.
    #[track_caller]
    pub fn prints(&mut self, words: &str) -> &mut Self {
        self.wait_for(words, 1, Self::text)
    }

    /// Waits for a whole line on standard error that has these words, and returns the rest of it.
    #[track_caller]
    pub fn logged_after(&mut self, words: &str) -> String {
        self.says(words);
        let rest = || Some(self.log().split_once(words)?.1.split_once('\n')?.0.to_owned());
        until("the end of a line", || rest().is_some());
        rest().unwrap()
    }

    /// Standard error so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into()
    }

    /// Standard output so far.
    pub fn bytes(&self) -> Vec<u8> {
        fs::read(&self.stdout).unwrap()
    }

    /// How many bytes of output there are so far.
    pub fn written(&self) -> usize {
        self.stdout.as_file().metadata().unwrap().len() as usize
    }

    /// Standard output so far, as text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes()).into()
    }

    /// Standard output so far, as a value for each line.
    pub fn json(&self) -> Vec<Value> {
        self.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    fn catches_or_has_ended(&self, signal: Signal) -> bool {
        let Ok(status) = fs::read_to_string(format!("/proc/{}/status", self.child.id())) else {
            return true;
        };
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim();
        let caught = u64::from_str_radix(field("SigCgt:"), 16).unwrap();
        field("State:").starts_with('Z') || caught & (1 << (signal.as_raw() - 1)) != 0
    }

    #[track_caller]
    fn wait_for(&mut self, words: &str, times: usize, read: fn(&Self) -> String) -> &mut Self {
        let what = format!("{words:?} from `{}`", self.arguments);
        let has_come = |process: &Self| read(process).matches(words).nth(times - 1).is_some();
        until(&what, || !self.is_running() || has_come(self));
        assert!(has_come(self), "no {what}, which wrote {:.2000}", read(self));
        self
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
        if thread::panicking() {
            eprintln!("--- the log of `{}`\n{:.4000}", self.arguments, self.log());
        }
    }
}
