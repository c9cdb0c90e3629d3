//! Runs an agent's receivers on its links, the real clock and a real disk.
//!
//! The [`Driver`] keeps the table of inboxes and passes each frame to the right one. Each of them
//! is a receiver that is `running` behind a lock, with a task for its timers and its commits. The
//! agent reaches it through an [`Inbox`].

mod disk;
mod error;
mod inbox;
mod running;
mod turns;

use std::{collections::BTreeMap, mem, path::PathBuf, sync::Arc, time::Duration};

use antidote::Mutex;
use mirrornet_common::{
    Address, AddressExt, Frame, Keyring, MAX_INBOXES, Name, Network, PublicKey, RelayIndex,
    RelaySet,
};
use mirrornet_transport::{LinkHandler, LinkWaker, Outage};
use tokio::time::timeout;

pub use self::{
    error::InboxError,
    inbox::{Inbox, PendingCommit},
};
use self::{running::RunningInbox, turns::SendTurns};
use crate::{observations::Counts, pending_queries::PendingQueries};

/// An agent's running receivers.
#[derive(Debug)]
pub struct Driver {
    name: Name,
    dir: PathBuf,
    state: Mutex<DriverState>,
    /// It has the network in force, which is replaced only while `state` is locked.
    turns: Arc<SendTurns>,
    /// What each relay has been asked. No lock is taken while this one is held.
    queries: Mutex<BTreeMap<RelayIndex, PendingQueries>>,
    /// What has been taken from the inboxes, open or closed. No lock is taken while it is held.
    counts: Mutex<Counts>,
}

#[derive(Debug, Default)]
struct DriverState {
    inboxes: BTreeMap<Option<Name>, Arc<RunningInbox>>,
    up: RelaySet,
    keys: Option<Keyring>,
    closed: bool,
    /// The first failure to write an inbox's state, which outlasts that inbox.
    failure: Option<InboxError>,
}

/// Which inbox to open, and how.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ReceiveOptions {
    /// The inbox's name, unless it is the agent's own address.
    pub name: Option<Name>,
    /// The age at which a message counts as expired, whatever its time to live.
    pub max_age: Option<Duration>,
    /// Whether verdicts are remembered in memory only, with no directory, lock or sync. Otherwise
    /// the address may have other consumers, so the inbox stands by until it is told to
    /// [take over](crate::Receiver::take_over).
    pub in_memory: bool,
    /// Whether it is for an agent's own signals, of which it gives no notices or counts.
    pub is_quiet: bool,
    /// The id that the relays know it by, if that is not a random one.
    pub consumer: Option<u128>,
}

impl Driver {
    /// Receivers for the agent `name`, each with its state in a folder of its own under `dir`.
    pub fn new(network: Arc<Network>, name: Name, dir: PathBuf, links: LinkWaker) -> Arc<Self> {
        Arc::new(Self {
            name,
            dir,
            state: Mutex::default(),
            turns: Arc::new(SendTurns::new(network, links)),
            queries: Mutex::default(),
            counts: Mutex::default(),
        })
    }

    /// Opens an inbox's state and starts receiving there.
    pub async fn open(self: &Arc<Self>, options: ReceiveOptions) -> Result<Inbox, InboxError> {
        // An inbox that was just dropped may still be writing its last acknowledgements.
        if let Some(closing) = self.inbox(&options.name).filter(|inbox| inbox.is_stopping()) {
            closing.closed().await;
            // With no disk, its receipts are all that keeps those messages from coming again.
            if closing.dir.is_none() {
                timeout(self.network().limits.grace, closing.finished()).await.ok();
            }
        }
        let address = Address { agent: self.name.clone(), inbox: options.name.clone() };
        let dir = (!options.in_memory).then(|| self.dir.join(address.file_name()));
        let inbox = Arc::new(RunningInbox::new(address, dir, &options, self.turns.clone()));
        inbox.lock_state().await?;
        self.insert(&inbox)?;
        tokio::spawn(self.clone().run(inbox.clone()));
        Ok(Inbox(inbox))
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
        let durable = inboxes.iter().any(|inbox| inbox.dir.is_some());
        self.state.lock().failure.clone().map_or(Ok(durable), Err)
    }

    /// Stops every inbox. The future that it returns waits until their state is closed.
    pub fn close(&self) -> impl Future<Output = ()> + use<> {
        let mut state = self.state.lock();
        state.closed = true;
        let inboxes = mem::take(&mut state.inboxes).into_values().collect::<Vec<_>>();
        drop(state);
        inboxes.iter().for_each(|inbox| inbox.stop());
        async move {
            for inbox in inboxes {
                inbox.closed().await;
            }
        }
    }

    /// Gives every inbox, open now or later, another network. The links of the relays that leave
    /// must have been reported down. See [`Receiver::handle_network`](crate::Receiver).
    pub fn handle_network(&self, network: Arc<Network>) {
        let state = self.state.lock();
        self.turns.set_network(network.clone());
        for inbox in state.inboxes.values() {
            inbox.drive(|receiver, now| receiver.handle_network(now, network.clone()));
        }
    }

    /// What all the agent's inboxes have seen since it started.
    pub fn counts(&self) -> Counts {
        self.inboxes().iter().for_each(|inbox| self.take_counts(inbox));
        self.counts.lock().clone()
    }

    fn network(&self) -> Arc<Network> {
        self.turns.network()
    }

