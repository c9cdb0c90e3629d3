//! A TCP connection that never mistakes a reset for a clean end, in either direction.

use std::{
    io::{self, ErrorKind, IoSlice},
    net::Shutdown,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use antidote::Mutex;
use bytes::BufMut;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncWrite, Interest, ReadBuf},
    net::TcpStream,
};
use tokio_util::sync::CancellationToken;

/// How long a connection is idle before the system probes whether its other end has vanished.
const KEEP_ALIVE: Duration = Duration::from_secs(60);

/// A TCP connection that is reset unless it is closed on purpose. Until all has been written to it,
/// that holds even if this process is killed. It is read and written through a shared reference.
pub(crate) struct Socket {
    tcp: TcpStream,
    /// The system reports a reset once. After a write has had it, a read sees a clean end.
    write_failed: CancellationToken,
    writing: Mutex<()>,
    is_closed: bool,
}

impl Socket {
    pub(crate) fn new(tcp: TcpStream) -> io::Result<Self> {
        SockRef::from(&tcp).set_linger(Some(Duration::ZERO))?;
        SockRef::from(&tcp).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEP_ALIVE))?;
        tcp.set_nodelay(true)?;
        let write_failed = CancellationToken::new();
        Ok(Self { tcp, write_failed, writing: Mutex::new(()), is_closed: false })
    }

    pub(crate) async fn readable(&self) -> io::Result<()> {
        self.tcp.readable().await
    }

    /// Adds what has come to `buffer`, and returns how much. That is 0 only at a clean end.
    pub(crate) fn try_read(&self, buffer: &mut impl BufMut) -> io::Result<usize> {
        let len = self.tcp.try_read_buf(buffer)?;
        let _no_write_under_way = self.writing.lock();
        if len == 0 && self.write_failed.is_cancelled() {
            return Err(ErrorKind::ConnectionReset.into());
        }
        Ok(len)
    }

    /// Waits until there is something to read, and says whether that is the end. It takes nothing.
    pub(crate) async fn is_at_end(&self) -> io::Result<bool> {
        Ok(self.tcp.peek(&mut [0]).await? == 0)
    }

    /// Waits until the connection is reset or otherwise broken.
    pub(crate) async fn failed(&self) -> io::Error {
        tokio::select! {
            _ = self.tcp.ready(Interest::ERROR) => {}
            () = self.write_failed.cancelled() => {}
        }
        ErrorKind::ConnectionReset.into()
    }

    /// Closes without a reset, leaving the system to send what it still holds.
    pub(crate) fn close(mut self) -> io::Result<()> {
        self.is_closed = true;
        self.clear_linger()
    }

    /// macOS refuses to set any option once both directions have ended, and the peer's may end at
    /// any moment. So the reset is turned off before this one does.
    fn finish_writing(&self) -> io::Result<()> {
        self.clear_linger()?;
        SockRef::from(&self.tcp).shutdown(Shutdown::Write)
    }

    fn clear_linger(&self) -> io::Result<()> {
        let socket = SockRef::from(&self.tcp);
        match socket.linger()? {
            Some(_) => socket.set_linger(None),
            None => Ok(()),
        }
    }

    fn note_failure<T>(&self, write: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let _writing = self.writing.lock();
        write().inspect_err(|error| {
            if error.kind() != ErrorKind::WouldBlock {
                self.write_failed.cancel();
            }
        })
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if !self.is_closed {
            SockRef::from(&self.tcp).set_linger(Some(Duration::ZERO)).ok();
        }
    }
}

impl AsyncRead for &Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            ready!(self.tcp.poll_read_ready(cx))?;
            match self.try_read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                read => return Poll::Ready(read.map(drop)),
            }
        }
    }
}

impl AsyncWrite for &Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.tcp.poll_write_ready(cx))?;
            match self.note_failure(|| self.tcp.try_write_vectored(slices)) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                written => return Poll::Ready(written),
            }
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.note_failure(|| self.finish_writing()))
    }
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpListener,
    };

    use super::*;

    async fn pair() -> (Socket, Socket) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let dialled = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (accepted, _) = listener.accept().await.unwrap();
        (Socket::new(dialled).unwrap(), Socket::new(accepted).unwrap())
    }

    #[tokio::test]
    async fn a_half_closed_socket_has_no_option_left_to_set_before_a_clean_close() {
        let (socket, _peer) = pair().await;
        (&socket).shutdown().await.unwrap();
        assert_eq!(SockRef::from(&socket.tcp).linger().unwrap(), None);
    }

    #[tokio::test]
    async fn a_half_closed_socket_that_is_dropped_is_reset() {
        let (socket, peer) = pair().await;
        (&socket).shutdown().await.unwrap();
        drop(socket);
        tokio::time::timeout(Duration::from_secs(60), peer.failed()).await.unwrap();
    }

    #[tokio::test]
    async fn a_reset_that_a_write_has_met_is_no_clean_end_to_a_read() {
        let (socket, peer) = pair().await;
        let mut socket = &socket;
        drop(peer);
        socket.failed().await;
        assert!(socket.write_all(b"x").await.is_err());
        assert!(socket.read(&mut [0]).await.is_err());
    }
}
