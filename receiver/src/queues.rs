//! Units that are in order, waiting for their bodies and for the application.
//!
//! A lane, and the lanes that follow on from it, share a queue. Queues take turns, so that one
//! with a large or missing body holds up no other. A body is fetched only into room reserved for
//! it, and each queue reserves from its front, so what is next in line never lacks room for long.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use mirrornet_common::{LaneKey, MessageId, Name, Tick};

use crate::{
    budget::Budget,
    feeds::{Feeds, Offer},
    unit::{Reservation, Stage, Unit, Units},
};

/// The memory for fetched bodies, apart from the assembly slot's one `max_message`. A sender may
/// hold no more of it than is still free.
const FETCH_BYTES: usize = 32 << 20;
/// The least that a fetch is charged, which bounds how many are outstanding.
const FETCH_MIN: usize = 4096;

#[derive(Debug, Default)]
pub(crate) struct Queues {
    queues: BTreeMap<u64, Queue>,
    next_queue: u64,
    /// Each lane's queue, and its last unit in it.
    lanes: BTreeMap<LaneKey, (u64, u64)>,
    /// Queues whose front can be delivered, and queues that are short of room.
    ready: Turns,
    hungry: Turns,
    /// The senders that the application has paused, each with those of its queues that would be
    /// ready otherwise.
    paused: BTreeMap<Name, BTreeSet<u64>>,
    /// Queues that would be ready, if it were known that their front has not expired.
    in_doubt: BTreeSet<u64>,
    pool: Budget,
    shares: BTreeMap<Name, Budget>,
    /// The large message whose bodies may be kept. It yields the slot until it has a reservation,
    /// and while its sender is paused.
    assembling: Option<MessageId>,
    /// When each sender last reserved that slot, as a ticket.
    slot_turns: BTreeMap<Name, u64>,
    next_ticket: u64,
    /// The earliest reservation to have gained a body since the last sweep.
    progress: Option<u64>,
}

#[derive(Debug, Default)]
struct Queue {
    ids: VecDeque<MessageId>,
    /// How many from the front have their bodies, or room for them.
    provided: usize,
    /// When it was last provided for, as a ticket.
    turn: u64,
}

/// A set of queues that are served in rotation.
#[derive(Debug, Default)]
struct Turns {
    waiting: BTreeSet<u64>,
    next: u64,
}

/// What the queues work on.
pub(crate) struct Parts<'a> {
    pub units: &'a mut Units,
    pub feeds: &'a mut Feeds,
    pub now: Tick,
}

impl Queues {
    /// Queues a unit behind its lane's earlier ones, or else behind its predecessor's lane.
    pub fn push(&mut self, id: &MessageId, cx: &mut Parts<'_>) {
        let Some(unit) = cx.units.get(id) else { return };
        let before = unit.header.after.map(|after| LaneKey { id: after.lane, ..id.lane.clone() });
        let [own, named] = [Some(&id.lane), before.as_ref()].map(|it| Some(self.lanes.get(it?)?.0));
        // A straggler's lane has gone on without it, but what it names must still go first.
        if let Some(named) = named.filter(|&named| unit.late && own.is_some_and(|own| own != named))
        {
            return self.enter(named, id, cx);
        }
        let queue = own.or(named).unwrap_or(self.next_queue);
        self.lanes.insert(id.lane.clone(), (queue, id.number));
        self.enter(queue, id, cx);
    }

    /// Gives a parked unit another try, in a queue of its own.
    pub fn unpark(&mut self, id: &MessageId, cx: &mut Parts<'_>) {
        self.enter(self.next_queue, id, cx);
    }

    /// Takes a unit out of its queue and gives up its room.
    pub fn withdraw(&mut self, id: &MessageId, cx: &mut Parts<'_>) {
        let Some(unit) = cx.units.get_mut(id) else { return };
        let freed = unit.reservation.take().is_some();
        let large = unit.is_large();
        self.assembling.take_if(|holder| holder == id);
        let Stage::Queued(key) = std::mem::replace(&mut unit.stage, Stage::Parked) else { return };
        let Some(queue) = self.queues.get_mut(&key) else { return };
        let Some(at) = queue.ids.iter().position(|queued| queued == id) else { return };
        queue.ids.remove(at);
        queue.provided -= usize::from(at < queue.provided);
        if self.lanes.get(&id.lane) == Some(&(key, id.number)) {
            // Unless it left from the front, earlier units of its lane may still be here.
            match queue.ids.range(..at).rfind(|earlier| earlier.lane == id.lane) {
                Some(earlier) => self.lanes.insert(id.lane.clone(), (key, earlier.number)),
                None => self.lanes.remove(&id.lane),
            };
        }
        self.ready.waiting.remove(&key);
        if let Some(held) = self.paused.get_mut(&id.lane.sender) {
            held.remove(&key);
        }
        if queue.ids.is_empty() {
            self.queues.remove(&key);
            self.hungry.waiting.remove(&key);
        }
        // The queues that were waiting for room go before this one.
        if freed && large {
            self.pass_slot(cx);
        }
        if freed {
            self.feed_hungry(cx);
        }
        self.provide(key, cx);
    }

