//! A connection, and the one stream that it carries.

use std::{
    future::poll_fn,
    io,
    net::SocketAddr,
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use antidote::Mutex;
use bytes::Bytes;
use mirrornet_common::PublicKey;
use quinn_proto::{ConnectionError, Dir, ReadError, StreamId, WriteError};
use rustls::pki_types::CertificateDer;

use super::{
    config::{SMALLEST_SEND_WINDOW, WINDOW, send_window},
    engine::Engine,
    state::ConnectionState,
};
use crate::{stream::Stream, tls};

/// A connection, which is closed when its last clone is dropped. Only one task may wait on it.
#[derive(Clone)]
pub(crate) struct QuicHandle(Arc<Owner>);

struct Owner {
    engine: Arc<Mutex<Engine>>,
    id: usize,
}

impl QuicHandle {
    pub(super) fn new(engine: Arc<Mutex<Engine>>, id: usize) -> Self {
        Self(Arc::new(Owner { engine, id }))
    }

    pub(crate) fn remote_address(&self) -> SocketAddr {
        self.with(|state| state.quic.remote_address())
    }

    /// The key that the peer proved in the handshake.
    pub(crate) fn peer_key(&self) -> Option<PublicKey> {
        let identity = self.with(|state| state.quic.crypto_session().peer_identity())?;
        tls::public_key(identity.downcast::<Vec<CertificateDer<'_>>>().ok()?.first()?)
    }

    /// Counts datagrams, so it shows whether the peer is answering at all.
    pub(crate) fn packets_received(&self) -> u64 {
        self.with(|state| state.quic.stats().udp_rx.datagrams)
    }

    /// Waits for its end.
    pub(crate) async fn closed(&self) -> ConnectionError {
        let Err(error) = self.until(|_| None::<std::convert::Infallible>).await;
        error
    }

    /// Waits until `ready` has something, or the connection ends.
    async fn until<T>(
        &self,
        ready: impl Fn(&mut ConnectionState) -> Option<T>,
    ) -> Result<T, ConnectionError> {
        poll_fn(|cx| {
            self.with(|state| ready(state).map_or_else(|| state.wait(cx), |it| Poll::Ready(Ok(it))))
        })
        .await
    }

    fn with<T>(&self, call: impl FnOnce(&mut ConnectionState) -> T) -> T {
        call(self.0.engine.lock().state(self.0.id))
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.engine.lock().release(self.id);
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
        let stream = connection.until(|state| match state.quic.side().is_client() {
            _ if !state.is_connected() => None,
            true => state.quic.streams().open(Dir::Bi),
            false => state.quic.streams().accept(Dir::Bi),
        });
        Ok(Self { id: stream.await?, connection, send_window: SMALLEST_SEND_WINDOW })
    }

    pub(crate) fn handle(&self) -> &QuicHandle {
        &self.connection
    }

    /// Lets a peer that has been greeted send at full speed.
    pub(crate) fn open_receive_window(&self) {
        let Owner { engine, id } = &*self.connection.0;
        let mut engine = engine.lock();
        engine.state(*id).quic.set_receive_window(WINDOW.into());
        engine.flush(*id);
    }

    /// Closes, and returns once the packet that says so has left, so that a process may exit.
    pub(crate) async fn close(&self) {
        if self.connection.with(|state| state.error().is_some()) {
            return;
        }
        let sent = || self.connection.with(|state| state.quic.stats().udp_tx.datagrams);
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
        let Owner { engine, id } = &*self.connection.0;
        let mut engine = engine.lock();
        let mut stream = engine.state(*id).quic.recv_stream(self.id);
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
            None => engine.state(*id).wait(cx).map_err(io::Error::other),
        }
    }

    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        chunks: &mut [Bytes],
    ) -> Poll<io::Result<usize>> {
        let Owner { engine, id } = &*self.connection.0;
        let mut engine = engine.lock();
        let state = engine.state(*id);
        if let Some(error) = state.error() {
            return Poll::Ready(Err(io::Error::other(error.clone())));
        }
        match state.quic.send_stream(self.id).write_chunks(chunks) {
            Ok(written) => {
                engine.flush(*id);
                Poll::Ready(Ok(written.chunks))
            }
            Err(WriteError::Blocked) => {
                let wanted =
                    send_window(state.quic.congestion_state().window(), state.quic.min_rtt());
                if wanted.abs_diff(self.send_window) > self.send_window / 8 {
                    self.send_window = wanted;
                    state.quic.set_send_window(wanted);
                    cx.waker().wake_by_ref();
                }
                state.wait(cx).map_err(io::Error::other)
            }
            Err(error) => Poll::Ready(Err(io::Error::other(error))),
        }
    }
}
