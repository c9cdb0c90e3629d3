//! The receiver's subscription at each relay: its credit, and what is waiting to be said to it.

use std::collections::VecDeque;

use bytes::Bytes;
use mirrornet_common::{
    Frame, Name, RelayIndex, RelaySet,
    frame::{Standing, backlog},
};

use crate::budget::{Budget, Charge};

/// The memory for bodies that one relay sent unasked. Past it, a body is dropped and its vote kept.
const PUSH_BYTES: usize = 8 << 20;
/// Credit goes back in steps of at least this.
const CREDIT_STEP: usize = PUSH_BYTES / 8;
/// The most unsent receipts and fetches for one relay, at about 350 bytes each. Past it they are
/// dropped, and the subscription starts over, which brings back the need for them.
const MAX_OUTBOX: usize = 32_768;

/// A body that came with a vote and hashes to that vote's digest.
#[derive(Debug)]
pub(crate) struct Offer {
    pub bytes: Bytes,
    /// `None` if it did not fit its relay's budget, so that it may be kept only on other account.
    pub charge: Option<Charge>,
}

#[derive(Debug)]
pub(crate) struct Feeds {
    inbox: Option<Name>,
    /// This state directory's id, and one for this run alone.
    pub consumer: u128,
    run: u128,
    feeds: Vec<Feed>,
    pub up: RelaySet,
    /// Relays whose subscription must start over, since something from or for them was dropped.
    pub stale: RelaySet,
    shared: RelaySet,
    replaced: RelaySet,
    /// Relays that have answered the ping behind their latest subscription.
    answered: RelaySet,
}

#[derive(Debug, Default)]
struct Feed {
    subscribe: bool,
    ping: bool,
    ask_the_time: bool,
    /// How many subscriptions it has been sent. The ping behind each has that number.
    subscriptions: u64,
    outbox: VecDeque<Frame>,
    pushed: Budget,
    /// Credit given, less the bodies that have come since.
    credit: i64,
}

impl Feeds {
    pub fn new(inbox: Option<Name>, run: u128, relays: usize) -> Self {
        let feeds = (0..relays).map(|_| Feed::default()).collect();
        let none = RelaySet::EMPTY;
        Self {
            inbox,
            consumer: run,
            run,
            feeds,
            up: none,
            stale: none,
            shared: none,
            replaced: none,
            answered: none,
        }
    }

    /// Asks a relay for all its votes, from the start.
    pub fn subscribe(&mut self, relay: RelayIndex) {
        self.up.insert(relay);
        self.stale.remove(relay);
        self.answered.remove(relay);
        self.feeds[relay].subscribe = true;
        self.feeds[relay].ping = true;
    }

    pub fn ask_the_time(&mut self, relay: RelayIndex) {
        self.feeds[relay].ask_the_time = true;
    }

    pub fn note_pong(&mut self, relay: RelayIndex, token: u64) {
        if self.feeds.get(relay).is_some_and(|feed| !feed.ping && feed.subscriptions == token) {
            self.answered.insert(relay);
        }
    }

    /// The relays that have sent every vote they held when subscribed to, with none dropped since.
    pub fn finished(&self) -> RelaySet {
        (self.answered & self.up) - self.stale
    }

    pub fn disconnect(&mut self, relay: RelayIndex) {
        self.up.remove(relay);
        self.stale.remove(relay);
        self.shared.remove(relay);
        self.feeds[relay].outbox.clear();
    }

    /// Forgets the relays that have `gone`, and makes room for `relays` indices.
    pub fn reseat(&mut self, gone: RelaySet, relays: usize) {
        self.feeds.resize_with(self.feeds.len().max(relays), Feed::default);
        for relay in gone.iter() {
            self.disconnect(relay);
            self.replaced.remove(relay);
            self.feeds[relay] = Feed::default();
        }
    }

    /// Notes a subscription's standing, and returns the relays that see another consumer.
    pub fn note_standing(&mut self, relay: RelayIndex, standing: Standing) -> RelaySet {
        match standing {
            Standing::Alone => drop(self.shared.remove(relay)),
            _ => drop(self.shared.insert(relay)),
        }
        if standing == Standing::Replaced && self.replaced.insert(relay) {
            // A copy of this state directory is running. Taking the subscription back would start
            // a fight, so ask for one beside it.
            self.subscribe(relay);
        } else if matches!(standing, Standing::Replaced | Standing::Refused) {
            self.stale.insert(relay);
        }
        self.shared
    }

    /// Accounts for a body that has arrived.
    pub fn offer(&mut self, relay: RelayIndex, bytes: Bytes) -> Offer {
        let feed = &mut self.feeds[relay];
        feed.credit -= bytes.len() as i64;
        let fits = feed.pushed.used() + bytes.len() <= PUSH_BYTES;
        Offer { charge: fits.then(|| feed.pushed.charge(bytes.len())), bytes }
    }

    pub fn pushed_bytes(&self) -> usize {
        self.feeds.iter().map(|feed| feed.pushed.used()).sum()
    }

    pub fn send(&mut self, relays: RelaySet, frame: &Frame) {
        for relay in (relays & self.up).iter() {
            let outbox = &mut self.feeds[relay].outbox;
            if outbox.len() == MAX_OUTBOX {
                outbox.clear();
                self.stale.insert(relay);
            }
            outbox.push_back(frame.clone());
        }
    }

    /// The relays that there is something to send to.
    pub fn with_frames(&self) -> RelaySet {
        let has_frames = |feed: &Feed| {
            feed.ask_the_time || feed.ping || !feed.outbox.is_empty() || feed.owed() > 0
        };
        self.up.iter().filter(|&relay| has_frames(&self.feeds[relay])).collect()
    }

    pub fn poll_frame(&mut self, relay: RelayIndex) -> Option<Frame> {
        let feed = self.feeds.get_mut(relay).filter(|_| self.up.contains(relay))?;
        if std::mem::take(&mut feed.ask_the_time) {
            return Some(backlog::question(None));
        }
        if feed.subscribe {
            (feed.subscribe, feed.credit) = (false, 0);
            feed.subscriptions += 1;
            let consumer = if self.replaced.contains(relay) { self.run } else { self.consumer };
            return Some(Frame::Subscribe { inbox: self.inbox.clone(), consumer });
        }
        match feed.owed() {
            0 if std::mem::take(&mut feed.ping) => Some(Frame::Ping(feed.subscriptions)),
            0 => feed.outbox.pop_front(),
            bytes => {
                feed.credit += i64::from(bytes);
                Some(Frame::Credit { inbox: self.inbox.clone(), bytes })
            }
        }
    }
}

impl Feed {
    /// The credit that is worth a frame.
    fn owed(&self) -> u32 {
        let free = (PUSH_BYTES - self.pushed.used()) as i64 - self.credit;
        if free < CREDIT_STEP as i64 { 0 } else { free.try_into().unwrap_or(u32::MAX) }
    }
}
