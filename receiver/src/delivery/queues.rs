//! Assemblies that are in order, waiting for their bodies and for the application.
//!
//! A lane, and the lanes that follow on from it, share a queue. Queues take turns, so that one
//! with a large or missing body holds up no other. A body is fetched only into memory reserved for
//! it, and each queue reserves from its front, so what is next in line never lacks memory for long.
//! Large messages take turns in one slot of `max_message` bytes.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    mem,
};

use mirrornet_common::{Flags, LaneKey, MessageId, Name, Tick};

use super::{
    assemblies::Assemblies,
    assembly::{Assembly, AssemblyStage},
    context::DeliveryContext,
};
use crate::budget::{BodyBudget, Charge, ReceivedBody};

/// The memory for fetched bodies, apart from the slot for a large message. A sender may hold no
/// more of it than is still free.
const FETCH_BYTES: usize = 32 << 20;
/// The least that a fetch is charged, which bounds how many are outstanding.
const FETCH_MIN: usize = 4096;

#[derive(Debug, Default)]
pub(crate) struct Queues {
    queues: BTreeMap<u64, Queue>,
    next_queue: u64,
    /// Each lane's queue, and the number of its last assembly in that.
    lanes: BTreeMap<LaneKey, (u64, u64)>,
    /// Queues whose front can be delivered.
    ready: RoundRobin,
    short_of_memory: RoundRobin,
    /// The senders that the application has paused, each with those of its queues that would be
    /// ready otherwise.
    paused: BTreeMap<Name, BTreeSet<u64>>,
    /// Queues that would be ready, if it were known that their front has not expired.
    awaiting_time: BTreeSet<u64>,
    memory: FetchMemory,
    /// The large message whose bodies may be kept. It yields the slot until it has a reservation,
    /// and while its sender is paused.
    slot: Option<MessageId>,
    /// The ticket with which each sender last reserved that slot.
    slot_tickets: BTreeMap<Name, u64>,
    /// Tickets number the reservations.
    next_ticket: u64,
    /// The earliest reservation to have gained a body since the last sweep.
    progressing_ticket: Option<u64>,
}

#[derive(Debug, Default)]
struct Queue {
    ids: VecDeque<MessageId>,
    /// How many from the front have their bodies, or memory for them.
    reserved: usize,
    /// What the next ticket was when that last grew.
    served_at: u64,
}

/// A set of queues that are served in turn.
#[derive(Debug, Default)]
struct RoundRobin {
    keys: BTreeSet<u64>,
    next: u64,
}

#[derive(Debug, Default)]
struct FetchMemory {
    total: BodyBudget,
    by_sender: BTreeMap<Name, BodyBudget>,
}

impl Queues {
    /// Queues an assembly behind its lane's earlier ones, or else behind its predecessor's lane.
    pub(super) fn push(&mut self, id: &MessageId, cx: &mut DeliveryContext) {
        let Some(assembly) = cx.assemblies.get(id) else { return };
        let queue_of = |lane: &LaneKey| self.lanes.get(lane).map(|&(key, _)| key);
        let own = queue_of(&id.lane);
        let after = assembly.header().after;
        let named =
            after.and_then(|after| queue_of(&LaneKey { id: after.lane, ..id.lane.clone() }));
        // A late assembly's lane has gone on without it, and calls have no order in theirs. What
        // either names must still go first.
        if let (Some(own), Some(named)) = (own, named)
            && own != named
            && (assembly.is_late || assembly.header().flags.has(Flags::UNORDERED))
        {
            return self.append(named, id, cx);
        }
        let key = own.or(named).unwrap_or(self.next_queue);
        self.lanes.insert(id.lane.clone(), (key, id.number));
        self.append(key, id, cx);
    }

    /// Gives an assembly that was set aside another try, in a queue of its own.
    pub(super) fn retry(&mut self, id: &MessageId, cx: &mut DeliveryContext) {
        self.append(self.next_queue, id, cx);
    }

    /// Sets an assembly aside, out of its queue, and frees its memory for others.
    pub(super) fn withdraw(&mut self, id: &MessageId, cx: &mut DeliveryContext) {
        let Some(assembly) = cx.assemblies.get_mut(id) else { return };
        let has_freed = assembly.cancel_reservation();
        self.slot.take_if(|holder| holder == id);
        let AssemblyStage::Queued(key) = mem::replace(&mut assembly.stage, AssemblyStage::SetAside)
        else {
            return;
        };
        let Some(queue) = self.queues.get_mut(&key) else { return };
        let Some(at) = queue.ids.iter().position(|queued| queued == id) else { return };
        queue.ids.remove(at);
        queue.reserved -= usize::from(at < queue.reserved);
        if self.lanes.get(&id.lane) == Some(&(key, id.number)) {
            // Unless it left from the front, earlier assemblies of its lane may still be here.
            match queue.ids.range(..at).rfind(|earlier| earlier.lane == id.lane) {
                Some(earlier) => self.lanes.insert(id.lane.clone(), (key, earlier.number)),
                None => self.lanes.remove(&id.lane),
            };
        }
        self.ready.keys.remove(&key);
        if let Some(keys) = self.paused.get_mut(&id.lane.sender) {
            keys.remove(&key);
        }
        if queue.ids.is_empty() {
            self.queues.remove(&key);
            self.short_of_memory.keys.remove(&key);
        }
        // The queues that were waiting for memory go before this one.
        if has_freed {
            if assembly.is_large() {
                self.offer_slot(cx);
            }
            self.offer_memory(cx);
        }
        self.serve(key, cx);
    }

