//! The upstream that runs a command for each connection, on its standard input and output.

use std::{
    ffi::OsString,
    fmt,
    future::pending,
    io,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use mirrornet_tunnel::{Caller, Connection, Upstream, wire::Features};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, ChildStdin, ChildStdout, Command},
};

use crate::cli::{environment, log, process_group::ProcessGroup};

/// The most output that is read at once.
const BLOCK: usize = 64 << 10;

pub(super) struct Program {
    pub name: OsString,
    pub args: Vec<OsString>,
}

impl Upstream for Program {
    const FEATURES: Features = Features::COMMAND;

    async fn carry(&self, connection: Connection, caller: Caller, _: Duration) -> io::Result<()> {
        let mut group = match self.spawn(&caller) {
            Ok(group) => group,
            Err(error) => {
                tracing::warn!("cannot run {self} for {}: {error}", caller.name);
                connection.refuse();
                return Err(error);
            }
        };
        connection.confirm();
        // This stays open after a reset, lest the command take part of its input for the whole.
        let mut stdin = group.leader.stdin.take();
        let mut stdout = group.leader.stdout.take().expect("it is piped");
        let exited = tokio::select! {
            biased;
            error = connection.failure() => Err(io::Error::other(error)),
            never = feed(&connection, &mut stdin) => never,
            exited = forward_until_exit(&mut group.leader, &mut stdout, &connection) => exited,
        };
        group.end().await;
        let status = exited?;
        forward_rest(stdout, &connection).await?;
        if !status.success() {
            tracing::warn!("{self} failed for {} ({status})", caller.name);
            return Err(io::Error::other(status.to_string()));
        }
        connection.finish().await.ok();
        // As with a closed socket, anything more that the caller sends resets the connection.
        connection.recv().await.ok();
        Ok(())
    }
}

impl Program {
    fn spawn(&self, caller: &Caller) -> io::Result<ProcessGroup> {
        let mut command = Command::new(&self.name);
        command.args(&self.args).stdin(Stdio::piped()).stdout(Stdio::piped());
        command.stderr(log::children::stderr()?);
        environment::describe_caller(caller, &mut command);
        ProcessGroup::spawn(&mut command)
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.name)
    }
}

/// Writes what the caller sends, and closes the input at a clean end. It never returns.
async fn feed<T>(connection: &Connection, stdin: &mut Option<ChildStdin>) -> T {
    while let (Some(pipe), Ok(block)) = (stdin.as_mut(), connection.recv().await) {
        match block {
            // A command need not read its input.
            Some(block) => drop(pipe.write_all(&block).await),
            None => *stdin = None,
        }
    }
    pending().await
}

/// The end of the output is not passed on, since only the exit says whether that is whole.
async fn forward_until_exit(
    child: &mut Child,
    stdout: &mut ChildStdout,
    connection: &Connection,
) -> io::Result<ExitStatus> {
    let mut block = Vec::with_capacity(BLOCK);
    loop {
        let read = tokio::select! {
            biased;
            status = child.wait() => return status,
            read = stdout.read_buf(&mut block) => read?,
        };
        if read == 0 {
            return child.wait().await;
        }
        connection.send(&block).await.map_err(io::Error::other)?;
        block.clear();
    }
}

/// Sends what the pipe holds now. What the command left running may keep it open for ever.
async fn forward_rest(stdout: ChildStdout, connection: &Connection) -> io::Result<()> {
    let unread = rustix::io::ioctl_fionread(&stdout)?;
    let mut rest = Vec::new();
    stdout.take(unread).read_to_end(&mut rest).await?;
    connection.send(&rest).await.map_err(io::Error::other)
}
