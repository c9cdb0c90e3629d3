//! Turns verdicts that are on disk into receipts: signed once for all relays, and under cover
//! traffic delayed, so that their timing does not show which rounds were real.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::Range,
    time::Duration,
};

use mirrornet_common::{
    Frame, Header, LaneKey, MessageId, Protection, Receipt, RelayIndex, RelaySet, Tick, Verdict,
    protection::{SigningIdentity, protect_receipt},
};

use crate::{
    home::Home,
    ledger::{
        Ledger,
        marks::{Durability, Mark, is_due},
    },
};

/// The most signed receipts kept, at under 1 KB each, to answer votes that come after them.
const MAX_SIGNED: usize = 1024;
/// How many receipts one relay's votes can have signed afresh in each `SIGNING_PERIOD`. Past it,
/// its subscription starts over later, which brings back the need for the rest.
const MAX_SIGNATURES: u32 = 5000;
const SIGNING_PERIOD: Duration = Duration::from_secs(10);
/// A receipt that completes an aligned block of one of these sizes is given for all of it. So a
/// relay keeps few receipts for a round or a lane that is settled message by message.
const BLOCKS: [u64; 3] = [32, 256, 4096];

#[derive(Debug, Default)]
pub(crate) struct Receipts {
    identity: Option<SigningIdentity>,
    signed: SignedReceipts,
    /// When each relay's signing period began, and how many signatures it has had in it.
    signatures: BTreeMap<RelayIndex, (Tick, u32)>,
    /// Messages whose receipts may not go yet, and when each may, soonest first.
    delayed: BTreeSet<MessageId>,
    delay_ends: VecDeque<(Tick, MessageId)>,
}

/// Whom a receipt goes to.
#[derive(Clone, Copy)]
enum Audience {
    AllRelays,
    /// A relay that has just voted on a settled round.
    OneRelay {
        relay: RelayIndex,
        at: Tick,
    },
}

/// The latest receipts to be signed.
#[derive(Debug, Default)]
struct SignedReceipts {
    /// By their first message, each with its verdict, which a sealed receipt hides.
    receipts: BTreeMap<MessageId, (Verdict, Receipt)>,
    oldest_first: VecDeque<MessageId>,
}

impl Receipts {
    /// The agent's own keys, once it has been given them.
    pub(crate) fn identity(&self) -> Option<&SigningIdentity> {
        self.identity.as_ref()
    }

    pub(crate) fn set_identity(&mut self, identity: SigningIdentity) {
        self.identity = Some(identity);
        self.signed = SignedReceipts::default();
    }

    /// Forgets the relays that have `gone`, and the receipts that may now need other protection.
    pub(crate) fn handle_network(&mut self, gone: RelaySet) {
        self.signatures.retain(|&relay, _| !gone.contains(relay));
        self.signed = SignedReceipts::default();
    }

    /// Tells every relay of a verdict that has reached the disk.
    pub(crate) fn announce(
        &mut self,
        lane: &LaneKey,
        numbers: Range<u64>,
        verdict: &Verdict,
        ledger: &Ledger,
        home: &mut Home,
    ) {
        let marks = ledger.marks(lane);
        let settled = Mark::Settled(verdict.clone(), Durability::Durable);
        let whole_block = |number: u64| {
            let blocks = BLOCKS.into_iter().map_while(|size| {
                let start = number - number % size;
                let end = start.checked_add(size)?;
                let (piece, mark) = marks.pieces(start..end).next()?;
                (piece.end == end && mark == Some(&settled)).then_some(piece)
            });
            blocks.last()
        };
        let start = whole_block(numbers.start).map_or(numbers.start, |block| block.start);
        let end = whole_block(numbers.end - 1).map_or(numbers.end, |block| block.end);
        self.send(Audience::AllRelays, lane, start..end, verdict, home);
    }

    /// Answers a vote with the receipts that its round already has, and says whether any of its
    /// messages is still to be delivered. It changes nothing, so one relay's word is enough.
    pub(crate) fn answer_vote(
        &mut self,
        now: Tick,
        relay: RelayIndex,
        header: &Header,
        ledger: &Ledger,
        home: &mut Home,
    ) -> bool {
        let mut has_due = false;
        for (numbers, mark) in ledger.marks(&header.lane).pieces(header.numbers()) {
            has_due |= is_due(mark);
            if let Some(Mark::Settled(verdict, Durability::Durable)) = mark {
                self.send(
                    Audience::OneRelay { relay, at: now },
                    &header.lane,
                    numbers,
                    verdict,
                    home,
                );
            }
        }
        has_due
    }

