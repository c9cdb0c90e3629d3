//! The receipts that a relay remembers, and those that it has yet to pass on.

use std::{
    collections::{BTreeMap, VecDeque, vec_deque},
    ops::{Bound, Range},
};

use mirrornet_common::{Header, Name, Receipt, Tick};

/// The receipts remembered for each sender, at about 200 bytes each.
const MAX_RECENT: usize = 64;
/// The most unread receipts from one recipient, at about 200 bytes each. Further ones are dropped:
/// ending the connection would let one agent cut another off.
const MAX_UNREAD: usize = 8192;

/// The latest receipts for each sender. They spare a round that comes after its receipt a trip to
/// the disk and the receiver. Forgetting one costs only that trip.
#[derive(Debug, Default)]
pub(crate) struct RecentReceipts(BTreeMap<Name, VecDeque<(Tick, Receipt)>>);

impl RecentReceipts {
    pub(crate) fn add(&mut self, now: Tick, receipt: Receipt) {
        let recent = self.0.entry(receipt.lane.sender.clone()).or_default();
        if recent.len() == MAX_RECENT {
            recent.pop_front();
        }
        recent.push_back((now, receipt));
    }

    /// The receipts for any of a round's messages, oldest first.
    pub(crate) fn for_round<'a>(&'a self, round: &'a Header) -> impl Iterator<Item = &'a Receipt> {
        let Range { start, end } = round.numbers();
        let receipts = self.of_sender(round).map(|(_, receipt)| receipt);
        receipts.filter(move |it| {
            start < it.numbers.end && it.numbers.start < end && is_of_lane(it, round)
        })
    }

    /// When a round's lane last had a receipt.
    pub(crate) fn latest(&self, round: &Header) -> Option<Tick> {
        self.of_sender(round).rfind(|(_, receipt)| is_of_lane(receipt, round)).map(|(at, _)| *at)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Receipt> {
        self.0.values().flatten().map(|(_, receipt)| receipt)
    }

    fn of_sender(&self, round: &Header) -> vec_deque::Iter<'_, (Tick, Receipt)> {
        self.0.get(&round.lane.sender).map(VecDeque::iter).unwrap_or_default()
    }
}

fn is_of_lane(receipt: &Receipt, round: &Header) -> bool {
    receipt.lane.id == round.lane.id && receipt.to == round.to
}

/// The receipts that wait to be sent on one connection. The agents that gave them take turns.
#[derive(Debug, Default)]
pub(crate) struct ReceiptQueue {
    by_recipient: BTreeMap<Name, VecDeque<Receipt>>,
    last_served: Option<Name>,
}

impl ReceiptQueue {
    pub(crate) fn push(&mut self, receipt: Receipt) {
        let unread = self.by_recipient.entry(receipt.to.agent.clone()).or_default();
        if unread.len() < MAX_UNREAD {
            unread.push_back(receipt);
        }
    }

    pub(crate) fn pop(&mut self) -> Option<Receipt> {
        let after = self.last_served.take().map_or(Bound::Unbounded, Bound::Excluded);
        let next = self.by_recipient.range((after, Bound::Unbounded)).next();
        let recipient = next.or(self.by_recipient.first_key_value())?.0.clone();
        let unread = self.by_recipient.get_mut(&recipient)?;
        let receipt = unread.pop_front();
        if unread.is_empty() {
            self.by_recipient.remove(&recipient);
        }
        self.last_served = Some(recipient);
        receipt
    }
}
