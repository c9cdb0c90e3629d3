//! QUIC endpoints, and a connection as one ordered stream of bytes.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    pin::pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use mirrornet_common::{PublicKey, SecretKey};
use quinn::{
    AckFrequencyConfig, ClientConfig, Connection, ConnectionError, Endpoint, EndpointConfig,
    RecvStream, Runtime, SendStream, ServerConfig, TokioRuntime, TransportConfig, VarInt,
    congestion::CubicConfig,
    crypto::rustls::{QuicClientConfig, QuicServerConfig},
};
use quinn_proto::HashedConnectionIdGenerator;
use ring::hmac;
use rustls::pki_types::CertificateDer;
use socket2::{Domain, Protocol, Socket, Type};
use tokio::{task::yield_now, time::Instant};

use crate::{channel::Stream, settings::Settings, tls};

/// The most that one connection buffers in each direction. It fills 640 Mbit/s over 100 ms.
const WINDOW: u32 = 8 << 20;
/// What a peer can make a relay buffer on its stream before it has been greeted.
const UNGREETED_WINDOW: u32 = 8 << 10;
/// The send window on a path too slow to need more.
const SMALLEST_SEND_WINDOW: u64 = 256 << 10;
const SOCKET_BUFFER: usize = 4 << 20;
/// Connection attempts that a relay keeps waiting for a handshake, at a few KiB each.
pub(crate) const MAX_WAITING: usize = 4096;

pub(crate) fn listen(
    address: SocketAddr,
    key: &SecretKey,
    tls: rustls::ServerConfig,
    settings: &Settings,
    runtime: Arc<dyn Runtime>,
) -> io::Result<Endpoint> {
    let mut transport = transport(settings);
    transport.max_concurrent_bidi_streams(1u8.into()).receive_window(UNGREETED_WINDOW.into());
    let tls = QuicServerConfig::try_from(tls).expect("the provider has QUIC's initial suite");
    let mut server = ServerConfig::with_crypto(Arc::new(tls));
    server
        .transport_config(Arc::new(transport))
        .max_incoming(MAX_WAITING)
        .incoming_buffer_size(8 << 10)
        .incoming_buffer_size_total(4 << 20);
    Endpoint::new(resetting(key), Some(server), socket(address)?, runtime)
}

/// With these keys a restarted relay knows its old connections' packets and can reset them.
fn resetting(key: &SecretKey) -> EndpointConfig {
    let reset = blake3::derive_key("mirror/1 stateless reset key", key.seed());
    let ids = blake3::derive_key("mirror/1 connection id key", key.seed());
    let ids = u64::from_be_bytes(std::array::from_fn(|at| ids[at]));
    let mut config = EndpointConfig::new(Arc::new(hmac::Key::new(hmac::HMAC_SHA256, &reset)));
    config.cid_generator(move || Box::new(HashedConnectionIdGenerator::from_key(ids)));
    // Every agent needs its reset at once. A reset is smaller than the packet that it answers.
    config.min_reset_interval(Duration::ZERO);
    config
}

pub(crate) fn client_config(tls: rustls::ClientConfig, settings: &Settings) -> ClientConfig {
    let mut transport = transport(settings);
    transport.keep_alive_interval(Some(settings.keep_alive));
    let tls = QuicClientConfig::try_from(tls).expect("the provider has QUIC's initial suite");
    let mut config = ClientConfig::new(Arc::new(tls));
    config.transport_config(Arc::new(transport));
    config
}

