//! What has been asked of the cluster, and is asked again if it gets no answer.
//!
//! A node drops a request in silence while a stream has no leader. Slowness must not look like
//! that, so time is counted in echoes: messages to the agent itself, which queue with the rest.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use mirrornet_common::{Name, Receipt, RoundId};

use super::{holdings::Place, silences::Silences};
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
pub struct Request {
    pub subject: String,
    /// The value of its one header.
    pub frame: Option<String>,
    pub payload: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    /// With its recipient.
    Put(RoundId, Name),
    Receipt(Receipt),
    Fetch(RoundId, Place),
    Delete,
    /// For the first message from this number on.
    Scan(Bin, u64),
    Info(Bin),
    Backlog,
    /// An empty message, for the time that the cluster puts on it.
    Stamp,
}

#[derive(Debug)]
struct Pending {
    request: Request,
    purpose: Purpose,
    weight: usize,
    tries: u8,
    /// How many echoes had come when it was last sent.
    sent_after: u64,
    /// Whether it counts against its subject's silence, and not against the window.
    is_aside: bool,
    is_postponed: bool,
}

impl Pending {
    fn new(request: Request, purpose: Purpose, weight: usize) -> Self {
        Self {
            request,
            purpose,
            weight,
            tries: 1,
            sent_after: 0,
            is_aside: false,
            is_postponed: false,
        }
    }

    /// Whether it goes to a stream that may be another agent's.
    fn is_publication(&self) -> bool {
        matches!(self.purpose, Purpose::Put(..) | Purpose::Receipt(_))
    }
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
    silences: Silences,
    /// Those in flight that are to be sent now.
    again: VecDeque<u64>,
    next_id: u64,
    echoes: u64,
}

impl Requests {
    /// `weight` is the length of the body that goes with the request, or comes with its answer.
    pub(crate) fn push(&mut self, request: Request, purpose: Purpose, weight: usize) {
        let queue = match purpose {
            Purpose::Scan(..) | Purpose::Info(_) | Purpose::Stamp => &mut self.urgent,
            Purpose::Put(..) => &mut self.puts,
            Purpose::Delete => &mut self.chores,
            Purpose::Receipt(_) | Purpose::Fetch(..) | Purpose::Backlog => &mut self.others,
        };
        queue.push_back(Pending::new(request, purpose, weight));
        self.waiting_bytes += weight;
    }

    /// Takes a put or a receipt, or returns its purpose if it is given up at once.
    pub(crate) fn publish(&mut self, request: Request, purpose: Purpose) -> Option<Purpose> {
        let weight = request.payload.len();
        if self.silences.has(&request.subject) {
            return self.send_aside(Pending::new(request, purpose, weight));
        }
        self.push(request, purpose, weight);
        None
    }

    pub(crate) fn has_room(&self) -> bool {
        self.puts.len() + self.others.len() < QUEUE.0 && self.waiting_bytes < QUEUE.1
    }

    pub(crate) fn has_room_for_deletion(&self) -> bool {
        self.chores.len() < MAX_CHORES
    }

