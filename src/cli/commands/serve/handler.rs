//! One run of the served command, for one message.

use std::{
    env,
    ffi::{OsStr, OsString},
    io,
    os::unix::{ffi::OsStrExt, fs::PermissionsExt, process::ExitStatusExt},
    path::Path,
    process::{ExitStatus, Stdio},
    time::{Duration, Instant},
};

use rustix::process::Signal;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::unix::pipe,
    process::{Child, Command},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::cli::{
    failure::{Failure, Result},
    log,
    options::guard::DERIVED_FROM_VARIABLE,
    process_group::ProcessGroup,
};
use crate::{Format, Kind, Message, Payload};

/// How long a reply waits for more output once its command has exited.
const OUTPUT_TIMEOUT: Duration = Duration::from_millis(250);
/// How long after a command has exited, or was ended by a signal, a stop is taken for the cause.
const STOP_AFTER_EXIT: Duration = Duration::from_millis(50);
const STOP_AFTER_SIGNAL: Duration = Duration::from_secs(1);

pub(crate) struct Handler {
    pub program: OsString,
    pub args: Vec<OsString>,
    pub timeout: Duration,
    /// The format that its output must have.
    pub format: Format,
    pub max_output: u64,
}

pub(crate) enum HandlerExit {
    /// It succeeded. The payload is its output if the message is a request, and otherwise empty.
    Done(Payload),
    /// It failed. The reason is for the sender, and includes nothing that the command wrote.
    Failed(String),
    Interrupted,
}

impl Handler {
    /// An error means that the command could not be started, which is no fault of the message.
    pub(crate) async fn run(
        &self,
        message: &Message,
        stop: &CancellationToken,
    ) -> io::Result<HandlerExit> {
        if stop.is_cancelled() {
            return Ok(HandlerExit::Interrupted);
        }
        let (mut input, stdin) = ChildInput::new(message.payload().bytes())?;
        let stderr = log::children::stderr()?;
        let mut group = ProcessGroup::spawn(self.command(message).stdin(stdin).stderr(stderr))?;
        let began = Instant::now();
        let outcome = tokio::select! {
            biased;
            () = stop.cancelled() => HandlerExit::Interrupted,
            result = self.feed_and_collect(&mut group.leader, &mut input) => {
                result.map_or_else(HandlerExit::Failed, HandlerExit::Done)
            }
            () = sleep(self.timeout) => {
                let limit = humantime::format_duration(self.timeout);
                HandlerExit::Failed(format!("the command did not finish within {limit}"))
            }
        };
        let was_signalled = group.leader.try_wait().ok().flatten().is_some_and(is_termination);
        group.end().await;
        drop(input);
        // A signal to every process at once must not pass for the command's own failure, nor for its
        // success if it exits 0 on that signal. A quick command is not slowed much for that.
        let wait = match outcome {
            HandlerExit::Failed(_) if was_signalled => STOP_AFTER_SIGNAL,
            HandlerExit::Done(_) => STOP_AFTER_EXIT.min(began.elapsed() / 8),
            _ => STOP_AFTER_EXIT,
        };
        if wait.as_millis() > 0 && timeout(wait, stop.cancelled()).await.is_ok() {
            return Ok(HandlerExit::Interrupted);
        }
        Ok(outcome)
    }

    fn command(&self, message: &Message) -> Command {
        let mut command = Command::new(&self.program);
        command
            .args(&self.args)
            .envs(environment(message))
            .stdout(if message.reply_to().is_some() { Stdio::piped() } else { Stdio::inherit() });
        command
    }

    /// Writes and reads at once, since a command may not read on until its output is taken.
    async fn feed_and_collect(
        &self,
        child: &mut Child,
        input: &mut ChildInput<'_>,
    ) -> Result<Payload, String> {
        let feed = async {
            input.feed().await;
            std::future::pending().await
        };
        tokio::select! {
            never = feed => never,
            output = self.collect(child) => output,
        }
    }