    pub(crate) fn pause(&mut self, sender: &Name, cx: &mut DeliveryContext) {
        self.paused.entry(sender.clone()).or_default();
        if self.slot.as_ref().is_some_and(|holder| holder.lane.sender == *sender) {
            self.offer_slot(cx);
        }
    }

    pub(crate) fn resume(&mut self, sender: &Name, cx: &mut DeliveryContext) {
        let Some(keys) = self.paused.remove(sender) else { return };
        keys.into_iter().for_each(|key| self.serve(key, cx));
        self.offer_slot(cx);
    }

    pub(super) fn has_ready(&self) -> bool {
        !self.ready.keys.is_empty()
    }

    /// The next assembly that can be delivered.
    pub(super) fn next_ready(&mut self) -> Option<MessageId> {
        loop {
            let key = self.ready.take()?;
            let id = self.queues.get(&key)?.ids.front()?;
            match self.paused.get_mut(&id.lane.sender) {
                Some(keys) => keys.insert(key),
                None => return Some(id.clone()),
            };
        }
    }

    /// Stops the queue whose front `next_ready` has just given, until `handle_time`.
    pub(super) fn await_time(&mut self, assembly: &Assembly) {
        if let AssemblyStage::Queued(key) = assembly.stage {
            self.awaiting_time.insert(key);
        }
    }

    pub(super) fn handle_time(&mut self, cx: &mut DeliveryContext) {
        for key in mem::take(&mut self.awaiting_time) {
            self.serve(key, cx);
        }
    }

    pub(crate) fn reserved_bytes(&self) -> usize {
        self.memory.total.used()
    }

    /// Gives a decided part a body that hashes to its digest.
    pub(super) fn add_body(
        &mut self,
        now: Tick,
        id: &MessageId,
        assembly: &mut Assembly,
        part: u16,
        body: ReceivedBody,
    ) {
        if assembly.is_large() && self.slot.is_none() && assembly.stage != AssemblyStage::SetAside {
            // Taking the slot early lets a large message stream in, rather than be fetched.
            self.slot = Some(id.clone());
            assembly.refund_bodies();
        }
        let ticket = assembly.ticket();
        if !assembly.add_body(now, part, body, ticket.is_some() || self.slot.as_ref() == Some(id)) {
            return;
        }
        self.progressing_ticket = self.progressing_ticket.into_iter().chain(ticket).min();
        if let AssemblyStage::Queued(key) = assembly.stage
            && assembly.has_bodies()
            && self.reserved_front(key) == Some(id)
        {
            self.ready.keys.insert(key);
        }
    }

    /// Drops the bodies of an assembly that is in no queue, and frees the slot if it has that.
    pub(super) fn drop_bodies(&mut self, id: &MessageId, assembly: &mut Assembly) {
        self.slot.take_if(|holder| holder == id);
        assembly.drop_bodies();
    }

    /// The assemblies at the front of a queue whose bodies have been asked for in vain for
    /// `gap_wait`. Waiting behind earlier fetches that are being answered does not count, nor does
    /// a pause.
    pub(super) fn stalled(&mut self, cx: &mut DeliveryContext) -> Vec<MessageId> {
        let progressing = self.progressing_ticket.take();
        let mut stalled = Vec::new();
        for id in self.queues.values().filter_map(|queue| queue.ids.front()) {
            let Some(assembly) = cx.assemblies.get_mut(id).filter(|it| !it.has_bodies()) else {
                continue;
            };
            let Some(ticket) = assembly.ticket() else { continue };
            if progressing.is_some_and(|earliest| earliest <= ticket) || self.is_paused(id) {
                assembly.active_at = cx.now.tick;
            }
            if assembly.active_at + cx.home.limits().gap_wait <= cx.now.tick {
                stalled.push(id.clone());
            }
        }
        stalled
    }

    fn is_paused(&self, id: &MessageId) -> bool {
        self.paused.contains_key(&id.lane.sender)
    }

    /// A queue's first assembly, if that has its bodies or memory for them.
    fn reserved_front(&self, key: u64) -> Option<&MessageId> {
        self.queues.get(&key).filter(|queue| queue.reserved > 0)?.ids.front()
    }

