//! The purges that are kept, and the ways to find them.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use mirrornet_common::{
    Address, Header, LaneKey, MessageId, Name, Timestamp, header::MAX_COUNT, protection::Purge,
};

use crate::interface::Seq;

#[derive(Debug, Default)]
pub(super) struct PurgeIndex {
    by_seq: BTreeMap<Seq, Arc<Purge>>,
    /// Each range's end, by its first message.
    by_start: BTreeMap<(MessageId, Seq), u64>,
    by_address: BTreeSet<(Address, Seq)>,
    by_expiry: BTreeSet<(Timestamp, Seq)>,
    /// How many ranges each agent has purged.
    ranges: BTreeMap<Name, usize>,
}

impl PurgeIndex {
    pub(super) fn insert(&mut self, seq: Seq, purge: Arc<Purge>) {
        let receipts = purge.receipts();
        *self.ranges.entry(purge.by().clone()).or_default() += receipts.len();
        for receipt in receipts {
            let first = receipt.lane.message(receipt.numbers.start);
            let end = self.by_start.entry((first, seq)).or_default();
            *end = receipt.numbers.end.max(*end);
        }
        self.by_address.insert((purge.mailbox().to.clone(), seq));
        self.by_expiry.insert((purge.until(), seq));
        self.by_seq.insert(seq, purge);
    }

    /// Forgets a purge whose messages no relay would take any more.
    pub(super) fn pop_expired(&mut self, time: Timestamp, max_skew: Duration) -> Option<Seq> {
        self.by_expiry.first().filter(|(until, _)| *until + max_skew < time)?;
        let (_, seq) = self.by_expiry.pop_first()?;
        let purge = self.by_seq.remove(&seq)?;
        let receipts = purge.receipts();
        *self.ranges.get_mut(purge.by())? -= receipts.len();
        for receipt in receipts {
            self.by_start.remove(&(receipt.lane.message(receipt.numbers.start), seq));
        }
        self.by_address.remove(&(purge.mailbox().to.clone(), seq));
        Some(seq)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_seq.is_empty()
    }

    /// How many ranges an agent has purged.
    pub(super) fn ranges_of(&self, agent: &Name) -> usize {
        self.ranges.get(agent).copied().unwrap_or(0)
    }

    pub(super) fn get(&self, seq: Seq) -> Option<&Arc<Purge>> {
        self.by_seq.get(&seq)
    }

    /// The same purge, if it is kept already.
    pub(super) fn find(&self, purge: &Arc<Purge>) -> Option<Seq> {
        let receipt = purge.receipts().into_iter().next()?;
        let first = receipt.lane.message(receipt.numbers.start);
        let alike = self.by_start.range((first.clone(), 0)..=(first, Seq::MAX));
        alike.map(|(&(_, seq), _)| seq).find(|&seq| self.get(seq) == Some(purge))
    }

    /// Those that have any of a round's messages.
    pub(super) fn touching(&self, header: &Header) -> BTreeMap<Seq, Arc<Purge>> {
        self.with_any(&header.lane, header.numbers(), &header.to)
    }

    /// Who purged a message, if anyone has.
    pub(super) fn author(&self, id: &MessageId, to: &Address) -> Option<Name> {
        let purges = self.with_any(&id.lane, id.number..id.number.saturating_add(1), to);
        purges.values().next().map(|purge| purge.by().clone())
    }

    fn with_any(
        &self,
        lane: &LaneKey,
        numbers: Range<u64>,
        to: &Address,
    ) -> BTreeMap<Seq, Arc<Purge>> {
        if self.is_empty() {
            return BTreeMap::new();
        }
        let at = |number| (lane.message(number), 0);
        let earliest = numbers.start.saturating_sub(MAX_COUNT.into());
        let near = self.by_start.range(at(earliest)..at(numbers.end));
        let touching = near.filter(|(_, end)| numbers.start < **end).map(|(&(_, seq), _)| seq);
        let purges = touching.map(|seq| (seq, self.by_seq[&seq].clone()));
        purges.filter(|(_, purge)| purge.mailbox().to == *to).collect()
    }

    /// All that are kept for an address.
    pub(super) fn of(&self, address: &Address) -> impl Iterator<Item = (Seq, &Arc<Purge>)> {
        let own = self.by_address.range((address.clone(), 0)..=(address.clone(), Seq::MAX));
        own.map(|(_, seq)| (*seq, &self.by_seq[seq]))
    }
}
