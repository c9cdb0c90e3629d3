//! One run of the served command, for one message.

use std::{
    env,
    ffi::{OsStr, OsString},
    io,
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::Path,
    process::Stdio,
    time::Duration,
};

use mirrornet::{Format, Message, Payload};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, Command},
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use crate::support::{Failure, group::Group, guard, log};

pub struct Handler {
    pub program: OsString,
    pub args: Vec<OsString>,
    pub timeout: Duration,
    /// What its output is, and the most that there may be.
    pub format: Format,
    pub max_output: u64,
}

pub enum Outcome {
    /// It succeeded. The payload is its output if the message is a request, and otherwise empty.
    Done(Payload),
    /// Why it did not, in words for the sender. They hold nothing that it wrote.
    Failed(String),
    Interrupted,
}

impl Handler {
    /// Catches a misspelt command at the start, rather than when the first message comes.
    pub fn check(&self) -> Result<(), Failure> {
        let program = &self.program;
        if is_runnable(program) {
            return Ok(());
        }
        let failure = Failure::usage(format_args!("cannot find an executable named {program:?}"));
        Err(match program.as_bytes().contains(&b' ') {
            true => failure.note("No shell reads the command. For one, write: -- sh -c '...'"),
            false => failure,
        })
    }

    /// An error means that the command could not be started, which is no fault of the message.
    pub async fn run(&self, message: &Message, stop: &CancellationToken) -> io::Result<Outcome> {
        let mut group = Group::spawn(self.command(message).stderr(log::children::stderr()?))?;
        let outcome = tokio::select! {
            biased;
            // A signal to every process at once must not look like the command's own failure.
            () = stop.cancelled() => Outcome::Interrupted,
            result = self.converse(&mut group.leader, message.payload().bytes()) => {
                result.map_or_else(Outcome::Failed, Outcome::Done)
            }
            () = sleep(self.timeout) => {
                let limit = humantime::format_duration(self.timeout);
                Outcome::Failed(format!("the command did not finish within {limit}"))
            }
        };
        group.end().await;
        Ok(outcome)
    }

    fn command(&self, message: &Message) -> Command {
        let mut command = Command::new(&self.program);
        command
            .args(&self.args)
            .env("MIRROR_FROM", message.sender().as_str())
            .env("MIRROR_TO", message.to().to_string())
            .env("MIRROR_ID", message.id().to_string())
            .env("MIRROR_FORMAT", message.payload().format().to_string())
            .envs(guard::environment(message))
            .stdin(Stdio::piped())
            .stdout(if message.reply_to().is_some() { Stdio::piped() } else { Stdio::inherit() });
        command
    }

    /// Writes and reads at once, since a command may not read on until its output is taken.
    async fn converse(&self, child: &mut Child, input: &[u8]) -> Result<Payload, String> {
        let stdin = child.stdin.take();
        let feed = async {
            if let Some(mut stdin) = stdin {
                // A command need not read its input.
                stdin.write_all(input).await.ok();
            }
            std::future::pending().await
        };
        tokio::select! {
            never = feed => never,
            output = self.collect(child) => output,
        }
    }

    async fn collect(&self, child: &mut Child) -> Result<Payload, String> {
        let lost = |error| format!("the command could not be followed: {error}");
        let (limit, mut output) = (self.max_output, Vec::new());
        // It stays open until the command is ended, which spares that a broken pipe to complain of.
        if let Some(stdout) = &mut child.stdout {
            stdout.take(limit + 1).read_to_end(&mut output).await.map_err(lost)?;
        }
        if output.len() as u64 > limit {
            return Err(format!("the command wrote more than max_message, {limit} bytes"));
        }
        let status = child.wait().await.map_err(lost)?;
        if !status.success() {
            return Err(format!("the command failed ({status})"));
        }
        let format = if child.stdout.is_some() { self.format } else { Format::Bytes };
        Payload::new(format, output).map_err(|_| format!("the command's output is not {format}"))
    }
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