    /// Answers a vote on messages that were purged, from a relay that must have missed that.
    pub(crate) fn answer_purged(
        &mut self,
        now: Tick,
        relay: RelayIndex,
        lane: &LaneKey,
        numbers: Range<u64>,
        verdict: &Verdict,
        home: &mut Home,
    ) {
        self.send(Audience::OneRelay { relay, at: now }, lane, numbers, verdict, home);
    }

    /// Keeps back the receipt of a message. Each `until` is no earlier than the last.
    pub(crate) fn delay(&mut self, id: &MessageId, until: Tick) {
        self.delayed.insert(id.clone());
        self.delay_ends.push_back((until, id.clone()));
    }

    pub(crate) fn next_delay_end(&self) -> Option<Tick> {
        self.delay_ends.front().map(|(at, _)| *at)
    }

    /// Ends the delays that last until `now` at most, and sends those receipts that are ready.
    pub(crate) fn end_delays(&mut self, now: Tick, ledger: &Ledger, home: &mut Home) {
        while self.next_delay_end().is_some_and(|at| at <= now)
            && let Some((_, id)) = self.delay_ends.pop_front()
        {
            self.delayed.remove(&id);
            if let Some(Mark::Settled(verdict, Durability::Durable)) =
                ledger.marks(&id.lane).get(id.number)
            {
                self.announce(&id.lane, id.number..id.number + 1, verdict, ledger, home);
            }
        }
    }

    /// Sends the receipts for a verdict, leaving out the messages that are delayed.
    fn send(
        &mut self,
        audience: Audience,
        lane: &LaneKey,
        mut numbers: Range<u64>,
        verdict: &Verdict,
        home: &mut Home,
    ) {
        let relays = match audience {
            Audience::AllRelays => home.subscriptions.connected(),
            Audience::OneRelay { relay, .. } => RelaySet::only(relay),
        };
        while !numbers.is_empty() {
            let id = lane.message(numbers.start);
            let delayed = self.delayed.range(id.clone()..lane.message(numbers.end)).next();
            let free = numbers.start..delayed.map_or(numbers.end, |delayed| delayed.number);
            let Some(plain) = Receipt::covering(lane, home.address(), free, verdict).next() else {
                numbers.start += 1;
                continue;
            };
            let Some(receipt) = self.protect(audience, &id, plain, home) else { return };
            numbers.start = receipt.numbers.end;
            home.subscriptions.send(relays, &Frame::Receipt(receipt));
        }
    }

    /// `plain` as the topology's protection would have it, or for one relay an earlier receipt that
    /// says the same of its first message, `id`.
    fn protect(
        &mut self,
        audience: Audience,
        id: &MessageId,
        plain: Receipt,
        home: &mut Home,
    ) -> Option<Receipt> {
        if home.network().protection == Protection::Quorum {
            return Some(plain);
        }
        if let Audience::OneRelay { relay, at } = audience {
            if let Some(receipt) = self.signed.find(id, &plain.verdict) {
                return Some(receipt.clone());
            }
            if !self.count_signature(at, relay) {
                home.subscriptions.mark_stale(relay);
                return None;
            }
        }
        let verdict = plain.verdict.clone();
        let receipt = protect_receipt(self.identity.as_mut()?, home.network(), plain)?;
        self.signed.insert(verdict, receipt.clone());
        Some(receipt)
    }

    /// Counts a signature against a relay, and says whether it is within its share.
    fn count_signature(&mut self, now: Tick, relay: RelayIndex) -> bool {
        let (began_at, count) = self.signatures.entry(relay).or_default();
        if *began_at + SIGNING_PERIOD <= now {
            *began_at = now;
            *count = 0;
        }
        *count = count.saturating_add(1);
        *count <= MAX_SIGNATURES
    }
}

impl SignedReceipts {
    /// One that gives message `id` this verdict.
    fn find(&self, id: &MessageId, verdict: &Verdict) -> Option<&Receipt> {
        let (_, (given, receipt)) =
            self.receipts.range(id.lane.message(0)..=id.clone()).next_back()?;
        (given == verdict && receipt.numbers.contains(&id.number)).then_some(receipt)
    }

    fn insert(&mut self, verdict: Verdict, receipt: Receipt) {
        let id = receipt.lane.message(receipt.numbers.start);
        if self.receipts.insert(id.clone(), (verdict, receipt)).is_none() {
            self.oldest_first.push_back(id);
        }
        if self.oldest_first.len() > MAX_SIGNED {
            self.oldest_first.pop_front().map(|oldest| self.receipts.remove(&oldest));
        }
    }
}
