//! The receiver's subscription at each relay: its credit, and the frames that wait to go to it.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
};

use bytes::Bytes;
use mirrornet_common::{Frame, Name, RelayIndex, RelaySet, Tick, frame::SubscriptionState};

use crate::budget::{BodyBudget, ReceivedBody};

/// The memory for bodies that one relay sent unasked. Past it, a body is dropped and its vote kept.
const PUSH_BYTES: usize = 8 << 20;
/// Credit goes back in steps of at least this.
const CREDIT_STEP: usize = PUSH_BYTES / 8;
/// The most unsent receipts and fetches for one relay, at about 350 bytes each. Past it they are
/// dropped, and the subscription starts over, which brings back the need for them.
const MAX_OUTBOX: usize = 32_768;

#[derive(Debug, Default)]
pub(crate) struct Subscriptions {
    inbox: Option<Name>,
    /// The id that the relays know the subscription by, and one for this run alone.
    consumer: u128,
    run: u128,
    by_relay: Vec<Subscription>,
    connected: RelaySet,
    /// Relays whose subscription must start over, since something from or for them was dropped.
    stale: RelaySet,
    /// Whether the receiver has left the address to another consumer, and only sends receipts.
    is_standing_by: bool,
    /// Relays that say that the address has no other subscriber, that it has, or that they cannot tell.
    pub(super) alone: RelaySet,
    pub(super) shared: RelaySet,
    pub(super) unknown: RelaySet,
    /// Since when each of the first kind has said nothing else, on one connection.
    pub(super) alone_since: BTreeMap<RelayIndex, Tick>,
    /// Relays that have ever said one of those, and those of them that first said that it had none.
    heard: RelaySet,
    pub(super) first: RelaySet,
    /// Relays at which a copy of this state directory has taken the subscription over.
    replaced: RelaySet,
    /// Relays that have answered the ping behind their latest subscription.
    answered: RelaySet,
}

#[derive(Debug, Default)]
struct Subscription {
    must_subscribe: bool,
    must_ping: bool,
    must_unsubscribe: bool,
    /// How many times it has been subscribed to. The ping behind each has that number.
    generation: u64,
    outbox: VecDeque<Frame>,
    /// The bodies that it has sent unasked, and that are still kept.
    pushed: BodyBudget,
    /// Credit given, less the bodies that have come since.
    credit: i64,
}

impl Subscriptions {
    pub(super) fn new(inbox: Option<Name>, run: u128, relays: usize) -> Self {
        let by_relay = (0..relays).map(|_| Subscription::default()).collect();
        Self { inbox, consumer: run, run, by_relay, ..Self::default() }
    }

    pub(crate) fn connected(&self) -> RelaySet {
        self.connected
    }

    pub(crate) fn stale(&self) -> RelaySet {
        self.stale
    }

    pub(crate) fn mark_stale(&mut self, relay: RelayIndex) {
        self.stale.insert(relay);
    }

    pub(crate) fn mark_all_stale(&mut self) {
        self.stale = self.connected;
    }

    /// Asks a relay for all its votes, from the start.
    pub(crate) fn subscribe(&mut self, relay: RelayIndex) {
        self.connected.insert(relay);
        self.stale.remove(relay);
        self.answered.remove(relay);
        self.by_relay[relay].must_subscribe = !self.is_standing_by;
        self.by_relay[relay].must_ping = !self.is_standing_by;
    }

    pub(crate) fn is_standing_by(&self) -> bool {
        self.is_standing_by
    }

    /// Ends the subscriptions, or lets them begin again. Either way, what they said is forgotten.
    pub(super) fn set_standing_by(&mut self, is_standing_by: bool) {
        self.is_standing_by = is_standing_by;
        [self.alone, self.shared, self.unknown, self.heard, self.first] = [RelaySet::EMPTY; 5];
        self.alone_since.clear();
        for relay in self.connected.iter() {
            self.by_relay[relay].must_unsubscribe = is_standing_by;
            self.subscribe(relay);
        }
    }

    /// Sets the id of the subscriptions to come, or else goes back to that of the run. Says whether
    /// it has changed.
    pub(crate) fn set_consumer(&mut self, id: Option<u128>) -> bool {
        let id = id.unwrap_or(self.run);
        mem::replace(&mut self.consumer, id) != id
    }

    /// Asks behind the receipts that are waiting, so that the answer shows that they were taken.
    pub(super) fn ask_the_time(&mut self, relays: RelaySet) {
        self.send(relays, &Frame::BacklogQuery { histogram_end: None });
    }

    pub(crate) fn note_pong(&mut self, relay: RelayIndex, token: u64) {
        if self.by_relay.get(relay).is_some_and(|it| !it.must_ping && it.generation == token) {
            self.answered.insert(relay);
        }
    }

    /// The relays that have sent every vote they held when subscribed to, with none dropped since.
    pub(crate) fn finished(&self) -> RelaySet {
        (self.answered & self.connected) - self.stale
    }

