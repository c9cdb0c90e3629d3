//! What a running sender does when its network changes.

use std::sync::Arc;

use mirrornet_common::{Network, Now, RelaySet, Tick};

use crate::{
    SendError, Sender,
    batch::{Batch, Round},
    lane::Lane,
    links::Link,
};

impl Sender {
    /// Takes a network that is [seated after](Network::seated_after) the running one. Lanes stay
    /// open. What a relay that has left said is forgotten, one that has joined is given every
    /// unsettled round, and the sends that are waiting are judged by the new current set.
    pub fn handle_network(&mut self, now: Now, network: Arc<Network>) {
        let stay = self.network.shared_with(&network);
        let gone = self.network.sets().members() - stay;
        let joined = network.sets().members() - stay;
        let current = network.quorum;
        let replaced = current != self.network.quorum || !(current.members() & joined).is_empty();
        self.links.resize_with(self.links.len().max(network.relays.len()), Link::default);
        (gone | joined).iter().for_each(|relay| self.links[relay] = Link::default());

        for lane in self.lanes.values_mut() {
            lane.follow(&network);
            for batch in lane.batches.values_mut() {
                let (_, bytes_before) = batch.stored(&self.network);
                batch.reseat(gone, joined);
                let (rounds, bytes) = batch.stored(&network);
                batch.majority_rounds = rounds;
                self.stored_bytes = self.stored_bytes + bytes - bytes_before;
                if replaced && batch.pinned {
                    // The new relays get the whole of `grace`, and of the timeout.
                    batch.majority_at = (rounds == batch.parts).then_some(now.tick);
                    lane.progress_at = now.tick;
                }
            }
        }
        (self.sets, self.network) = (network.sets().at(now.wall), network);
        self.woken = self.sets.members();
        self.recheck();
        self.fail_uncarried(now.tick);
        self.review_all(now);
    }

    /// Fails the sends that a smaller route set has left with too few carriers. Its witnesses could
    /// otherwise make up a majority for a round whose body no working relay has.
    pub(crate) fn fail_uncarried(&mut self, now: Tick) {
        let is_carried = |round: &Round| self.sets.is_met_by(round.carriers);
        let uncarried = self.lanes.iter().flat_map(|(&id, lane)| {
            let batches = lane.batches.iter();
            let batches =
                batches.filter(move |(_, b)| b.pinned && !b.rounds.iter().all(is_carried));
            batches.map(move |(&first, _)| (id, first))
        });
        for batch in uncarried.collect::<Vec<_>>() {
            if let Some(report) = self.describe(batch, false) {
                self.fail_batch(now, batch, SendError::NoQuorum(report));
            }
        }
    }
}

impl Lane {
    /// Takes on the terms of another network.
    pub(crate) fn follow(&mut self, network: &Network) {
        let limits = &network.limits;
        self.ttl = self.options.ttl.unwrap_or(limits.ttl).min(limits.max_ttl);
        self.unlisted = !network.agents.contains(&self.to.agent);
    }
}

impl Batch {
    /// How many of its rounds a majority of `network` has stored, and the bytes of their bodies.
    pub(crate) fn stored(&self, network: &Network) -> (u16, u64) {
        let rounds = self.rounds.iter().filter(|round| network.quorum.is_met_by(round.stored));
        rounds.fold((0, 0), |(n, len), round| (n + 1, len + u64::from(round.vote.header.body_len)))
    }

    fn reseat(&mut self, gone: RelaySet, joined: RelaySet) {
        self.receipts.forget(gone);
        for round in &mut self.rounds {
            // A newcomer may be in a carrier's place, and a witness cannot be made a carrier.
            round.carriers = (round.carriers - gone) | joined;
            for set in [&mut round.sent, &mut round.awaiting, &mut round.stored, &mut round.refused]
            {
                *set = *set - gone;
            }
        }
    }
}
