//! For each address, the lanes that have messages without an outcome. A new lane follows the one
//! that was given a message last.

use std::collections::BTreeMap;

use mirrornet_common::{Address, LaneId};

#[derive(Debug, Default)]
pub(super) struct BusyLanes {
    lanes: BTreeMap<(Address, Recency), LaneId>,
    last: Recency,
}

/// A lane's place in the order in which lanes were last given a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Recency(u64);

impl BusyLanes {
    /// Moves a lane that has been given a message from its place, if it has one, to the end.
    pub(crate) fn move_to_end(
        &mut self,
        to: &Address,
        lane: LaneId,
        place: Option<Recency>,
    ) -> Recency {
        if place != Some(self.last) {
            self.remove(to, place);
            self.last.0 += 1;
            self.lanes.insert((to.clone(), self.last), lane);
        }
        self.last
    }

    pub(crate) fn remove(&mut self, to: &Address, place: Option<Recency>) {
        if let Some(place) = place {
            self.lanes.remove(&(to.clone(), place));
        }
    }

    /// Takes out one of the lanes to an address that come before `place`.
    pub(crate) fn pop_before(&mut self, to: &Address, place: Recency) -> Option<LaneId> {
        let (key, _) = self.lanes.range((to.clone(), Recency(0))..(to.clone(), place)).next()?;
        self.lanes.remove(&key.clone())
    }

    pub(crate) fn latest(&self, to: &Address) -> Option<LaneId> {
        let mut lanes = self.lanes.range((to.clone(), Recency(0))..=(to.clone(), self.last));
        lanes.next_back().map(|(_, &lane)| lane)
    }
}
