//! How long links wait, and how they look up names.

use std::{
    io,
    net::{SocketAddr, ToSocketAddrs},
    sync::Arc,
    time::Duration,
};

/// Turns `host:port` into addresses. It may block.
pub(crate) type Resolver = Arc<dyn Fn(&str) -> io::Result<Vec<SocketAddr>> + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Settings {
    /// How long an agent, or either side over TCP, stays silent before it sends a keep-alive.
    pub keep_alive: Duration,
    /// How long a connection lasts with nothing heard.
    pub idle: Duration,
    /// Long enough for a resolver to give up on its first name server and ask the second.
    pub lookup: Duration,
    /// How long an agent waits for one address to complete the handshake.
    pub handshake: Duration,
    /// How long QUIC is tried alone before TCP joins in.
    pub head_start: Duration,
    /// How long a QUIC connection hears nothing before TCP is tried beside it.
    pub doubt: Duration,
    /// The first and the longest pause before a link on TCP tries QUIC again.
    pub probe: (Duration, Duration),
    /// The shortest and the longest time for which QUIC is avoided after it has fallen silent.
    pub shun: (Duration, Duration),
    /// How long either side waits for the other's hello. A relay counts the handshake in.
    pub hello: Duration,
    /// How long a goodbye is given to arrive.
    pub goodbye: Duration,
    /// What closing adds to its patience while fewer than a majority of links are flushed.
    pub overtime: Duration,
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
            doubt: Duration::from_secs(4),
            probe: (Duration::from_secs(1), Duration::from_secs(30)),
            shun: (Duration::from_secs(2), Duration::from_secs(600)),
            hello: Duration::from_secs(5),
            goodbye: Duration::from_secs(1),
            overtime: Duration::from_secs(3),
            first_retry: Duration::from_millis(50),
            longest_retry: Duration::from_secs(1),
            longest_retry_when_refused: Duration::from_secs(30),
            resolver: Arc::new(|address| Ok(address.to_socket_addrs()?.collect())),
        }
    }
}
