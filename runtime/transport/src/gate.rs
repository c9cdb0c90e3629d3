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
/// With this many attempts in hand, a new one must first prove its address.
const PRESSURE: usize = 32;

pub(crate) struct Gate {
    all: Arc<Semaphore>,
    sources: HashMap<IpAddr, Weak<Semaphore>>,
}

/// A place in the queue. The tickets that exist are counted by their references.
pub(crate) struct Ticket {
    all: Arc<Semaphore>,
    source: Arc<Semaphore>,
}

impl Gate {
    pub fn new() -> Self {
        Self { all: Arc::new(Semaphore::new(HANDSHAKES)), sources: HashMap::new() }
    }

    pub fn is_under_pressure(&self) -> bool {
        self.tickets() >= PRESSURE
    }

    /// `None` if too many are waiting already, from that source or in all.
    pub fn join(&mut self, address: IpAddr) -> Option<Ticket> {
        if self.sources.len() > 2 * self.tickets() + HANDSHAKES {
            self.sources.retain(|_, source| source.strong_count() > 0);
        }
        let is_full = self.tickets() >= MAX_WAITING + HANDSHAKES;
        let entry = self.sources.entry(source(address)).or_default();
        if is_full || entry.strong_count() >= WAITING_PER_SOURCE {
            return None;
        }
        let source =
            entry.upgrade().unwrap_or_else(|| Semaphore::new(HANDSHAKES_PER_SOURCE).into());
        *entry = Arc::downgrade(&source);
        Some(Ticket { all: self.all.clone(), source })
    }

    fn tickets(&self) -> usize {
        Arc::strong_count(&self.all) - 1
    }
}

impl Ticket {
    /// Waits for a turn, which lasts until the permits are dropped.
    pub async fn turn(&self) -> [SemaphorePermit<'_>; 2] {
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
