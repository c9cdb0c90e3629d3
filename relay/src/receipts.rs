//! The receipts that a relay remembers, and those that it has yet to pass on.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Bound,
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

    /// The receipts for a round's lane with when they came, oldest first.
    pub(crate) fn for_lane<'a>(
        &'a self,
        header: &'a Header,
    ) -> impl Iterator<Item = &'a (Tick, Receipt)> {
        let recent = self.0.get(&header.lane.sender).into_iter().flatten();
        recent.filter(|(_, receipt)| receipt.lane.id == header.lane.id && receipt.to == header.to)
    }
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
