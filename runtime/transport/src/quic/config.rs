//! The windows, limits and keys that QUIC connections run with.

use std::{sync::Arc, time::Duration};

use aws_lc_rs::hmac;
use mirrornet_common::SecretKey;
use quinn_proto::{
    AckFrequencyConfig, ClientConfig, EndpointConfig, HashedConnectionIdGenerator,
    MtuDiscoveryConfig, ServerConfig, TransportConfig,
    congestion::CubicConfig,
    crypto::rustls::{QuicClientConfig, QuicServerConfig},
};

use super::congestion::TolerantCubicConfig;
use crate::settings::Settings;

/// The most that one connection buffers in each direction. It fills 640 Mbit/s over 100 ms.
pub(super) const WINDOW: u32 = 8 << 20;
/// What a peer can make a relay buffer on its stream before it has been greeted.
const UNGREETED_WINDOW: u32 = 8 << 10;
/// The send window on a path too slow to need more.
pub(super) const SMALLEST_SEND_WINDOW: u64 = 256 << 10;
/// On a short path the send window is held to what this many bytes a second need, but is allowed
/// the smaller figure however short the path is.
const FASTEST_PATH: f64 = 1.25e9;
const SHORT_PATH_WINDOW: u64 = 1 << 20;
/// Connection attempts that a relay keeps waiting for a handshake, at a few KiB each.
pub(crate) const MAX_WAITING: usize = 4096;
/// What a waiting attempt may have buffered besides its first packet: the second of its hello.
/// Every one has this room, so that the repeats of some cannot cost another a round trip.
const WAITING_BYTES: u64 = 2 << 10;

/// The largest packet that a path is probed for. Data centres and loopback carry it, and most of
/// QUIC's work is for each packet and not for each byte: on loopback, `durable-rate` was 1.5 times
/// as high as with 1,452 bytes.
const LARGEST_PACKET: u16 = 8952;

pub(super) fn server_config(tls: Arc<rustls::ServerConfig>, settings: &Settings) -> ServerConfig {
    let mut transport = transport(settings);
    transport.max_concurrent_bidi_streams(1u8.into()).receive_window(UNGREETED_WINDOW.into());
    let tls = QuicServerConfig::try_from(tls).expect("the provider has QUIC's initial suite");
    let mut server = ServerConfig::with_crypto(Arc::new(tls));
    server
        .transport_config(Arc::new(transport))
        .max_incoming(MAX_WAITING)
        .incoming_buffer_size(WAITING_BYTES)
        .incoming_buffer_size_total(WAITING_BYTES * MAX_WAITING as u64);
    server
}

/// With these keys a restarted relay knows its old connections' packets and can reset them.
pub(super) fn relay_endpoint_config(key: &SecretKey) -> EndpointConfig {
    let reset = blake3::derive_key("mirror/1 stateless reset key", key.seed());
    let ids = blake3::derive_key("mirror/1 connection id key", key.seed());
    let ids = u64::from_be_bytes(std::array::from_fn(|at| ids[at]));
    let mut config = EndpointConfig::new(Arc::new(hmac::Key::new(hmac::HMAC_SHA256, &reset)));
    config.cid_generator(move || Box::new(HashedConnectionIdGenerator::from_key(ids)));
    // Every agent needs its reset at once. A reset is smaller than the packet that it answers.
    config.min_reset_interval(Duration::ZERO);
    with_large_packets(config)
}

pub(super) fn agent_endpoint_config() -> EndpointConfig {
    with_large_packets(EndpointConfig::default())
}

fn with_large_packets(mut config: EndpointConfig) -> EndpointConfig {
    config.max_udp_payload_size(LARGEST_PACKET).expect("QUIC allows packets of this size");
    config
}

pub(crate) fn client_config(tls: Arc<rustls::ClientConfig>, settings: &Settings) -> ClientConfig {
    let mut transport = transport(settings);
    transport.keep_alive_interval(Some(settings.keep_alive));
    let tls = QuicClientConfig::try_from(tls).expect("the provider has QUIC's initial suite");
    let mut config = ClientConfig::new(Arc::new(tls));
    config.transport_config(Arc::new(transport));
    config
}

/// The most unacknowledged bytes on a path. Two round trips' worth fills it, and more would only
/// be a queue ahead of the next urgent frame. The congestion window alone is no measure of that on
/// a short path, where it grows until the peer's socket overflows.
pub(super) fn send_window(congestion_window: u64, least_round_trip: Duration) -> u64 {
    let useful = SHORT_PATH_WINDOW.max((least_round_trip.as_secs_f64() * FASTEST_PATH) as u64);
    congestion_window.saturating_mul(2).clamp(SMALLEST_SEND_WINDOW, useful.min(WINDOW.into()))
}

fn transport(settings: &Settings) -> TransportConfig {
    // Few acknowledgements save system calls. The first flight is large enough to earn one.
    let mut acks = AckFrequencyConfig::default();
    acks.ack_eliciting_threshold(10u8.into()).max_ack_delay(Some(Duration::from_millis(5)));
    let mut congestion = CubicConfig::default();
    congestion.initial_window(32 * 1200);

    let mut probing = MtuDiscoveryConfig::default();
    probing.upper_bound(LARGEST_PACKET);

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
        // A packet is lost only when it is a quarter of a round trip late, however many overtake it.
        // In a simulation where 0.5% of packets came 50 ms early, 600 kB took 0.27 s, against 2.1 s
        // with quinn's thresholds. With 2% loss instead, it took 0.28 s against 0.23 s.
        .packet_threshold(u32::MAX)
        .time_threshold(1.25)
        .mtu_discovery_config(Some(probing))
        .ack_frequency_config(Some(acks))
        .congestion_controller_factory(Arc::new(TolerantCubicConfig(Arc::new(congestion))));
    config
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_long_path_gets_the_whole_window() {
        let near = Duration::from_micros(200);
        let far = Duration::from_millis(100);
        assert_eq!(send_window(100 << 20, near), 1 << 20);
        assert_eq!(send_window(100 << 20, far), 8 << 20);
        assert_eq!(send_window(1 << 20, far), 2 << 20);
        assert_eq!(send_window(2400, far), 256 << 10);
    }
}
