//! Who may put how much in a relay.
//!
//! A mailbox (one sender, one address) has a fixed quota, and [`MailboxGroup`] bounds those to one agent
//! together. Of the relay's totals, a sender may hold no more than is still free: alone it gets
//! half, and n greedy senders still leave a share of 1/(n+1) to everyone else.
//!
//! A publisher has a mailbox for each subscriber, so a few that are away could use up its share.
//! The last of the share is therefore divided evenly among the mailboxes of all its topics.
//!
//! An agent's dead letters count as if they were another sender's, with a mailbox for each agent
//! that sent them first. So they and its other mail cannot crowd each other out. The signals
//! among its consumers have a share too, and a rate of their own, since without them no consumer
//! could stay in its pool to take the mail.

mod group;
mod usage;

use std::{collections::BTreeMap, time::Duration};

use mirrornet_common::{
    Address, AddressExt, Header, Limits, Name, Network, Tick, Vote,
    frame::{Code, Reason, backlog::Mailbox, query::Quota},
};

use self::group::{MailboxGroup, MailboxKey, SMALLEST, Spare};
pub(crate) use self::usage::{Usage, size};

/// How far ahead of its rate an agent may run.
const BURST: Duration = Duration::from_secs(1);
/// What is kept of a publisher's share for subscribers that keep up is one part in this many of
/// the relay.
const RESERVE_PARTS: u64 = 16;

#[derive(Debug, Default)]
pub(crate) struct Quotas {
    total: Usage,
    senders: BTreeMap<Name, Account>,
}

#[derive(Debug, Default)]
struct Account {
    /// All that the sender has here but its dead letters and signals.
    mail: Usage,
    /// The last round for which its share of the relay had no room.
    refused: Option<Usage>,
    /// Its mailboxes to each agent, by inbox.
    recipients: BTreeMap<Name, MailboxGroup>,
    /// Its dead letters, by first sender.
    dead_letters: MailboxGroup,
    /// When the messages taken so far would have all been sent at the allowed rate.
    rate_used_until: Tick,
    /// The signals among its consumers, by inbox.
    signals: MailboxGroup,
    /// The same as `rate_used_until`, for those.
    signal_rate_used_until: Tick,
}

impl Quotas {
    /// Decides on a new round, and counts it against its sender's rate if it may come in.
    /// `has_reader` is whether a consumer is subscribed to its address.
    pub(crate) fn admit(
        &mut self,
        now: Tick,
        network: &Network,
        vote: &Vote,
        has_reader: bool,
    ) -> Result<(), Reason> {
        let limits = &network.limits;
        let from = &vote.header.lane.sender;
        let need = Usage::of(vote);
        let total = self.total;
        let account = self.senders.entry(from.clone()).or_default();
        let own = account.admit_to_mailbox(network, &vote.header, need, has_reader)?;
        let topic_mailbox = account.topic_mailbox(network, &vote.header.to);
        let check = |(key, of, limit): RelayLimit| {
            let fits = |kept: u64| fits_share(of(own), of(need), of(total) + 2 * kept, limit);
            let reserve = limit / RESERVE_PARTS;
            // Counting the mailboxes takes a look at every topic, so it is left until room is short.
            let must_leave_room = |used: &Usage| {
                let all = topic_mailboxes(network, from);
                // Each may pass its part by a round.
                let overrun = all.saturating_mul(of(need)).min(reserve);
                of(*used) > reserve / all && !fits(reserve + overrun)
            };
            let problem = if !fits(0) {
                format!("{from} has used up its share of the relay")
            } else if !fits(2 * reserve) && topic_mailbox.as_ref().is_some_and(must_leave_room) {
                let to = &vote.header.to;
                format!("{to} is behind, and the rest of {from}'s share of the relay is for others")
            } else {
                return Ok(());
            };
            Err(Reason::new(Code::RELAY_FULL, format!("{problem} ({key} = {limit})")))
        };
        let admitted = relay_limits(limits).into_iter().try_for_each(check);
        admitted.inspect_err(|_| account.refused = Some(need))?;
        let rate_used_until = match vote.header.is_signal() {
            true => &mut account.signal_rate_used_until,
            false => &mut account.rate_used_until,
        };
        if *rate_used_until >= now + BURST {
            let text = format!("{from} is sending too fast (rate = {} a second)", limits.rate);
            return Err(Reason::new(Code::RATE, text));
        }
        // A large message counts once, however many parts it has.
        let messages = if vote.header.part == 0 { u64::from(vote.header.count) } else { 0 };
        let duration = Duration::from_nanos(messages * 1_000_000_000 / limits.rate.max(1));
        *rate_used_until = now.max(*rate_used_until) + duration;
        Ok(())
    }

