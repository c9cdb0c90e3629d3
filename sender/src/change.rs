//! What a running sender does when its network changes.

use std::sync::Arc;

use mirrornet_common::{Network, Now, RelaySet};

use crate::{
    SendError, Sender,
    batch::{Batch, Round},
    links::Link,
};

impl Sender {
    /// Takes a network that is [seated after](Network::seated_after) the running one. Lanes stay
    /// open. What a relay that has left said is forgotten, one that has joined is given every
    /// unsettled round, and the sends that are waiting are judged by the new current set.
    pub fn handle_network(&mut self, now: Now, network: Arc<Network>) {
        let stay = self.network.shared_with(&network);
        let (gone, joined) =
            (self.network.sets().members() - stay, network.sets().members() - stay);
        let current = network.quorum;
        let replaced = current != self.network.quorum || !(current.members() & joined).is_empty();
        self.links.resize_with(self.links.len().max(network.relays.len()), Link::default);
        (gone | joined).iter().for_each(|relay| self.links[relay] = Link::default());

        for lane in self.lanes.values_mut() {
            let limits = &network.limits;
            lane.ttl = lane.options.ttl.unwrap_or(limits.ttl).min(limits.max_ttl);
            lane.unlisted = !network.agents.contains(&lane.to.agent);
            for batch in lane.batches.values_mut() {
                let stored = |batch: &Batch, network: &Network| {
                    let rounds = batch.rounds.iter().filter(|r| network.quorum.is_met_by(r.stored));
                    rounds.fold((0, 0), |(n, len), r| (n + 1, len + r.vote.header.body_len as u64))
                };
                let (_, bytes_before) = stored(batch, &self.network);
                batch.reseat(gone, joined);
                let (rounds, bytes) = stored(batch, &network);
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
        self.fail_uncarried();
        self.review_all(now);
    }

    /// Fails the sends that a smaller route set has left with too few carriers. Its witnesses could
    /// otherwise make up a majority for a round whose body no working relay has.
    fn fail_uncarried(&mut self) {
        let is_carried = |round: &Round| self.sets.is_met_by(round.carriers);
        let uncarried = self.lanes.iter().flat_map(|(&id, lane)| {
            let batches = lane.batches.iter();
            let batches =
                batches.filter(move |(_, b)| b.pinned && !b.rounds.iter().all(is_carried));
            batches.map(move |(&first, _)| (id, first))
        });
        for batch in uncarried.collect::<Vec<_>>() {
            if let Some(report) = self.describe(batch, false) {
                self.fail_batch(batch, SendError::NoQuorum(report));
            }
        }
    }
}

impl Batch {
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
