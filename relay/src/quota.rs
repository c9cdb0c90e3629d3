//! Who may put how much in a relay.
//!
//! A mailbox (one sender, one recipient) has a fixed quota. Of the relay's totals, a sender may
//! hold no more than is still free: alone it gets half, and n greedy senders still leave a share
//! of 1/(n+1) to everyone else.

use std::{collections::BTreeMap, time::Duration};

use mirrornet_common::{
    Body, Flags, Limits, Name, Tick, Vote,
    frame::{Code, Reason},
};

/// How far ahead of its rate an agent may run.
const BURST: Duration = Duration::from_secs(1);
/// What a volatile round costs in memory besides its header and body.
const ROUND_OVERHEAD: u64 = 768;

#[derive(Debug, Default)]
pub(crate) struct Quotas {
    total: Usage,
    senders: BTreeMap<Name, Account>,
}

#[derive(Debug, Default)]
struct Account {
    usage: Usage,
    mailboxes: BTreeMap<Name, Usage>,
    /// When the messages taken so far will have been paid for at the allowed rate.
    paid_up_at: Tick,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    pub rounds: u64,
    pub declared: u64,
    pub disk: u64,
    pub memory: u64,
}

impl Quotas {
    /// Decides on a new round, and counts it against its sender's rate if it may come in.
    pub fn admit(&mut self, now: Tick, limits: &Limits, vote: &Vote) -> Result<(), Reason> {
        let (from, to) = (&vote.header.lane.sender, &vote.header.to.agent);
        let account = self.senders.entry(from.clone()).or_default();
        let mailbox = account.mailboxes.get(to).copied().unwrap_or_default();
        let (need, own, total) = (Usage::of(vote), account.usage, self.total);

        for (key, used, limit) in [
            ("mailbox_rounds", mailbox.rounds + need.rounds, limits.mailbox_rounds),
            ("mailbox_bytes", mailbox.declared + need.declared, limits.mailbox_bytes),
        ] {
            if used > limit {
                let text = format!("the mailbox from {from} to {to} is full ({key} = {limit})");
                return Err(Reason::new(Code::MAILBOX_FULL, text));
            }
        }
        for (key, need, own, total, limit) in [
            ("relay_rounds", need.rounds, own.rounds, total.rounds, limits.relay_rounds),
            ("relay_bytes", need.disk, own.disk, total.disk, limits.relay_bytes),
            ("volatile_bytes", need.memory, own.memory, total.memory, limits.volatile_bytes),
        ] {
            if need > 0 && own + need > limit.saturating_sub(total + need) {
                let text = format!("{from} has used up its share of the relay ({key} = {limit})");
                return Err(Reason::new(Code::RELAY_FULL, text));
            }
        }
        if account.paid_up_at >= now + BURST {
            let text = format!("{from} is sending too fast (rate = {} a second)", limits.rate);
            return Err(Reason::new(Code::RATE, text));
        }
        // A large message counts once, however many parts it has.
        let messages = if vote.header.part == 0 { u64::from(vote.header.count) } else { 0 };
        let price = Duration::from_nanos(messages * 1_000_000_000 / limits.rate.max(1));
        account.paid_up_at = account.paid_up_at.max(now) + price;
        Ok(())
    }

    pub fn charge(&mut self, vote: &Vote) {
        self.apply(vote, |used, amount| *used += amount);
    }

    pub fn refund(&mut self, vote: &Vote) {
        self.apply(vote, |used, amount| *used -= amount);
    }

    pub fn total(&self) -> Usage {
        self.total
    }

    pub fn sent_by(&self, sender: &Name) -> Usage {
        self.senders.get(sender).map(|account| account.usage).unwrap_or_default()
    }

    /// What each sender has waiting for `recipient`.
    pub fn mailboxes_of(&self, recipient: &Name) -> impl ExactSizeIterator<Item = Usage> {
        self.senders.values().map(|it| it.mailboxes.get(recipient).copied().unwrap_or_default())
    }

    fn apply(&mut self, vote: &Vote, change: impl Fn(&mut u64, u64)) {
        let (amount, to) = (Usage::of(vote), &vote.header.to.agent);
        let account = self.senders.entry(vote.header.lane.sender.clone()).or_default();
        let mailbox = account.mailboxes.entry(to.clone()).or_default();
        for usage in [&mut self.total, &mut account.usage, &mut *mailbox] {
            change(&mut usage.rounds, amount.rounds);
            change(&mut usage.declared, amount.declared);
            change(&mut usage.disk, amount.disk);
            change(&mut usage.memory, amount.memory);
        }
        if mailbox.rounds == 0 {
            account.mailboxes.remove(to);
        }
    }
}

impl Usage {
    fn of(vote: &Vote) -> Self {
        let (declared, size) = (vote.header.body_len.into(), size(vote));
        let volatile = vote.header.flags.has(Flags::VOLATILE);
        let (disk, memory) = if volatile { (0, size + ROUND_OVERHEAD) } else { (size, 0) };
        Self { rounds: 1, declared, disk, memory }
    }
}

/// The bytes of a round's header, and of its body if this relay carries it.
pub(crate) fn size(vote: &Vote) -> u64 {
    let body = if vote.body == Body::Absent { 0 } else { vote.header.body_len };
    vote.header.bytes().len() as u64 + u64::from(body)
}