    pub(crate) fn charge(&mut self, vote: &Vote) {
        self.apply(vote, add);
    }

    pub(crate) fn refund(&mut self, vote: &Vote) {
        self.apply(vote, |used, amount| *used -= amount);
    }

    pub(crate) fn total(&self) -> Usage {
        self.total
    }

    /// What `sender` has here, its dead letters and signals aside.
    pub(crate) fn sent_by(&self, sender: &Name) -> Usage {
        self.senders.get(sender).map(|account| account.mail).unwrap_or_default()
    }

    /// The limit that keeps a mailbox from taking more, if one does.
    pub(crate) fn quota_reached(
        &self,
        limits: &Limits,
        mailbox: &Mailbox,
        has_reader: bool,
    ) -> Option<Quota> {
        let Mailbox { from, to } = mailbox;
        let account = self.senders.get(from)?;
        let (of_mailbox, held, own) = if *from == to.agent && to.is_dead_letters() {
            let letters = &account.dead_letters;
            (letters.quota_last_reached(limits), letters.usage(), letters.usage())
        } else {
            let spare = if has_reader { Spare::Double } else { Spare::Single };
            let group = account.recipients.get(&to.agent)?;
            (group.quota_reached(limits, &to.inbox, spare), group.usage_of(&to.inbox), account.mail)
        };
        let need = account.refused.unwrap_or(SMALLEST);
        // A mailbox that holds none of what has run out has no part in that.
        let is_used_up = |(_, of, limit): &RelayLimit| {
            of(held) > 0 && !fits_share(of(own), of(need), of(self.total), *limit)
        };
        of_mailbox.or_else(|| Some(relay_limits(limits).into_iter().find(is_used_up)?.0))
    }

    /// What waits for `agent`, and a mailbox from it or to it that is full.
    pub(crate) fn summarize(&self, agent: &Name, limits: &Limits) -> AgentSummary {
        let mut summary = AgentSummary { steps: self.senders.len(), ..AgentSummary::default() };
        for (from, account) in &self.senders {
            let Some(group) = account.recipients.get(agent) else { continue };
            summary.waiting.apply(group.usage(), add);
            summary.search(group, limits, |inbox| mailbox(from, agent, inbox));
        }
        let Some(own) = self.senders.get(agent) else { return summary };
        for (to, group) in &own.recipients {
            summary.search(group, limits, |inbox| mailbox(agent, to, inbox));
        }
        summary.waiting.apply(own.dead_letters.usage(), add);
        let to = Address::dead_letters(agent.clone());
        summary.search(&own.dead_letters, limits, |_| Mailbox { from: agent.clone(), to });
        summary
    }

    fn apply(&mut self, vote: &Vote, change: fn(&mut u64, u64)) {
        let amount = Usage::of(vote);
        let to = &vote.header.to;
        self.total.apply(amount, change);
        let account = self.senders.entry(vote.header.lane.sender.clone()).or_default();
        if let Some(first_sender) = vote.header.dead_letter_of() {
            return account.dead_letters.apply(Some(first_sender), amount, change);
        }
        if vote.header.is_signal() {
            return account.signals.apply(to.inbox.clone(), amount, change);
        }
        account.mail.apply(amount, change);
        let group = account.recipients.entry(to.agent.clone()).or_default();
        group.apply(to.inbox.clone(), amount, change);
        if group.usage().rounds == 0 {
            account.recipients.remove(&to.agent);
        }
    }
}

