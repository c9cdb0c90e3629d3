//! Shares an agent's links among its open inboxes.

use std::{
    collections::{BTreeMap, VecDeque},
    path::PathBuf,
    sync::Arc,
};

use mirrornet_common::{Address, AddressExt, Frame, Keyring, Name, Network, RelayIndex, RelaySet};
use mirrornet_transport::{LinkHandler, LinkWaker, Outage};
use parking_lot::Mutex;

use crate::{
    Counts, Inbox, InboxError, InboxOptions, inbox::Shared, pending_queries::PendingQueries,
};

/// The most inboxes that one agent has open, which is as many as a relay serves on a connection.
pub(crate) const MAX_INBOXES: usize = 1024;

/// An agent's running receivers.
#[derive(Debug)]
pub struct Driver {
    /// Replaced only while `state` is locked.
    network: Mutex<Arc<Network>>,
    name: Name,
    dir: PathBuf,
    pub(crate) links: LinkWaker,
    state: Mutex<State>,
    /// For each relay, the inboxes that have something to send it. They take turns.
    stirred: Mutex<Vec<VecDeque<Option<Name>>>>,
    /// By relay. No lock is taken while it is held.
    questions: Mutex<BTreeMap<RelayIndex, PendingQueries>>,
    /// What has been taken from the inboxes, open or closed. No lock is taken while it is held.
    counts: Mutex<Counts>,
}

#[derive(Debug, Default)]
struct State {
    inboxes: BTreeMap<Option<Name>, Arc<Shared>>,
    up: RelaySet,
    keys: Option<Keyring>,
    closed: bool,
    /// The first failure to write an inbox's state, which outlasts that inbox.
    failure: Option<InboxError>,
}

impl Driver {
    /// Receivers for the agent `name`, each with its state in a folder of its own under `dir`.
    pub fn new(network: Arc<Network>, name: Name, dir: PathBuf, links: LinkWaker) -> Arc<Self> {
        let stirred = Mutex::new(vec![VecDeque::new(); RelaySet::CAPACITY]);
        let network = Mutex::new(network);
        Arc::new(Self {
            network,
            name,
            dir,
            links,
            state: Mutex::default(),
            stirred,
            questions: Mutex::default(),
            counts: Mutex::default(),
        })
    }

    /// Opens an inbox's state and starts receiving there.
    pub async fn open(self: &Arc<Self>, options: InboxOptions) -> Result<Inbox, InboxError> {
        let address = Address { agent: self.name.clone(), inbox: options.name.clone() };
        let dir = self.dir.join(address.file_name());
        // An inbox that was just dropped may still be writing its last acknowledgements.
        let closing = self.state.lock().inboxes.get(&address.inbox).cloned();
        if let Some(closing) = closing.filter(|inbox| inbox.is_stopping()) {
            closing.stopped().await;
        }
        let (shared, store) = Shared::open(self.clone(), address.clone(), dir, options).await?;
        let mut state = self.state.lock();
        if state.closed {
            return Err(InboxError::Closed);
        }
        if state.inboxes.len() >= MAX_INBOXES {
            // A stalled link never takes a closed inbox's last frames.
            state.inboxes.retain(|_, inbox| !inbox.is_closed());
        }
        if state.inboxes.len() >= MAX_INBOXES {
            return Err(InboxError::TooMany);
        }
        state.inboxes.insert(address.inbox, shared.clone());
        state.keys.iter().for_each(|keys| shared.drive(|r, _| r.set_keys(keys, rand::random())));
        // The network may have changed while the state was being read.
        shared.drive(|receiver, now| receiver.handle_network(now, self.network()));
        state.up.iter().for_each(|relay| shared.drive(|r, now| r.handle_up(now, relay)));
        Ok(Inbox::start(shared, store))
    }

    /// Gives every inbox, open or still to be, the agent's keys. See [`Receiver::set_keys`].
    ///
    /// [`Receiver::set_keys`]: crate::Receiver::set_keys
    pub fn set_keys(&self, keys: &Keyring) {
        let mut state = self.state.lock();
        state.keys = Some(keys.clone());
        for inbox in state.inboxes.values().filter(|inbox| !inbox.is_stopping()) {
            inbox.drive(|receiver, _| receiver.set_keys(keys, rand::random()));
        }
    }

    /// Waits until every acknowledgement so far is on disk, and says whether any inbox that is
    /// kept there is open.
    pub async fn flush(&self) -> Result<bool, InboxError> {
        let inboxes = self.inboxes();
        for inbox in &inboxes {
            inbox.flush().await?;
        }
        let durable = inboxes.iter().any(|inbox| !inbox.in_memory);
        self.state.lock().failure.clone().map_or(Ok(durable), Err)
    }

