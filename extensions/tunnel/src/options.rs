//! A tunnel's limits and timing, and how it fits into the relays' quotas.

use std::{sync::Arc, time::Duration};

use mirrornet_agent::{LaneOptions, Wait};
use mirrornet_common::{Cloak, Limits, Network, labels::Tier};
use tokio::sync::Semaphore;

use crate::wire::DATA_HEAD;

/// The most connections through one listener, and from one agent at one server. Each can hold its
/// first window of 256 KiB, and two chunks.
pub const MAX_STREAMS: usize = 1024;
/// The most sessions that one agent has with one server, at a few KB each when idle.
pub(crate) const MAX_SESSIONS: usize = 256;
/// What a stream's window grows to, which is 40 MB a second over a round trip of 100 ms.
pub(crate) const MAX_WINDOW: usize = 4 << 20;
/// The memory that all of one peer's windows can grow by.
const MAX_GROWTH: usize = 128 << 20;
/// The most data in a packet. Four of them fill a round.
pub(crate) const MAX_CHUNK: usize = 64 * 1024;
/// The most that a round's body has besides one packet's data, and that the round costs a relay
/// besides its body.
const FRAMING: usize = DATA_HEAD + 28;
const ROUND_COST: usize = 1536;
/// The most unacknowledged rounds to one peer under cover traffic, which sends them at a fixed pace.
const COVERED_ROUNDS: usize = 64;
/// The most unacknowledged bytes to one peer. A session may have half, so that a dead one leaves
/// room for the others.
const MAX_IN_FLIGHT: u64 = 16 << 20;
/// The most packets that wait for a session's lane, and for their acknowledgement, at about 200
/// bytes each. A peer that lets both fill loses its session.
pub(crate) const MAX_QUEUED: usize = 16_384;

/// How often each end of a session shows that it is alive.
const PING: Duration = Duration::from_secs(1);
/// The shortest timeout that a healthy, idle session stays clear of.
pub const MIN_TIMEOUT: Duration = Duration::from_secs(3);

/// The timing and the limits of one end of a tunnel.
#[derive(Clone, Debug)]
pub struct TunnelOptions {
    /// The network as it was when this end started.
    network: Arc<Network>,
    /// How long a peer may be silent, and a new connection may wait.
    pub(crate) timeout: Duration,
    /// The time between pings, and the silence after which one is overdue.
    pub(crate) ping: Duration,
    pub(crate) overdue: Duration,
    /// What a listener declares that its bytes were made from.
    pub(crate) source: Option<(Tier, String)>,
}

impl TunnelOptions {
    /// Cover traffic gives a lane one message in each interval, and pings take at most half of
    /// those. The timeout is raised if it would not outlast three of them.
    pub fn new(network: Arc<Network>, timeout: Duration) -> Self {
        let Cloak { cover, jitter, .. } = network.cloak;
        let ping = PING.max(2 * cover.unwrap_or_default());
        let timeout = timeout.max(3 * (ping + jitter));
        Self { network, timeout, ping, overdue: ping * 3 / 2 + jitter, source: None }
    }

    /// Has a server trust this end no further than `tier`, as a payload's source does.
    pub fn with_source(self, name: String, tier: Tier) -> Self {
        Self { source: Some((tier, name)), ..self }
    }

    /// A packet outlives any difference between two clocks that the relays both accept. Its send
    /// gets as long, since a slow path is no failure: silence is what ends a session.
    pub(crate) fn lane(&self) -> LaneOptions {
        let Limits { max_skew, max_ttl, .. } = self.network.limits;
        let ttl = (2 * max_skew + self.timeout + Duration::from_secs(60)).min(max_ttl);
        let lane = LaneOptions::default().volatile(true).strict(true).supervised();
        lane.wait(Wait::Delivered).ttl(ttl).timeout(ttl)
    }

    /// The share of each of `peers` peers. Together they fill at most a quarter of a relay's
    /// volatile memory, which is half of what it lets one sender have.
    pub(crate) fn quota(&self, peers: usize) -> Arc<PeerQuota> {
        let Network { limits, cloak, .. } = &*self.network;
        let rounds = (limits.mailbox_rounds / 2).min(limits.relay_rounds / 4);
        let mut in_flight = (limits.volatile_bytes / 4 / peers.max(4) as u64)
            .min(limits.mailbox_bytes / 2)
            .min(rounds.saturating_mul(ROUND_COST as u64))
            .min(MAX_IN_FLIGHT) as usize;
        let mut chunk = MAX_CHUNK.min(in_flight / 8);
        chunk = chunk.min((limits.max_message as usize).saturating_sub(DATA_HEAD));
        if cloak.cover.is_some() {
            chunk = chunk.min((cloak.padding as usize).saturating_sub(FRAMING));
            in_flight = in_flight.min(COVERED_ROUNDS * cost(cloak, chunk));
        }
        let chunk = chunk.max(1);
        let in_flight = in_flight.max(2 * cost(cloak, chunk));
        Arc::new(PeerQuota {
            chunk,
            session_in_flight: in_flight / 2,
            in_flight: Arc::new(Semaphore::new(in_flight)),
            growth: Arc::new(Semaphore::new(MAX_GROWTH)),
            cloak: *cloak,
        })
    }
}

/// What all the sessions with one peer share. The semaphores count bytes.
pub(crate) struct PeerQuota {
    /// The most data in one packet.
    pub(crate) chunk: usize,
    /// How much of `in_flight` one session may have.
    pub(crate) session_in_flight: usize,
    /// The room that is left for unacknowledged packets.
    pub(crate) in_flight: Arc<Semaphore>,
    /// The memory that is left for the streams' windows to grow by.
    pub(crate) growth: Arc<Semaphore>,
    cloak: Cloak,
}

impl PeerQuota {
    /// The most that a packet with this much data can cost a relay.
    pub(crate) fn cost(&self, data: usize) -> usize {
        cost(&self.cloak, data)
    }
}

fn cost(cloak: &Cloak, data: usize) -> usize {
    cloak.class_of(data + FRAMING) + ROUND_COST
}
