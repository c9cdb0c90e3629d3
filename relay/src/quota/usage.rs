//! What rounds count for in the quotas.

use mirrornet_common::{Body, Flags, Vote};

/// What a volatile round costs in memory besides its header and body.
const ROUND_OVERHEAD: u64 = 768;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    pub rounds: u64,
    /// The bytes of the bodies, whether or not this relay carries them.
    pub declared: u64,
    /// The bytes that durable rounds take here.
    pub disk: u64,
    /// The bytes that volatile rounds take here.
    pub memory: u64,
}

impl Usage {
    pub(super) fn of(vote: &Vote) -> Self {
        let declared = vote.header.body_len.into();
        let size = size(vote);
        let volatile = vote.header.flags.has(Flags::VOLATILE);
        let (disk, memory) = if volatile { (0, size + ROUND_OVERHEAD) } else { (size, 0) };
        Self { rounds: 1, declared, disk, memory }
    }

    pub(super) fn apply(&mut self, amount: Self, change: fn(&mut u64, u64)) {
        change(&mut self.rounds, amount.rounds);
        change(&mut self.declared, amount.declared);
        change(&mut self.disk, amount.disk);
        change(&mut self.memory, amount.memory);
    }
}

/// The bytes of a round's header, and of its body if this relay carries it.
pub(crate) fn size(vote: &Vote) -> u64 {
    let body = if vote.body == Body::Absent { 0 } else { vote.header.body_len };
    vote.header.bytes().len() as u64 + u64::from(body)
}
