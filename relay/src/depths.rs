//! How many messages wait in each mailbox, kept up as rounds come and go, so that listing some
//! mailboxes takes no look at their rounds. The inboxes that MIRROR opens for itself are in no
//! total, and their volatile rounds are left out.

use std::{
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    ops::Bound::{Excluded, Included, Unbounded},
    time::Duration,
};

use mirrornet_common::{
    Address, AddressExt, Flags, Header, Name, Timestamp,
    frame::{backlog::Mailbox, query::Depth},
};

/// A mailbox that holds anything costs about 500 bytes here, and each further round up to 50.
#[derive(Debug, Default)]
pub(crate) struct Depths {
    by_recipient: BTreeMap<Mailbox, Counts>,
    by_sender: BTreeSet<(Name, Address)>,
    mail: Counts,
    dead_letters: Counts,
    /// A round that expires before this is stored, but not waiting.
    time: Timestamp,
}

/// What waits in all of a relay's mailboxes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Totals {
    pub messages: u64,
    /// The age of the oldest of those.
    pub age: Duration,
    /// They are not among the `messages`.
    pub dead_letters: u64,
}

#[derive(Debug, Default)]
struct Counts {
    /// Those that have expired count too, since they still use the quota.
    rounds: u64,
    messages: u64,
    bytes: u64,
    /// How many waiting rounds were sent at each time.
    send_times: BTreeMap<Timestamp, u32>,
}

impl Depths {
    /// Counts a new round, which has that many unsettled `messages`.
    pub(crate) fn add(&mut self, header: &Header, messages: u64) {
        let is_waiting = self.is_waiting(header);
        self.update(header, |counts| {
            counts.rounds += 1;
            if is_waiting {
                counts.start_waiting(header, messages);
            }
        });
    }

    pub(crate) fn remove(&mut self, header: &Header, messages: u64) {
        let is_waiting = self.is_waiting(header);
        self.update(header, |counts| {
            counts.rounds -= 1;
            if is_waiting {
                counts.stop_waiting(header, messages);
            }
        });
    }

    /// Some of a round's messages have got their receipts.
    pub(crate) fn settle(&mut self, header: &Header, messages: u64) {
        if messages > 0 && self.is_waiting(header) {
            self.update(header, |counts| counts.messages -= messages);
        }
    }

    pub(crate) fn time(&self) -> Timestamp {
        self.time
    }

    /// `between` are the rounds that expire between the old time and the new, with their messages.
    pub(crate) fn set_time<'a>(
        &mut self,
        time: Timestamp,
        between: impl Iterator<Item = (&'a Header, u64)>,
    ) {
        let change = if self.time < time { Counts::stop_waiting } else { Counts::start_waiting };
        self.time = time;
        for (header, messages) in between {
            self.update(header, |counts| change(counts, header, messages));
        }
    }

    pub(crate) fn is_waiting(&self, header: &Header) -> bool {
        self.time <= header.expires_at
    }

    pub(crate) fn totals(&self) -> Totals {
        let Depth { messages, oldest, .. } = self.mail.depth();
        let age = oldest.map_or(Duration::ZERO, |oldest| self.time.since(oldest));
        Totals { messages, age, dead_letters: self.dead_letters.messages }
    }

    /// Every mailbox past `after`, in order.
    pub(crate) fn all(&self, after: Option<&Mailbox>) -> impl Iterator<Item = (Mailbox, Depth)> {
        let start = after.map_or(Unbounded, Excluded);
        self.by_recipient.range::<Mailbox, _>((start, Unbounded)).map(row)
    }

    /// Those of them that are to `agent`.
    pub(crate) fn to(
        &self,
        agent: &Name,
        after: Option<&Mailbox>,
    ) -> impl Iterator<Item = (Mailbox, Depth)> {
        let start = match after {
            Some(after) if after.to.agent >= *agent => Excluded(after.clone()),
            _ => Included(Mailbox { to: agent.clone().into(), from: least_name() }),
        };
        let later = self.by_recipient.range((start, Unbounded));
        later.take_while(move |(mailbox, _)| mailbox.to.agent == *agent).map(row)
    }

    /// Those of them that are from `agent`.
    pub(crate) fn from(
        &self,
        agent: &Name,
        after: Option<&Mailbox>,
    ) -> impl Iterator<Item = (Mailbox, Depth)> {
        let start = match after {
            Some(after) if after.from < *agent => Included((agent.clone(), after.to.clone())),
            Some(after) => Excluded((agent.clone(), after.to.clone())),
            None => Included((agent.clone(), least_name().into())),
        };
        let own = self.by_sender.range((start, Unbounded)).take_while(move |it| it.0 == *agent);
        own.filter_map(|(from, to)| self.by_recipient.get_key_value(&key(to, from))).map(row)
    }

    /// Changes the counts of a round's mailbox, and the totals.
    fn update(&mut self, header: &Header, change: impl Fn(&mut Counts)) {
        let from = &header.lane.sender;
        let to = &header.to;
        if to.is_internal() && header.flags.has(Flags::VOLATILE) {
            return;
        }
        let is_dead_letter = *from == to.agent && to.is_dead_letters();
        if !to.is_internal() {
            change(if is_dead_letter { &mut self.dead_letters } else { &mut self.mail });
        }
        match self.by_recipient.entry(key(to, from)) {
            Entry::Vacant(entry) => {
                change(entry.insert(Counts::default()));
                self.by_sender.insert((from.clone(), to.clone()));
            }
            Entry::Occupied(mut entry) => {
                change(entry.get_mut());
                if entry.get().rounds == 0 {
                    entry.remove();
                    self.by_sender.remove(&(from.clone(), to.clone()));
                }
            }
        }
    }
}

impl Counts {
    fn start_waiting(&mut self, header: &Header, messages: u64) {
        self.messages += messages;
        self.bytes += u64::from(header.body_len);
        *self.send_times.entry(header.sent_at).or_default() += 1;
    }

    fn stop_waiting(&mut self, header: &Header, messages: u64) {
        self.messages -= messages;
        self.bytes -= u64::from(header.body_len);
        if let Entry::Occupied(mut rounds) = self.send_times.entry(header.sent_at) {
            *rounds.get_mut() -= 1;
            if *rounds.get() == 0 {
                rounds.remove();
            }
        }
    }

    fn depth(&self) -> Depth {
        let oldest = self.send_times.keys().next().copied();
        Depth { messages: self.messages, bytes: self.bytes, oldest, full: None }
    }
}

fn key(to: &Address, from: &Name) -> Mailbox {
    Mailbox { to: to.clone(), from: from.clone() }
}

fn row((mailbox, counts): (&Mailbox, &Counts)) -> (Mailbox, Depth) {
    (mailbox.clone(), counts.depth())
}

/// The name that comes before every other.
fn least_name() -> Name {
    "0".parse().expect("it is a valid name")
}
