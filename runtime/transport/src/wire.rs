//! A connection of either kind.

use std::{
    future::pending,
    io,
    net::SocketAddr,
    task::{Context, Poll},
};

use bytes::Bytes;
use mirrornet_common::{Frame, PublicKey};

use crate::{
    Via,
    channel::Stream,
    quic::{Connection, QuicStream},
    tcp::TcpStream,
};

pub(crate) enum Wire {
    Quic(QuicStream),
    Tcp(Box<TcpStream>),
}

impl Wire {
    pub fn via(&self) -> Via {
        match self {
            Self::Quic(_) => Via::Quic,
            Self::Tcp(_) => Via::Tcp,
        }
    }

    /// A handle to watch it by while its stream is in use, if it is QUIC.
    pub fn quic(&self) -> Option<Connection> {
        match self {
            Self::Quic(quic) => Some(quic.connection.clone()),
            Self::Tcp(_) => None,
        }
    }

    pub fn address(&self) -> SocketAddr {
        match self {
            Self::Quic(quic) => quic.connection.remote_address(),
            Self::Tcp(tcp) => tcp.address,
        }
    }

    /// The key that the peer proved in the handshake.
    pub fn peer_key(&self) -> Option<PublicKey> {
        match self {
            Self::Quic(quic) => quic.connection.peer_key(),
            Self::Tcp(tcp) => tcp.peer_key(),
        }
    }

    /// Ends the terms that hold until a peer has been greeted.
    pub fn note_greeting(&mut self) {
        match self {
            Self::Quic(quic) => quic.widen(),
            Self::Tcp(tcp) => tcp.note_greeting(),
        }
    }

    /// Waits for an end that a paused connection would miss. On TCP its keep-alives fail instead.
    pub fn lost(&self) -> impl Future<Output = io::Error> + use<> {
        let quic = self.quic();
        async move {
            let Some(connection) = quic else { return pending().await };
            io::Error::other(connection.closed().await)
        }
    }

    /// Waits for the peer to close. Nothing more can be read.
    pub async fn closed(&mut self) {
        match self {
            Self::Quic(quic) => drop(quic.connection.closed().await),
            Self::Tcp(tcp) => tcp.closed().await,
        }
    }

    /// Closes, and returns once a process may exit. What has not been sent is discarded.
    pub async fn close(&mut self) {
        match self {
            Self::Quic(quic) => quic.close().await,
            Self::Tcp(tcp) => tcp.close(),
        }
    }
}

impl Stream for Wire {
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

    fn poll_keep_alive(&mut self, cx: &mut Context<'_>) -> Option<Frame> {
        match self {
            Self::Quic(quic) => quic.poll_keep_alive(cx),
            Self::Tcp(tcp) => tcp.poll_keep_alive(cx),
        }
    }
}