    pub fn pause(&mut self, sender: &Name, cx: &mut Parts<'_>) {
        self.paused.entry(sender.clone()).or_default();
        if self.assembling.as_ref().is_some_and(|holder| holder.lane.sender == *sender) {
            self.pass_slot(cx);
        }
    }

    pub fn resume(&mut self, sender: &Name, cx: &mut Parts<'_>) {
        let Some(held) = self.paused.remove(sender) else { return };
        held.into_iter().for_each(|key| self.provide(key, cx));
        self.pass_slot(cx);
    }

    /// The next unit that can be delivered.
    pub fn next_ready(&mut self) -> Option<MessageId> {
        loop {
            let key = self.ready.take()?;
            let id = self.queues.get(&key)?.ids.front()?;
            match self.paused.get_mut(&id.lane.sender) {
                Some(held) => held.insert(key),
                None => return Some(id.clone()),
            };
        }
    }

    /// Sets aside the queue whose front `next_ready` has just given, until `review_doubts`.
    pub fn hold_in_doubt(&mut self, unit: &Unit) {
        if let Stage::Queued(key) = unit.stage {
            self.in_doubt.insert(key);
        }
    }

    pub fn review_doubts(&mut self, cx: &mut Parts<'_>) {
        std::mem::take(&mut self.in_doubt).into_iter().for_each(|key| self.provide(key, cx));
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.waiting.is_empty()
    }

    pub fn reserved_bytes(&self) -> usize {
        self.pool.used()
    }

    /// Gives a decided part a body that hashes to its digest.
    pub fn add_body(&mut self, now: Tick, id: &MessageId, unit: &mut Unit, part: u16, body: Offer) {
        if unit.is_large() && self.assembling.is_none() && unit.stage != Stage::Parked {
            // Taking the slot early lets a large message stream in, rather than be fetched.
            self.assembling = Some(id.clone());
            unit.prepay();
        }
        let ticket = unit.reservation.as_ref().map(|reservation| reservation.ticket);
        if unit.keep(now, part, body, ticket.is_some() || self.assembling.as_ref() == Some(id)) {
            self.progress = self.progress.into_iter().chain(ticket).min();
            if let Stage::Queued(key) = unit.stage
                && unit.has_bodies()
                && self.queues.get(&key).is_some_and(|q| q.provided > 0 && q.ids[0] == *id)
            {
                self.ready.waiting.insert(key);
            }
        }
    }

    /// Drops the bodies of a unit that is going nowhere. They can be fetched again.
    pub fn starve(&mut self, id: &MessageId, unit: &mut Unit) {
        self.assembling.take_if(|holder| holder == id);
        unit.drop_bodies();
    }

    /// The units at the front of a queue whose bodies have been asked for in vain for `wait`.
    /// Waiting behind earlier fetches that are being answered does not count, nor does a pause.
    pub fn stalled(&mut self, units: &mut Units, now: Tick, wait: Duration) -> Vec<MessageId> {
        let progress = self.progress.take();
        let fronts = self.queues.values().filter_map(|queue| queue.ids.front());
        let stalled = fronts.filter(|id| {
            let Some(unit) = units.get_mut(id).filter(|unit| !unit.has_bodies()) else {
                return false;
            };
            let Some(reservation) = &unit.reservation else { return false };
            if progress.is_some_and(|ticket| ticket <= reservation.ticket)
                || self.paused.contains_key(&id.lane.sender)
            {
                unit.touched_at = now;
            }
            unit.touched_at + wait <= now
        });
        stalled.cloned().collect()
    }

