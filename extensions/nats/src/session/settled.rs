//! The receipts that an agent's consumers have left in its streams for the next, which may have no
//! state. A round stays until all its messages are settled, so its vote alone would bring back those
//! that are.

use std::collections::BTreeMap;

use mirrornet_common::{LaneKey, Name, Receipt};

use crate::layout::Place;

/// The most that are kept, at about 300 bytes each, as at a relay.
const MAX_SETTLED: usize = 8192;

#[derive(Debug, Default)]
pub(super) struct SettledReceipts {
    by_lane: BTreeMap<LaneKey, BTreeMap<Place, Receipt>>,
    len: usize,
}

impl SettledReceipts {
    pub(super) fn has_room(&self) -> bool {
        self.len < MAX_SETTLED
    }

    pub(super) fn contains(&self, receipt: &Receipt) -> bool {
        self.by_lane.get(&receipt.lane).is_some_and(|it| it.values().any(|kept| kept == receipt))
    }

    /// Says whether the receipt is kept.
    pub(super) fn insert(&mut self, place: Place, receipt: &Receipt) -> bool {
        if !self.has_room() {
            return self.by_lane.get(&receipt.lane).is_some_and(|it| it.contains_key(&place));
        }
        let receipts = self.by_lane.entry(receipt.lane.clone()).or_default();
        self.len += usize::from(receipts.insert(place, receipt.clone()).is_none());
        true
    }

    pub(super) fn lanes(&self) -> Vec<LaneKey> {
        self.by_lane.keys().cloned().collect()
    }

    /// Takes those of a lane that `is_taken` picks.
    pub(super) fn take(
        &mut self,
        lane: &LaneKey,
        is_taken: impl Fn(&Receipt) -> bool,
    ) -> Vec<Place> {
        let Some(receipts) = self.by_lane.get_mut(lane) else { return Vec::new() };
        let taken = receipts.iter().filter(|(_, receipt)| is_taken(receipt));
        let places: Vec<_> = taken.map(|(&place, _)| place).collect();
        receipts.retain(|place, _| places.binary_search(place).is_err());
        if receipts.is_empty() {
            self.by_lane.remove(lane);
        }
        self.len -= places.len();
        places
    }

    pub(super) fn forget_inbox(&mut self, inbox: &Option<Name>) {
        for lane in self.lanes() {
            self.take(&lane, |receipt| receipt.to.inbox == *inbox);
        }
    }
}