/// An endpoint for dialling `peer`, which the network cannot reach if `peer` is on loopback.
pub(crate) fn endpoint_for(peer: SocketAddr) -> io::Result<Endpoint> {
    let local: IpAddr = match (peer.is_ipv4(), peer.ip().is_loopback()) {
        (true, true) => Ipv4Addr::LOCALHOST.into(),
        (true, false) => Ipv4Addr::UNSPECIFIED.into(),
        (false, true) => Ipv6Addr::LOCALHOST.into(),
        (false, false) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let socket = socket((local, 0).into())?;
    Endpoint::new(EndpointConfig::default(), None, socket, Arc::new(TokioRuntime))
}

fn transport(settings: &Settings) -> TransportConfig {
    // Few acknowledgements save system calls. The first flight is large enough to earn one.
    let mut acks = AckFrequencyConfig::default();
    acks.ack_eliciting_threshold(10u8.into()).max_ack_delay(Some(Duration::from_millis(5)));
    let mut congestion = CubicConfig::default();
    congestion.initial_window(32 * 1200);

    let mut config = TransportConfig::default();
    config
        .max_concurrent_bidi_streams(0u8.into())
        .max_concurrent_uni_streams(0u8.into())
        .datagram_receive_buffer_size(None)
        .stream_receive_window(WINDOW.into())
        .receive_window(WINDOW.into())
        .send_window(SMALLEST_SEND_WINDOW)
        .max_idle_timeout(Some(settings.idle.try_into().expect("the idle timeout is seconds")))
        .initial_rtt(Duration::from_millis(50))
        .ack_frequency_config(Some(acks))
        .congestion_controller_factory(Arc::new(congestion));
    config
}

fn socket(address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM, Some(Protocol::UDP))?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    // Linux grants what it can, but the BSDs refuse a size above their limit.
    let receiving = socket.set_recv_buffer_size(SOCKET_BUFFER);
    if let Err(error) = receiving.and(socket.set_send_buffer_size(SOCKET_BUFFER)) {
        tracing::debug!("socket buffers keep their default size: {error}");
    }
    socket.bind(&address.into())?;
    Ok(socket.into())
}

/// The key that the peer proved in the handshake.
pub(crate) fn peer_key(connection: &Connection) -> Option<PublicKey> {
    let presented = connection.peer_identity()?.downcast::<Vec<CertificateDer<'_>>>().ok()?;
    tls::public_key(presented.first()?)
}

/// A connection and its one stream.
pub(crate) struct QuicStream {
    pub connection: Connection,
    send: SendStream,
    recv: RecvStream,
    send_window: u64,
}

impl QuicStream {
    pub async fn open(connection: Connection) -> Result<Self, ConnectionError> {
        let (send, recv) = connection.open_bi().await?;
        Ok(Self { connection, send, recv, send_window: SMALLEST_SEND_WINDOW })
    }

    pub async fn accept(connection: Connection) -> Result<Self, ConnectionError> {
        let (send, recv) = connection.accept_bi().await?;
        Ok(Self { connection, send, recv, send_window: SMALLEST_SEND_WINDOW })
    }

    /// Lets a peer that has been greeted send at full speed.
    pub fn widen(&self) {
        self.connection.set_receive_window(WINDOW.into());
    }

    /// Closes, and returns once the packet that says so has left, so that a process may exit.
    pub async fn close(&self) {
        if self.connection.close_reason().is_some() {
            return;
        }
        let sent = || self.connection.stats().udp_tx.datagrams;
        let (before, start) = (sent(), Instant::now());
        self.connection.close(VarInt::default(), b"");
        yield_now().await;
        // A congested path can hold the packet back for good.
        while sent() == before && start.elapsed() < Duration::from_millis(20) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    /// Keeps the send buffer near two round trips' worth: enough to fill the path, and no long
    /// queue ahead of the next urgent frame.
    fn fit_send_window(&mut self) {
        let wanted = self.connection.stats().path.cwnd.saturating_mul(2);
        let wanted = wanted.clamp(SMALLEST_SEND_WINDOW, WINDOW.into());
        if wanted.abs_diff(self.send_window) > self.send_window / 8 {
            self.send_window = wanted;
            self.connection.set_send_window(wanted);
        }
    }
}

// Both of quinn's futures are cancel-safe and leave the waker with the connection.
impl Stream for QuicStream {
    fn poll_read(&mut self, cx: &mut Context<'_>, chunks: &mut [Bytes]) -> Poll<io::Result<usize>> {
        let filled = ready!(pin!(self.recv.read_chunks(chunks)).poll(cx))?;
        Poll::Ready(filled.ok_or_else(|| io::ErrorKind::UnexpectedEof.into()))
    }

    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        chunks: &mut [Bytes],
    ) -> Poll<io::Result<usize>> {
        let written = pin!(self.send.write_chunks(chunks)).poll(cx)?;
        if written.is_pending() {
            self.fit_send_window();
        }
        written.map(|written| Ok(written.chunks))
    }
}