    async fn collect(&self, child: &mut Child) -> Result<Payload, String> {
        let lost = |error| format!("cannot read the command's output or exit status: {error}");
        let mut output = Vec::new();
        let Some(mut stdout) = child.stdout.take() else {
            return succeeded(child.wait().await.map_err(lost)?).map(Payload::from);
        };
        let mut limited = (&mut stdout).take(self.max_output + 1);
        let read = tokio::select! {
            biased;
            read = limited.read_to_end(&mut output) => read,
            // What it left running may keep its output open, and has only a moment to add to it.
            _ = child.wait() => {
                timeout(OUTPUT_TIMEOUT, limited.read_to_end(&mut output)).await.unwrap_or(Ok(0))
            }
        };
        // It stays open until the command is ended, which spares that a broken pipe to complain of.
        child.stdout = Some(stdout);
        read.map_err(lost)?;
        if output.len() as u64 > self.max_output {
            let limit = self.max_output;
            return Err(format!("the command wrote more than max_message, {limit} bytes"));
        }
        succeeded(child.wait().await.map_err(lost)?)?;
        let format = self.format;
        Payload::new(format, output).map_err(|_| format!("the command's output is not {format}"))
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

/// The variables that tell the command about its message.
fn environment(message: &Message) -> [(&'static str, String); 9] {
    let tier = message.tier();
    let payload = message.payload();
    let flags: Vec<&str> = message.flags().iter().map(|flag| flag.check.as_str()).collect();
    let source =
        (!payload.sources().is_empty()).then(|| format!("{tier}:message {}", message.id()));
    [
        ("MIRROR_FROM", message.sender().to_string()),
        ("MIRROR_TO", message.to().to_string()),
        ("MIRROR_ID", message.id().to_string()),
        ("MIRROR_ATTEMPT", message.attempt().to_string()),
        ("MIRROR_FORMAT", payload.format().to_string()),
        ("MIRROR_TIER", tier.to_string()),
        ("MIRROR_KIND", payload.kind().map(Kind::to_string).unwrap_or_default()),
        ("MIRROR_FLAGS", flags.join(",")),
        (DERIVED_FROM_VARIABLE, source.unwrap_or_default()),
    ]
}

fn succeeded(status: ExitStatus) -> Result<(), String> {
    if status.success() { Ok(()) } else { Err(format!("the command failed ({status})")) }
}

/// Whether a command was told to end. A shell reports that of its child as 128 and the signal.
fn is_termination(status: ExitStatus) -> bool {
    let signal = status.signal().or(status.code().map(|code| code - 128));
    let terminating = [Signal::HUP, Signal::INT, Signal::KILL, Signal::TERM];
    terminating.iter().any(|it| signal == Some(it.as_raw()))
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

/// A served command's standard input.
///
/// A command takes the end of its input for the end of the payload, so the pipe must not close
/// early. What fits is put in before the command starts, where even a SIGKILL of `serve` leaves it
/// whole. For a larger payload, the caller keeps the pipe until the command has ended.
struct ChildInput<'a> {
    pipe: Option<pipe::Sender>,
    unwritten: &'a [u8],
}

impl<'a> ChildInput<'a> {
    /// Also returns the command's end.
    fn new(payload: &'a [u8]) -> io::Result<(Self, Stdio)> {
        let (ours, theirs) = pipe::pipe()?;
        let written = rustix::io::write(&ours, payload)?;
        let input = Self { pipe: Some(ours), unwritten: &payload[written..] };
        Ok((input, theirs.into_blocking_fd()?.into()))
    }

    /// Writes the rest, and then closes the pipe.
    async fn feed(&mut self) {
        if let Some(pipe) = &mut self.pipe {
            // A command need not read its input.
            pipe.write_all(self.unwritten).await.ok();
        }
        self.pipe = None;
    }
}
