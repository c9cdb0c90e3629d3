//! The receipts that a relay keeps for an address's next consumer, which may have no state.
//!
//! A round stays until all its messages are settled, so its votes alone would bring back those that
//! are. And a lane whose rounds have all gone would look as if it had lost them.

use std::{collections::BTreeMap, ops::Range};

use mirrornet_common::{Address, Header, LaneKey, Name, Receipt, Tick};

use crate::covering::{self, Start};

/// The most receipts for partly settled rounds that are kept for one recipient, at about 300 bytes
/// each. The messages of any further ones may come again to a consumer that has no record of them.
const MAX_PARTIAL: usize = 8192;
/// The most lanes whose last receipt is kept for one recipient. The longest idle is forgotten, and a
/// consumer with no record of it may then wait `gap_wait` for its next message.
const MAX_LANES: usize = 1024;

#[derive(Debug, Default)]
pub(crate) struct SettledReceipts(BTreeMap<Name, RecipientReceipts>);

#[derive(Debug, Default)]
struct RecipientReceipts {
    partial: BTreeMap<Start, Receipt>,
    /// The receipt that reaches furthest in each lane, and when the lane last had any.
    last: BTreeMap<InboxLane, (Tick, Receipt)>,
}

type InboxLane = (Option<Name>, LaneKey);

impl SettledReceipts {
    /// Keeps a receipt that leaves some of a round unsettled, in place of those that it covers.
    pub(crate) fn add_partial(&mut self, receipt: &Receipt) {
        let partial = &mut self.0.entry(receipt.to.agent.clone()).or_default().partial;
        if covering::make_way(partial, receipt, |it| it).is_some() && partial.len() < MAX_PARTIAL {
            let start = covering::start(&receipt.to, &receipt.lane, receipt.numbers.start);
            partial.insert(start, receipt.clone());
        }
    }

    /// Notes how far a lane has been settled.
    pub(crate) fn add_last(&mut self, now: Tick, receipt: &Receipt) {
        let last = &mut self.0.entry(receipt.to.agent.clone()).or_default().last;
        let lane = (receipt.to.inbox.clone(), receipt.lane.clone());
        let (used_at, kept) = last.entry(lane).or_insert_with(|| (now, receipt.clone()));
        *used_at = now;
        if kept.numbers.end < receipt.numbers.end {
            *kept = receipt.clone();
        }
        if last.len() > MAX_LANES {
            let idlest = last.iter().min_by_key(|(_, (used_at, _))| used_at);
            idlest.map(|(lane, _)| lane.clone()).map(|lane| last.remove(&lane));
        }
    }

    /// A partly settled round has gone. Its receipts go too, unless another round `needs` them.
    pub(crate) fn remove_partial(&mut self, round: &Header, needs: impl Fn(&Receipt) -> bool) {
        let Some(own) = self.0.get_mut(&round.to.agent) else { return };
        let at = |number| covering::start(&round.to, &round.lane, number);
        let Range { start, end } = round.numbers();
        covering::remove_from(&mut own.partial, at(0)..at(end), |kept| {
            start < kept.numbers.end && !needs(kept)
        });
    }

    /// All that are kept for an address.
    pub(crate) fn of(&self, address: &Address) -> impl Iterator<Item = &Receipt> {
        let own = self.0.get(&address.agent).into_iter().flat_map(RecipientReceipts::all);
        own.filter(move |receipt| receipt.to == *address)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Receipt> {
        self.0.values().flat_map(RecipientReceipts::all)
    }
}

impl RecipientReceipts {
    fn all(&self) -> impl Iterator<Item = &Receipt> {
        self.partial.values().chain(self.last.values().map(|(_, receipt)| receipt))
    }
}
