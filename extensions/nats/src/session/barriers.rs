//! Keeps an agent's frames in order, although the cluster carries them out side by side.
//!
//! A relay that answers a question has taken every receipt that came before it, and consumers rely
//! on that when they hand an address over. Here a receipt takes several requests. So each receipt
//! gets a ticket, which those hold, and what must follow it waits until none does.

use std::collections::{BTreeMap, VecDeque};

use mirrornet_common::Name;

/// A receipt's place in the order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket(u64);

/// What waits for the receipts before it.
#[derive(Debug)]
pub(super) enum Barrier {
    BacklogQuery,
    Unsubscribe(Option<Name>),
}

#[derive(Debug, Default)]
pub(super) struct Barriers {
    next: Ticket,
    /// How many requests hold each ticket.
    holders: BTreeMap<Ticket, usize>,
    /// Each with the first ticket that it does not wait for.
    waiting: VecDeque<(Ticket, Barrier)>,
}

impl Barriers {
    /// A new ticket, which one request holds.
    pub(super) fn issue(&mut self) -> Ticket {
        let ticket = self.next;
        self.next.0 += 1;
        self.hold(ticket);
        ticket
    }

    pub(super) fn hold(&mut self, ticket: Ticket) {
        *self.holders.entry(ticket).or_default() += 1;
    }

    pub(super) fn release(&mut self, ticket: Ticket) {
        let Some(holders) = self.holders.get_mut(&ticket) else { return };
        *holders -= 1;
        if *holders == 0 {
            self.holders.remove(&ticket);
        }
    }

    pub(super) fn push(&mut self, barrier: Barrier) {
        self.waiting.push_back((self.next, barrier));
    }

    /// The next that has nothing left to wait for.
    pub(super) fn poll(&mut self) -> Option<Barrier> {
        let oldest = self.holders.keys().next().unwrap_or(&self.next);
        self.waiting.front().filter(|(end, _)| end <= oldest)?;
        self.waiting.pop_front().map(|(_, barrier)| barrier)
    }
}