    /// The next request to publish, and the number that its answer will have.
    pub(crate) fn poll(&mut self) -> Option<(u64, Request)> {
        while let Some(id) = self.again.pop_front() {
            if let Some(pending) = self.flying.get(&id) {
                return Some((id, pending.request.clone()));
            }
        }
        let count = self.flying.len() - self.silences.waiting();
        let bytes = self.flying_bytes;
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

    pub(crate) fn purpose(&self, id: u64) -> Option<&Purpose> {
        self.flying.get(&id).map(|pending| &pending.purpose)
    }

    /// Ends a request that has been answered.
    pub(crate) fn finish(&mut self, id: u64) {
        if let Some(pending) = self.remove(id) {
            self.silences.note_answer(&pending.request.subject);
        }
    }

    /// Sends a request again at once, unless it has only one try left. That one waits its time,
    /// and holds no room in the window meanwhile.
    pub(crate) fn hurry(&mut self, id: u64) {
        let Some(pending) = self.flying.get_mut(&id) else { return };
        if pending.tries + 1 < TRIES {
            pending.tries += 1;
            self.again.push_back(id);
        } else {
            self.flying_bytes -= std::mem::take(&mut pending.weight);
        }
    }

    /// Has a request sent again at the next echo, with all of its tries: the cluster is only busy.
    pub(crate) fn postpone(&mut self, id: u64) {
        if let Some(pending) = self.flying.get_mut(&id) {
            pending.tries = 1;
            pending.is_postponed = true;
        }
    }

    /// Sends again what has been lost, and returns what has been lost too often.
    pub(crate) fn handle_echo(&mut self) -> Vec<Purpose> {
        self.echoes += 1;
        self.again.retain(|id| self.flying.contains_key(id));
        for (&id, pending) in &mut self.flying {
            if std::mem::take(&mut pending.is_postponed) {
                pending.sent_after = self.echoes;
                self.again.push_back(id);
            }
        }
        let lost = self.flying.iter().filter(|(_, it)| it.sent_after + ECHOES <= self.echoes);
        let lost: Vec<_> = lost.map(|(&id, _)| id).collect();
        let mut hopeless: Vec<_> = lost.into_iter().filter_map(|id| self.retry(id)).collect();
        hopeless.extend(self.divert_waiting());
        hopeless
    }

    pub(crate) fn is_asking(&self, purpose: &Purpose) -> bool {
        self.urgent.iter().chain(self.flying.values()).any(|pending| pending.purpose == *purpose)
    }

    /// Whether every change to the cluster has been answered.
    pub(crate) fn is_flushed(&self) -> bool {
        let changes = |it: &Pending| it.is_publication() || it.purpose == Purpose::Delete;
        let queues = [&self.puts, &self.others, &self.chores];
        !queues.into_iter().flatten().chain(self.flying.values()).any(changes)
    }

    /// Sends a lost request again, or gives it up.
    fn retry(&mut self, id: u64) -> Option<Purpose> {
        let pending = self.flying.get_mut(&id)?;
        (pending.sent_after, pending.tries) = (self.echoes, pending.tries + 1);
        let mut is_hopeless = pending.tries > TRIES;
        if pending.is_publication() {
            let subject = &pending.request.subject;
            self.silences.note_loss(subject, is_hopeless);
            if !pending.is_aside {
                pending.is_aside = self.silences.admit(subject, pending.weight);
                self.flying_bytes -= if pending.is_aside { pending.weight } else { 0 };
                is_hopeless |= !pending.is_aside;
            }
        }
        if is_hopeless {
            return self.remove(id).map(|pending| pending.purpose);
        }
        self.again.push_back(id);
        None
    }

    /// Takes the requests for silent subjects out of the queues, and returns those given up.
    fn divert_waiting(&mut self) -> Vec<Purpose> {
        let mut diverted = VecDeque::new();
        for queue in [&mut self.others, &mut self.puts] {
            let is_silent = |it: &Pending| self.silences.has(&it.request.subject);
            let (mut silent, rest) = queue.drain(..).partition(is_silent);
            *queue = rest;
            diverted.append(&mut silent);
        }
        self.waiting_bytes -= diverted.iter().map(|pending| pending.weight).sum::<usize>();
        diverted.into_iter().filter_map(|pending| self.send_aside(pending)).collect()
    }

    fn send_aside(&mut self, pending: Pending) -> Option<Purpose> {
        if !self.silences.admit(&pending.request.subject, pending.weight) {
            return Some(pending.purpose);
        }
        self.next_id += 1;
        self.flying
            .insert(self.next_id, Pending { sent_after: self.echoes, is_aside: true, ..pending });
        self.again.push_back(self.next_id);
        None
    }

    fn remove(&mut self, id: u64) -> Option<Pending> {
        let pending = self.flying.remove(&id)?;
        match pending.is_aside {
            true => self.silences.release(&pending.request.subject, pending.weight),
            false => self.flying_bytes -= pending.weight,
        }
        Some(pending)
    }
}
