//! Turns verdicts that are on disk into receipts: signed once for all relays, and under cover
//! traffic held back, so that their timing does not show which rounds were real.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::Range,
    time::Duration,
};

use mirrornet_common::{
    Frame, Header, LaneKey, MessageId, Now, Protection, Receipt, RelayIndex, RelaySet, Tick,
    Verdict, protection::protect_receipt,
};

use crate::{
    Receiver,
    ledger::is_due,
    spans::{Mark, Sync},
};

/// The most signed receipts kept, at under 1 KB each, to answer votes that come after them.
const MAX_SIGNED: usize = 1024;
/// How many receipts one relay's votes can have signed afresh in each such span. Past it, its
/// subscription starts over later, which brings back the need for the rest.
const REPEAT_LIMIT: (u32, Duration) = (5000, Duration::from_secs(10));

#[derive(Debug, Default)]
pub(crate) struct Receipts {
    /// By their first message, each with the verdict that it may hide.
    signed: BTreeMap<MessageId, (Verdict, Receipt)>,
    oldest_first: VecDeque<MessageId>,
    /// When each relay's span began, and how many signatures it has had.
    repeats: BTreeMap<RelayIndex, (Tick, u32)>,
    /// Messages whose receipts may not go yet, and when each may, soonest first.
    held: BTreeSet<MessageId>,
    releases: VecDeque<(Tick, MessageId)>,
}

impl Receipts {
    pub fn forget_signed(&mut self) {
        self.signed.clear();
        self.oldest_first.clear();
    }

    pub fn forget_relays(&mut self, gone: RelaySet) {
        self.repeats.retain(|&relay, _| !gone.contains(relay));
    }

    pub fn next_release(&self) -> Option<Tick> {
        self.releases.front().map(|(at, _)| *at)
    }

    /// A signed receipt that gives message `id` this verdict.
    fn find(&self, id: &MessageId, verdict: &Verdict) -> Option<&Receipt> {
        let (_, (given, receipt)) =
            self.signed.range(id.lane.message(0)..=id.clone()).next_back()?;
        (given == verdict && receipt.numbers.contains(&id.number)).then_some(receipt)
    }

    fn keep(&mut self, verdict: &Verdict, receipt: &Receipt) {
        let id = receipt.lane.message(receipt.numbers.start);
        if self.signed.insert(id.clone(), (verdict.clone(), receipt.clone())).is_none() {
            self.oldest_first.push_back(id);
        }
        if self.oldest_first.len() > MAX_SIGNED {
            self.oldest_first.pop_front().map(|oldest| self.signed.remove(&oldest));
        }
    }

    /// Counts a signature against a relay, unless it has had its share.
    fn charge(&mut self, now: Tick, relay: RelayIndex) -> bool {
        let (limit, span) = REPEAT_LIMIT;
        let used = self.repeats.entry(relay).or_default();
        if used.0 + span <= now {
            *used = (now, 0);
        }
        used.1 = used.1.saturating_add(1);
        used.1 <= limit
    }
}

impl Receiver {
    /// Lets go the receipts that cover traffic is holding back, for an inbox that is closing.
    pub fn release_receipts(&mut self) {
        self.release_until(Tick::MAX);
    }

    /// Tells every relay of a verdict that has reached the disk.
    pub(crate) fn announce(&mut self, lane: &LaneKey, numbers: Range<u64>, verdict: &Verdict) {
        self.tell(None, lane, numbers, verdict);
    }

    /// Answers a vote with the receipts that its round already has, and says whether any of its
    /// messages is still to be delivered. It changes nothing, so one relay's word is enough.
    pub(crate) fn repeat_receipts(&mut self, now: Now, relay: RelayIndex, header: &Header) -> bool {
        let (due, settled) = self.look_up(&header.lane, header.numbers());
        for (numbers, verdict) in settled {
            self.tell(Some((now.tick, relay)), &header.lane, numbers, &verdict);
        }
        due
    }

    /// Under cover traffic, keeps back the receipt of a round that is being opened for one
    /// interval. An application that answers within that time looks the same as none.
    pub(crate) fn hold_receipt(&mut self, now: Now, id: &MessageId) {
        if let Some(interval) = self.network.cloak.cover {
            self.receipts.held.insert(id.clone());
            self.receipts.releases.push_back((now.tick + interval, id.clone()));
        }
    }

    pub(crate) fn release_until(&mut self, now: Tick) {
        while self.receipts.next_release().is_some_and(|at| at <= now)
            && let Some((_, id)) = self.receipts.releases.pop_front()
        {
            self.receipts.held.remove(&id);
            for (numbers, verdict) in self.look_up(&id.lane, id.number..id.number + 1).1 {
                self.announce(&id.lane, numbers, &verdict);
            }
        }
    }

    /// Whether any of these messages is still to be delivered, and the verdicts that are on disk.
    fn look_up(&self, lane: &LaneKey, numbers: Range<u64>) -> (bool, Vec<(Range<u64>, Verdict)>) {
        let mut due = false;
        let mut settled = Vec::new();
        for (numbers, mark) in self.ledger.spans(lane).pieces(numbers) {
            due |= is_due(mark);
            if let Some(Mark::Settled(verdict, Sync::Durable)) = mark {
                settled.push((numbers, verdict.clone()));
            }
        }
        (due, settled)
    }

    /// Sends the receipts for a verdict to the relay that `asked`, or else to all.
    fn tell(
        &mut self,
        asked: Option<(Tick, RelayIndex)>,
        lane: &LaneKey,
        mut numbers: Range<u64>,
        verdict: &Verdict,
    ) {
        let relays = asked.map_or(self.feeds.up, |(_, relay)| RelaySet::only(relay));
        while !numbers.is_empty() {
            let id = lane.message(numbers.start);
            let held = self.receipts.held.range(id.clone()..lane.message(numbers.end)).next();
            let free = numbers.start..held.map_or(numbers.end, |held| held.number);
            let Some(plain) = Receipt::covering(lane, &self.address, free, verdict).next() else {
                numbers.start += 1;
                continue;
            };
            let Some(receipt) = self.prove(asked, &id, plain) else { return };
            numbers.start = receipt.numbers.end;
            self.feeds.send(relays, &Frame::Receipt(receipt));
        }
    }

    /// `plain` as the topology's protection would have it, or an earlier receipt that says the
    /// same of its first message, `id`.
    fn prove(
        &mut self,
        asked: Option<(Tick, RelayIndex)>,
        id: &MessageId,
        plain: Receipt,
    ) -> Option<Receipt> {
        if self.network.protection == Protection::Quorum {
            return Some(plain);
        }
        if let Some(receipt) = self.receipts.find(id, &plain.verdict) {
            return Some(receipt.clone());
        }
        if let Some((_, relay)) = asked.filter(|&(now, relay)| !self.receipts.charge(now, relay)) {
            self.feeds.stale.insert(relay);
            return None;
        }
        let verdict = plain.verdict.clone();
        let receipt = protect_receipt(self.identity.as_mut()?, &self.network, plain)?;
        self.receipts.keep(&verdict, &receipt);
        Some(receipt)
    }
}
