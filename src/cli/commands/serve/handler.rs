//! One run of the served command, for one message.

use std::{
    ffi::OsString,
    io,
    os::unix::process::ExitStatusExt,
    process::{ExitStatus, Stdio},
    time::{Duration, Instant},
};

use rustix::process::Signal;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, Take},
    net::unix::pipe,
    process::{Child, ChildStdout, Command},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::chunks::{self, Chunker, MAX_CHUNK};
use crate::cli::{
    environment,
    failure::Result,
    log,
    options::guard::LabelOptions,
    process_group::{ProcessGroup, Sentinel},
};
use crate::{Format, Message, Payload};

/// How long a reply waits for more output once its command has exited.
const OUTPUT_TIMEOUT: Duration = Duration::from_millis(250);
/// The most that a stream takes once its command has exited, which is more than any pipe holds.
const MAX_LAST_OUTPUT: u64 = 4 << 20;
/// How long after a command has exited, or was ended by a signal, a stop is taken for the cause.
const STOP_AFTER_EXIT: Duration = Duration::from_millis(50);
const STOP_AFTER_SIGNAL: Duration = Duration::from_secs(1);

pub(crate) struct Handler {
    pub program: OsString,
    pub args: Vec<OsString>,
    pub timeout: Duration,
    /// The format that its output must have.
    pub format: Format,
    pub labels: LabelOptions,
    pub max_output: u64,
    /// It is there if a command may go on for a while after `stop`.
    pub sentinel: Option<Sentinel>,
    /// Once it is cancelled, no command starts.
    pub stop: CancellationToken,
    /// Once it is cancelled, the running commands are cut short.
    pub drained: CancellationToken,
}

pub(crate) enum HandlerExit {
    /// It succeeded. The payload is the output that a request has yet to be sent, if any.
    Done(Payload),
    /// It failed. The reason is for the sender, and includes nothing that the command wrote.
    Failed(String),
    /// Its caller wants no more of it, or it has gone to another consumer.
    Cancelled,
    Interrupted,
}

impl Handler {
    /// An error means that the command could not be started, which is no fault of the message.
    pub(crate) async fn run(&self, message: &Message) -> io::Result<HandlerExit> {
        if self.stop.is_cancelled() {
            return Ok(HandlerExit::Interrupted);
        }
        let (mut input, stdin) = ChildInput::new(message.payload().bytes())?;
        let stderr = log::children::stderr()?;
        let mut group = ProcessGroup::spawn(self.command(message).stdin(stdin).stderr(stderr))?;
        let began = Instant::now();
        // It stays open until the command is ended, which spares that a broken pipe to complain of.
        let mut stdout = group.leader.stdout.take();
        // A command may not read on until its output is taken, so this goes on beside the reading.
        let feed = async {
            input.feed().await;
            std::future::pending().await
        };
        let outcome = tokio::select! {
            biased;
            () = self.drained.cancelled() => HandlerExit::Interrupted,
            () = message.cancelled() => HandlerExit::Cancelled,
            never = feed => never,
            result = self.answer(message, &mut group.leader, stdout.as_mut()) => match result {
                Ok(output) => HandlerExit::Done(self.labels.apply(output)),
                Err(why) => HandlerExit::Failed(why),
            },
        };
        let was_signalled = group.leader.try_wait().ok().flatten().is_some_and(is_termination);
        group.end().await;
        drop(input);
        // A signal to every process at once must not pass for the command's own failure, nor for its
        // success if it exits 0 on that signal.
        let is_interrupted = match outcome {
            HandlerExit::Done(_) => self.has_cut_short(began.elapsed()).await,
            HandlerExit::Failed(_) if was_signalled => self.stops_within(STOP_AFTER_SIGNAL).await,
            HandlerExit::Failed(_) => self.stops_within(STOP_AFTER_EXIT).await,
            HandlerExit::Cancelled | HandlerExit::Interrupted => false,
        };
        Ok(if is_interrupted { HandlerExit::Interrupted } else { outcome })
    }

    /// Whether a stop is why a command has exited 0 after running for so long.
    async fn has_cut_short(&self, ran_for: Duration) -> bool {
        // A quick command is not slowed much.
        let wait = STOP_AFTER_EXIT.min(ran_for / 8);
        let Some(sentinel) = &self.sentinel else {
            return wait.as_millis() > 0 && self.stops_within(wait).await;
        };
        // A command that is given time to finish may succeed after the stop, if it was not signalled.
        if self.stop.is_cancelled() {
            sleep(wait).await;
        }
        timeout(STOP_AFTER_SIGNAL, sentinel.was_signalled()).await == Ok(true)
            && self.stops_within(STOP_AFTER_EXIT).await
    }

