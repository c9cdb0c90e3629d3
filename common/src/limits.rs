//! The timing, limits and padding that a topology fixes for its whole network.

use std::time::Duration;

use crate::header::HeaderFields;

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
const DAY: u64 = 24 * 60 * 60;
/// The spare room of a sender's mailboxes to one agent is one part in this many of the relay.
const SPARE_PARTS: u64 = 16;

/// The most inboxes that an agent has open, and so that a relay serves on one connection. A consumer
/// takes up to four: its address, two for the signals of its pool, and one for its callers.
pub const MAX_INBOXES: usize = 4096;

/// The `[limits]` table of a topology. Each field is the key of the same name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limits {
    /// How long the remaining relays get to store a round once a majority has.
    pub grace: Duration,
    /// How long a decided round waits for its predecessor.
    pub gap_wait: Duration,
    /// How long a message lives unless its sender says otherwise.
    pub ttl: Duration,
    /// The longest life that a sender may ask for.
    pub max_ttl: Duration,
    /// How far an agent's clock may be from a relay's.
    pub max_skew: Duration,
    /// The largest payload. A sender and a receiver each hold one whole in memory.
    pub max_message: u64,
    /// Rounds that a relay stores from one sender for one address. Each costs the relay and the
    /// receiver a few hundred bytes of memory.
    pub mailbox_rounds: u64,
    /// Declared body bytes that a relay stores from one sender for one address. Witnesses count
    /// them too, so that every relay fills at the same point.
    pub mailbox_bytes: u64,
    /// Rounds that a relay stores in all.
    pub relay_rounds: u64,
    /// Bytes of headers and bodies that a relay stores on disk in all.
    pub relay_bytes: u64,
    /// Bytes of volatile rounds that a relay stores in memory in all.
    pub volatile_bytes: u64,
    /// Messages a second that a relay takes from one agent, with bursts of one second's worth.
    pub rate: u64,
    /// Connections that a relay keeps in all.
    pub connections: u64,
    /// Connections that a relay keeps with one agent.
    pub agent_connections: u64,
}

impl Limits {
    /// The most that `max_message` can be set to.
    pub const MAX_MESSAGE_CEILING: u64 = GIB;

    /// How far past `mailbox_rounds` a sender's mailboxes to one agent may go together, so that a
    /// full one does not close the others.
    pub fn spare_rounds(&self) -> u64 {
        self.relay_rounds / SPARE_PARTS
    }

    /// How far past `mailbox_bytes` they may go together, for the same reason.
    pub fn spare_bytes(&self) -> u64 {
        self.relay_bytes / SPARE_PARTS
    }

    /// The most rounds that an honest relay stores from this round's sender for its address.
    pub fn most_rounds_like(&self, round: &HeaderFields) -> u64 {
        let dead_letters = self.mailbox_rounds + self.spare_rounds();
        self.mailbox_rounds + if round.is_to_own_dead_letters() { dead_letters } else { 0 }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            grace: Duration::from_secs(1),
            gap_wait: Duration::from_secs(10),
            ttl: Duration::from_secs(DAY),
            max_ttl: Duration::from_secs(30 * DAY),
            max_skew: Duration::from_secs(5 * 60),
            max_message: 64 * MIB,
            mailbox_rounds: 100_000,
            mailbox_bytes: 4 * GIB,
            relay_rounds: 1_000_000,
            relay_bytes: 16 * GIB,
            volatile_bytes: 256 * MIB,
            rate: 5_000_000,
            connections: 4096,
            agent_connections: 256,
        }
    }
}

/// The `[cloak]` table: what a `sealed` network does to hide sizes and timing from its relays. The
/// default is nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cloak {
    /// The smallest size class of a body, or 0 for no padding. Each class is twice the last.
    pub padding: u32,
    /// The longest that a round is held back, at random.
    pub jitter: Duration,
    /// The time between an open lane's rounds, which are empty when it has nothing to send.
    pub cover: Option<Duration>,
}

impl Cloak {
    /// The most that `padding` can be set to.
    pub const MAX_PADDING: u32 = 256 << 10;
    /// The class of every body that is too long for the others. A sender's fullest round fits it.
    pub const TOP_CLASS: usize = 258 << 10;
    /// The most that `jitter` and `cover` can be set to, which is well within a send's timeout.
    pub const MAX_DELAY: Duration = Duration::from_secs(5);

    /// The length that a body of `len` bytes is padded to.
    pub fn class_of(&self, len: usize) -> usize {
        let smallest = self.padding as usize;
        if smallest == 0 {
            return len;
        }
        let class = smallest * len.div_ceil(smallest).next_power_of_two();
        if class <= Self::MAX_PADDING as usize { class } else { len.max(Self::TOP_CLASS) }
    }
}