    /// Stops every inbox. The future that it returns waits until their state is closed.
    pub fn close(&self) -> impl Future<Output = ()> + use<> {
        let mut state = self.state.lock();
        state.closed = true;
        let inboxes = std::mem::take(&mut state.inboxes).into_values().collect::<Vec<_>>();
        drop(state);
        inboxes.iter().for_each(|inbox| inbox.stop());
        async move {
            for inbox in inboxes {
                inbox.stopped().await;
            }
        }
    }

    /// Gives every inbox, open now or later, another network. The links of the relays that leave
    /// must have been reported down. See [`Receiver::handle_network`](crate::Receiver).
    pub fn handle_network(&self, network: Arc<Network>) {
        let state = self.state.lock();
        *self.network.lock() = network.clone();
        for inbox in state.inboxes.values() {
            inbox.drive(|receiver, now| receiver.handle_network(now, network.clone()));
        }
    }

    /// What all the agent's inboxes have seen since it started.
    pub fn counts(&self) -> Counts {
        self.inboxes().iter().for_each(|inbox| self.take_counts(inbox));
        self.counts.lock().clone()
    }

    pub(crate) fn network(&self) -> Arc<Network> {
        self.network.lock().clone()
    }

    pub(crate) fn note_failure(&self, error: &InboxError) {
        self.state.lock().failure.get_or_insert_with(|| error.clone());
    }

    pub(crate) fn stir(&self, inbox: &Option<Name>, relays: RelaySet) {
        let mut stirred = self.stirred.lock();
        for relay in relays.iter() {
            if !stirred[relay].contains(inbox) {
                stirred[relay].push_back(inbox.clone());
            }
        }
        self.links.wake(relays);
    }

    /// Forgets a stopped inbox. Links that still have its last frames to send forget it after.
    pub(crate) fn retire(&self, inbox: &Arc<Shared>) {
        self.take_counts(inbox);
        let mut state = self.state.lock();
        let name = &inbox.address.inbox;
        let current = state.inboxes.get(name).is_some_and(|open| Arc::ptr_eq(open, inbox));
        if current && inbox.is_finished() {
            state.inboxes.remove(name);
            self.questions.lock().values_mut().for_each(|questions| questions.forget(name));
        }
    }

    fn take_counts(&self, inbox: &Shared) {
        let counts = inbox.drive(|receiver, _| receiver.take_counts());
        let network = self.network();
        self.counts.lock().absorb(counts, &network);
    }

    fn handle_answer(&self, relay: RelayIndex, frame: &Frame) {
        let answered = self.questions.lock().entry(relay).or_default().take_answered(frame);
        for (name, answer) in answered {
            if let Some(inbox) = self.inbox(&name) {
                inbox.handle_answer(relay, answer);
            }
        }
    }

    fn inboxes(&self) -> Vec<Arc<Shared>> {
        self.state.lock().inboxes.values().cloned().collect()
    }

    fn inbox(&self, name: &Option<Name>) -> Option<Arc<Shared>> {
        self.state.lock().inboxes.get(name).cloned()
    }
}

impl LinkHandler for Driver {
    fn handle_up(&self, relay: RelayIndex) {
        let mut state = self.state.lock();
        state.up.insert(relay);
        for inbox in state.inboxes.values().filter(|inbox| !inbox.is_stopping()) {
            inbox.drive(|receiver, now| receiver.handle_up(now, relay));
        }
    }

    fn handle_down(&self, relay: RelayIndex, _: &Outage) {
        self.state.lock().up.remove(relay);
        self.questions.lock().remove(&relay);
        for inbox in self.inboxes() {
            inbox.drive(|receiver, _| receiver.handle_down(relay));
            self.retire(&inbox);
        }
    }

    fn handle_frame(&self, relay: RelayIndex, frame: Frame) {
        let name = match &frame {
            Frame::Vote(vote) => &vote.header.to.inbox,
            Frame::Subscription { inbox, .. } => inbox,
            _ => return self.handle_answer(relay, &frame),
        };
        if let Some(inbox) = self.inbox(name) {
            inbox.drive(|receiver, now| receiver.handle_frame(now, relay, frame));
        }
    }

    fn poll_frame(&self, relay: RelayIndex) -> Option<Frame> {
        loop {
            let name = self.stirred.lock()[relay].pop_front()?;
            let Some(inbox) = self.inbox(&name) else { continue };
            let Some(frame) = inbox.poll_frame(relay) else { continue };
            let frame = self.questions.lock().entry(relay).or_default().note_sent(&name, frame);
            match frame {
                Frame::Unsubscribe { .. } => self.retire(&inbox),
                _ => self.stirred.lock()[relay].push_back(name),
            }
            return Some(frame);
        }
    }
}
