//! The rounds that the route has voted for, and that are still in the agent's streams.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, VecDeque},
    ops::Range,
};

use mirrornet_common::{Digest, Header, Name, Receipt, RoundId, Timestamp, Vote};
use rangemap::RangeSet;

use crate::layout::{Place, StreamKind};

/// The receipts kept for rounds that are seen only after them.
const MAX_RECENT_RECEIPTS: usize = 256;
/// An honest lane's rounds do not overlap, so only those at a receipt's two ends outlast it.
const MAX_KEPT: usize = 2;

/// A sender and one of the agent's inboxes, which have a quota together as at a relay.
pub(super) type QuotaKey = (Name, Option<Name>);

pub(super) fn quota_key(header: &Header) -> QuotaKey {
    (header.lane.sender.clone(), header.to.inbox.clone())
}

/// Where a round is, and the length of its body if that is there too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct RoundCopy {
    pub place: Place,
    pub body: Option<u32>,
    /// The latest that it has a share of.
    pub polynomial: Option<u16>,
}

#[derive(Debug, Default)]
pub(super) struct VotedRounds {
    rounds: BTreeMap<RoundId, VotedRound>,
    by_quota: BTreeMap<QuotaKey, u64>,
    recent: VecDeque<Receipt>,
}

#[derive(Debug)]
struct VotedRound {
    digest: Digest,
    copy: RoundCopy,
    inbox: Option<Name>,
    coverage: Coverage,
    expires_at: Timestamp,
    seen_at: Timestamp,
}

/// Which of a round's messages have a receipt.
#[derive(Debug)]
pub(super) struct Coverage {
    numbers: Range<u64>,
    covered: RangeSet<u64>,
}

impl Coverage {
    pub(crate) fn is_complete(&self) -> bool {
        self.covered.first() == Some(&self.numbers)
    }

    fn add(&mut self, receipt: &Receipt) {
        let start = receipt.numbers.start.max(self.numbers.start);
        let end = receipt.numbers.end.min(self.numbers.end);
        if start < end {
            self.covered.insert(start..end);
        }
    }
}

impl VotedRounds {
    pub(crate) fn len(&self) -> u64 {
        self.rounds.len() as u64
    }

    pub(crate) fn len_of(&self, key: &QuotaKey) -> u64 {
        self.by_quota.get(key).copied().unwrap_or(0)
    }

    pub(crate) fn has_receipts(&self) -> bool {
        !self.recent.is_empty()
    }

    pub(crate) fn find(&self, id: &RoundId) -> Option<RoundCopy> {
        self.rounds.get(id).map(|round| round.copy)
    }

    /// Whether the route's vote on an id was for this digest.
    pub(crate) fn is_of(&self, id: &RoundId, digest: Digest) -> bool {
        self.rounds.get(id).is_some_and(|round| round.digest == digest)
    }

    /// Whether the copy of a round that is kept is the one at `place`.
    pub(crate) fn keeps(&self, id: &RoundId, place: Place) -> bool {
        self.find(id).is_some_and(|copy| copy.place == place)
    }

    /// How much of a round the recent receipts cover.
    pub(crate) fn coverage(&self, header: &Header) -> Coverage {
        let mut coverage = Coverage { numbers: header.numbers(), covered: RangeSet::new() };
        self.receipts_for(header).iter().for_each(|receipt| coverage.add(receipt));
        coverage
    }

    /// The recent receipts that cover some of a round.
    pub(crate) fn receipts_for(&self, header: &Header) -> Vec<Receipt> {
        let numbers = header.numbers();
        let receipts = self.recent.iter().filter(|it| it.lane == header.lane && it.to == header.to);
        let overlaps =
            |it: &&Receipt| it.numbers.start < numbers.end && numbers.start < it.numbers.end;
        receipts.filter(overlaps).cloned().collect()
    }

    /// The stream of a round that a receipt covers some of.
    pub(crate) fn touched_by(&self, receipt: &Receipt) -> Option<StreamKind> {
        let at = |number| RoundId { first: receipt.lane.message(number), part: 0 };
        let (_, last) = self.rounds.range(at(0)..at(receipt.numbers.end)).next_back()?;
        let is_touched =
            last.inbox == receipt.to.inbox && receipt.numbers.start < last.coverage.numbers.end;
        is_touched.then_some(last.copy.place.0)
    }

    /// Takes a round whose id is new.
    pub(crate) fn insert(
        &mut self,
        now: Timestamp,
        vote: &Vote,
        copy: RoundCopy,
        coverage: Coverage,
    ) {
        let header = &vote.header;
        let digest = header.digest(vote.body_hash);
        let inbox = header.to.inbox.clone();
        let round = VotedRound {
            digest,
            copy,
            inbox,
            coverage,
            expires_at: header.expires_at,
            seen_at: now,
        };
        self.rounds.insert(header.round(), round);
        *self.by_quota.entry(quota_key(header)).or_default() += 1;
    }

    /// Keeps one of two copies of a round, and returns the other. Later shares come first: a sender
    /// never makes a witness of a carrier, so keeping those loses no body.
    ///
    /// The choice does not depend on which was seen first, or two readers could each delete the
    /// copy that the other keeps.
    pub(crate) fn choose(&mut self, id: &RoundId, mut other: RoundCopy) -> Option<Place> {
        let kept = &mut self.rounds.get_mut(id)?.copy;
        let rank = |copy: &RoundCopy| (Reverse(copy.polynomial), copy.body.is_none(), copy.place);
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
        let mut kept = 0;
        for (id, round) in self.rounds.range_mut(at(0)..at(receipt.numbers.end)).rev() {
            if round.coverage.numbers.end <= receipt.numbers.start || kept == MAX_KEPT {
                break;
            }
            if round.inbox == receipt.to.inbox {
                round.coverage.add(&receipt);
            }
            if round.coverage.is_complete() { settled.push(id.clone()) } else { kept += 1 }
        }
        if self.recent.len() == MAX_RECENT_RECEIPTS {
            self.recent.pop_front();
        }
        self.recent.push_back(receipt);
        settled.iter().filter_map(|id| self.remove(id)).map(|(place, _)| place).collect()
    }

    /// Takes the rounds that expired before one moment, and were first seen before another.
    pub(crate) fn take_expired(&mut self, expired: Timestamp, seen: Timestamp) -> Vec<Place> {
        let taken = self.take(|round| round.expires_at < expired && round.seen_at < seen);
        taken.into_iter().map(|(place, _)| place).collect()
    }

    /// Takes an inbox's rounds, each with its expiry.
    pub(crate) fn take_inbox(&mut self, inbox: &Option<Name>) -> Vec<(Place, Timestamp)> {
        self.take(|round| round.inbox == *inbox)
    }

    pub(crate) fn remove(&mut self, id: &RoundId) -> Option<(Place, Timestamp)> {
        let round = self.rounds.remove(id)?;
        let key = (id.first.lane.sender.clone(), round.inbox);
        let count = self.by_quota.get_mut(&key)?;
        *count -= 1;
        if *count == 0 {
            self.by_quota.remove(&key);
        }
        Some((round.copy.place, round.expires_at))
    }

    fn take(&mut self, is_taken: impl Fn(&VotedRound) -> bool) -> Vec<(Place, Timestamp)> {
        let taken = self.rounds.iter().filter(|(_, round)| is_taken(round));
        let ids: Vec<_> = taken.map(|(id, _)| id.clone()).collect();
        ids.iter().filter_map(|id| self.remove(id)).collect()
    }
}
