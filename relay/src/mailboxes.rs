//! The rounds that a relay stores, and the ways to find them.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use mirrornet_common::{
    Address, Body, MAX_SHARES, MessageId, Network, Receipt, RoundId, Share, Tick, Timestamp, Vote,
    frame::{Code, Reason},
};
use mirrornet_transport::ConnId;

use crate::{depths::Depths, interface::Seq, quota::Quotas};

/// How often one round's shares can be replaced. Each time costs a write, and needs a change of
/// route sets while its sender still has it.
const MAX_SHARE_UPDATES: u8 = 16;

/// Every round is in each index and is charged to the quotas, from its insertion to its removal.
#[derive(Debug, Default)]
pub(crate) struct Mailboxes {
    rounds: BTreeMap<Seq, Box<StoredRound>>,
    by_id: BTreeMap<RoundId, Seq>,
    by_address: BTreeMap<Address, BTreeSet<Seq>>,
    by_expiry: BTreeSet<(Timestamp, Seq)>,
    quotas: Quotas,
    depths: Depths,
    next_seq: Seq,
}

impl Mailboxes {
    /// Adds a new round if the quotas allow it. `has_reader` is whether its address has a subscriber.
    pub(crate) fn admit(
        &mut self,
        now: Tick,
        network: &Network,
        round: StoredRound,
        has_reader: bool,
    ) -> Result<(Seq, &Vote), Reason> {
        self.quotas.admit(now, network, &round.vote, has_reader)?;
        let seq = self.take_seq();
        Ok((seq, self.insert(seq, round)))
    }

    /// The next key on disk.
    pub(crate) fn take_seq(&mut self) -> Seq {
        self.next_seq += 1;
        self.next_seq - 1
    }

    /// Notes a key that is in use on disk.
    pub(crate) fn restore_seq(&mut self, seq: Seq) {
        self.next_seq = self.next_seq.max(seq.saturating_add(1));
    }

    /// Adds a round from the disk whatever the quotas are, and says whether it was new.
    pub(crate) fn restore(&mut self, seq: Seq, vote: Vote) -> bool {
        self.restore_seq(seq);
        let is_new = self.find(&vote.header.round()).is_none();
        if is_new {
            self.insert(seq, StoredRound::new(vote, None));
        }
        is_new
    }

    fn insert(&mut self, seq: Seq, round: StoredRound) -> &Vote {
        let header = &round.vote.header;
        self.by_id.insert(header.round(), seq);
        self.by_address.entry(header.to.clone()).or_default().insert(seq);
        self.by_expiry.insert((header.expires_at, seq));
        self.quotas.charge(&round.vote);
        self.depths.add(header, round.unsettled());
        &self.rounds.entry(seq).or_insert(Box::new(round)).vote
    }

    pub(crate) fn remove(&mut self, seq: Seq) -> Option<Box<StoredRound>> {
        let round = self.rounds.remove(&seq)?;
        let header = &round.vote.header;
        self.by_id.remove(&header.round());
        self.by_expiry.remove(&(header.expires_at, seq));
        let rounds = self.by_address.get_mut(&header.to)?;
        rounds.remove(&seq);
        if rounds.is_empty() {
            self.by_address.remove(&header.to);
        }
        self.quotas.refund(&round.vote);
        self.depths.remove(header, round.unsettled());
        Some(round)
    }

    /// Notes a receipt for `numbers` of a round, and says whether every message now has one. The
    /// round must then be removed.
    pub(crate) fn settle(&mut self, seq: Seq, numbers: &Range<u64>) -> bool {
        let Some(round) = self.rounds.get_mut(&seq) else { return false };
        let before = round.unsettled();
        let is_settled = round.settle(numbers);
        self.depths.settle(&round.vote.header, before - round.unsettled());
        is_settled
    }

    /// Leaves what has expired by `time` out of the depths, though it is stored for `max_skew` more.
    pub(crate) fn set_time(&mut self, time: Timestamp) {
        let before = self.depths.time();
        let between = (before.min(time), 0)..(before.max(time), 0);
        let rounds = self.by_expiry.range(between).map(|(_, seq)| &self.rounds[seq]);
        self.depths.set_time(time, rounds.map(|it| (&it.vote.header, it.unsettled())));
    }

    pub(crate) fn depths(&self) -> &Depths {
        &self.depths
    }

    /// The round that has a message, or the first part of it that is here.
    pub(crate) fn holding(&self, id: &MessageId) -> Option<&StoredRound> {
        let at = |number, part| RoundId { first: id.lane.message(number), part };
        let mut starting_here = self.by_id.range(at(id.number, 0)..=at(id.number, u16::MAX));
        let earlier = || self.by_id.range(at(0, 0)..at(id.number, 0)).next_back();
        let (_, &seq) = starting_here.next().or_else(earlier)?;
        self.get(seq).filter(|round| round.vote.header.numbers().contains(&id.number))
    }

    pub(crate) fn quotas(&self) -> &Quotas {
        &self.quotas
    }

    pub(crate) fn get(&self, seq: Seq) -> Option<&StoredRound> {
        self.rounds.get(&seq).map(|round| &**round)
    }

    pub(crate) fn get_mut(&mut self, seq: Seq) -> Option<&mut StoredRound> {
        self.rounds.get_mut(&seq).map(|round| &mut **round)
    }

    pub(crate) fn find(&self, id: &RoundId) -> Option<Seq> {
        self.by_id.get(id).copied()
    }

