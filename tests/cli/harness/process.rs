//! One run of the `mirror` command.

use std::{
    fs,
    io::{Seek, Write},
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, ChildStdout, Command, ExitStatus, Stdio},
    thread,
};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::until;

const BINARY: &str = env!("CARGO_BIN_EXE_mirror");

/// A command to run in `dir`, with `words` split at spaces and no input.
pub fn mirror(dir: &Path, words: &str) -> Mirror {
    Mirror::new(Command::new(BINARY), dir).args(words)
}

pub struct Mirror {
    command: Command,
    /// Where the two outputs go, if not to files that [`Process`] reads.
    stdout: Option<Stdio>,
    stderr: Option<Stdio>,
}

impl Mirror {
    /// A command whose writes fail once a file has `bytes`, much as they do on a full disk.
    pub fn with_file_limit(dir: &Path, words: &str, bytes: u64) -> Self {
        let mut shell = Command::new("sh");
        let script = format!("trap '' XFSZ; ulimit -f {}; exec \"$@\"", bytes / 512);
        shell.args(["-c", &script, "sh", BINARY]);
        Self::new(shell, dir).args(words)
    }

    /// A line for the shell, in which `mirror` is the command.
    pub fn shell(dir: &Path, line: &str) -> Self {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("mirror() {{ \"$0\" \"$@\"; }}; {line}"), BINARY]);
        Self::new(shell, dir)
    }

    /// Another program than `mirror`.
    pub fn program(path: &Path, dir: &Path) -> Self {
        Self::new(Command::new(path), dir)
    }

    /// Runs one test of this binary again, in `dir`.
    pub fn this_test(dir: &Path) -> Self {
        let test = thread::current().name().unwrap().to_owned();
        let command = Command::new(std::env::current_exe().unwrap());
        Self::new(command, dir).args("--nocapture --exact").arg(&test)
    }

    pub fn args(mut self, words: &str) -> Self {
        self.command.args(words.split_whitespace());
        self
    }

    pub fn arg(mut self, word: &str) -> Self {
        self.command.arg(word);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<std::ffi::OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn input(mut self, bytes: impl AsRef<[u8]>) -> Self {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes.as_ref()).unwrap();
        file.rewind().unwrap();
        self.command.stdin(file);
        self
    }

    /// Leaves the input open for [`Process::write`].
    pub fn open_input(mut self) -> Self {
        self.command.stdin(Stdio::piped());
        self
    }

    /// Sends the output into a pipe, which [`Process::pipe`] gives.
    pub fn piped(self) -> Self {
        self.stdout(Stdio::piped())
    }

    pub fn stdin(mut self, stream: impl Into<Stdio>) -> Self {
        self.command.stdin(stream);
        self
    }

    pub fn stdout(self, stream: impl Into<Stdio>) -> Self {
        Self { stdout: Some(stream.into()), ..self }
    }

    pub fn stderr(self, stream: impl Into<Stdio>) -> Self {
        Self { stderr: Some(stream.into()), ..self }
    }

    pub fn in_own_group(mut self) -> Self {
        self.command.process_group(0);
        self
    }

    pub fn start(mut self) -> Process {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        self.command.stdout(self.stdout.unwrap_or_else(|| stdout.reopen().unwrap().into()));
        self.command.stderr(self.stderr.unwrap_or_else(|| stderr.reopen().unwrap().into()));
        let child = self.command.spawn().unwrap();
        let words: Vec<_> = self.command.get_args().map(|word| word.to_string_lossy()).collect();
        Process { child, name: words.join(" "), stdout, stderr }
    }

    /// Runs to the end, which must be this exit code.
    #[track_caller]
    pub fn exits(self, code: i32) -> Process {
        self.start().exits(code)
    }

    fn new(mut command: Command, dir: &Path) -> Self {
        command.current_dir(dir).env_remove("MIRROR_TOPOLOGY").stdin(Stdio::null());
        Self { command, stdout: None, stderr: None }
    }
}

/// A command that has been started. Dropping it is SIGKILL, and shows its log if the test failed.
pub struct Process {
    child: Child,
    name: String,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn write(&mut self, input: &str) {
        self.child.stdin.as_mut().unwrap().write_all(input.as_bytes()).unwrap();
    }

    pub fn pipe(&mut self) -> ChildStdout {
        self.child.stdout.take().unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
        // Some of its threads can run on for a moment after the signal is sent.
        if signal == Signal::STOP {
            let changes = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            waitid(WaitId::Pid(self.pid()), changes).unwrap();
        }
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Closes the input, and waits for the end.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        drop(self.child.stdin.take());
        until(&format!("`{}` to exit", self.name), || !self.is_running());
        self.child.wait().unwrap()
    }

    #[track_caller]
    pub fn exits(mut self, code: i32) -> Self {
        let status = self.wait();
        assert_eq!(status.code(), Some(code), "`{}` ended with {status}", self.name);
        self
    }

    /// Waits for these words on standard error.
    #[track_caller]
    pub fn says(&mut self, words: &str) -> &mut Self {
        self.awaits(words, Self::log)
    }

    /// Waits for these words on standard output.
    #[track_caller]
    pub fn prints(&mut self, words: &str) -> &mut Self {
        self.awaits(words, Self::text)
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into()
    }

    pub fn bytes(&self) -> Vec<u8> {
        fs::read(&self.stdout).unwrap()
    }

    /// How many bytes of output there are so far.
    pub fn written(&self) -> usize {
        self.stdout.as_file().metadata().unwrap().len() as usize
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes()).into()
    }

    /// The output, as a value for each line.
    pub fn json(&self) -> Vec<Value> {
        self.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    fn awaits(&mut self, words: &str, read: fn(&Self) -> String) -> &mut Self {
        let what = format!("{words:?} from `{}`", self.name);
        until(&what, || !self.is_running() || read(self).contains(words));
        assert!(read(self).contains(words), "no {what}, which wrote {:.2000}", read(self));
        self
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
        if thread::panicking() {
            eprintln!("--- mirror {}\n{:.4000}", self.name, self.log());
        }
    }
}
