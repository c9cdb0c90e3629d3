//! Passes open lanes from one sender to another, when their recipient's home changes.

use std::{collections::BTreeMap, sync::Arc};

use mirrornet_common::{Name, Network, Now, RelaySet, Tick};

use crate::{SendError, Sender, lane::Lane};

/// A lane with all its unsettled messages, between two senders.
#[derive(Debug)]
pub(crate) struct Handover {
    pub lane: Lane,
    /// The network by whose indices its rounds name relays.
    network: Arc<Network>,
    /// When jitter or cover traffic lets it cut its next round.
    rests_until: Tick,
}

impl Sender {
    /// Takes out each lane whose recipient `leaves`.
    pub(crate) fn hand_over(&mut self, leaves: impl Fn(&Name) -> bool) -> Vec<Handover> {
        let ids = self.lanes.iter().filter(|(_, lane)| leaves(&lane.to.agent)).map(|(&id, _)| id);
        let ids: Vec<_> = ids.collect();
        let rests: BTreeMap<_, _> = self.resting.iter().map(|&(at, id)| (id, at)).collect();
        let mut leaving = Vec::new();
        for id in ids {
            let Some(mut lane) = self.lanes.remove(&id) else { continue };
            for (&first, batch) in &mut lane.batches {
                batch.timer.take().map(|at| self.timers.remove(&(at, (id, first))));
                *self.budget(batch.pinned) -= batch.cost;
                self.stored_bytes -= batch.stored(&self.network).1;
                for round in &mut batch.rounds {
                    self.rounds.remove(&round.order);
                    self.backfill.remove(&round.order);
                    round.awaiting.iter().for_each(|relay| self.links[relay].vacate(relay, round));
                }
            }
            let rests_until = rests.get(&id).copied().unwrap_or_default();
            leaving.push(Handover { lane, network: self.network.clone(), rests_until });
        }
        self.uncut.retain(|id| self.lanes.contains_key(id));
        self.resting.retain(|(_, id)| self.lanes.contains_key(id));
        self.wake_if_waiting();
        leaving
    }

    /// Takes lanes in, much as [`handle_network`](Self::handle_network) takes another route set.
    /// Every round is sent again, since a relay passes a receipt only to connections that gave it
    /// the round.
    pub(crate) fn take_over(&mut self, now: Now, arriving: Vec<Handover>) {
        let mut batches = Vec::new();
        for Handover { mut lane, network, rests_until } in arriving {
            let id = lane.key.id;
            let queued = lane.queued;
            self.admit(now, &mut lane, &network);
            batches.extend(lane.batches.keys().map(|&first| (id, first)));
            self.lanes.insert(id, lane);
            if queued {
                self.rest_until(now.tick, rests_until, id);
            }
        }
        self.woken = self.sets.members();
        self.fail_uncarried(now.tick);
        for key in batches {
            // These relays were never meant to see the mail of an agent that has left.
            if let Some(lane) = self.lanes.get(&key.0).filter(|lane| lane.unlisted) {
                self.fail_batch(now.tick, key, SendError::UnknownAgent(lane.to.agent.clone()));
            }
            self.review(now, key);
        }
    }

    /// Numbers a lane's rounds and relays as this sender does, and counts its memory.
    fn admit(&mut self, now: Now, lane: &mut Lane, from: &Network) {
        let network = self.network.clone();
        let id = lane.key.id;
        let members = network.sets().members();
        let seat = |relay| members.iter().find(|&seat| network.voter(seat) == from.voter(relay));
        let seated = |relays: RelaySet| relays.iter().filter_map(seat).collect::<RelaySet>();
        let known = from.sets().members();
        let joined = members - seated(known);
        let replaced = from.quorum.k() != network.quorum.k()
            || seated(from.quorum.members()) != network.quorum.members();
        lane.follow(&network);
        for (&first, batch) in &mut lane.batches {
            batch.receipts.forget((0..RelaySet::CAPACITY).collect());
            for (part, round) in batch.rounds.iter_mut().enumerate() {
                // A relay refuses a round that it holds in the other role.
                round.carriers = seated(round.carriers & known) | joined;
                round.stored = seated(round.stored & known);
                (round.sent, round.refused) = Default::default();
                round.order = self.next_order;
                self.rounds.insert(round.order, ((id, first), part));
                self.next_order += 1;
            }
            let (rounds, bytes) = batch.stored(&network);
            batch.majority_rounds = rounds;
            self.stored_bytes += bytes;
            *self.budget(batch.pinned) += batch.cost;
            if !batch.pinned {
                self.backfill.extend(batch.rounds.first().map(|round| (round.order, (id, first))));
            } else if replaced {
                batch.majority_at = (rounds == batch.parts).then_some(now.tick);
                lane.progress_at = now.tick;
            }
        }
    }

    fn budget(&mut self, pinned: bool) -> &mut usize {
        if pinned { &mut self.pinned } else { &mut self.backfill_bytes }
    }
}
