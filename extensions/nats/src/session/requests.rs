//! What has been asked of the cluster, and is asked again if it gets no answer.
//!
//! A node drops a request in silence while a stream has no leader. Slowness must not look like
//! that, so time is counted in echoes: messages to the agent itself, which queue with the rest.

use std::collections::{BTreeMap, VecDeque};

use mirrornet_common::{Name, Receipt, RoundId};

use super::{barriers::Ticket, silent::SilentStreams};
use crate::layout::{Place, Request, StreamKind, Verb};

/// The requests that may be unanswered at once, and the bytes of bodies in them or in their answers.
const WINDOW: (usize, usize) = (512, 4 << 20);
/// The same for those that wait their turn. A sender's own window is smaller.
const QUEUE: (usize, usize) = (8192, 64 << 20);
/// The most deletions that wait. The rest are found again by a later scan.
const MAX_DELETIONS: usize = 65_536;
/// How many echoes overtake a request before it counts as lost.
const ECHOES_UNTIL_LOST: u64 = 3;
const MAX_TRIES: u8 = 5;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    /// With its recipient, and the latest polynomial of its shares.
    Put(RoundId, Name, Option<u16>),
    Receipt(Receipt, Ticket),
    /// To store a receipt for the address's next consumer.
    Settled(Option<Ticket>),
    Fetch(RoundId, Place),
    Delete(Option<Ticket>),
    /// For the first message from this number on.
    Scan(StreamKind, u64),
    Info(StreamKind),
    Backlog,
    /// An empty message, for the time that the cluster puts on it.
    Stamp,
}

impl Purpose {
    /// That of the receipt which it helps to carry out.
    pub(super) fn ticket(&self) -> Option<Ticket> {
        match *self {
            Self::Receipt(_, ticket) => Some(ticket),
            Self::Settled(ticket) | Self::Delete(ticket) => ticket,
            _ => None,
        }
    }
}

#[derive(Debug)]
struct PendingRequest {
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

impl PendingRequest {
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
        matches!(self.purpose, Purpose::Put(..) | Purpose::Receipt(..))
    }
}

#[derive(Debug, Default)]
pub(super) struct RequestWindow {
    /// Few by their nature, and they wait for nothing.
    urgent: VecDeque<PendingRequest>,
    /// Puts have a queue apart, so that they hold up no other request.
    puts: VecDeque<PendingRequest>,
    /// Fetches and receipts.
    others: VecDeque<PendingRequest>,
    deletions: VecDeque<PendingRequest>,
    waiting_bytes: usize,
    in_flight: BTreeMap<u64, PendingRequest>,
    in_flight_bytes: usize,
    silent: SilentStreams,
    /// Those in flight that are to be sent now.
    again: VecDeque<u64>,
    next_id: u64,
    echoes: u64,
}

impl RequestWindow {
    /// `weight` is the length of the body that goes with the request, or comes with its answer.
    pub(crate) fn push(&mut self, request: Request, purpose: Purpose, weight: usize) {
        let queue = match purpose {
            Purpose::Scan(..) | Purpose::Info(_) | Purpose::Backlog | Purpose::Stamp => {
                &mut self.urgent
            }
            Purpose::Put(..) => &mut self.puts,
            Purpose::Delete(_) => &mut self.deletions,
            Purpose::Receipt(..) | Purpose::Settled(_) | Purpose::Fetch(..) => &mut self.others,
        };
        queue.push_back(PendingRequest::new(request, purpose, weight));
        self.waiting_bytes += weight;
    }

    /// Asks for a stream's state, unless that is being asked for already.
    pub(crate) fn ask_for_info(&mut self, kind: StreamKind) {
        let purpose = Purpose::Info(kind);
        if !self.urgent.iter().chain(self.in_flight.values()).any(|it| it.purpose == purpose) {
            self.push(Verb::Info.request(kind, ""), purpose, 0);
        }
    }

    /// Takes a put or a receipt, or returns its purpose if it is given up at once.
    pub(crate) fn publish(&mut self, request: Request, purpose: Purpose) -> Option<Purpose> {
        let weight = request.payload.len();
        if self.silent.has(&request.subject) {
            return self.send_aside(PendingRequest::new(request, purpose, weight));
        }
        self.push(request, purpose, weight);
        None
    }

    pub(crate) fn has_room(&self) -> bool {
        self.puts.len() + self.others.len() < QUEUE.0 && self.waiting_bytes < QUEUE.1
    }

    pub(crate) fn has_room_for_deletion(&self) -> bool {
        self.deletions.len() < MAX_DELETIONS
    }

    /// The next request to publish, and the number that its answer will have.
    pub(crate) fn poll(&mut self) -> Option<(u64, Request)> {
        while let Some(id) = self.again.pop_front() {
            if let Some(pending) = self.in_flight.get(&id) {
                return Some((id, pending.request.clone()));
            }
        }
        let count = self.in_flight.len() - self.silent.waiting;
        let bytes = self.in_flight_bytes;
        // Each kind leaves some of the window to those before it.
        let take = |queue: &mut VecDeque<PendingRequest>, most: usize| {
            let fits = count < most && (queue.front()?.weight == 0 || bytes < WINDOW.1);
            fits.then(|| queue.pop_front())?
        };
        let mut pending = (self.urgent.pop_front())
            .or_else(|| take(&mut self.others, WINDOW.0))
            .or_else(|| take(&mut self.deletions, WINDOW.0 / 2))
            .or_else(|| take(&mut self.puts, WINDOW.0 * 3 / 4))?;
        pending.sent_after = self.echoes;
        self.waiting_bytes -= pending.weight;
        self.in_flight_bytes += pending.weight;
        self.next_id += 1;
        let request = pending.request.clone();
        self.in_flight.insert(self.next_id, pending);
        Some((self.next_id, request))
    }

