//! Joins standard input and output to one connection.

use std::{fs::File, io, pin::pin, time::Duration};

use mirrornet_tunnel::{Connection, ConnectionError};
use tokio::time::sleep;

use crate::Agent;
use crate::cli::{
    connectivity,
    failure::{Exit, Failure, Result},
    output::{AsyncStdout, cannot_write},
    stdio::{AsyncStdin, was_closed},
};

/// How often a quiet connection looks whether its output still has a reader.
const READER_POLL: Duration = Duration::from_millis(250);

pub(super) fn require_output() -> Result {
    match was_closed(io::stdout()) {
        true => Err(Failure::usage("standard output is closed, so what comes would be lost")),
        false => Ok(()),
    }
}

/// Carries bytes until both directions have finished, the server's command has exited or the
/// output's reader has left.
pub(super) async fn carry(opened: Result<Connection, ConnectionError>, agent: &Agent) -> Result {
    let failure = |error| match error {
        ConnectionError::Silent(_) => {
            Failure::new(Exit::NoQuorum, error).notes(connectivity::outages(agent))
        }
        ConnectionError::Refused(_) => Failure::new(Exit::Refused, error),
        ConnectionError::Reset(_) => Failure::other(error),
    };
    let connection = opened.map_err(failure)?;
    let mut sending = pin!(send_input(&connection));
    let mut receiving = pin!(write_output(&connection, failure));
    // What came before a reset is written first, so a failure to send is left for `receiving`.
    let (has_reader, sent) = tokio::select! {
        has_reader = &mut receiving => (has_reader?, None),
        sent = &mut sending => {
            let sent = sent?;
            (receiving.await?, Some(sent))
        }
    };
    if !has_reader || connection.has_command_exited() {
        return Ok(());
    }
    close_output().map_err(cannot_write)?;
    match sent {
        Some(sent) => sent.map_err(failure),
        None => tokio::select! {
            biased;
            sent = sending => sent?.map_err(failure),
            error = connection.failure() => Err(failure(error)),
        },
    }
}

/// The outer error is the input's, and the inner one the connection's.
async fn send_input(connection: &Connection) -> Result<Result<(), ConnectionError>> {
    let mut stdin = AsyncStdin::new()?;
    while let Some(block) = stdin.read().await? {
        if let Err(error) = connection.send(&block).await {
            return Ok(Err(error));
        }
    }
    Ok(connection.finish().await)
}

/// Writes what comes, up to its end. False if the reader leaves first.
async fn write_output(
    connection: &Connection,
    failure: impl Fn(ConnectionError) -> Failure,
) -> Result<bool> {
    let stdout = AsyncStdout::new()?;
    loop {
        let has_reader = tokio::select! {
            biased;
            block = connection.recv() => match block.map_err(&failure)? {
                Some(block) => stdout.write(block).await?,
                None => return Ok(true),
            },
            () = sleep(READER_POLL) => !stdout.has_lost_reader(),
        };
        if !has_reader {
            return Ok(false);
        }
    }
}

/// Lets the reader see the end of the output, while the input may go on.
fn close_output() -> io::Result<()> {
    Ok(rustix::stdio::dup2_stdout(File::options().write(true).open("/dev/null")?)?)
}
