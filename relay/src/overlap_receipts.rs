//! The receipts that a relay keeps, though their rounds have gone, while two route sets are in force.
//!
//! A relay that joins is given rounds by their senders, and receipts only by a consumer that knows
//! of it. So it may vote for a round that is settled, and the next consumer learns that from here.

use std::collections::BTreeMap;

use mirrornet_common::{Address, AddressExt, Name, Network, Receipt, Timestamp};

use crate::covering::{self, Start};

/// The most that are kept for one recipient, at about 400 bytes each. The oldest are forgotten.
const MAX_KEPT: usize = 4096;

#[derive(Debug, Default)]
pub(crate) struct OverlapReceipts(BTreeMap<Name, RecipientReceipts>);

#[derive(Debug, Default)]
struct RecipientReceipts {
    /// Each has its turn, which is how many were added before it. None covers another.
    by_start: BTreeMap<Start, (u64, Receipt)>,
    by_turn: BTreeMap<u64, Start>,
    added: u64,
}

impl OverlapReceipts {
    /// Keeps a receipt in place of those that it covers, if its recipient has two route sets.
    pub(crate) fn add(&mut self, now: Timestamp, network: &Network, receipt: &Receipt) {
        if has_two_sets(now, network, &receipt.to.agent) && !receipt.to.is_for_signals() {
            self.0.entry(receipt.to.agent.clone()).or_default().add(receipt);
        }
    }

    /// Forgets those of the recipients that have one route set again.
    pub(crate) fn sweep(&mut self, now: Timestamp, network: &Network) {
        self.0.retain(|agent, _| has_two_sets(now, network, agent));
    }

    /// All that are kept for an address.
    pub(crate) fn of(&self, address: &Address) -> impl Iterator<Item = &Receipt> {
        let own = self.0.get(&address.agent).into_iter().flat_map(|own| own.by_start.values());
        own.map(|(_, receipt)| receipt).filter(move |receipt| receipt.to == *address)
    }
}

impl RecipientReceipts {
    fn add(&mut self, receipt: &Receipt) {
        let Some(covered) = covering::make_way(&mut self.by_start, receipt, |(_, it)| it) else {
            return;
        };
        covered.iter().for_each(|(turn, _)| _ = self.by_turn.remove(turn));
        let start = covering::start(&receipt.to, &receipt.lane, receipt.numbers.start);
        self.by_start.insert(start.clone(), (self.added, receipt.clone()));
        self.by_turn.insert(self.added, start);
        self.added += 1;
        if self.by_turn.len() > MAX_KEPT {
            self.by_turn.pop_first().map(|(_, start)| self.by_start.remove(&start));
        }
    }
}

fn has_two_sets(now: Timestamp, network: &Network, agent: &Name) -> bool {
    let home = network.homes.as_ref().and_then(|homes| homes.of.get(agent));
    network.sets().at(now).previous().is_some() || home.is_some_and(|it| it.previous.is_some())
}
