//! The messages that a leader answers for: those that members hold, and those that wait for one.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::Bound::{Excluded, Unbounded},
};

use mirrornet_common::{Arrival, MessageId, Name, Tick};

use super::signal::{ConsumerId, Suspects, Task};
use crate::attempts::Count;

/// No more are taken from the receiver while this many tasks, or bytes, wait for a worker.
const MAX_WAITING: usize = 65_536;
const MAX_WAITING_BYTES: usize = 64 << 20;
/// How many tasks' losses the members are told of.
const MAX_SUSPECTS: usize = 32;

#[derive(Debug, Default)]
pub(super) struct Tasks {
    entries: BTreeMap<MessageId, Entry>,
    /// Each sender's tasks that could start, in the order in which they came.
    queues: BTreeMap<Name, VecDeque<MessageId>>,
    /// The sender whose task started last. Senders take turns.
    last_served: Option<Name>,
    /// The tasks that pause between two attempts, by when that ends.
    pausing: BTreeSet<(Tick, MessageId)>,
    waiting: usize,
    waiting_bytes: usize,
    added: u64,
}

#[derive(Debug, Default)]
pub(super) struct Entry {
    /// A new leader hears of a message from its members before the relays bring it.
    pub arrival: Option<Arrival>,
    pub holder: Option<ConsumerId>,
    pub count: Count,
    pub losses: u32,
    pause_end: Option<Tick>,
    /// Its place among the messages that the receiver has given.
    place: u64,
}

