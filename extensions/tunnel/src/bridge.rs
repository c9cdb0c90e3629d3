//! Joins a TCP connection to a stream. The connection ends cleanly only if both directions did.

use std::{
    io::{self, ErrorKind},
    net::Shutdown,
    time::Duration,
};

use bytes::BufMut;
use parking_lot::Mutex;
use socket2::{SockRef, TcpKeepalive};
use tokio::{io::Interest, net::TcpStream, sync::Notify, time::sleep};
use tokio_util::sync::CancellationToken;

use crate::stream::Stream;

/// How long bytes that came before a reset may wait to be passed on, at each end. They can be a
/// server's reason for hanging up.
pub(crate) const LAST_WORDS: Duration = Duration::from_millis(500);
/// How long a connection is idle before the system probes whether its other end has vanished.
const KEEP_ALIVE: Duration = Duration::from_secs(60);

/// Carries bytes both ways until both have finished. On any failure both sides are reset.
pub(crate) async fn join(socket: Socket, stream: Stream) -> io::Result<()> {
    let written = Notify::new();
    let inward = async {
        // A failure here is left for `outward` to report, after what the socket had received.
        if deliver(&stream, &socket).await.is_ok() {
            written.notify_one();
        }
        stream.was_reset().await
    };
    let outward = async {
        let finish = async {
            forward(&socket, &stream).await?;
            stream.finish();
            tokio::select! {
                biased;
                () = written.notified() => Ok(()),
                error = socket.failed() => Err(error),
            }
        };
        tokio::select! {
            biased;
            error = stream.was_reset() => {
                sleep(LAST_WORDS).await;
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

/// Writes what the stream brings, up to its end.
async fn deliver(stream: &Stream, socket: &Socket) -> io::Result<()> {
    while let Some(block) = stream.recv().await? {
        socket.write_all(&block).await?;
    }
    socket.finish()
}

/// Sends what the socket receives, up to its end.
async fn forward(socket: &Socket, stream: &Stream) -> io::Result<()> {
    loop {
        socket.tcp.readable().await?;
        let sent = tokio::select! {
            biased;
            sent = stream.send_with(|packet| socket.try_read(packet)) => sent,
            // Without credit nothing is read, and reading is how a failure otherwise shows.
            error = async {
                let error = socket.failed().await;
                sleep(LAST_WORDS).await;
                error
            } => Err(error),
        };
        match sent {
            Ok(0) => return Ok(()),
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
            _ => {}
        }
    }
}

/// A TCP connection that is reset unless it is closed on purpose, even if this process is killed.
pub(crate) struct Socket {
    tcp: TcpStream,
    /// The system reports a reset once. After a write has had it, a read sees a clean end.
    write_failed: CancellationToken,
    writing: Mutex<()>,
}

impl Socket {
    pub fn new(tcp: TcpStream) -> io::Result<Self> {
        SockRef::from(&tcp).set_linger(Some(Duration::ZERO))?;
        SockRef::from(&tcp).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEP_ALIVE))?;
        tcp.set_nodelay(true)?;
        Ok(Self { tcp, write_failed: CancellationToken::new(), writing: Mutex::new(()) })
    }

    /// Adds to `buffer`, and returns how much. That is 0 only at a clean end.
    pub async fn read(&self, buffer: &mut impl BufMut) -> io::Result<usize> {
        loop {
            self.tcp.readable().await?;
            match self.try_read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => return result,
            }
        }
    }

    pub async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            self.tcp.writable().await?;
            match self.watch(|| self.tcp.try_write(bytes)) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                written => bytes = &bytes[written?..],
            }
        }
        Ok(())
    }

    /// Ends the writing direction.
    pub fn finish(&self) -> io::Result<()> {
        self.watch(|| SockRef::from(&self.tcp).shutdown(Shutdown::Write))
    }

    /// Closes without a reset, leaving the system to send what it still holds.
    pub fn close(self) -> io::Result<()> {
        SockRef::from(&self.tcp).set_linger(None)
    }

    /// Waits until the connection is reset or otherwise broken.
    pub async fn failed(&self) -> io::Error {
        tokio::select! {
            _ = self.tcp.ready(Interest::ERROR) => {}
            () = self.write_failed.cancelled() => {}
        }
        ErrorKind::ConnectionReset.into()
    }

    fn try_read(&self, buffer: &mut impl BufMut) -> io::Result<usize> {
        let len = self.tcp.try_read_buf(buffer)?;
        let _no_write_under_way = self.writing.lock();
        if len == 0 && self.write_failed.is_cancelled() {
            return Err(ErrorKind::ConnectionReset.into());
        }
        Ok(len)
    }

    fn watch<T>(&self, write: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let _writing = self.writing.lock();
        write().inspect_err(|error| {
            if error.kind() != ErrorKind::WouldBlock {
                self.write_failed.cancel();
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_reset_that_a_write_has_met_is_no_clean_end_to_a_read() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let tcp = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let socket = Socket::new(tcp).unwrap();
        drop(Socket::new(listener.accept().await.unwrap().0));
        socket.failed().await;
        assert!(socket.write_all(b"x").await.is_err());
        assert!(socket.read(&mut Vec::new()).await.is_err());
    }
}
