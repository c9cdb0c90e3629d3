//! What one connection leaves for the next.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use mirrornet_common::{RoundId, Tick};

/// The stored rounds that are remembered, at about 200 bytes each.
const MAX_STORED: usize = 16_384;
/// The longest outage that they are remembered through. The cluster keeps receipts at least this long.
pub(crate) const MAX_OUTAGE: Duration = Duration::from_secs(120);

/// A sender puts each unsettled round again on a new connection, and a second copy would use up
/// its mailbox. `Nats-Msg-Id` is no cure: after a stream has dropped a duplicate, a replica of
/// nats-server 2.9.10 that restarts can number the messages differently from the others.
#[derive(Debug, Default)]
pub(crate) struct ResumeState {
    /// The first receipt that has not been seen.
    pub(super) next_receipt: Option<u64>,
    pub(super) heard_at: Tick,
    /// Each with the latest polynomial that the cluster has a share of.
    stored: BTreeMap<RoundId, Option<u16>>,
    oldest_first: VecDeque<RoundId>,
}

impl ResumeState {
    pub(super) fn note_stored(&mut self, id: &RoundId, polynomial: Option<u16>) {
        let latest = self.stored.entry(id.clone()).or_insert_with(|| {
            self.oldest_first.push_back(id.clone());
            None
        });
        *latest = polynomial.max(*latest);
        if self.oldest_first.len() > MAX_STORED {
            self.oldest_first.pop_front().map(|oldest| self.stored.remove(&oldest));
        }
    }

    pub(super) fn is_stored(&self, id: &RoundId, polynomial: Option<u16>) -> bool {
        self.stored.get(id).is_some_and(|&latest| polynomial <= latest)
    }

    /// After a long outage the rounds are put again, which also brings their receipts back.
    pub(super) fn resume(&mut self, now: Tick) {
        if self.heard_at + MAX_OUTAGE < now {
            self.stored.clear();
            self.oldest_first.clear();
        }
    }
}
