//! One connection between an agent and a relay, over QUIC or TCP.

use std::{
    future::pending,
    io,
    net::SocketAddr,
    task::{Context, Poll},
};

use bytes::Bytes;
use mirrornet_common::PublicKey;

use crate::{
    connection_info::Via,
    quic::{QuicHandle, QuicStream},
    stream::Stream,
    tcp::TcpStream,
};

pub(crate) enum Connection {
    Quic(QuicStream),
    Tcp(Box<TcpStream>),
}

impl Connection {
    pub(crate) fn via(&self) -> Via {
        match self {
            Self::Quic(_) => Via::Quic,
            Self::Tcp(_) => Via::Tcp,
        }
    }

    /// If it is QUIC, a handle through which to watch it while its stream is in use.
    pub(crate) fn quic(&self) -> Option<QuicHandle> {
        match self {
            Self::Quic(quic) => Some(quic.handle().clone()),
            Self::Tcp(_) => None,
        }
    }

    pub(crate) fn address(&self) -> SocketAddr {
        match self {
            Self::Quic(quic) => quic.handle().remote_address(),
            Self::Tcp(tcp) => tcp.address(),
        }
    }

    /// The key that the peer proved in the handshake.
    pub(crate) fn peer_key(&self) -> Option<PublicKey> {
        match self {
            Self::Quic(quic) => quic.handle().peer_key(),
            Self::Tcp(tcp) => tcp.peer_key(),
        }
    }

    /// Lifts the limits that apply until the peer has been greeted.
    pub(crate) fn mark_greeted(&mut self) {
        match self {
            Self::Quic(quic) => quic.open_receive_window(),
            Self::Tcp(tcp) => tcp.mark_greeted(),
        }
    }

    /// Waits for an end that a paused connection would miss. On TCP its keep-alives fail instead.
    pub(crate) fn lost(&self) -> impl Future<Output = io::Error> + use<> {
        let quic = self.quic();
        async move {
            let Some(connection) = quic else { return pending().await };
            io::Error::other(connection.closed().await)
        }
    }

    /// Waits for the peer to close. Nothing more can be read.
    pub(crate) async fn closed(&mut self) {
        match self {
            Self::Quic(quic) => drop(quic.handle().closed().await),
            Self::Tcp(tcp) => tcp.closed().await,
        }
    }

    /// Closes, and returns once a process may exit. What has not been sent is discarded.
    pub(crate) async fn close(&mut self) {
        match self {
            Self::Quic(quic) => quic.close().await,
            Self::Tcp(tcp) => tcp.close(),
        }
    }
}

impl Stream for Connection {
    fn poll_read(&mut self, cx: &mut Context<'_>, chunks: &mut [Bytes]) -> Poll<io::Result<usize>> {
        match self {
            Self::Quic(quic) => quic.poll_read(cx, chunks),
            Self::Tcp(tcp) => tcp.poll_read(cx, chunks),
        }
    }

    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        chunks: &mut [Bytes],
    ) -> Poll<io::Result<usize>> {
        match self {
            Self::Quic(quic) => quic.poll_write(cx, chunks),
            Self::Tcp(tcp) => tcp.poll_write(cx, chunks),
        }
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self {
            Self::Quic(quic) => quic.poll_flush(cx),
            Self::Tcp(tcp) => tcp.poll_flush(cx),
        }
    }

    fn poll_keep_alive(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match self {
            Self::Quic(quic) => quic.poll_keep_alive(cx),
            Self::Tcp(tcp) => tcp.poll_keep_alive(cx),
        }
    }
}
