//! Joins a TCP connection to a stream. The connection ends cleanly only if both directions did.

use std::{
    io::{self, ErrorKind},
    time::Duration,
};

use tokio::{io::AsyncWriteExt, sync::Notify, time::sleep};

use crate::{socket::Socket, stream::Stream};

/// How long bytes that came before a reset may wait to be passed on, at each end. They can be a
/// server's reason for hanging up.
const RESET_GRACE: Duration = Duration::from_millis(500);

/// Carries bytes both ways until both have finished. On any failure both sides are reset.
pub(crate) async fn join(socket: Socket, stream: &Stream) -> io::Result<()> {
    let written = Notify::new();
    let inward = async {
        // A failure here is left for `outward` to report, after what the socket had received.
        if deliver(stream, &socket).await.is_ok() {
            written.notify_one();
        }
        stream.flow.was_reset().await
    };
    let outward = async {
        let finish = async {
            forward(&socket, stream).await?;
            stream.finish();
            tokio::select! {
                biased;
                () = written.notified() => Ok(()),
                error = socket.failed() => Err(error),
            }
        };
        tokio::select! {
            biased;
            error = stream.flow.was_reset() => {
                sleep(RESET_GRACE).await;
                Err(error)
            }
            done = finish => done,
        }
    };
    tokio::select! {
        biased;
        error = inward => return Err(error),
        done = outward => done?,
    }
    socket.close()
}

/// Waits for a failure, and then gives the bytes that came before it their time to be passed on.
pub(crate) async fn after_grace(failure: impl Future<Output = io::Error>) -> io::Error {
    let error = failure.await;
    sleep(RESET_GRACE).await;
    error
}

/// Writes what the stream brings, up to its end.
async fn deliver(stream: &Stream, mut socket: &Socket) -> io::Result<()> {
    while let Some(block) = stream.recv().await? {
        socket.write_all(&block).await?;
    }
    socket.shutdown().await
}

/// Sends what the socket receives, up to its end.
async fn forward(socket: &Socket, stream: &Stream) -> io::Result<()> {
    loop {
        socket.readable().await?;
        let room = tokio::select! {
            biased;
            room = stream.reserve() => room?,
            // Without credit nothing is read, and reading is how a failure otherwise shows.
            error = after_grace(socket.failed()) => return Err(error),
        };
        match stream.send_with(room, |packet| socket.try_read(packet).map(drop)) {
            Ok(0) => return Ok(()),
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
            _ => {}
        }
    }
}