    fn enter(&mut self, key: u64, id: &MessageId, cx: &mut Parts<'_>) {
        let Some(unit) = cx.units.get_mut(id) else { return };
        unit.stage = Stage::Queued(key);
        self.next_queue = self.next_queue.max(key + 1);
        self.queues.entry(key).or_default().ids.push_back(id.clone());
        self.provide(key, cx);
    }

    /// Reserves room along a queue for as far as there is any.
    fn provide(&mut self, key: u64, cx: &mut Parts<'_>) {
        while self.provide_one(key, cx) {}
        let front = self.queues.get(&key).filter(|queue| queue.provided > 0).map(|q| &q.ids[0]);
        if front.and_then(|id| cx.units.get(id)).is_some_and(Unit::has_bodies) {
            self.ready.waiting.insert(key);
        }
    }

    /// Offers the assembly slot to the sender that has gone longest without it, so that opening
    /// more lanes earns no more turns. Its queues take turns in the same way.
    fn pass_slot(&mut self, cx: &mut Parts<'_>) {
        let line = self.hungry.waiting.iter().filter_map(|&key| {
            let queue = self.queues.get(&key).filter(|queue| queue.provided == 0)?;
            let id = queue.ids.front().filter(|id| !self.paused.contains_key(&id.lane.sender))?;
            let place = (self.slot_turns.get(&id.lane.sender), queue.turn, key);
            cx.units.get(id)?.is_large().then_some(place)
        });
        if let Some((.., key)) = line.min() {
            self.provide(key, cx);
        }
    }

    fn feed_hungry(&mut self, cx: &mut Parts<'_>) {
        for _ in 0..self.hungry.waiting.len() {
            if let Some(key) = self.hungry.take() {
                self.provide(key, cx);
            }
        }
    }

    fn provide_one(&mut self, key: u64, cx: &mut Parts<'_>) -> bool {
        let Some(queue) = self.queues.get(&key) else { return false };
        let Some(id) = queue.ids.get(queue.provided).cloned() else {
            self.hungry.waiting.remove(&key);
            return false;
        };
        if !self.reserve(&id, queue.provided == 0, cx) {
            self.hungry.waiting.insert(key);
            return false;
        }
        self.queues.entry(key).and_modify(|queue| {
            queue.provided += 1;
            queue.turn = self.next_ticket;
        });
        true
    }

    fn reserve(&mut self, id: &MessageId, at_front: bool, cx: &mut Parts<'_>) -> bool {
        let Some(unit) = cx.units.get(id) else { return false };
        let charges = if unit.is_large() {
            if !(at_front && self.take_slot(id, cx.units)) {
                return false;
            }
            None
        } else if unit.has_bodies() || unit.reservation.is_some() {
            return true;
        } else {
            let need: usize = unit.missing_lens().map(|len| len.max(FETCH_MIN)).sum();
            let share = self.shares.entry(id.lane.sender.clone()).or_default();
            if share.used() + need > FETCH_BYTES.saturating_sub(self.pool.used() + need) {
                return false;
            }
            Some([self.pool.charge(need), share.charge(need)])
        };
        let Some(unit) = cx.units.get_mut(id) else { return false };
        unit.reservation = Some(Reservation { ticket: self.next_ticket, _charges: charges });
        unit.touched_at = cx.now;
        self.next_ticket += 1;
        unit.fetch(cx.feeds);
        true
    }

    fn take_slot(&mut self, id: &MessageId, units: &mut Units) -> bool {
        if self.paused.contains_key(&id.lane.sender) {
            return false;
        }
        let other = self.assembling.as_ref().filter(|holder| *holder != id);
        if let Some(holder) = other.and_then(|holder| units.get_mut(holder)) {
            let is_paused = self.paused.contains_key(&holder.header.lane.sender);
            if holder.reservation.is_some() && !is_paused {
                return false;
            }
            holder.drop_bodies();
            if let (Some(_), Stage::Queued(key)) = (holder.reservation.take(), holder.stage) {
                self.queues.entry(key).and_modify(|queue| queue.provided = 0);
                self.ready.waiting.remove(&key);
                self.hungry.waiting.insert(key);
            }
        }
        self.assembling = Some(id.clone());
        self.slot_turns.insert(id.lane.sender.clone(), self.next_ticket);
        units.get_mut(id).into_iter().for_each(Unit::prepay);
        true
    }
}

impl Turns {
    fn take(&mut self) -> Option<u64> {
        let key = *self.waiting.range(self.next..).next().or(self.waiting.first())?;
        self.waiting.remove(&key);
        self.next = key + 1;
        Some(key)
    }
}
