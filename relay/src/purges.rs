//! The purges that a relay keeps until their messages have expired, so that no sender can put those
//! back, and so that their receiver learns not to wait for them.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use mirrornet_common::{
    Address, Header, LaneKey, MessageId, Name, Network, Timestamp,
    frame::{Code, Reason},
    header::MAX_COUNT,
    protection::Purge,
};
use mirrornet_transport::ConnId;

use crate::interface::Seq;

/// The most ranges of up to [`MAX_COUNT`] messages that are kept for one agent that purges. Each
/// costs about 150 bytes, and each purge 500 more.
const MAX_RANGES: usize = 1 << 18;

#[derive(Debug, Default)]
pub(crate) struct Purges {
    by_seq: BTreeMap<Seq, Arc<Purge>>,
    /// Each range's end, by its first message.
    by_start: BTreeMap<(MessageId, Seq), u64>,
    by_address: BTreeSet<(Address, Seq)>,
    by_expiry: BTreeSet<(Timestamp, Seq)>,
    /// How many ranges each agent has purged.
    ranges: BTreeMap<Name, usize>,
    /// Who last asked for each purge that is not on disk yet, and with which token.
    unwritten: BTreeMap<Seq, (ConnId, u64)>,
}

impl Purges {
    /// Decides on a purge that `agent` has sent.
    pub(crate) fn admit(
        &self,
        network: &Network,
        now: Timestamp,
        agent: &Name,
        purge: &Purge,
    ) -> Result<(), Reason> {
        check_right(network, agent)?;
        let limits = &network.limits;
        let (code, text) = if purge.by() != agent || purge.check(network).is_err() {
            (Code::NOT_ALLOWED, format!("the purge is not signed by {agent}"))
        } else if purge.until() > now + limits.max_ttl + 2 * limits.max_skew {
            (Code::EXPIRY, "the purge would be kept for longer than max_ttl".into())
        } else if self.ranges.get(agent).is_some_and(|&ranges| ranges >= MAX_RANGES) {
            let text = format!("{agent} has purged {MAX_RANGES} ranges that have yet to expire");
            (Code::RELAY_FULL, text)
        } else {
            return Ok(());
        };
        Err(Reason::new(code, text))
    }

    pub(crate) fn insert(&mut self, seq: Seq, purge: Arc<Purge>) {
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
    pub(crate) fn pop_expired(&mut self, time: Timestamp, max_skew: Duration) -> Option<Seq> {
        self.by_expiry.first().filter(|(until, _)| *until + max_skew < time)?;
        let (_, seq) = self.by_expiry.pop_first()?;
        let purge = self.by_seq.remove(&seq)?;
        let receipts = purge.receipts();
        *self.ranges.get_mut(purge.by())? -= receipts.len();
        for receipt in receipts {
            self.by_start.remove(&(receipt.lane.message(receipt.numbers.start), seq));
        }
        self.by_address.remove(&(purge.mailbox().to.clone(), seq));
        self.unwritten.remove(&seq);
        Some(seq)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_seq.is_empty()
    }

    pub(crate) fn get(&self, seq: Seq) -> Option<&Arc<Purge>> {
        self.by_seq.get(&seq)
    }

    /// The same purge, if it is kept already.
    pub(crate) fn find(&self, purge: &Arc<Purge>) -> Option<Seq> {
        let receipt = purge.receipts().into_iter().next()?;
        let first = receipt.lane.message(receipt.numbers.start);
        let alike = self.by_start.range((first.clone(), 0)..=(first, Seq::MAX));
        alike.map(|(&(_, seq), _)| seq).find(|&seq| self.get(seq) == Some(purge))
    }

    /// Those that have any of a round's messages.
    pub(crate) fn touching(&self, header: &Header) -> BTreeMap<Seq, Arc<Purge>> {
        self.with_any(&header.lane, header.numbers(), &header.to)
    }

    /// Who purged a message, if anyone has.
    pub(crate) fn author(&self, id: &MessageId, to: &Address) -> Option<Name> {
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
    pub(crate) fn of(&self, address: &Address) -> impl Iterator<Item = (Seq, &Arc<Purge>)> {
        let own = self.by_address.range((address.clone(), 0)..=(address.clone(), Seq::MAX));
        own.map(|(_, seq)| (*seq, &self.by_seq[seq]))
    }

    pub(crate) fn await_write(&mut self, seq: Seq, asked: (ConnId, u64)) {
        self.unwritten.insert(seq, asked);
    }

    /// A record is on disk. If it is a purge, this returns who waits to hear that.
    pub(crate) fn finish_write(&mut self, seq: Seq) -> Option<(ConnId, u64)> {
        self.unwritten.remove(&seq)
    }
}

/// Refuses an agent that may not purge.
pub(crate) fn check_right(network: &Network, agent: &Name) -> Result<(), Reason> {
    let refusal = || Reason::new(Code::NOT_ALLOWED, format!("{agent} does not have `may_purge`"));
    network.policy.rights(agent).may_purge.then_some(()).ok_or_else(refusal)
}
