//! What other consumers of the address have settled, as the relays and the pool's members tell it,
//! and what has been purged.
//!
//! A signed receipt proves itself. Under `quorum` it takes a majority of relays that say the same.
//! A purge is signed under every protection.

use std::collections::BTreeMap;

use mirrornet_common::{
    Header, LaneKey, MessageId, Network, Protection, Receipt, RelayIndex, RelaySet, RouteSets,
    Verdict,
    protection::{ProtectionError, Purge, proven_verdict},
};
use rangemap::{RangeMap, RangeSet};

/// The most receipts that are taken from one relay, which is more than an honest one keeps.
const MAX_RECEIPTS: u32 = 16_384;

#[derive(Debug, Default)]
pub(crate) struct EarlierVerdicts {
    proven: BTreeMap<LaneKey, Verdicts>,
    claimed: BTreeMap<LaneKey, BTreeMap<RelayIndex, Verdicts>>,
    /// Those of the proven that were purged.
    purged: BTreeMap<LaneKey, RangeSet<u64>>,
    taken: BTreeMap<RelayIndex, u32>,
    /// The relays that have passed on a purge with a false signature.
    doubted: RelaySet,
}

type Verdicts = RangeMap<u64, Verdict>;

impl EarlierVerdicts {
    pub(crate) fn is_empty(&self) -> bool {
        self.proven.is_empty() && self.claimed.is_empty()
    }

    /// Takes a receipt that a relay has kept. After a false one, it takes no more of that relay's.
    pub(crate) fn add_receipt(&mut self, network: &Network, relay: RelayIndex, receipt: Receipt) {
        let proven = self.proven.get(&receipt.lane);
        let taken = self.taken.entry(relay).or_default();
        if *taken == MAX_RECEIPTS || proven.is_some_and(|it| it.gaps(&receipt.numbers).count() == 0)
        {
            return;
        }
        *taken += 1;
        if network.protection == Protection::Quorum {
            let claims = self.claimed.entry(receipt.lane).or_default().entry(relay).or_default();
            return claims.insert(receipt.numbers, receipt.verdict);
        }
        match proven_verdict(network, &receipt) {
            Ok(Some(verdict)) => {
                self.proven.entry(receipt.lane).or_default().insert(receipt.numbers, verdict);
            }
            Err(error) if error.is_forgery() => *taken = MAX_RECEIPTS,
            _ => {}
        }
    }

    /// Takes a purge, and returns the receipts of it that are news. After a false one, it takes no
    /// more of that relay's.
    pub(crate) fn add_purge(
        &mut self,
        network: &Network,
        relay: RelayIndex,
        purge: &Purge,
    ) -> Vec<Receipt> {
        let mut receipts = purge.receipts();
        receipts.retain(|receipt| {
            self.purged.get(&receipt.lane).is_none_or(|it| it.gaps(&receipt.numbers).count() > 0)
        });
        if receipts.is_empty() || self.doubted.contains(relay) {
            return Vec::new();
        }
        if let Err(error) = purge.check(network) {
            // Honest relays still pass on the purges of an agent that has since lost the right.
            if error == ProtectionError::BadSignature {
                self.doubted.insert(relay);
            }
            return Vec::new();
        }
        for Receipt { lane, numbers, verdict, .. } in receipts.iter().cloned() {
            self.purged.entry(lane.clone()).or_default().insert(numbers.clone());
            self.proven.entry(lane).or_default().insert(numbers, verdict);
        }
        receipts
    }

    /// The verdict of a round whose every message has been purged.
    pub(crate) fn purge_of_all(&self, round: &Header) -> Option<&Verdict> {
        self.purged.get(&round.lane).filter(|it| it.gaps(&round.numbers()).next().is_none())?;
        self.purge_of(&round.lane, round.first)
    }

    /// The verdict of a message that has been purged.
    pub(crate) fn purge_of(&self, lane: &LaneKey, number: u64) -> Option<&Verdict> {
        self.purged.get(lane).filter(|purged| purged.contains(&number))?;
        self.proven.get(lane)?.get(&number)
    }

    /// Takes a verdict on the word of a consumer.
    pub(crate) fn add_verdict(&mut self, id: &MessageId, verdict: Verdict) {
        self.proven.entry(id.lane.clone()).or_default().insert(id.number..id.number + 1, verdict);
    }

    /// The network has changed, so a purge that failed its check may now pass.
    pub(crate) fn forget_relays(&mut self, gone: RelaySet) {
        self.doubted = RelaySet::EMPTY;
        self.taken.retain(|&relay, _| !gone.contains(relay));
        for claims in self.claimed.values_mut() {
            claims.retain(|&relay, _| !gone.contains(relay));
        }
    }

    /// What became of a message, if it is known to be settled.
    pub(crate) fn verdict(&self, sets: RouteSets, id: &MessageId) -> Option<&Verdict> {
        self.proven.get(&id.lane).and_then(|it| it.get(&id.number)).or_else(|| {
            let mut claims = self.claimed.get(&id.lane)?.values();
            claims.find_map(|claims| {
                let verdict = claims.get(&id.number)?;
                let is_same = |other: &Verdicts| other.get(&id.number) == Some(verdict);
                self.has_majority(sets, &id.lane, is_same).then_some(verdict)
            })
        })
    }

    /// Whether a message, or a later one of its lane, is known to be settled.
    pub(crate) fn reaches(&self, sets: RouteSets, id: &MessageId) -> bool {
        let reaches = |verdicts: &Verdicts| verdicts.overlaps(&(id.number..u64::MAX));
        self.proven.get(&id.lane).is_some_and(reaches) || self.has_majority(sets, &id.lane, reaches)
    }

    fn has_majority(
        &self,
        sets: RouteSets,
        lane: &LaneKey,
        says: impl Fn(&Verdicts) -> bool,
    ) -> bool {
        let claims = self.claimed.get(lane).into_iter().flatten();
        sets.is_met_by(claims.filter(|(_, it)| says(it)).map(|(&relay, _)| relay).collect())
    }
}