    /// Puts an inbox in the table, and tells it what the other inboxes know.
    fn insert(&self, inbox: &Arc<RunningInbox>) -> Result<(), InboxError> {
        let mut state = self.state.lock();
        if state.closed {
            return Err(InboxError::Closed);
        }
        if let Some(open) = state.inboxes.get(&inbox.address.inbox).filter(|it| !it.is_stopping()) {
            let dir = open.dir.clone().unwrap_or_default();
            return Err(InboxError::InUse { address: inbox.address.clone(), dir });
        }
        if state.inboxes.len() >= MAX_INBOXES {
            // A stalled link never takes a closed inbox's last frames.
            state.inboxes.retain(|_, inbox| !inbox.is_closed());
        }
        if state.inboxes.len() >= MAX_INBOXES {
            return Err(InboxError::TooMany);
        }
        state.inboxes.insert(inbox.address.inbox.clone(), inbox.clone());
        if let Some(keys) = &state.keys {
            inbox.drive(|receiver, _| receiver.set_keys(keys, rand::random()));
        }
        // The network may have changed while the state was being read.
        inbox.drive(|receiver, now| receiver.handle_network(now, self.network()));
        for relay in state.up.iter() {
            inbox.drive(|receiver, now| receiver.handle_up(now, relay));
        }
        Ok(())
    }

    /// An inbox's own task, which ends when the inbox has closed.
    async fn run(self: Arc<Self>, inbox: Arc<RunningInbox>) {
        let committed = tokio::select! {
            () = inbox.run_timers() => Ok(()),
            committed = inbox.run_commits() => committed,
        };
        if let Err(error) = committed {
            self.state.lock().failure.get_or_insert(error);
        }
        inbox.handle_closed();
        self.retire(&inbox);
    }

    /// Forgets a stopped inbox. Links that still have its last frames to send forget it after.
    fn retire(&self, inbox: &Arc<RunningInbox>) {
        self.take_counts(inbox);
        let mut state = self.state.lock();
        let name = &inbox.address.inbox;
        let current = state.inboxes.get(name).is_some_and(|open| Arc::ptr_eq(open, inbox));
        if inbox.poll_finished() && current {
            state.inboxes.remove(name);
            self.queries.lock().values_mut().for_each(|queries| queries.forget(name));
        }
    }

    fn take_counts(&self, inbox: &RunningInbox) {
        let counts = inbox.drive(|receiver, _| mem::take(&mut receiver.observations.counts));
        let network = self.network();
        if !inbox.is_quiet {
            self.counts.lock().absorb(counts, &network);
        }
    }

    fn handle_answer(&self, relay: RelayIndex, frame: &Frame) {
        let answered = self.queries.lock().entry(relay).or_default().take_answered(frame);
        for (name, answer) in answered {
            if let Some(inbox) = self.inbox(&name) {
                inbox.drive(|receiver, now| receiver.handle_frame(now, relay, answer));
                // A caller of `has_passed` may be waiting for the time in it.
                inbox.changed.notify_waiters();
                inbox.heard.notify_waiters();
            }
        }
    }

    fn inboxes(&self) -> Vec<Arc<RunningInbox>> {
        self.state.lock().inboxes.values().cloned().collect()
    }

    fn inbox(&self, name: &Option<Name>) -> Option<Arc<RunningInbox>> {
        self.state.lock().inboxes.get(name).cloned()
    }
}

/// Only the relays of the agent's own home are listened to.
impl LinkHandler for Driver {
    fn handle_up(&self, relay: PublicKey) {
        let Some(relay) = self.network().index_of(relay) else { return };
        let mut state = self.state.lock();
        state.up.insert(relay);
        for inbox in state.inboxes.values().filter(|inbox| !inbox.is_stopping()) {
            inbox.drive(|receiver, now| receiver.handle_up(now, relay));
        }
    }

    fn handle_down(&self, relay: PublicKey, _: &Outage) {
        let Some(relay) = self.network().index_of(relay) else { return };
        self.state.lock().up.remove(relay);
        self.queries.lock().remove(&relay);
        for inbox in self.inboxes() {
            inbox.drive(|receiver, _| receiver.handle_down(relay));
            inbox.heard.notify_waiters();
            self.retire(&inbox);
        }
    }

    fn handle_frame(&self, relay: PublicKey, frame: Frame) {
        let Some(relay) = self.network().index_of(relay) else { return };
        let name = match &frame {
            Frame::Vote(vote) => &vote.header.to.inbox,
            Frame::Settled(receipt) => &receipt.to.inbox,
            Frame::Purge(purge) => &purge.mailbox().to.inbox,
            Frame::Subscription { inbox, .. } => inbox,
            // An answer that names no inbox goes to those that asked, if any did.
            _ => return self.handle_answer(relay, &frame),
        };
        if let Some(inbox) = self.inbox(name) {
            let is_state = matches!(frame, Frame::Subscription { .. });
            inbox.drive(|receiver, now| receiver.handle_frame(now, relay, frame));
            if is_state {
                inbox.heard.notify_waiters();
            }
        }
    }

    fn poll_frame(&self, relay: PublicKey) -> Option<Frame> {
        let relay = self.network().index_of(relay)?;
        loop {
            let name = self.turns.pop(relay)?;
            let Some(inbox) = self.inbox(&name) else { continue };
            let Some(frame) = inbox.poll_frame(relay) else { continue };
            let frame = self.queries.lock().entry(relay).or_default().note_sent(&name, frame);
            match frame {
                Frame::Unsubscribe { .. } if inbox.has_unsubscribed(relay) => self.retire(&inbox),
                _ => self.turns.push(relay, name),
            }
            return Some(frame);
        }
    }
}