    pub(super) fn disconnect(&mut self, relay: RelayIndex) {
        self.connected.remove(relay);
        self.stale.remove(relay);
        self.forget_state(relay);
        self.alone_since.remove(&relay);
        self.by_relay[relay].must_unsubscribe = false;
        self.by_relay[relay].outbox.clear();
    }

    /// Forgets the relays that have `gone`, and makes room for `relays` indices.
    pub(super) fn replace_relays(&mut self, gone: RelaySet, relays: usize) {
        self.by_relay.resize_with(self.by_relay.len().max(relays), Subscription::default);
        for relay in gone.iter() {
            self.disconnect(relay);
            self.replaced.remove(relay);
            self.heard.remove(relay);
            self.first.remove(relay);
            self.by_relay[relay] = Subscription::default();
        }
    }

    /// Takes a relay's answer to a subscription.
    pub(crate) fn note_state(&mut self, now: Tick, relay: RelayIndex, state: SubscriptionState) {
        match state {
            SubscriptionState::Alone => _ = self.alone_since.entry(relay).or_insert(now),
            _ => _ = self.alone_since.remove(&relay),
        }
        let is_first_word = self.heard.insert(relay);
        self.forget_state(relay);
        match state {
            SubscriptionState::Alone => self.alone.insert(relay),
            SubscriptionState::Unknown => self.unknown.insert(relay),
            _ => self.shared.insert(relay),
        };
        if is_first_word && state == SubscriptionState::Alone {
            self.first.insert(relay);
        }
        if state == SubscriptionState::Replaced && self.replaced.insert(relay) {
            // A copy of this state directory is running. The two would take the subscription from
            // each other for ever, so this one subscribes under the id of its run instead.
            self.subscribe(relay);
        } else if matches!(state, SubscriptionState::Replaced | SubscriptionState::Refused) {
            self.stale.insert(relay);
        }
    }

    fn forget_state(&mut self, relay: RelayIndex) {
        self.alone.remove(relay);
        self.shared.remove(relay);
        self.unknown.remove(relay);
    }

    /// The relays that have answered the subscription.
    pub(super) fn subscribed(&self) -> RelaySet {
        self.alone | self.shared | self.unknown
    }

    /// Accounts for a body that has arrived.
    pub(crate) fn receive_body(&mut self, relay: RelayIndex, bytes: Bytes) -> ReceivedBody {
        let subscription = &mut self.by_relay[relay];
        subscription.credit -= bytes.len() as i64;
        let fits = subscription.pushed.used() + bytes.len() <= PUSH_BYTES;
        let charge = fits.then(|| subscription.pushed.charge(bytes.len()));
        ReceivedBody { bytes, charge }
    }

    pub(crate) fn pushed_bytes(&self) -> usize {
        self.by_relay.iter().map(|subscription| subscription.pushed.used()).sum()
    }

    pub(crate) fn send(&mut self, relays: RelaySet, frame: &Frame) {
        for relay in (relays & self.connected).iter() {
            let outbox = &mut self.by_relay[relay].outbox;
            if outbox.len() == MAX_OUTBOX {
                outbox.retain(|frame| matches!(frame, Frame::BacklogQuery { .. }));
                self.stale.insert(relay);
            }
            outbox.push_back(frame.clone());
        }
    }

    /// The relays that there is something to send to.
    pub(crate) fn with_frames(&self) -> RelaySet {
        let has_frames = |&relay: &RelayIndex| {
            let subscription = &self.by_relay[relay];
            subscription.has_frames() || !self.is_standing_by && subscription.credit_owed() > 0
        };
        self.connected.iter().filter(has_frames).collect()
    }

    pub(crate) fn poll_frame(&mut self, relay: RelayIndex) -> Option<Frame> {
        let subscription =
            self.by_relay.get_mut(relay).filter(|_| self.connected.contains(relay))?;
        if mem::take(&mut subscription.must_unsubscribe) {
            return Some(Frame::Unsubscribe { inbox: self.inbox.clone() });
        }
        if self.is_standing_by {
            return subscription.outbox.pop_front();
        }
        if subscription.must_subscribe {
            subscription.must_subscribe = false;
            subscription.credit = 0;
            subscription.generation += 1;
            let consumer = if self.replaced.contains(relay) { self.run } else { self.consumer };
            return Some(Frame::Subscribe { inbox: self.inbox.clone(), consumer });
        }
        match subscription.credit_owed() {
            0 if mem::take(&mut subscription.must_ping) => {
                Some(Frame::Ping(subscription.generation))
            }
            0 => subscription.outbox.pop_front(),
            bytes => {
                subscription.credit += i64::from(bytes);
                Some(Frame::Credit { inbox: self.inbox.clone(), bytes })
            }
        }
    }
}

impl Subscription {
    fn has_frames(&self) -> bool {
        self.must_unsubscribe || self.must_ping || !self.outbox.is_empty()
    }

    /// The credit to give back, or 0 while that is too little to be worth a frame.
    fn credit_owed(&self) -> u32 {
        let free = (PUSH_BYTES - self.pushed.used()) as i64 - self.credit;
        if free < CREDIT_STEP as i64 { 0 } else { free.try_into().unwrap_or(u32::MAX) }
    }
}
