//! How long links wait, and how they look up names.

use std::{
    io,
    net::{SocketAddr, ToSocketAddrs},
    sync::Arc,
    time::Duration,
};

/// Turns `host:port` into addresses. It may block.
pub(crate) type Resolver = Arc<dyn Fn(&str) -> io::Result<Vec<SocketAddr>> + Send + Sync>;

/// The transport's timeouts and pauses. Only tests use other values than the defaults.
#[derive(Clone)]
pub(crate) struct Settings {
    /// How long an agent, or either side over TCP, stays silent before it sends a keep-alive.
    pub keep_alive: Duration,
    /// How long a connection lasts with nothing heard.
    pub idle: Duration,
    /// How long a lookup may take. It lets a resolver give up on one name server and ask another.
    pub lookup: Duration,
    /// How long an agent waits for one address to complete the handshake.
    pub handshake: Duration,
    /// How long QUIC is tried alone before TCP joins in.
    pub head_start: Duration,
    /// How long a QUIC connection hears nothing before TCP is tried beside it.
    pub quic_silence: Duration,
    /// The first and the longest pause before a link on TCP tries QUIC again.
    pub quic_retry: (Duration, Duration),
    /// The shortest and the longest time for which QUIC is avoided after it has fallen silent.
    pub quic_avoidance: (Duration, Duration),
    /// How long either side waits for the other's hello. A relay counts the handshake in.
    pub hello: Duration,
    /// How long a goodbye is given to arrive.
    pub goodbye: Duration,
    /// What closing adds to its timeout while fewer than a majority of links are flushed.
    pub closing_extension: Duration,
    /// The pause before a link dials again. It doubles, up to one of the next two.
    pub first_retry: Duration,
    pub longest_retry: Duration,
    pub longest_retry_when_refused: Duration,
    pub resolver: Resolver,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            keep_alive: Duration::from_secs(2),
            idle: Duration::from_secs(10),
            lookup: Duration::from_secs(10),
            handshake: Duration::from_secs(3),
            head_start: Duration::from_millis(150),
            quic_silence: Duration::from_secs(4),
            quic_retry: (Duration::from_secs(1), Duration::from_secs(30)),
            quic_avoidance: (Duration::from_secs(2), Duration::from_secs(600)),
            hello: Duration::from_secs(5),
            goodbye: Duration::from_secs(1),
            closing_extension: Duration::from_secs(3),
            first_retry: Duration::from_millis(50),
            longest_retry: Duration::from_secs(1),
            longest_retry_when_refused: Duration::from_secs(30),
            resolver: Arc::new(|address| Ok(address.to_socket_addrs()?.collect())),
        }
    }
}
