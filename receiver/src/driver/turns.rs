//! The order in which an agent's inboxes get to send on each link.

use std::{collections::VecDeque, sync::Arc};

use antidote::Mutex;
use mirrornet_common::{Name, Network, RelayIndex, RelaySet};
use mirrornet_transport::LinkWaker;

/// For each relay, the names of the inboxes that have frames for it. They send one frame in turn.
#[derive(Debug)]
pub(super) struct SendTurns {
    waiting: Mutex<Vec<VecDeque<Option<Name>>>>,
    network: Mutex<Arc<Network>>,
    links: LinkWaker,
}

impl SendTurns {
    pub(super) fn new(network: Arc<Network>, links: LinkWaker) -> Self {
        Self {
            waiting: Mutex::new(vec![VecDeque::new(); RelaySet::CAPACITY]),
            network: Mutex::new(network),
            links,
        }
    }

    /// The network by whose indices the inboxes name relays.
    pub(super) fn network(&self) -> Arc<Network> {
        self.network.lock().clone()
    }

    pub(super) fn set_network(&self, network: Arc<Network>) {
        *self.network.lock() = network;
    }

    /// Gives an inbox a turn at each of `relays` where it has none yet, and wakes their links.
    pub(super) fn request(&self, inbox: &Option<Name>, relays: RelaySet) {
        let mut waiting = self.waiting.lock();
        for relay in relays.iter() {
            if !waiting[relay].contains(inbox) {
                waiting[relay].push_back(inbox.clone());
            }
        }
        let network = self.network.lock();
        self.links.wake(network.keys_of(relays & network.sets().members()));
    }

    /// Takes the inbox whose turn it is.
    pub(super) fn pop(&self, relay: RelayIndex) -> Option<Option<Name>> {
        self.waiting.lock()[relay].pop_front()
    }

    /// Gives another turn to an inbox that has just had one. The link is awake already.
    pub(super) fn push(&self, relay: RelayIndex, inbox: Option<Name>) {
        self.waiting.lock()[relay].push_back(inbox);
    }
}
