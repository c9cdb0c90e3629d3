//! The rounds of one outbox in the order in which they were cut, and how far each link has got.
//!
//! A link that stalls leaves its cursor standing, so nothing piles up for it.

use std::collections::BTreeMap;

use mirrornet_common::{RelayIndex, RelaySet, RouteSets};

use crate::batch::BatchId;

#[derive(Debug)]
pub(crate) struct Queue {
    /// Each round's batch and part, by its order.
    rounds: BTreeMap<u64, (BatchId, usize)>,
    /// For each relay, the rounds from this order on have yet to be considered for it.
    cursors: Vec<u64>,
    /// The relays whose links may have something new to send.
    woken: RelaySet,
    /// How many rounds have had carriers picked.
    picks: usize,
}

impl Queue {
    pub(crate) fn new(relays: usize) -> Self {
        Self { rounds: BTreeMap::new(), cursors: vec![0; relays], woken: RelaySet::EMPTY, picks: 0 }
    }

    pub(crate) fn insert(&mut self, order: u64, batch: BatchId, part: usize) {
        self.rounds.insert(order, (batch, part));
        self.picks += 1;
    }

    pub(crate) fn remove(&mut self, order: u64) {
        self.rounds.remove(&order);
    }

    /// Moves a relay's cursor past the next round, and returns that round's batch and part.
    pub(crate) fn advance(&mut self, relay: RelayIndex) -> Option<(BatchId, usize)> {
        let (&order, &round) = self.rounds.range(self.cursors[relay]..).next()?;
        self.cursors[relay] = order + 1;
        Some(round)
    }

    /// Has every round considered for these relays again.
    pub(crate) fn rewind(&mut self, relays: RelaySet) {
        relays.iter().for_each(|relay| self.cursors[relay] = 0);
        self.wake(relays);
    }

    /// Those of `relays` for which every round has been considered.
    pub(crate) fn caught_up(&self, relays: RelaySet) -> RelaySet {
        let newest = self.rounds.last_key_value().map(|(&order, _)| order);
        relays.iter().filter(|&relay| newest < Some(self.cursors[relay])).collect()
    }

    /// Picks t+1 carriers for the next round, or nothing unless that many of the relays that have
    /// room are caught up. Any t+1 include an honest, working one, so the choice only spreads the
    /// load: it moves on by one relay with each round.
    ///
    /// A previous set gets t+1 carriers of its own, for receivers that know no other set. It is never
    /// waited for: if too few of it are ready, some that are not make up the number.
    pub(crate) fn pick_carriers(&self, sets: RouteSets, have_room: RelaySet) -> Option<RelaySet> {
        let ready = self.caught_up(have_room);
        sets.iter().next().filter(|current| current.is_met_by(ready))?;
        let mut carriers = RelaySet::EMPTY;
        for set in sets.iter() {
            let able = (set.members() & ready) - carriers;
            let rest = set.members() - ready - carriers;
            let start = self.picks.checked_rem(able.len()).unwrap_or(0);
            let candidates = able.iter().cycle().skip(start).take(able.len()).chain(rest.iter());
            let lacking = set.majority().saturating_sub((carriers & set.members()).len());
            carriers = carriers | candidates.take(lacking).collect();
        }
        Some(carriers)
    }

    pub(crate) fn wake(&mut self, relays: RelaySet) {
        self.woken = self.woken | relays;
    }

    pub(crate) fn pop_woken(&mut self) -> Option<RelayIndex> {
        self.woken.iter().next().inspect(|&relay| _ = self.woken.remove(relay))
    }
}