    fn append(&mut self, key: u64, id: &MessageId, cx: &mut DeliveryContext) {
        let Some(assembly) = cx.assemblies.get_mut(id) else { return };
        assembly.stage = AssemblyStage::Queued(key);
        self.next_queue = self.next_queue.max(key + 1);
        self.queues.entry(key).or_default().ids.push_back(id.clone());
        self.serve(key, cx);
    }

    /// Offers the slot to the sender that has gone longest without it, so that opening more lanes
    /// earns no more turns. Its queues take turns in the same way.
    fn offer_slot(&mut self, cx: &mut DeliveryContext) {
        let candidates = self.short_of_memory.keys.iter().filter_map(|&key| {
            let queue = self.queues.get(&key).filter(|queue| queue.reserved == 0)?;
            let id = queue.ids.front().filter(|id| !self.is_paused(id))?;
            let rank = (self.slot_tickets.get(&id.lane.sender), queue.served_at, key);
            cx.assemblies.get(id)?.is_large().then_some(rank)
        });
        if let Some((.., key)) = candidates.min() {
            self.serve(key, cx);
        }
    }

    fn offer_memory(&mut self, cx: &mut DeliveryContext) {
        for _ in 0..self.short_of_memory.keys.len() {
            if let Some(key) = self.short_of_memory.take() {
                self.serve(key, cx);
            }
        }
    }

    /// Reserves memory along a queue for as far as there is any, and sees whether it is ready.
    fn serve(&mut self, key: u64, cx: &mut DeliveryContext) {
        while let Some(queue) = self.queues.get(&key) {
            let Some(id) = queue.ids.get(queue.reserved).cloned() else {
                self.short_of_memory.keys.remove(&key);
                break;
            };
            if !self.reserve(&id, queue.reserved == 0, cx) {
                self.short_of_memory.keys.insert(key);
                break;
            }
            self.queues.entry(key).and_modify(|queue| {
                queue.reserved += 1;
                queue.served_at = self.next_ticket;
            });
        }
        if self
            .reserved_front(key)
            .and_then(|id| cx.assemblies.get(id))
            .is_some_and(Assembly::has_bodies)
        {
            self.ready.keys.insert(key);
        }
    }

    /// Finds memory for the bodies that an assembly lacks and fetches them, or says that it cannot.
    fn reserve(&mut self, id: &MessageId, is_front: bool, cx: &mut DeliveryContext) -> bool {
        let Some(assembly) = cx.assemblies.get(id) else { return false };
        let charges = if assembly.is_large() {
            if !(is_front && self.take_slot(id, cx.assemblies)) {
                return false;
            }
            None
        } else if assembly.has_bodies() || assembly.ticket().is_some() {
            return true;
        } else {
            let bytes = assembly.missing_lens().map(|len| len.max(FETCH_MIN)).sum();
            let Some(charges) = self.memory.charge(&id.lane.sender, bytes) else { return false };
            Some(charges)
        };
        let Some(assembly) = cx.assemblies.get_mut(id) else { return false };
        assembly.reserve(cx.now.tick, self.next_ticket, charges);
        self.next_ticket += 1;
        assembly.fetch(&mut cx.home.subscriptions);
        true
    }

    fn take_slot(&mut self, id: &MessageId, assemblies: &mut Assemblies) -> bool {
        if self.is_paused(id) {
            return false;
        }
        if let Some(holder_id) = self.slot.as_ref().filter(|holder| *holder != id)
            && let Some(holder) = assemblies.get_mut(holder_id)
        {
            if holder.ticket().is_some() && !self.is_paused(holder_id) {
                return false;
            }
            holder.drop_bodies();
            if holder.cancel_reservation()
                && let AssemblyStage::Queued(key) = holder.stage
            {
                self.queues.entry(key).and_modify(|queue| queue.reserved = 0);
                self.ready.keys.remove(&key);
                self.short_of_memory.keys.insert(key);
            }
        }
        self.slot = Some(id.clone());
        self.slot_tickets.insert(id.lane.sender.clone(), self.next_ticket);
        assemblies.get_mut(id).into_iter().for_each(Assembly::refund_bodies);
        true
    }
}

impl RoundRobin {
    fn take(&mut self) -> Option<u64> {
        let key = *self.keys.range(self.next..).next().or(self.keys.first())?;
        self.keys.remove(&key);
        self.next = key + 1;
        Some(key)
    }
}

impl FetchMemory {
    fn charge(&mut self, sender: &Name, bytes: usize) -> Option<[Charge; 2]> {
        let own = self.by_sender.entry(sender.clone()).or_default();
        let free = FETCH_BYTES.saturating_sub(self.total.used() + bytes);
        (own.used() + bytes <= free).then(|| [self.total.charge(bytes), own.charge(bytes)])
    }
}