    pub(crate) fn purpose(&self, id: u64) -> Option<&Purpose> {
        self.in_flight.get(&id).map(|pending| &pending.purpose)
    }

    /// Ends a request that has been answered.
    pub(crate) fn finish(&mut self, id: u64) {
        if let Some(pending) = self.remove(id) {
            self.silent.note_answer(&pending.request.subject);
        }
    }

    /// Sends a request again at once, unless it has only one try left. That one waits its time,
    /// and holds no room in the window meanwhile.
    pub(crate) fn hurry(&mut self, id: u64) {
        let Some(pending) = self.in_flight.get_mut(&id) else { return };
        if pending.tries + 1 < MAX_TRIES {
            pending.tries += 1;
            self.again.push_back(id);
        } else {
            self.in_flight_bytes -= std::mem::take(&mut pending.weight);
        }
    }

    /// Has a request sent again at the next echo, with all of its tries: the cluster is only busy.
    pub(crate) fn postpone(&mut self, id: u64) {
        if let Some(pending) = self.in_flight.get_mut(&id) {
            pending.tries = 1;
            pending.is_postponed = true;
        }
    }

    /// Sends again what has been lost, and returns what has been lost too often.
    pub(crate) fn handle_echo(&mut self) -> Vec<Purpose> {
        self.echoes += 1;
        self.again.retain(|id| self.in_flight.contains_key(id));
        for (&id, pending) in &mut self.in_flight {
            if std::mem::take(&mut pending.is_postponed) {
                pending.sent_after = self.echoes;
                self.again.push_back(id);
            }
        }
        let lost = self
            .in_flight
            .iter()
            .filter(|(_, it)| it.sent_after + ECHOES_UNTIL_LOST <= self.echoes);
        let lost: Vec<_> = lost.map(|(&id, _)| id).collect();
        let mut given_up: Vec<_> = lost.into_iter().filter_map(|id| self.retry(id)).collect();
        given_up.extend(self.divert_waiting());
        given_up
    }

    /// Whether every change to the cluster has been answered.
    pub(crate) fn is_flushed(&self) -> bool {
        let changes = |it: &PendingRequest| {
            it.is_publication() || matches!(it.purpose, Purpose::Settled(_) | Purpose::Delete(_))
        };
        let queues = [&self.puts, &self.others, &self.deletions];
        !queues.into_iter().flatten().chain(self.in_flight.values()).any(changes)
    }

    /// Sends a lost request again, or gives it up.
    fn retry(&mut self, id: u64) -> Option<Purpose> {
        let pending = self.in_flight.get_mut(&id)?;
        pending.sent_after = self.echoes;
        pending.tries += 1;
        let mut is_given_up = pending.tries > MAX_TRIES;
        if pending.is_publication() {
            let subject = &pending.request.subject;
            self.silent.note_loss(subject, is_given_up);
            if !pending.is_aside {
                pending.is_aside = self.silent.admit(subject, pending.weight);
                self.in_flight_bytes -= if pending.is_aside { pending.weight } else { 0 };
                is_given_up |= !pending.is_aside;
            }
        }
        if is_given_up {
            return self.remove(id).map(|pending| pending.purpose);
        }
        self.again.push_back(id);
        None
    }

    /// Takes the requests for silent subjects out of the queues, and returns those given up.
    fn divert_waiting(&mut self) -> Vec<Purpose> {
        let mut diverted = VecDeque::new();
        for queue in [&mut self.others, &mut self.puts] {
            let is_silent = |it: &PendingRequest| self.silent.has(&it.request.subject);
            let (mut silent, rest) = queue.drain(..).partition(is_silent);
            *queue = rest;
            diverted.append(&mut silent);
        }
        self.waiting_bytes -= diverted.iter().map(|pending| pending.weight).sum::<usize>();
        diverted.into_iter().filter_map(|pending| self.send_aside(pending)).collect()
    }

    fn send_aside(&mut self, pending: PendingRequest) -> Option<Purpose> {
        if !self.silent.admit(&pending.request.subject, pending.weight) {
            return Some(pending.purpose);
        }
        self.next_id += 1;
        self.in_flight.insert(
            self.next_id,
            PendingRequest { sent_after: self.echoes, is_aside: true, ..pending },
        );
        self.again.push_back(self.next_id);
        None
    }

    fn remove(&mut self, id: u64) -> Option<PendingRequest> {
        let pending = self.in_flight.remove(&id)?;
        match pending.is_aside {
            true => self.silent.release(&pending.request.subject, pending.weight),
            false => self.in_flight_bytes -= pending.weight,
        }
        Some(pending)
    }
}