    async fn stops_within(&self, wait: Duration) -> bool {
        timeout(wait, self.stop.cancelled()).await.is_ok()
    }

    fn command(&self, message: &Message) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.args).stdout(if message.reply_to().is_some() {
            Stdio::piped()
        } else {
            Stdio::inherit()
        });
        environment::describe(message, &mut command);
        command
    }

    async fn answer(
        &self,
        message: &Message,
        child: &mut Child,
        stdout: Option<&mut ChildStdout>,
    ) -> Result<Payload, String> {
        match stdout {
            Some(stdout) if message.wants_stream() => self.stream(message, child, stdout).await,
            Some(stdout) => self.in_time("finish", self.collect(child, stdout)).await,
            None => self.in_time("finish", succeeded(child)).await.map(Payload::from),
        }
    }

    async fn collect(
        &self,
        child: &mut Child,
        stdout: &mut ChildStdout,
    ) -> Result<Payload, String> {
        let mut output = Vec::new();
        let mut limited = stdout.take(self.max_output + 1);
        let read = tokio::select! {
            biased;
            read = limited.read_to_end(&mut output) => read,
            _ = child.wait() => read_after_exit(&mut limited, &mut output).await,
        };
        read.map_err(unreadable)?;
        if output.len() as u64 > self.max_output {
            return Err(chunks::too_large(self.max_output));
        }
        succeeded(child).await?;
        chunks::payload(self.format, output.into())
    }

    /// Reads no more while a chunk waits for the caller, so the command waits on its pipe.
    async fn stream(
        &self,
        message: &Message,
        child: &mut Child,
        stdout: &mut ChildStdout,
    ) -> Result<Payload, String> {
        let mut chunker = Chunker::new(self.format, self.max_output);
        let mut output = Vec::with_capacity(MAX_CHUNK);
        let mut is_last = false;
        while !is_last {
            output.clear();
            is_last = self.in_time("write anything", read_more(child, stdout, &mut output)).await?;
            chunker.push(&output);
            while let Some(chunk) = chunker.poll_chunk()? {
                let sent = message.send_chunk(self.labels.apply(chunk)).await;
                sent.map_err(|error| format!("the command's output was not sent: {error}"))?;
            }
        }
        self.in_time("finish", succeeded(child)).await?;
        chunker.finish()
    }

    /// Waits for the command to do `what`, for at most its timeout.
    async fn in_time<T>(
        &self,
        what: &str,
        done: impl Future<Output = Result<T, String>>,
    ) -> Result<T, String> {
        timeout(self.timeout, done).await.unwrap_or_else(|_| {
            let limit = humantime::format_duration(self.timeout);
            Err(format!("the command did not {what} within {limit}"))
        })
    }
}

/// Reads the next output of a stream's command, and says whether that is the last.
async fn read_more(
    child: &mut Child,
    stdout: &mut ChildStdout,
    output: &mut Vec<u8>,
) -> Result<bool, String> {
    tokio::select! {
        biased;
        _ = child.wait() => {}
        read = stdout.read_buf(output) => return Ok(read.map_err(unreadable)? == 0),
    }
    read_after_exit(&mut stdout.take(MAX_LAST_OUTPUT + 1), output).await.map_err(unreadable)?;
    if output.len() as u64 > MAX_LAST_OUTPUT {
        return Err("the command exited, and left a process that went on writing".into());
    }
    Ok(true)
}

/// What a command left running may keep its output open, and has only a moment to add to it.
async fn read_after_exit(
    stdout: &mut Take<&mut ChildStdout>,
    output: &mut Vec<u8>,
) -> io::Result<usize> {
    timeout(OUTPUT_TIMEOUT, stdout.read_to_end(output)).await.unwrap_or(Ok(0))
}

async fn succeeded(child: &mut Child) -> Result<(), String> {
    let status = child.wait().await.map_err(unreadable)?;
    if status.success() { Ok(()) } else { Err(format!("the command failed ({status})")) }
}

fn unreadable(error: io::Error) -> String {
    format!("cannot read the command's output or exit status: {error}")
}

/// Whether a command was told to end. A shell reports that of its child as 128 and the signal.
fn is_termination(status: ExitStatus) -> bool {
    let signal = status.signal().or(status.code().map(|code| code - 128));
    let terminating = [Signal::HUP, Signal::INT, Signal::KILL, Signal::TERM];
    terminating.iter().any(|it| signal == Some(it.as_raw()))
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
