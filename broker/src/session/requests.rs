//! What has been asked of the cluster, and is asked again if it gets no answer.
//!
//! A node drops a request in silence while a stream has no leader. Slowness must not look like
//! that, so time is counted in echoes: messages to the agent itself, which queue with the rest.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use mirrornet_common::RoundId;

use super::holdings::Place;
use crate::layout::Bin;

/// The requests that may be unanswered at once, and the bytes of bodies in them or in their answers.
const WINDOW: (usize, usize) = (512, 4 << 20);
/// The same for those that wait their turn. A sender's own window is smaller.
const QUEUE: (usize, usize) = (8192, 64 << 20);
/// The most deletions that wait. The rest are found again by a later scan.
const MAX_CHORES: usize = 65_536;
/// How many echoes overtake a request before it counts as lost.
const ECHOES: u64 = 3;
const TRIES: u8 = 5;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Request {
    pub subject: String,
    /// The value of its one header.
    pub frame: Option<String>,
    pub payload: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Put(RoundId),
    Receipt,
    Fetch(RoundId, Place),
    Delete,
    /// For the first message from this number on.
    Scan(Bin, u64),
    Info(Bin),
    Backlog,
}

#[derive(Debug)]
struct Pending {
    request: Request,
    purpose: Purpose,
    weight: usize,
    tries: u8,
    /// How many echoes had come when it was last sent.
    sent_after: u64,
}

#[derive(Debug, Default)]
pub(super) struct Requests {
    /// Few by their nature, and they wait for nothing.
    urgent: VecDeque<Pending>,
    /// Puts, fetches and receipts. Puts have a queue apart, so that they hold up no other.
    puts: VecDeque<Pending>,
    others: VecDeque<Pending>,
    chores: VecDeque<Pending>,
    waiting_bytes: usize,
    flying: BTreeMap<u64, Pending>,
    flying_bytes: usize,
    again: VecDeque<u64>,
    next_id: u64,
    echoes: u64,
}

impl Requests {
    /// `weight` is the length of the body that goes with the request, or comes with its answer.
    pub fn push(&mut self, request: Request, purpose: Purpose, weight: usize) {
        let queue = match purpose {
            Purpose::Scan(..) | Purpose::Info(_) => &mut self.urgent,
            Purpose::Put(_) => &mut self.puts,
            Purpose::Delete => &mut self.chores,
            Purpose::Receipt | Purpose::Fetch(..) | Purpose::Backlog => &mut self.others,
        };
        queue.push_back(Pending { request, purpose, weight, tries: 1, sent_after: 0 });
        self.waiting_bytes += weight;
    }

    pub fn has_room(&self) -> bool {
        self.puts.len() + self.others.len() < QUEUE.0 && self.waiting_bytes < QUEUE.1
    }

    pub fn has_room_for_deletion(&self) -> bool {
        self.chores.len() < MAX_CHORES
    }

    /// The next request to publish, and the number that its answer will have.
    pub fn poll(&mut self) -> Option<(u64, Request)> {
        while let Some(id) = self.again.pop_front() {
            if let Some(pending) = self.flying.get(&id) {
                return Some((id, pending.request.clone()));
            }
        }
        let (count, bytes) = (self.flying.len(), self.flying_bytes);
        // Each kind leaves some of the window to those before it.
        let take = |queue: &mut VecDeque<Pending>, most: usize| {
            let fits = count < most && (queue.front()?.weight == 0 || bytes < WINDOW.1);
            fits.then(|| queue.pop_front())?
        };
        let mut pending = (self.urgent.pop_front())
            .or_else(|| take(&mut self.others, WINDOW.0))
            .or_else(|| take(&mut self.chores, WINDOW.0 / 2))
            .or_else(|| take(&mut self.puts, WINDOW.0 * 3 / 4))?;
        pending.sent_after = self.echoes;
        self.waiting_bytes -= pending.weight;
        self.flying_bytes += pending.weight;
        self.next_id += 1;
        let request = pending.request.clone();
        self.flying.insert(self.next_id, pending);
        Some((self.next_id, request))
    }

    pub fn purpose(&self, id: u64) -> Option<&Purpose> {
        self.flying.get(&id).map(|pending| &pending.purpose)
    }

    pub fn finish(&mut self, id: u64) -> Option<Purpose> {
        let pending = self.flying.remove(&id)?;
        self.flying_bytes -= pending.weight;
        Some(pending.purpose)
    }

    /// Sends a request again at once, unless it has only one try left. That one waits its time,
    /// and holds no room in the window meanwhile.
    pub fn hurry(&mut self, id: u64) {
        let Some(pending) = self.flying.get_mut(&id) else { return };
        if pending.tries + 1 < TRIES {
            pending.tries += 1;
            self.again.push_back(id);
        } else {
            self.flying_bytes -= std::mem::take(&mut pending.weight);
        }
    }

    /// Sends again what has been lost, and returns what has been lost too often.
    pub fn handle_echo(&mut self) -> Vec<Purpose> {
        self.echoes += 1;
        self.again.retain(|id| self.flying.contains_key(id));
        let mut hopeless = Vec::new();
        for (&id, pending) in &mut self.flying {
            if self.echoes < pending.sent_after + ECHOES {
                continue;
            }
            (pending.sent_after, pending.tries) = (self.echoes, pending.tries + 1);
            if pending.tries > TRIES { hopeless.push(id) } else { self.again.push_back(id) }
        }
        hopeless.into_iter().filter_map(|id| self.finish(id)).collect()
    }

    pub fn is_asking(&self, purpose: &Purpose) -> bool {
        self.urgent.iter().chain(self.flying.values()).any(|pending| pending.purpose == *purpose)
    }

    /// Whether every change to the cluster has been answered.
    pub fn is_flushed(&self) -> bool {
        let changes = |it: &Pending| {
            matches!(it.purpose, Purpose::Put(_) | Purpose::Receipt | Purpose::Delete)
        };
        let queues = [&self.puts, &self.others, &self.chores];
        !queues.into_iter().flatten().chain(self.flying.values()).any(changes)
    }
}
