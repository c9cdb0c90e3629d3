//! What a relay answers when an agent asks about queues, presence or a message.
//!
//! An answer takes a bounded number of steps, so delivery never waits long for one. Neither its rows
//! nor where its page ends depend on anything that the asker may not see.

use std::{
    collections::BTreeMap,
    iter,
    ops::Bound::{Included, Unbounded},
};

use mirrornet_common::{
    Address, AddressExt, MessageId, Name, Network,
    frame::{
        Code, Reason,
        backlog::Mailbox,
        query::{Depth, Fate, MAX_LISTED_INBOXES, Page, Query, Response, WaitingRange},
    },
};

use crate::{
    connections::Connections,
    context::RelayContext,
    fates::Fates,
    interface::Seq,
    mailboxes::Mailboxes,
    purges::{Purges, check_right},
    subscriptions::Subscriptions,
};

/// How many mailboxes, addresses or rounds one page looks at.
const PAGE_STEPS: usize = 1024;
/// An inbox that MIRROR opens for itself is listed only if it is full, or holds this much.
const NOTABLE_BYTES: u64 = 64 << 20;

/// The parts of a relay that questions are about.
pub(super) struct RelayView<'a> {
    network: &'a Network,
    connections: &'a Connections,
    subscriptions: &'a Subscriptions,
    mailboxes: &'a Mailboxes,
    fates: &'a Fates,
    purges: &'a Purges,
}

impl<'a> RelayView<'a> {
    pub(super) fn new(cx: &'a RelayContext<'_>, purges: &'a Purges) -> Self {
        Self {
            network: cx.network,
            connections: cx.connections,
            subscriptions: cx.subscriptions,
            mailboxes: cx.storage.mailboxes(),
            fates: cx.storage.fates(),
            purges,
        }
    }

    /// Answers any question but a purge, and adds what that took to `steps`.
    pub(super) fn answer(
        &self,
        asker: &Name,
        query: &Query,
        steps: &mut usize,
    ) -> Result<Response, Reason> {
        let may_inspect = self.network.policy.rights(asker).may_inspect;
        Ok(match query {
            Query::Queues { agent, after } => {
                let agent = if may_inspect { agent.as_ref() } else { Some(asker) };
                Response::Queues(self.queues(agent, after.as_ref(), steps))
            }
            Query::Presence { after } => {
                Response::Presence(self.presence(asker, after.as_ref(), steps))
            }
            Query::Fate(id) => {
                let is_own = |to: &Address| id.lane.sender == *asker || to.agent == *asker;
                Response::Fate(self.fate(id).filter(|(to, _)| may_inspect || is_own(to)))
            }
            Query::Ranges { to, from, after } => {
                check_right(self.network, asker)?;
                Response::Ranges(self.ranges(to, from.as_ref(), *after, steps))
            }
            Query::Purge(_) => return Err(Reason::new(Code::PROTOCOL, "a purge is no question")),
        })
    }

    fn queues(
        &self,
        agent: Option<&Name>,
        after: Option<&Mailbox>,
        steps: &mut usize,
    ) -> Page<(Mailbox, Depth), Mailbox> {
        let depths = self.mailboxes.depths();
        let mut rows: Vec<_> = match agent {
            None => depths.all(after).take(PAGE_STEPS).collect(),
            Some(agent) => {
                let to = depths.to(agent, after).take(PAGE_STEPS);
                let from = depths.from(agent, after).take(PAGE_STEPS);
                to.chain(from).collect::<BTreeMap<_, _>>().into_iter().take(PAGE_STEPS).collect()
            }
        };
        for (mailbox, depth) in &mut rows {
            let has_reader = self.subscriptions.subscribers(&mailbox.to).next().is_some();
            depth.full =
                self.mailboxes.quotas().quota_reached(&self.network.limits, mailbox, has_reader);
        }
        *steps += rows.len();
        let next = rows.get(PAGE_STEPS - 1).map(|(last, _)| last.clone());
        rows.retain(|(mailbox, depth)| {
            !mailbox.to.is_internal() || depth.full.is_some() || depth.bytes >= NOTABLE_BYTES
        });
        Page { rows, next }
    }

    /// It goes through the topology's agents, so that one whose presence is hidden takes one step
    /// whether or not it is there.
    fn presence(
        &self,
        asker: &Name,
        after: Option<&Address>,
        steps: &mut usize,
    ) -> Page<(Address, u64), Address> {
        let start = after.map_or(Unbounded, |after| Included(&after.agent));
        let addresses =
            self.network.agents.range::<Name, _>((start, Unbounded)).flat_map(|agent| {
                let is_shown = self.network.policy.shows_presence(asker, agent)
                    && self.connections.is_connected(agent);
                let own = Address::from(agent.clone());
                let most = if is_shown { MAX_LISTED_INBOXES } else { 0 };
                let named = self.subscriptions.inboxes_after(own.clone()).take(most);
                iter::once(own).chain(named.cloned()).map(move |address| (address, is_shown))
            });
        let later = addresses.filter(|(address, _)| Some(address) > after);
        let visited: Vec<_> = later.take(PAGE_STEPS).collect();
        *steps += visited.len();
        let next = visited.get(PAGE_STEPS - 1).map(|(last, _)| last.clone());
        let shown = visited.into_iter().filter(|(_, is_shown)| *is_shown);
        let rows = shown.map(|(address, _)| {
            let consumers = self.subscriptions.consumers(&address);
            (address, consumers)
        });
        Page { rows: rows.collect(), next }
    }

    fn fate(&self, id: &MessageId) -> Option<(Address, Fate)> {
        // A receiver that has heard of a purge first rejects its messages itself.
        let credit_purge = |(to, fate): (Address, Fate)| {
            let by = self.purges.author(id, &to).filter(|_| fate == Fate::Rejected);
            (to, by.map_or(fate, Fate::Purged))
        };
        self.fates.get(id).map(credit_purge).or_else(|| {
            let round = self.mailboxes.holding(id)?;
            let header = &round.vote().header;
            round.unsettled_among(&(id.number..id.number + 1)).first()?;
            let fate = match self.mailboxes.depths().is_waiting(header) {
                true => Fate::Waiting { sent_at: header.sent_at, expires_at: header.expires_at },
                false => Fate::Expired,
            };
            Some((header.to.clone(), fate))
        })
    }

    /// What has expired is listed too, since purging it frees its quota.
    fn ranges(
        &self,
        to: &Address,
        from: Option<&Name>,
        mut after: Option<Seq>,
        steps: &mut usize,
    ) -> Page<WaitingRange, Seq> {
        let mut rows: Vec<WaitingRange> = Vec::new();
        while *steps < PAGE_STEPS {
            let start = after.map_or(0, |after| after.saturating_add(1));
            let Some((seq, round)) = self.mailboxes.next_for(to, start) else {
                return Page { rows, next: None };
            };
            after = Some(seq);
            *steps += 1;
            let header = &round.vote().header;
            if from.is_some_and(|from| *from != header.lane.sender) {
                continue;
            }
            let expires_at = header.expires_at;
            for (index, numbers) in round.unsettled_among(&header.numbers()).into_iter().enumerate()
            {
                *steps += usize::from(index > 0);
                match rows.last_mut() {
                    Some(last) if last.lane == header.lane && last.numbers.end == numbers.start => {
                        last.numbers.end = numbers.end;
                        last.expires_at = last.expires_at.max(expires_at);
                    }
                    _ => rows.push(WaitingRange { lane: header.lane.clone(), numbers, expires_at }),
                }
            }
        }
        Page { rows, next: after }
    }
}
