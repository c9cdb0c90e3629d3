//! The rounds that the route has voted for, and that are still in the agent's streams.

use std::collections::{BTreeMap, VecDeque};

use mirrornet_common::{Header, Name, Receipt, RoundId, Timestamp};

use super::unsettled::Unsettled;
use crate::layout::Bin;

/// The receipts kept for rounds that are seen only after them.
const RECENT: usize = 256;
/// An honest lane's rounds do not overlap, so only those at a receipt's two ends outlast it.
const SURVIVORS: usize = 2;

/// A message in a stream.
pub(super) type Place = (Bin, u64);

/// A sender and one of the agent's inboxes, which have a quota together as at a relay.
pub(super) type Mailbox = (Name, Option<Name>);

pub(super) fn mailbox(header: &Header) -> Mailbox {
    (header.lane.sender.clone(), header.to.inbox.clone())
}

/// Where a round is, and the length of its body if that is there too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stored {
    pub place: Place,
    pub body: Option<u32>,
}

#[derive(Debug, Default)]
pub(super) struct Holdings {
    held: BTreeMap<RoundId, Held>,
    by_mailbox: BTreeMap<Mailbox, u64>,
    recent: VecDeque<Receipt>,
}

#[derive(Debug)]
struct Held {
    stored: Stored,
    inbox: Option<Name>,
    unsettled: Unsettled,
    expires_at: Timestamp,
    seen_at: Timestamp,
}

impl Holdings {
    pub(crate) fn len(&self) -> u64 {
        self.held.len() as u64
    }

    pub(crate) fn len_of(&self, mailbox: &Mailbox) -> u64 {
        self.by_mailbox.get(mailbox).copied().unwrap_or(0)
    }

    pub(crate) fn has_receipts(&self) -> bool {
        !self.recent.is_empty()
    }

    pub(crate) fn find(&self, id: &RoundId) -> Option<Stored> {
        self.held.get(id).map(|held| held.stored)
    }

    /// The messages of a round that no recent receipt covers.
    pub(crate) fn unsettled(&self, header: &Header) -> Unsettled {
        let mut unsettled = Unsettled::all(header.numbers());
        let receipts = self.recent.iter().filter(|it| it.lane == header.lane && it.to == header.to);
        receipts.for_each(|receipt| unsettled.settle(&receipt.numbers));
        unsettled
    }

    /// Takes a round whose id is not held.
    pub(crate) fn insert(
        &mut self,
        now: Timestamp,
        header: &Header,
        stored: Stored,
        left: Unsettled,
    ) {
        let inbox = header.to.inbox.clone();
        let expires_at = header.expires_at;
        let held = Held { stored, inbox, unsettled: left, expires_at, seen_at: now };
        self.held.insert(header.round(), held);
        *self.by_mailbox.entry(mailbox(header)).or_default() += 1;
    }

    /// Keeps one of two copies of a round, and returns the other.
    ///
    /// The choice does not depend on which was seen first, or two readers could each delete the
    /// copy that the other keeps.
    pub(crate) fn choose(&mut self, id: &RoundId, mut other: Stored) -> Option<Place> {
        let kept = &mut self.held.get_mut(id)?.stored;
        let rank = |copy: &Stored| (copy.body.is_none(), copy.place);
        if rank(&other) < rank(kept) {
            std::mem::swap(kept, &mut other);
        }
        (other.place != kept.place).then_some(other.place)
    }

    /// Applies a receipt, and takes the rounds that it leaves with no message to wait for.
    ///
    /// Its work is bounded by what it removes. Rounds that overlap may be left to expire.
    pub(crate) fn settle(&mut self, receipt: Receipt) -> Vec<Place> {
        let at = |number| RoundId { first: receipt.lane.message(number), part: 0 };
        let mut settled = Vec::new();
        let mut survivors = 0;
        for (id, held) in self.held.range_mut(at(0)..at(receipt.numbers.end)).rev() {
            if held.unsettled.end() <= receipt.numbers.start || survivors == SURVIVORS {
                break;
            }
            if held.inbox == receipt.to.inbox {
                held.unsettled.settle(&receipt.numbers);
            }
            if held.unsettled.is_empty() { settled.push(id.clone()) } else { survivors += 1 }
        }
        if self.recent.len() == RECENT {
            self.recent.pop_front();
        }
        self.recent.push_back(receipt);
        settled.iter().filter_map(|id| self.remove(id)).map(|(place, _)| place).collect()
    }

    /// Takes the rounds that expired before one moment, and were first seen before another.
    pub(crate) fn take_expired(&mut self, expired: Timestamp, seen: Timestamp) -> Vec<Place> {
        let taken = self.take(|held| held.expires_at < expired && held.seen_at < seen);
        taken.into_iter().map(|(place, _)| place).collect()
    }

    /// Takes an inbox's rounds, each with its expiry.
    pub(crate) fn take_inbox(&mut self, inbox: &Option<Name>) -> Vec<(Place, Timestamp)> {
        self.take(|held| held.inbox == *inbox)
    }

    pub(crate) fn remove(&mut self, id: &RoundId) -> Option<(Place, Timestamp)> {
        let held = self.held.remove(id)?;
        let mailbox = (id.first.lane.sender.clone(), held.inbox);
        let count = self.by_mailbox.get_mut(&mailbox)?;
        *count -= 1;
        if *count == 0 {
            self.by_mailbox.remove(&mailbox);
        }
        Some((held.stored.place, held.expires_at))
    }

    fn take(&mut self, is_taken: impl Fn(&Held) -> bool) -> Vec<(Place, Timestamp)> {
        let taken = self.held.iter().filter(|(_, held)| is_taken(held));
        let ids: Vec<_> = taken.map(|(id, _)| id.clone()).collect();
        ids.iter().filter_map(|id| self.remove(id)).collect()
    }
}
