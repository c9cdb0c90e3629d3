//! A command that has yet to be started.

use std::{
    env,
    ffi::OsStr,
    io::{Seek, Write},
    os::unix::process::CommandExt,
    path::Path,
    process::{self, Stdio},
    thread,
};

use crate::{process::Process, tools::mirror_binary};

const RERUN: &str = "MIRROR_TEST_RERUN";

/// The `mirror` command in `dir`, with `words` split at spaces.
pub fn mirror(dir: &Path, words: &str) -> Command {
    Command::new(mirror_binary(), dir).args(words)
}

/// Whether [`Command::rerun_this_test`] started this process.
pub fn is_rerun() -> bool {
    env::var_os(RERUN).is_some()
}

/// By default a command has no input, and its two outputs go to files that its [`Process`] reads.
pub struct Command {
    inner: process::Command,
    stdout: Option<Stdio>,
    stderr: Option<Stdio>,
}

impl Command {
    /// Any program, with `dir` as its working directory.
    pub fn new(program: impl AsRef<OsStr>, dir: impl AsRef<Path>) -> Self {
        let mut inner = process::Command::new(program);
        inner.current_dir(dir).stdin(Stdio::null());
        for variable in ["MIRROR_TOPOLOGY", "MIRROR_CREDENTIALS", "MIRROR_KEY", "MIRROR_STATE"] {
            inner.env_remove(variable);
        }
        Self { inner, stdout: None, stderr: None }
    }

    /// The calling test alone, in a process of its own where [`is_rerun`] holds.
    pub fn rerun_this_test(dir: impl AsRef<Path>) -> Self {
        let test = thread::current().name().unwrap().to_owned();
        let command = Self::new(env::current_exe().unwrap(), dir);
        command.args("--nocapture --exact").arg(test).env(RERUN, "1")
    }

    /// Adds `words`, split at spaces.
    pub fn args(mut self, words: &str) -> Self {
        self.inner.args(words.split_whitespace());
        self
    }

    /// Adds one argument, spaces and all.
    pub fn arg(mut self, word: impl AsRef<OsStr>) -> Self {
        self.inner.arg(word);
        self
    }

    /// Sets a variable, beside those that the command inherits.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.inner.env(name, value);
        self
    }

    /// Gives the command these bytes as its whole input.
    pub fn input(self, bytes: impl AsRef<[u8]>) -> Self {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes.as_ref()).unwrap();
        file.rewind().unwrap();
        self.stdin(file)
    }

    /// Leaves the input open for [`Process::write`].
    pub fn open_input(self) -> Self {
        self.stdin(Stdio::piped())
    }

    /// Sends the output into a pipe, which [`Process::pipe`] gives.
    pub fn piped(self) -> Self {
        self.stdout(Stdio::piped())
    }

    /// Takes the input from a stream that the test has made.
    pub fn stdin(mut self, stream: impl Into<Stdio>) -> Self {
        self.inner.stdin(stream);
        self
    }

    /// Sends the output to a stream that the test has made, so that [`Process::text`] is empty.
    pub fn stdout(self, stream: impl Into<Stdio>) -> Self {
        Self { stdout: Some(stream.into()), ..self }
    }

    /// Sends the log to a stream that the test has made, so that [`Process::log`] is empty.
    pub fn stderr(self, stream: impl Into<Stdio>) -> Self {
        Self { stderr: Some(stream.into()), ..self }
    }

    /// Makes the command the leader of a new process group.
    pub fn in_own_group(mut self) -> Self {
        self.inner.process_group(0);
        self
    }

    /// Starts the command, and waits for nothing.
    pub fn start(self) -> Process {
        Process::spawn(self.inner, self.stdout, self.stderr)
    }

    /// Runs to the end, which must be this exit code.
    #[track_caller]
    pub fn exits(self, code: i32) -> Process {
        self.start().exits(code)
    }

    /// Runs to the end, and says whether the exit code was 0.
    #[track_caller]
    pub fn succeeds(self) -> bool {
        self.start().wait().success()
    }
}