impl Tasks {
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.waiting >= MAX_WAITING || self.waiting_bytes >= MAX_WAITING_BYTES
    }

    pub(super) fn get(&self, id: &MessageId) -> Option<&Entry> {
        self.entries.get(id)
    }

    /// Takes a message from the receiver. It waits behind its sender's others, unless it is held.
    pub(super) fn add(&mut self, arrival: Arrival) {
        let id = arrival.copy_id();
        let place = self.added;
        self.added += 1;
        self.update(&id, |entry| {
            entry.arrival = Some(arrival);
            entry.place = place;
        });
    }

    /// A task comes back from its holder, and waits for any pause to end.
    pub(super) fn put_back(&mut self, id: &MessageId, count: Count, pause_end: Option<Tick>) {
        self.update(id, |entry| {
            entry.holder = None;
            // A worker that has made an attempt has counted the losses among those.
            entry.losses *= u32::from(entry.count == count);
            entry.count = count;
            entry.pause_end = pause_end;
        });
    }

    pub(super) fn remove(&mut self, id: &MessageId) -> Option<Entry> {
        let entry = self.entries.remove(id)?;
        self.stop_waiting(id, &entry);
        Some(entry)
    }

    /// Lets the tasks whose pauses have ended start.
    pub(super) fn end_pauses(&mut self, now: Tick) {
        let ended = self.pausing.iter().take_while(|(end, _)| *end <= now);
        for id in ended.map(|(_, id)| id.clone()).collect::<Vec<_>>() {
            self.update(&id, |entry| entry.pause_end = None);
        }
    }

    pub(super) fn next_pause_end(&self) -> Option<Tick> {
        self.pausing.first().map(|(end, _)| *end)
    }

    /// The first task in turn for which `pick` finds a worker.
    pub(super) fn next<T>(
        &mut self,
        pick: impl Fn(&Arrival, u32) -> Option<T>,
    ) -> Option<(Task, T)> {
        let after = self.last_served.as_ref().map_or(Unbounded, Excluded);
        let in_turn = self.queues.range::<Name, _>((after, Unbounded)).chain(&self.queues);
        let (task, picked) = in_turn.take(self.queues.len()).find_map(|(_, queue)| {
            let id = queue.front()?;
            let Entry { arrival, count, losses, .. } = self.entries.get(id)?;
            let arrival = arrival.as_ref()?;
            let mut earlier = self.entries.range(id.lane.message(0)..id.clone());
            let must_wait = arrival.is_strict() && earlier.any(|(_, it)| it.is_unsettled());
            let picked = pick(arrival, *losses).filter(|_| !must_wait)?;
            Some((Task { arrival: arrival.clone(), count: count.clone(), losses: *losses }, picked))
        })?;
        self.last_served = Some(task.arrival.copy_sender().clone());
        Some((task, picked))
    }

    /// The senders that have a task which could start.
    pub(super) fn queued_senders(&self) -> impl Iterator<Item = &Name> {
        self.queues.keys()
    }

    pub(super) fn has_queued(&self, sender: &Name) -> bool {
        self.queues.contains_key(sender)
    }

    /// Drops the waiting tasks that have `lapsed`.
    pub(super) fn drop_lapsed(&mut self, mut has_lapsed: impl FnMut(&Arrival) -> bool) {
        let waiting = self.queues.values().flatten().chain(self.pausing.iter().map(|(_, id)| id));
        let lapsed =
            waiting.filter(|id| self.entries[id].arrival.as_ref().is_some_and(&mut has_lapsed));
        for id in lapsed.cloned().collect::<Vec<_>>() {
            self.remove(&id);
        }
    }

    /// Forgets the counts of the messages that have turned out to be gone.
    pub(super) fn drop_counts(&mut self) {
        self.entries.retain(|_, entry| entry.is_unsettled());
    }

    /// The request that a caller's progress or cancel is about. One that has rejoined a call knows
    /// it by its key, which may have begun another call since.
    pub(super) fn call_of(&self, control: &Arrival) -> Option<MessageId> {
        let request = control.in_reply_to().filter(|id| id.lane.sender == *control.sender())?;
        let has_key = |it: &&Arrival| {
            it.key_to_use() == control.key()
                && it.sender() == control.sender()
                && it.sent_at() < control.sent_at()
        };
        let arrivals = self.entries.values().filter_map(|entry| entry.arrival.as_ref());
        let is_rejoined = control.key().is_some() && !self.entries.contains_key(request);
        let rejoined = is_rejoined.then(|| arrivals.into_iter().find(has_key)).flatten();
        Some(rejoined.map_or_else(|| request.clone(), Arrival::copy_id))
    }

    /// The tasks with the most losses, as they would stand if `leader` were lost too.
    pub(super) fn suspects(&self, leader: Option<ConsumerId>) -> Suspects {
        let losses = |it: &Entry| it.losses + u32::from(leader.is_some() && it.holder == leader);
        let all = self.entries.iter().map(|(id, entry)| (id, losses(entry)));
        let mut suspects: Vec<_> = all.filter(|(_, losses)| *losses > 0).collect();
        suspects.sort_by_key(|(_, losses)| Reverse(*losses));
        suspects.into_iter().take(MAX_SUSPECTS).map(|(id, losses)| (id.clone(), losses)).collect()
    }

    pub(super) fn add_suspects(&mut self, suspects: Suspects) {
        for (id, losses) in suspects {
            let entry = self.entries.entry(id).or_default();
            entry.losses = entry.losses.max(losses);
        }
    }

    /// Changes a task, and keeps the queues in step with that.
    pub(super) fn update<T>(&mut self, id: &MessageId, change: impl FnOnce(&mut Entry) -> T) -> T {
        let mut entry = self.remove(id).unwrap_or_default();
        let result = change(&mut entry);
        if let Some(size) = entry.waiting_size() {
            self.waiting += 1;
            self.waiting_bytes += size;
            if let Some(end) = entry.pause_end {
                self.pausing.insert((end, id.clone()));
            } else {
                let queue = self.queues.entry(id.lane.sender.clone()).or_default();
                let at = queue.partition_point(|queued| self.entries[queued].place < entry.place);
                queue.insert(at, id.clone());
            }
        }
        self.entries.insert(id.clone(), entry);
        result
    }

    fn stop_waiting(&mut self, id: &MessageId, entry: &Entry) {
        let Some(size) = entry.waiting_size() else { return };
        self.waiting -= 1;
        self.waiting_bytes -= size;
        if let Some(end) = entry.pause_end {
            self.pausing.remove(&(end, id.clone()));
        } else if let Some(queue) = self.queues.get_mut(&id.lane.sender) {
            queue.iter().position(|queued| queued == id).and_then(|at| queue.remove(at));
            if queue.is_empty() {
                self.queues.remove(&id.lane.sender);
            }
        }
    }
}

impl Entry {
    /// Whether it is more than a count.
    fn is_unsettled(&self) -> bool {
        self.arrival.is_some() || self.holder.is_some()
    }

    /// The bytes of its payload, if it waits for a worker.
    fn waiting_size(&self) -> Option<usize> {
        let arrival = self.arrival.as_ref().filter(|_| self.holder.is_none())?;
        Some(arrival.payload().bytes().len())
    }
}
