//! A connection, and the one stream that it carries.

use std::{
    future::poll_fn,
    io,
    net::SocketAddr,
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use bytes::Bytes;
use mirrornet_common::PublicKey;
use parking_lot::Mutex;
use quinn_proto::{ConnectionError, ConnectionHandle, Dir, ReadError, StreamId, WriteError};
use rustls::pki_types::CertificateDer;

use super::{
    config::{SMALLEST_SEND_WINDOW, WINDOW, send_window},
    engine::{Engine, Peer},
};
use crate::{stream::Stream, tls};

/// A connection, which is closed when its last clone is dropped. Only one task may wait on it.
#[derive(Clone)]
pub(crate) struct QuicHandle(Arc<Handle>);

struct Handle {
    engine: Arc<Mutex<Engine>>,
    id: usize,
}

impl QuicHandle {
    pub(super) fn new(
        engine: Arc<Mutex<Engine>>,
        (handle, quic): (ConnectionHandle, quinn_proto::Connection),
    ) -> Self {
        engine.lock().add(handle, quic);
        Self(Arc::new(Handle { engine, id: handle.0 }))
    }

    pub(crate) fn remote_address(&self) -> SocketAddr {
        self.with(|peer| peer.quic.remote_address())
    }

    /// The key that the peer proved in the handshake.
    pub(crate) fn peer_key(&self) -> Option<PublicKey> {
        let identity = self.with(|peer| peer.quic.crypto_session().peer_identity())?;
        tls::public_key(identity.downcast::<Vec<CertificateDer<'_>>>().ok()?.first()?)
    }

    /// How many packets have arrived.
    pub(crate) fn packets_received(&self) -> u64 {
        self.with(|peer| peer.quic.stats().udp_rx.datagrams)
    }

    /// Waits for its end.
    pub(crate) async fn closed(&self) -> ConnectionError {
        let Err(error) = self.until(|_| None::<std::convert::Infallible>).await;
        error
    }

    /// Waits until `ready` has something, or the connection ends.
    async fn until<T>(&self, ready: impl Fn(&mut Peer) -> Option<T>) -> Result<T, ConnectionError> {
        poll_fn(|cx| {
            self.with(|peer| ready(peer).map_or_else(|| wait(peer, cx), |it| Poll::Ready(Ok(it))))
        })
        .await
    }

    fn with<T>(&self, call: impl FnOnce(&mut Peer) -> T) -> T {
        call(self.0.engine.lock().peer(self.0.id))
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.engine.lock().let_go(self.id);
    }
}

/// A connection and its one stream.
pub(crate) struct QuicStream {
    connection: QuicHandle,
    id: StreamId,
    send_window: u64,
}

impl QuicStream {
    /// Completes the handshake, and waits for the stream, which the side that dialled opens.
    pub(crate) async fn establish(connection: QuicHandle) -> Result<Self, ConnectionError> {
        let stream = connection.until(|peer| match peer.quic.side().is_client() {
            _ if !peer.connected => None,
            true => peer.quic.streams().open(Dir::Bi),
            false => peer.quic.streams().accept(Dir::Bi),
        });
        Ok(Self { id: stream.await?, connection, send_window: SMALLEST_SEND_WINDOW })
    }

    pub(crate) fn handle(&self) -> &QuicHandle {
        &self.connection
    }

    /// Lets a peer that has been greeted send at full speed.
    pub(crate) fn open_receive_window(&self) {
        let Handle { engine, id } = &*self.connection.0;
        let mut engine = engine.lock();
        engine.peer(*id).quic.set_receive_window(WINDOW.into());
        engine.flush(*id);
    }

    /// Closes, and returns once the packet that says so has left, so that a process may exit.
    pub(crate) async fn close(&self) {
        if self.connection.with(|peer| peer.error.is_some()) {
            return;
        }
        let sent = || self.connection.with(|peer| peer.quic.stats().udp_tx.datagrams);
        let before = sent();
        let start = Instant::now();
        self.connection.0.engine.lock().close(self.connection.0.id);
        // A congested path can hold the packet back for good.
        while sent() == before && start.elapsed() < Duration::from_millis(20) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
}

impl Stream for QuicStream {
    fn poll_read(&mut self, cx: &mut Context<'_>, chunks: &mut [Bytes]) -> Poll<io::Result<usize>> {
        let Handle { engine, id } = &*self.connection.0;
        let mut engine = engine.lock();
        let mut stream = engine.peer(*id).quic.recv_stream(self.id);
        let mut unread = stream.read(true).map_err(io::Error::other)?;
        let mut filled = 0;
        let mut end = None;
        while filled < chunks.len() && end.is_none() {
            match unread.next(usize::MAX) {
                Ok(Some(chunk)) => {
                    chunks[filled] = chunk.bytes;
                    filled += 1;
                }
                Err(ReadError::Blocked) => break,
                Ok(None) => end = Some(io::ErrorKind::UnexpectedEof.into()),
                Err(error) => end = Some(io::Error::other(error)),
            }
        }
        if unread.finalize().should_transmit() {
            engine.flush(*id);
        }
        match end {
            _ if filled > 0 => Poll::Ready(Ok(filled)),
            Some(error) => Poll::Ready(Err(error)),
            None => wait(engine.peer(*id), cx).map_err(io::Error::other),
        }
    }

    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        chunks: &mut [Bytes],
    ) -> Poll<io::Result<usize>> {
        let Handle { engine, id } = &*self.connection.0;
        let mut engine = engine.lock();
        let peer = engine.peer(*id);
        if let Some(error) = &peer.error {
            return Poll::Ready(Err(io::Error::other(error.clone())));
        }
        match peer.quic.send_stream(self.id).write_chunks(chunks) {
            Ok(written) => {
                engine.flush(*id);
                Poll::Ready(Ok(written.chunks))
            }
            Err(WriteError::Blocked) => {
                let wanted =
                    send_window(peer.quic.congestion_state().window(), peer.quic.min_rtt());
                if wanted.abs_diff(self.send_window) > self.send_window / 8 {
                    self.send_window = wanted;
                    peer.quic.set_send_window(wanted);
                    cx.waker().wake_by_ref();
                }
                wait(peer, cx).map_err(io::Error::other)
            }
            Err(error) => Poll::Ready(Err(io::Error::other(error))),
        }
    }
}

/// Waits for something to happen to a connection, unless it has ended.
fn wait<T>(peer: &mut Peer, cx: &mut Context<'_>) -> Poll<Result<T, ConnectionError>> {
    if let Some(error) = &peer.error {
        return Poll::Ready(Err(error.clone()));
    }
    if !peer.waker.as_ref().is_some_and(|waker| waker.will_wake(cx.waker())) {
        peer.waker = Some(cx.waker().clone());
    }
    Poll::Pending
}