    /// The first round for `address` that arrived as number `from` or later.
    pub(crate) fn next_for(&self, address: &Address, from: Seq) -> Option<(Seq, &StoredRound)> {
        let seq = *self.by_address.get(address)?.range(from..).next()?;
        Some((seq, self.get(seq)?))
    }

    /// The round that expires first.
    pub(crate) fn next_to_expire(&self) -> Option<(Timestamp, Seq)> {
        self.by_expiry.first().copied()
    }

    /// The rounds with a message that `receipt` covers.
    pub(crate) fn touched_by(&self, receipt: &Receipt) -> Vec<Seq> {
        let at = |number| RoundId { first: receipt.lane.message(number), part: 0 };
        (self.by_id.range(at(0)..at(receipt.numbers.end)).rev())
            .map(|(_, &seq)| (seq, &self.rounds[&seq].vote.header))
            .take_while(|(_, header)| header.numbers().end > receipt.numbers.start)
            .filter_map(|(seq, header)| (header.to == receipt.to).then_some(seq))
            .collect()
    }
}

#[derive(Debug)]
pub(crate) struct StoredRound {
    /// Its body is attached for as long as it is in memory.
    vote: Vote,
    /// The last connections that it came on, the latest first. Each gets its answer and receipts.
    ///
    /// The relay cannot tell which one the sender still listens to. What was waiting in a connection
    /// that has been left may be read after the resend, and a lane may pass to an older connection.
    origins: [Option<ConnId>; 3],
    /// One bit for each message that has a receipt. It is empty until the first does.
    settled: Vec<u64>,
    share_updates: u8,
}

impl StoredRound {
    pub(crate) fn new(vote: Vote, origin: Option<ConnId>) -> Self {
        Self { vote, origins: [origin, None, None], settled: Vec::new(), share_updates: 0 }
    }

    pub(crate) fn vote(&self) -> &Vote {
        &self.vote
    }

    /// Frees the body's memory, once the round is on disk.
    pub(crate) fn release_body(&mut self) {
        if self.vote.body != Body::Absent {
            self.vote.body = Body::Stored;
        }
    }

    /// Whether `other` is the same round in the same role. It may have shares of other polynomials.
    pub(crate) fn is_same_as(&self, other: &Vote) -> bool {
        let own = &self.vote;
        let fits = |share: &Share| {
            own.shares.iter().all(|own| own.polynomial != share.polynomial || own == share)
        };
        own.header == other.header
            && own.body_hash == other.body_hash
            && (own.body == Body::Absent) == (other.body == Body::Absent)
            && other.shares.iter().all(fits)
    }

    /// Takes `shares` if they were dealt later than its own, and says whether they were. It keeps its
    /// latest too if it has room, since the sender may stop before the others have their new ones.
    pub(crate) fn update_shares(&mut self, shares: &[Share]) -> Result<bool, Reason> {
        let latest = |shares: &[Share]| shares.iter().map(|share| share.polynomial).max();
        if latest(shares) <= latest(&self.vote.shares) {
            return Ok(false);
        }
        if self.share_updates == MAX_SHARE_UPDATES {
            let text = format!("the round has had new shares {MAX_SHARE_UPDATES} times already");
            return Err(Reason::new(Code::CONFLICT, text));
        }
        self.share_updates += 1;
        let kept = self.vote.shares.iter().max_by_key(|share| share.polynomial);
        let kept = kept.filter(|_| shares.len() < MAX_SHARES);
        self.vote.shares = kept.into_iter().chain(shares).cloned().collect();
        Ok(true)
    }

    pub(crate) fn add_origin(&mut self, conn: ConnId) {
        let last = self.origins().position(|known| known == conn).unwrap_or(self.origins.len() - 1);
        self.origins[..=last].rotate_right(1);
        self.origins[0] = Some(conn);
    }

    pub(crate) fn origins(&self) -> impl Iterator<Item = ConnId> + use<> {
        self.origins.into_iter().flatten()
    }

    /// Notes a receipt for `numbers`, and says whether every message now has one.
    pub(crate) fn settle(&mut self, numbers: &Range<u64>) -> bool {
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
    pub(crate) fn unsettled(&self) -> u64 {
        let header = &self.vote.header;
        let settled: u32 = self.settled.iter().map(|word| word.count_ones()).sum();
        if header.part == 0 { u64::from(header.count - settled) } else { 0 }
    }

    /// The runs of its messages among `numbers` that have no receipt.
    pub(crate) fn unsettled_among(&self, numbers: &Range<u64>) -> Vec<Range<u64>> {
        let own = self.vote.header.numbers();
        let both = numbers.start.max(own.start)..numbers.end.min(own.end);
        if self.settled.is_empty() {
            return Vec::from_iter((!both.is_empty()).then_some(both));
        }
        let is_settled = |bit: u64| self.settled[(bit / 64) as usize] & (1 << (bit % 64)) != 0;
        let mut runs: Vec<Range<u64>> = Vec::new();
        for number in both.filter(|number| !is_settled(number - own.start)) {
            match runs.last_mut() {
                Some(run) if run.end == number => run.end += 1,
                _ => runs.push(number..number + 1),
            }
        }
        runs
    }

    /// A bit for each of its messages that has a receipt.
    pub(crate) fn settled_bits(&self) -> &[u64] {
        &self.settled
    }

    pub(crate) fn is_partly_settled(&self) -> bool {
        !self.settled.is_empty()
    }
}
