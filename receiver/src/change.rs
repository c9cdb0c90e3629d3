//! What a running receiver does when its network changes.

use std::{collections::BTreeSet, mem, sync::Arc};

use mirrornet_common::{Header, Network, Now, RelaySet, protection::key_id};

use crate::{Receiver, vetting::Vetting};

impl Receiver {
    /// Takes a network that is [seated after](Network::seated_after) the running one. What is
    /// decided stays decided, unless its sender or key has left. Every other vote is asked for again and
    /// judged afresh, so it makes no difference which came first, the vote or the change.
    pub fn handle_network(&mut self, now: Now, network: Arc<Network>) {
        let gone = self.network.sets().members() - self.network.shared_with(&network);
        self.forget_relays(gone);
        self.feeds.reseat(gone, network.relays.len());
        self.ballots.network = network.clone();
        // What failed its check may pass by the new keys, and a receipt may need other protection.
        self.vetting = Vetting::default();
        self.receipts.forget_signed();
        self.sets = network.sets().at(now.wall);
        self.network = network;
        self.counts.forget_departed(&self.network);
        self.forget_unlisted_senders(now);
        // The bodies that a relay holds are learnt again from its votes.
        self.feeds.up.iter().for_each(|relay| self.subscribe(relay));
        self.note_connections(now);
    }

    /// Starts or stops the clock that gaps are timed by.
    pub(crate) fn note_connections(&mut self, now: Now) {
        let since = self.order.connected_at.unwrap_or(now.tick);
        self.order.connected_at = self.sets.is_met_by(self.feeds.up).then_some(since);
    }

    /// Leaves nothing for the next relays with these indices to inherit.
    fn forget_relays(&mut self, gone: RelaySet) {
        gone.iter().for_each(|relay| self.ballots.withdraw(relay));
        self.evidence.forget_relays(gone);
        self.receipts.forget_relays(gone);
        self.clocks.forget_relays(gone);
        self.unconfirmed.1 = self.unconfirmed.1 - gone;
        if self.unconfirmed.1.is_empty() {
            self.unconfirmed.0 = 0;
        }
        for (_, unit) in self.units.iter_mut() {
            let (agreed, dissented) = unit.voters();
            for relay in ((agreed | dissented) & gone).iter() {
                unit.departed.push((self.network.relays[relay].clone(), agreed.contains(relay)));
            }
            for part in &mut unit.parts {
                for set in
                    [&mut part.agreed, &mut part.dissented, &mut part.holders, &mut part.asked]
                {
                    *set = *set - gone;
                }
            }
        }
    }

    /// Drops what is undelivered from senders, or signed by keys, that are no longer listed, and
    /// what has less protection than is asked for. It gets no verdict, so the relays keep it, and it
    /// comes again if that changes back.
    fn forget_unlisted_senders(&mut self, now: Now) {
        let network = self.network.clone();
        let unlisted = |header: &Header| {
            let sender = &header.lane.sender;
            let mut keys = network.keys.get(sender).into_iter().flat_map(|keys| keys.iter());
            !network.agents.contains(sender)
                || header.suite < network.protection.suite()
                || header.suite != 0 && !keys.any(|key| key_id(key) == header.key_id)
        };
        let units = self.units.iter_mut().filter(|(_, unit)| unlisted(&unit.header));
        let mut dropped: BTreeSet<_> = units.map(|(id, _)| id.clone()).collect();
        for id in dropped.iter().rev() {
            let wanted = self.finish(now, id).map_or(Vec::new(), |unit| unit.wanted);
            wanted.into_iter().for_each(|numbers| self.ledger.recall(&id.lane, numbers));
        }
        for message in mem::take(&mut self.opened) {
            let id = message.id();
            if unlisted(&message.origin.header) {
                dropped.insert(message.origin.header.round().first);
                self.ledger.recall(&id.lane, id.number..id.number + 1);
            } else {
                self.opened.push_back(message);
            }
        }
        self.evidence.forget_rounds(|round| {
            dropped.contains(&round.first) || !network.agents.contains(&round.first.lane.sender)
        });
    }
}
