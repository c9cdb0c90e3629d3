//! Bounds the handshakes that a relay works on, so that no one source can take them all.

use std::{
    collections::HashMap,
    net::{IpAddr, Ipv6Addr},
    sync::{Arc, Weak},
};

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::quic::MAX_WAITING;

/// Connections between their first packet and the end of their greeting, at under 100 KiB each.
const HANDSHAKES: usize = 256;
/// How many of them one source can have: an IPv4 address, or an IPv6 /64.
pub(crate) const HANDSHAKES_PER_SOURCE: usize = 64;
const WAITING_PER_SOURCE: usize = MAX_WAITING / 2;
/// With this many attempts in the queue, a new one must first prove its address.
const PRESSURE: usize = 32;

/// The connection attempts that are in their handshake or wait for it.
pub(crate) struct HandshakeQueue {
    all: Arc<Semaphore>,
    sources: HashMap<IpAddr, Weak<Semaphore>>,
}

/// A place in the queue. The places are counted by the references to their semaphores.
pub(crate) struct QueuePlace {
    all: Arc<Semaphore>,
    source: Arc<Semaphore>,
}

impl HandshakeQueue {
    pub(crate) fn new() -> Self {
        Self { all: Arc::new(Semaphore::new(HANDSHAKES)), sources: HashMap::new() }
    }

    pub(crate) fn is_under_pressure(&self) -> bool {
        self.waiting() >= PRESSURE
    }

    /// Adds an attempt, unless too many are waiting already, from that source or in all.
    pub(crate) fn join(&mut self, address: IpAddr) -> Option<QueuePlace> {
        if self.sources.len() > 2 * self.waiting() + HANDSHAKES {
            self.sources.retain(|_, source| source.strong_count() > 0);
        }
        let is_full = self.waiting() >= MAX_WAITING + HANDSHAKES;
        let entry = self.sources.entry(source(address)).or_default();
        if is_full || entry.strong_count() >= WAITING_PER_SOURCE {
            return None;
        }
        let source =
            entry.upgrade().unwrap_or_else(|| Semaphore::new(HANDSHAKES_PER_SOURCE).into());
        *entry = Arc::downgrade(&source);
        Some(QueuePlace { all: self.all.clone(), source })
    }

    fn waiting(&self) -> usize {
        Arc::strong_count(&self.all) - 1
    }
}

impl QueuePlace {
    /// Waits for a turn, which lasts until the permits are dropped.
    pub(crate) async fn turn(&self) -> [SemaphorePermit<'_>; 2] {
        [self.source.acquire().await, self.all.acquire().await]
            .map(|permit| permit.expect("the semaphores are never closed"))
    }
}

fn source(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}
