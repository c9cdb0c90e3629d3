//! The rounds that a relay holds, and the ways to find them.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::Range,
};

use mirrornet_common::{Address, Header, Name, Receipt, RoundId, Tick, Timestamp, Vote};
use mirrornet_transport::ConnId;

use crate::{Seq, quota::Quotas};

/// Receipts remembered for each sender, at about 200 bytes each. They spare a round that comes
/// after its receipt a trip to the disk and the receiver. Forgetting one costs only that trip.
const RECENT_RECEIPTS: usize = 64;

#[derive(Debug, Default)]
pub(crate) struct Mailboxes {
    rounds: BTreeMap<Seq, Box<Held>>,
    by_id: BTreeMap<RoundId, Seq>,
    by_address: BTreeMap<Address, BTreeSet<Seq>>,
    by_expiry: BTreeSet<(Timestamp, Seq)>,
    recent: BTreeMap<Name, VecDeque<(Tick, Receipt)>>,
    pub quotas: Quotas,
}

#[derive(Debug)]
pub(crate) struct Held {
    /// Its body is attached for as long as it is in memory.
    pub vote: Vote,
    pub origins: Origins,
    /// One bit for each message that has a receipt. Empty until the first does.
    settled: Vec<u64>,
}

/// The last connections that a round came on, each of which gets its answer and its receipts.
///
/// The relay cannot tell which one the sender still listens to. What was waiting in a connection
/// that has been left may be read after the resend, and a lane may pass to an older connection.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Origins([Option<ConnId>; 3]);

impl Origins {
    pub fn add(&mut self, conn: ConnId) {
        let last = self.iter().position(|known| known == conn).unwrap_or(self.0.len() - 1);
        self.0[..=last].rotate_right(1);
        self.0[0] = Some(conn);
    }

    pub fn iter(self) -> impl Iterator<Item = ConnId> {
        self.0.into_iter().flatten()
    }
}

impl Mailboxes {
    pub fn insert(&mut self, seq: Seq, held: Held) {
        let header = &held.vote.header;
        self.by_id.insert(header.round(), seq);
        self.by_address.entry(header.to.clone()).or_default().insert(seq);
        self.by_expiry.insert((header.expires_at, seq));
        self.quotas.charge(&held.vote);
        self.rounds.insert(seq, Box::new(held));
    }

    pub fn remove(&mut self, seq: Seq) -> Option<Box<Held>> {
        let held = self.rounds.remove(&seq)?;
        let header = &held.vote.header;
        self.by_id.remove(&header.round());
        self.by_expiry.remove(&(header.expires_at, seq));
        let mailbox = self.by_address.get_mut(&header.to)?;
        mailbox.remove(&seq);
        if mailbox.is_empty() {
            self.by_address.remove(&header.to);
        }
        self.quotas.refund(&held.vote);
        Some(held)
    }

    pub fn get(&self, seq: Seq) -> Option<&Held> {
        self.rounds.get(&seq).map(|held| &**held)
    }

    pub fn get_mut(&mut self, seq: Seq) -> Option<&mut Held> {
        self.rounds.get_mut(&seq).map(|held| &mut **held)
    }

    pub fn find(&self, id: &RoundId) -> Option<Seq> {
        self.by_id.get(id).copied()
    }

    /// The first round for `address` that arrived as number `from` or later.
    pub fn next_for(&self, address: &Address, from: Seq) -> Option<(Seq, &Held)> {
        let seq = *self.by_address.get(address)?.range(from..).next()?;
        Some((seq, self.get(seq)?))
    }

    /// The round that expires first.
    pub fn soonest(&self) -> Option<(Timestamp, Seq)> {
        self.by_expiry.first().copied()
    }

    /// The rounds with a message that `receipt` speaks of.
    pub fn touched_by(&self, receipt: &Receipt) -> Vec<Seq> {
        let at = |number| RoundId { first: receipt.lane.message(number), part: 0 };
        (self.by_id.range(at(0)..at(receipt.numbers.end)).rev())
            .map(|(_, &seq)| (seq, &self.rounds[&seq].vote.header))
            .take_while(|(_, header)| header.numbers().end > receipt.numbers.start)
            .filter_map(|(seq, header)| (header.to == receipt.to).then_some(seq))
            .collect()
    }

    pub fn remember(&mut self, now: Tick, receipt: Receipt) {
        let recent = self.recent.entry(receipt.lane.sender.clone()).or_default();
        if recent.len() == RECENT_RECEIPTS {
            recent.pop_front();
        }
        recent.push_back((now, receipt));
    }

    /// The remembered receipts for a round's lane with when they came, oldest first.
    pub fn recent<'a>(&'a self, header: &'a Header) -> impl Iterator<Item = &'a (Tick, Receipt)> {
        let recent = self.recent.get(&header.lane.sender).into_iter().flatten();
        recent.filter(|(_, receipt)| receipt.lane.id == header.lane.id && receipt.to == header.to)
    }
}

impl Held {
    pub fn new(vote: Vote, origin: Option<ConnId>) -> Self {
        Self { vote, origins: Origins([origin, None, None]), settled: Vec::new() }
    }

    /// Notes a receipt for `numbers`, and says whether every message now has one.
    pub fn settle(&mut self, numbers: &Range<u64>) -> bool {
        let own = self.vote.header.numbers();
        if numbers.start <= own.start && own.end <= numbers.end {
            return true;
        }
        let count = self.vote.header.count;
        self.settled.resize(count.div_ceil(64) as usize, 0);
        for number in numbers.start.max(own.start)..numbers.end.min(own.end) {
            let bit = number - own.start;
            self.settled[(bit / 64) as usize] |= 1 << (bit % 64);
        }
        self.settled.iter().map(|word| word.count_ones()).sum::<u32>() == count
    }

    /// How many of its messages have no receipt. A large message counts with its first part.
    pub fn unsettled(&self) -> u64 {
        let header = &self.vote.header;
        let settled: u32 = self.settled.iter().map(|word| word.count_ones()).sum();
        if header.part == 0 { u64::from(header.count - settled) } else { 0 }
    }

    pub fn is_partly_settled(&self) -> bool {
        !self.settled.is_empty()
    }
}
