//! Which connections are sent an address's votes, and how far each has got.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
};

use mirrornet_common::{Address, AddressExt, Body, Vote, frame::SubscriptionState};
use mirrornet_transport::ConnId;

use crate::{fetches::SMALL_BODY, interface::Seq, mailboxes::Mailboxes};

/// The most subscribers of one address, each of which is sent every vote. All the consumers of a pool
/// subscribe to the inbox at which they announce themselves.
const MAX_SUBSCRIBERS: usize = 1024;
/// The last of a consumer's credit, which only small bodies may use.
const SMALL_CREDIT: i64 = 512 << 10;

#[derive(Debug, Default)]
pub(crate) struct Subscriptions {
    by_address: BTreeMap<Address, Vec<Subscription>>,
    /// Those of the addresses that are an application's named inboxes.
    named: BTreeSet<Address>,
}

#[derive(Debug)]
pub(crate) struct Subscription {
    conn: ConnId,
    consumer: u128,
    /// Rounds from this one on have not been voted on here. A slow reader costs only this number.
    cursor: Seq,
    /// Bytes of bodies that may go out unasked. Fetched bodies count too, and can overdraw it.
    credit: i64,
}

impl Subscriptions {
    /// Starts a subscription from the beginning, and returns the states that connections must be told of.
    pub(crate) fn subscribe(
        &mut self,
        address: &Address,
        conn: ConnId,
        consumer: u128,
    ) -> Vec<(ConnId, SubscriptionState)> {
        if address.inbox.is_some() && !address.is_internal() && !address.is_dead_letters() {
            self.named.insert(address.clone());
        }
        let subscribers = self.by_address.entry(address.clone()).or_default();
        let had_one = subscribers.len() == 1;
        let mut changes: Vec<_> = subscribers
            .extract_if(.., |it| it.conn == conn || it.consumer == consumer)
            .filter_map(|it| (it.conn != conn).then_some((it.conn, SubscriptionState::Replaced)))
            .collect();
        if subscribers.len() == MAX_SUBSCRIBERS {
            return vec![(conn, SubscriptionState::Refused)];
        }
        subscribers.push(Subscription { conn, consumer, cursor: 0, credit: 0 });
        let unchanged = if had_one { 0 } else { subscribers.len() - 1 };
        changes.extend(states(subscribers).skip(unchanged));
        changes
    }

    /// Ends a subscription, and returns the states that connections must be told of.
    pub(crate) fn unsubscribe(
        &mut self,
        address: &Address,
        conn: ConnId,
    ) -> Vec<(ConnId, SubscriptionState)> {
        let Some(subscribers) = self.by_address.get_mut(address) else { return Vec::new() };
        let ended = subscribers.extract_if(.., |it| it.conn == conn).count() > 0;
        let changes = states(subscribers).filter(|_| ended && subscribers.len() == 1).collect();
        if subscribers.is_empty() {
            self.by_address.remove(address);
            self.named.remove(address);
        }
        changes
    }

    pub(crate) fn subscribers(&self, address: &Address) -> impl Iterator<Item = ConnId> {
        self.by_address.get(address).into_iter().flatten().map(|it| it.conn)
    }

    /// The named inboxes of one agent that have a subscriber, from those `after` an address of its.
    pub(crate) fn inboxes_after(&self, after: Address) -> impl Iterator<Item = &Address> {
        let later = self.named.range((Bound::Excluded(&after), Bound::Unbounded));
        later.take_while(move |address| address.agent == after.agent)
    }

    /// How many consumers serve an address. Of a pool, only the leader subscribes to it.
    pub(crate) fn consumers(&self, address: &Address) -> u64 {
        let count = |address| self.by_address.get(address).map_or(0, Vec::len) as u64;
        match count(address) {
            0 => 0,
            direct => direct.max(self.subscribers(&address.announcements()).count() as u64),
        }
    }

    pub(crate) fn get_mut(&mut self, address: &Address, conn: ConnId) -> Option<&mut Subscription> {
        self.by_address.get_mut(address)?.iter_mut().find(|it| it.conn == conn)
    }
}

fn states(subscribers: &[Subscription]) -> impl Iterator<Item = (ConnId, SubscriptionState)> {
    let state =
        if subscribers.len() == 1 { SubscriptionState::Alone } else { SubscriptionState::Shared };
    subscribers.iter().map(move |it| (it.conn, state))
}

impl Subscription {
    pub(crate) fn add_credit(&mut self, bytes: u32) {
        self.credit = self.credit.saturating_add(bytes.into());
    }

    /// Takes a fetched body's length off the credit.
    pub(crate) fn charge(&mut self, len: usize) {
        self.credit -= len as i64;
    }

    /// The next vote. Votes never wait: a body that is on disk, or that there is no credit for,
    /// stays behind until it is fetched.
    pub(crate) fn next_vote(&mut self, address: &Address, mailboxes: &Mailboxes) -> Option<Vote> {
        let (seq, round) = mailboxes.next_for(address, self.cursor)?;
        self.cursor = seq + 1;
        let mut vote = round.vote().clone();
        let spare = |len| if len <= SMALL_BODY as i64 { 0 } else { SMALL_CREDIT };
        match vote.body.attached().map(|body| body.len() as i64) {
            Some(len) if len + spare(len) <= self.credit => self.credit -= len,
            Some(_) => vote.body = Body::Stored,
            None => {}
        }
        Some(vote)
    }
}