impl Account {
    /// What the mailbox for `to` holds, if a topic arrives there.
    fn topic_mailbox(&self, network: &Network, to: &Address) -> Option<Usage> {
        network.policy.topic_at(&to.agent, to.inbox.as_ref()?)?;
        Some(self.recipients.get(&to.agent)?.usage_of(&to.inbox))
    }

    /// Holds a round to its mailbox's quota, and returns the share of the relay that it counts in.
    fn admit_to_mailbox(
        &mut self,
        network: &Network,
        header: &Header,
        need: Usage,
        has_reader: bool,
    ) -> Result<Usage, Reason> {
        let from = &header.lane.sender;
        let to = &header.to;
        let full = |text| Reason::new(Code::MAILBOX_FULL, text);
        if let Some(first) = header.dead_letter_of() {
            // The name is the agent's own word, so one that is made up gains it nothing.
            let spare = if network.agents.contains(&first) { Spare::Single } else { Spare::None };
            let admitted =
                self.dead_letters.admit(&network.limits, Some(first.clone()), need, spare);
            admitted.map_err(|quota| {
                full(format!(
                    "the mailbox for {from}'s dead letters from {first} is full ({quota})"
                ))
            })?;
            return Ok(self.dead_letters.usage());
        }
        let spare = if has_reader { Spare::Double } else { Spare::Single };
        let mut empty = MailboxGroup::default();
        let (group, share) = match header.is_signal() {
            true => {
                let share = self.signals.usage();
                (&mut self.signals, share)
            }
            false => (self.recipients.get_mut(&to.agent).unwrap_or(&mut empty), self.mail),
        };
        let admitted = group.admit(&network.limits, to.inbox.clone(), need, spare);
        admitted
            .map_err(|quota| full(format!("the mailbox from {from} to {to} is full ({quota})")))?;
        Ok(share)
    }
}

/// One of a relay's totals: its key, what it counts, and its value.
type RelayLimit = (Quota, fn(Usage) -> u64, u64);

fn relay_limits(limits: &Limits) -> [RelayLimit; 3] {
    [
        (Quota::RelayRounds, |it| it.rounds, limits.relay_rounds),
        (Quota::RelayBytes, |it| it.disk, limits.relay_bytes),
        (Quota::VolatileBytes, |it| it.memory, limits.volatile_bytes),
    ]
}

/// What is stored both adds to the sender's `own` and takes from what is free.
fn fits_share(own: u64, need: u64, taken: u64, limit: u64) -> bool {
    need == 0 || own + need <= limit.saturating_sub(taken + need)
}

/// How many mailboxes `publisher` can have for the subscribers of all its topics, and at least 1.
fn topic_mailboxes(network: &Network, publisher: &Name) -> u64 {
    let topics = network.policy.topics().values().filter(|topic| topic.has_publisher(publisher));
    let subscribers = topics.map(|it| it.subscribers.as_ref().unwrap_or(&network.agents).len());
    subscribers.sum::<usize>().max(1) as u64
}

/// What concerns one agent among all the mailboxes.
#[derive(Debug, Default)]
pub(crate) struct AgentSummary {
    pub waiting: Usage,
    pub full: Option<Mailbox>,
    /// How many entries were looked at to find that out.
    pub steps: usize,
}

impl AgentSummary {
    fn search(
        &mut self,
        group: &MailboxGroup,
        limits: &Limits,
        name: impl FnOnce(MailboxKey) -> Mailbox,
    ) {
        self.steps += 1;
        if self.full.is_none() {
            self.full = group.find_full(limits, &mut self.steps).cloned().map(name);
        }
    }
}

fn mailbox(from: &Name, to: &Name, inbox: MailboxKey) -> Mailbox {
    Mailbox { from: from.clone(), to: Address { agent: to.clone(), inbox } }
}

fn add(used: &mut u64, amount: u64) {
    *used += amount;
}
