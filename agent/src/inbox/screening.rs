//! The task that takes an inbox's messages through the guard one at a time, and the queue in which
//! those that passed, and those released from quarantine, wait for the application.

use std::{
    collections::{BTreeMap, HashMap, HashSet, VecDeque},
    mem,
    path::PathBuf,
    ptr,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use mirrornet_common::{MessageId, Name, Network, unshare_payload};
use mirrornet_guard::{Entry, Terms};
use mirrornet_receiver::{InboxError, Message};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::gate::{Gate, Stop, candidate};

/// Screening pauses when this many messages, or bytes, wait for the application.
const READY: (usize, usize) = (64, 4 << 20);
/// How often the quarantine is looked at for releases.
const RELEASE_POLL: Duration = Duration::from_millis(100);
/// How often a deferred message is tried again.
const RETRY: Duration = Duration::from_secs(1);
/// The most deferred messages, and bytes, that are kept in memory for one sender, and for all. The
/// rest stay with the relays until the inbox is opened again.
const DEFERRED_OF_ONE: (usize, usize) = (1000, 16 << 20);
const DEFERRED: (usize, usize) = (16_000, 128 << 20);

pub(super) struct Screening {
    gate: Arc<Gate>,
    terms: Terms,
    ready: Mutex<Ready>,
    taken: Notify,
    /// The topology whose contracts and checks the waiting messages have met.
    screened_under: Mutex<Arc<Network>>,
    outdated: Notify,
}

#[derive(Default)]
struct Ready {
    /// Each with the terms that it must meet as it leaves.
    queue: VecDeque<(Message, Terms)>,
    bytes: usize,
    /// The released messages that are queued or with the application, and their expiries.
    released: HashMap<MessageId, SystemTime>,
    /// Their files, and any that cannot be read.
    seen: HashSet<PathBuf>,
}

#[derive(Default)]
struct Deferred(BTreeMap<Name, (VecDeque<Box<Entry>>, usize)>);

impl Screening {
    pub fn new(gate: Arc<Gate>, terms: Terms) -> Arc<Self> {
        Arc::new(Self {
            screened_under: Mutex::new(gate.switch.network()),
            gate,
            terms,
            ready: Mutex::default(),
            taken: Notify::new(),
            outdated: Notify::new(),
        })
    }

    /// The next message that still meets the door's rules, since the topology may have changed.
    pub fn take(&self, network: &Network) -> Result<Option<Message>, InboxError> {
        let gate = &self.gate;
        gate.inbox.ensure_open()?;
        if self.is_outdated(network) {
            self.outdated.notify_one();
            return Ok(None);
        }
        while let Some((mut message, terms)) = self.pop() {
            if gate.is_in_doubt(&message) {
                let mut ready = self.ready.lock();
                ready.bytes += message.payload().bytes().len();
                ready.queue.push_front((message, terms));
                break;
            } else if message.was_held() {
                if self.recheck_released(network, &mut message, terms)? {
                    return Ok(Some(message));
                }
            } else if gate.recheck(network, &mut message, terms) {
                return Ok(Some(gate.pass(network, message, terms)));
            }
        }
        Ok(None)
    }

    /// Whether a released message may still be handled. If not, this deals with it.
    pub fn recheck_released(
        &self,
        network: &Network,
        message: &mut Message,
        terms: Terms,
    ) -> Result<bool, InboxError> {
        let gate = &self.gate;
        let id = message.id();
        if !self.is_still_released(&id) {
            self.forget(&id);
            return Ok(false);
        }
        // Other mail may wait for its reviewer as long as that takes, but a caller has gone by then.
        if message.reply_to().is_some() && gate.inbox.has_passed(message.expires_at()) == Some(true)
        {
            gate.inbox.note_expired(message);
            return self.settle(&id).map(|()| false);
        }
        let Err(refusal) = gate.admit(network, message, terms) else { return Ok(true) };
        gate.guard.shelves().hold_again(&id, gate.inbox.address()).map_err(unusable)?;
        self.forget(&id);
        gate.guard.note_refusal("hold", &candidate(message), &refusal);
        tracing::warn!("{id} was released, and is held again: {}", refusal.reason);
        Ok(false)
    }

    /// Whether a released message has been taken up, and is not settled yet.
    pub fn has_released(&self, id: &MessageId) -> bool {
        self.ready.lock().released.contains_key(id)
    }

    /// Deletes a released message that the application has dealt with. It blocks for one sync.
    pub fn settle(&self, id: &MessageId) -> Result<(), InboxError> {
        let Some(expiry) = self.ready.lock().released.get(id).copied() else { return Ok(()) };
        let shelves = self.gate.guard.shelves();
        let path = shelves.released(id, self.gate.inbox.address());
        shelves.settle(id, &path, expiry).map_err(unusable)?;
        self.forget(id);
        Ok(())
    }

    /// It ends when the inbox does.
    pub async fn run(self: Arc<Self>) {
        tokio::select! {
            _ = self.screen_arrivals() => {}
            _ = self.follow_releases() => {}
        }
    }

    async fn screen_arrivals(&self) -> Result<(), InboxError> {
        let gate = &self.gate;
        let mut deferred = Deferred::default();
        let mut tried = Instant::now();
        loop {
            for message in self.take_outdated() {
                self.screen(message, &mut deferred).await;
            }
            let is_retrying = !deferred.0.is_empty();
            let next = async {
                self.room().await;
                match is_retrying {
                    false => Some(gate.inbox.recv().await),
                    true => timeout(RETRY, gate.inbox.recv()).await.ok(),
                }
            };
            let arrival = tokio::select! {
                biased;
                () = self.outdated.notified() => None,
                arrival = next => arrival,
            };
            if let Some(message) = arrival.transpose()? {
                self.screen(message, &mut deferred).await;
            }
            if !deferred.0.is_empty() && tried.elapsed() >= RETRY {
                self.retry(&mut deferred).await;
                tried = Instant::now();
            }
        }
    }

    async fn screen(&self, message: Message, deferred: &mut Deferred) {
        match self.gate.screen(message.clone(), self.terms).await {
            Ok(message) => self.push(message, self.terms),
            Err(Stop::Deferred(entry, why)) => {
                let is_kept = deferred.add(entry);
                let until =
                    if is_kept { "" } else { "; it comes again when the inbox is next opened" };
                self.gate.inbox.note_deferred(&message, &format!("{why}{until}"));
            }
            Err(Stop::Held | Stop::Rejected(_)) => {}
        }
    }

    /// Whether `network` has other contracts or checks than the waiting messages have met.
    fn is_outdated(&self, network: &Network) -> bool {
        let agent = &self.gate.inbox.address().agent;
        let screened_under = self.screened_under.lock();
        let met = screened_under.policy.rules(agent);
        let due = network.policy.rules(agent);
        !ptr::eq(met, due) && (met.contracts != due.contracts || met.quarantine != due.quarantine)
    }

    /// Takes out the waiting messages that must be screened again. A person's release stands.
    fn take_outdated(&self) -> Vec<Message> {
        let network = self.gate.switch.network();
        let mut outdated = Vec::new();
        if self.is_outdated(&network) {
            let mut ready = self.ready.lock();
            for (message, terms) in mem::take(&mut ready.queue) {
                if message.was_held() {
                    ready.queue.push_back((message, terms));
                } else {
                    ready.bytes -= message.payload().bytes().len();
                    outdated.push(message);
                }
            }
            *self.screened_under.lock() = network;
            self.taken.notify_waiters();
            self.gate.inbox.arrival().notify_waiters();
        }
        outdated
    }

    /// Takes each sender's deferred messages in order, up to the first that must still wait.
    async fn retry(&self, deferred: &mut Deferred) {
        let gate = &self.gate;
        for (entries, bytes) in deferred.0.values_mut() {
            while let Some(entry) = entries.pop_front() {
                let message = Message::of(entry.arrival.clone());
                let size = size(&entry);
                if !gate.inbox.has_lapsed(&message) {
                    let outcome = gate.guard.resume(&gate.switch.network(), *entry).await;
                    match gate.carry_out(message, outcome, self.terms) {
                        Ok(message) => self.push(message, self.terms),
                        Err(Stop::Deferred(entry, _)) => {
                            entries.push_front(entry);
                            break;
                        }
                        Err(Stop::Held | Stop::Rejected(_)) => {}
                    }
                }
                *bytes -= size;
            }
        }
        deferred.0.retain(|_, (entries, _)| !entries.is_empty());
    }

    async fn follow_releases(&self) -> Result<(), InboxError> {
        let guard = &self.gate.guard;
        let address = self.gate.inbox.address();
        let mut failing = false;
        loop {
            self.gate.inbox.ensure_open()?;
            let inbox = address.clone();
            let listed = guard.blocking(move |guard| guard.shelves().released_to(&inbox)).await;
            if let (Err(error), false) = (&listed, mem::replace(&mut failing, listed.is_err())) {
                tracing::error!("{address}: {error}");
            }
            for path in listed.unwrap_or_default() {
                if self.ready.lock().seen.insert(path.clone()) {
                    self.room().await;
                    self.take_up(path).await;
                }
            }
            sleep(RELEASE_POLL).await;
        }
    }

    async fn take_up(&self, path: PathBuf) {
        let file = path.clone();
        match self.gate.guard.blocking(move |guard| guard.shelves().read(&file)).await {
            Ok(Some(Entry { arrival, asked, findings, .. })) => {
                let message = Message::of(arrival).flagged(findings).released();
                let message = if asked { message.asked_for() } else { message };
                self.ready.lock().released.insert(message.id(), message.expires_at());
                self.push(message, Terms { asked, ..self.terms });
            }
            Ok(None) => drop(self.ready.lock().seen.remove(&path)),
            Err(error) => tracing::error!("{}: {error}", self.gate.inbox.address()),
        }
    }

    async fn room(&self) {
        loop {
            let taken = self.taken.notified();
            if self.ready.lock().has_room() {
                return;
            }
            taken.await;
        }
    }

    fn push(&self, message: Message, terms: Terms) {
        let mut ready = self.ready.lock();
        ready.bytes += message.payload().bytes().len();
        ready.queue.push_back((message, terms));
        self.gate.inbox.arrival().notify_waiters();
    }

    fn pop(&self) -> Option<(Message, Terms)> {
        let mut ready = self.ready.lock();
        let (message, terms) = ready.queue.pop_front()?;
        ready.bytes -= message.payload().bytes().len();
        self.taken.notify_waiters();
        Some((message, terms))
    }

    /// It may have been discarded while it waited in the queue.
    fn is_still_released(&self, id: &MessageId) -> bool {
        self.gate.guard.shelves().released(id, self.gate.inbox.address()).exists()
    }

    fn forget(&self, id: &MessageId) {
        let mut ready = self.ready.lock();
        ready.released.remove(id);
        ready.seen.remove(&self.gate.guard.shelves().released(id, self.gate.inbox.address()));
    }
}

impl Ready {
    fn has_room(&self) -> bool {
        self.queue.len() < READY.0 && self.bytes < READY.1
    }
}

impl Deferred {
    /// Keeps an entry, unless there is too much already.
    fn add(&mut self, mut entry: Box<Entry>) -> bool {
        let all =
            self.0.values().fold((0, 0), |all, (own, bytes)| (all.0 + own.len(), all.1 + bytes));
        let (own, bytes) = self.0.entry(entry.arrival.sender().clone()).or_default();
        let under = |used: (usize, usize), most: (usize, usize)| used.0 < most.0 && used.1 < most.1;
        let fits = under((own.len(), *bytes), DEFERRED_OF_ONE) && under(all, DEFERRED);
        if fits {
            *bytes += size(&entry);
            unshare_payload(&mut entry.arrival.content.payload);
            own.push_back(entry);
        }
        fits
    }
}

fn size(entry: &Entry) -> usize {
    entry.arrival.content.payload.bytes().len()
}

fn unusable(error: impl ToString) -> InboxError {
    InboxError::State(error.to_string())
}
