//! A TLS connection that, like a QUIC one, notices a peer that has gone.
//!
//! The kernel's keep-alive would be answered for a frozen process, or by a proxy on the way. So
//! each side sends a frame when it has been silent, and gives up on a peer that is.

use std::{
    io::{self, IoSlice},
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use bytes::{Buf, Bytes};
use mirrornet_common::PublicKey;
use rustls::{ClientConfig, ServerConfig, pki_types::ServerName};
use socket2::SockRef;
use tokio::{
    io::{AsyncBufRead, AsyncWrite, BufReader, copy_buf, sink},
    net,
    time::{Instant, Sleep, sleep},
};
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use super::port::{FilePermit, Incoming};
use crate::{settings::Settings, stream::Stream, tls};

/// The most that one system call reads. Without this buffer rustls would ask for 4 KiB at a time.
const READ_BUFFER: usize = 32 << 10;
/// The most pieces in one write.
const SLICES: usize = 4;

type Socket = BufReader<net::TcpStream>;

pub(crate) struct TcpStream {
    address: SocketAddr,
    tls: TlsStream<Socket>,
    read_idle: IdleTimer,
    write_idle: IdleTimer,
    is_greeted: bool,
    _descriptor: Option<FilePermit>,
}

impl TcpStream {
    pub(crate) async fn connect(
        address: SocketAddr,
        config: Arc<ClientConfig>,
        settings: &Settings,
    ) -> io::Result<Self> {
        let socket = configure(net::TcpStream::connect(address).await?)?;
        // The name is neither sent nor checked: the key is the identity.
        let name = ServerName::IpAddress(address.ip().into());
        let tls = TlsConnector::from(config).connect(name, socket).await?;
        Self::new(address, tls.into(), None, settings)
    }

    pub(crate) async fn accept(
        Incoming { address, socket, descriptor }: Incoming,
        config: Arc<ServerConfig>,
        settings: &Settings,
    ) -> io::Result<Self> {
        // A paused connection reads nothing, and learns that its agent has vanished only by
        // writing. Agents do without this, since it also ends a connection whose peer is paused.
        #[cfg(target_os = "linux")]
        SockRef::from(&socket).set_tcp_user_timeout(Some(settings.idle)).ok();
        let tls = TlsAcceptor::from(config).accept(configure(socket)?).await?;
        Self::new(address, tls.into(), Some(descriptor), settings)
    }

    fn new(
        address: SocketAddr,
        tls: TlsStream<Socket>,
        descriptor: Option<FilePermit>,
        settings: &Settings,
    ) -> io::Result<Self> {
        let (socket, session) = tls.get_ref();
        // Outside QUIC, rustls lets a peer name no protocol at all.
        if session.alpn_protocol() != Some(tls::ALPN.as_bytes()) {
            let error = rustls::Error::NoApplicationProtocol;
            return Err(io::Error::new(io::ErrorKind::InvalidData, error));
        }
        // Closing discards what is unsent, which could otherwise arrive after the frames of the
        // next connection. Whoever has something to say waits for the answer first, as on QUIC.
        SockRef::from(socket.get_ref()).set_linger(Some(Duration::ZERO))?;
        Ok(Self {
            address,
            tls,
            read_idle: IdleTimer::new(settings.idle),
            write_idle: IdleTimer::new(settings.keep_alive),
            is_greeted: false,
            _descriptor: descriptor,
        })
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    /// The key that the peer proved in the handshake.
    pub(crate) fn peer_key(&self) -> Option<PublicKey> {
        tls::public_key(self.tls.get_ref().1.peer_certificates()?.first()?)
    }

    /// Starts the keep-alives, none of which may come before the hello.
    pub(crate) fn mark_greeted(&mut self) {
        self.is_greeted = true;
    }

    /// Discards what arrives until the peer closes, so that its writes do not block meanwhile.
    pub(crate) async fn closed(&mut self) {
        copy_buf(self.tls.get_mut().0, &mut sink()).await.ok();
    }

    /// Tells the peer that the connection is over, if that takes no waiting.
    pub(crate) fn close(&mut self) {
        drop(Pin::new(&mut self.tls).poll_shutdown(&mut Context::from_waker(Waker::noop())));
    }
}

fn configure(socket: net::TcpStream) -> io::Result<Socket> {
    socket.set_nodelay(true)?;
    // More unsent bytes than this would only be a queue ahead of the next urgent frame.
    #[cfg(target_os = "linux")]
    SockRef::from(&socket).set_tcp_notsent_lowat(128 << 10).ok();
    Ok(BufReader::with_capacity(READ_BUFFER, socket))
}

impl Stream for TcpStream {
    fn poll_read(&mut self, cx: &mut Context<'_>, chunks: &mut [Bytes]) -> Poll<io::Result<usize>> {
        // Silence counts only when there is nothing to read, so a pause of this side's is none.
        let Poll::Ready(unread) = Pin::new(&mut self.tls).poll_fill_buf(cx)? else {
            ready!(self.read_idle.poll(cx));
            return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
        };
        if unread.is_empty() {
            return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
        }
        chunks[0] = Bytes::copy_from_slice(unread);
        Pin::new(&mut self.tls).consume(chunks[0].len());
        self.read_idle.restart();
        Poll::Ready(Ok(1))
    }

    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        chunks: &mut [Bytes],
    ) -> Poll<io::Result<usize>> {
        let slices: [_; SLICES] =
            std::array::from_fn(|at| IoSlice::new(chunks.get(at).map_or(&[], |chunk| chunk)));
        let mut written = ready!(Pin::new(&mut self.tls).poll_write_vectored(cx, &slices))?;
        self.write_idle.restart();
        for (whole, chunk) in chunks.iter_mut().enumerate() {
            if written < chunk.len() {
                chunk.advance(written);
                return Poll::Ready(Ok(whole));
            }
            written -= chunk.len();
        }
        Poll::Ready(Ok(chunks.len()))
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tls).poll_flush(cx)
    }

    fn poll_keep_alive(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.is_greeted { self.write_idle.poll(cx) } else { Poll::Pending }
    }
}

/// Fires when nothing has happened for `span`. Its timer is moved when it fires, not for every
/// event.
struct IdleTimer {
    since: Instant,
    span: Duration,
    timer: Pin<Box<Sleep>>,
}

impl IdleTimer {
    fn new(span: Duration) -> Self {
        Self { since: Instant::now(), span, timer: Box::pin(sleep(span)) }
    }

    fn restart(&mut self) {
        self.since = Instant::now();
    }

    /// Ready once the whole span has passed.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let end = self.since + self.span;
        loop {
            ready!(self.timer.as_mut().poll(cx));
            if self.timer.deadline() >= end {
                return Poll::Ready(());
            }
            self.timer.as_mut().reset(end);
        }
    }
}
